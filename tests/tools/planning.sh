# shellcheck shell=bash disable=SC2154,SC2016 # run.sh sets the variables, and jq has its own
# `oarlock plan`, and what `train` takes from the planner.

# plan OPTION...: for the quick run, into plan.json.
plan() {
    oarlock 1 plan "${quick[@]:1}" --json "$@"
    expect_status 0
    cp stdout plan.json
}

first_choice() {
    jq --raw-output ".layouts[0].$1" plan.json
}

expect_planned_run() {
    expect_json '.[0].layouts[0] as $first | .[1] | [.tp, .pp, .zero, .recompute, .micro_batch]
        == ($first | [.tp, .pp, .zero, .recompute, .micro_batch])' plan.json "$1/run.json"
    expect_json ".[-1].peak_bytes == $(first_choice peak_bytes) and all(has(\"event\") | not)" "$1/metrics.jsonl"
}

test_memory_cap() {
    write_config tiny '.num_hidden_layers = 4'
    without_checkpoints
    quick+=(--data text.txt --batch 4 --steps 2 --micro-batch 1)
    plan
    local peak fitting
    peak=$(first_choice peak_bytes)
    train 1 --dry-run
    expect_once stderr "planned peak"
    train 1 --memory-limit $((peak * 11 / 10)) --out roomy
    expect_planned_run roomy

    oarlock 1 "${quick[@]}" --memory-limit $((peak / 2))
    expect_failure
    expect_json '.[0] | .kind == "out_of_memory" and .rank == 0 and (.message | test("^asked for [0-9]+ bytes")
        and test("weights have [1-9][0-9]*, gradients [1-9][0-9]*, the optimizer [0-9]+ and activations [0-9]+")
        and test("[2-9] ranks with as much memory each would do"))' out/error.json
    ! grep ": try " stderr || fail "the advice names what would not fit"
    fitting=$(grep -oP '(?<=would fit --memory-limit )\w+' stderr)
    train 1 --memory-limit "$fitting" --out advised
}

test_chosen_layouts() {
    write_config tiny '.num_hidden_layers = 4'
    without_checkpoints
    quick+=(--data text.txt --batch 12 --steps 2)
    plan --ranks 2 --tp 1 --pp 1 --zero 1
    train 2 --out usual
    expect_planned_run usual

    # So little memory that only another mesh will do.
    plan --ranks 2 --micro-batch 1
    quick+=(--memory-limit "$(jq '[.layouts[].peak_bytes] | min' plan.json)")
    plan --ranks 2
    expect_json '.[0].layouts[0] | .tp * .pp == 2' plan.json
    train 2 --out tight
    expect_once stderr "the default layout does not fit, so the run takes --tp"
    expect_planned_run tight
    expect_same_metrics tight usual 1e-5

    train 2 --micro-batch 12 --out halved
    expect_once stderr "the default layout does not fit, so the run takes --tp"
    expect_once stderr "--micro-batch 12 will not fit"

    oarlock 2 "${quick[@]}" --zero 1
    expect_failure
    expect_once stderr "as it is, --tp $(first_choice tp) --pp $(first_choice pp)"

    quick+=(--memory-limit 1GiB)
    plan --ranks 2 --recompute
    train 2 --layout auto --recompute --out automatic
    expect_planned_run automatic
}

# Only tensor-parallel ranks can split the embedding, which is larger than the limit.
test_advice_counts_on_tensor_ranks() {
    write_config tiny '.vocab_size = 65536'
    without_checkpoints
    quick+=(--data text.txt --batch 1 --steps 1 --from-scratch)
    plan
    quick+=(--memory-limit $(($(first_choice memory.weights) / 2)))
    oarlock 1 plan "${quick[@]:1}" --json
    expect_status 1
    local needed
    needed=$(jq --exit-status .ranks_needed stdout) || fail "no number of ranks was named"
    plan --ranks "$needed"
    expect_json '.[0].layouts | all(.tp > 1)' plan.json
    oarlock 1 "${quick[@]}"
    expect_failure
    expect_once stderr "$needed ranks with as much memory each would do"
}

test_listed_command_runs() {
    mv tiny "it's tiny"
    oarlock 1 plan --model "it's tiny" --ranks=2 --data text.txt --device "$OARLOCK_TEST_DEVICE" --dtype f32 --pp 2 --steps 1 \
        --top 1 --save-every 0
    expect_status 0
    expect_once stdout "and 1 more"
    expect_once stdout "measured    the speed of"
    local command
    command=$(grep -oP '^  1 mpirun -np 2 --bind-to none \K.*' stdout)
    launch 2 "$MPIEXEC" -n 2 "${noting_status[@]}" bash -c "$command"
    expect_status 0
    # With 100 sequences of data, the default batch is a 32nd of them.
    expect_json '.[0] | .model == "it'\''s tiny" and .pp == 2 and .batch == 3 and .steps == 1' out/run.json

    # Each flag comes once, and the planner's own not at all.
    oarlock 1 plan --recompute --no-shuffle --tp=2 --zero 3 --layout auto --gpu h100 --ranks 2 --batch 4 \
        --micro-batch=2 --json --lr 0.1 --model "it's tiny"
    expect_status 0
    expect_json '.[0].layouts[0].command | test(" train --no-shuffle --lr 0.1 --model .*tiny. --data FILE --device cuda"
        + " --dtype bf16 --seq-len 16 --batch 4 --tp 2 --pp 1 --zero 3 --recompute --micro-batch 2$")' stdout
}

test_named_machines() {
    write_config large '.vocab_size = 128256 | .hidden_size = 8192 | .intermediate_size = 28672 | .num_hidden_layers = 16
        | .num_attention_heads = 64 | .num_key_value_heads = 8 | .max_position_embeddings = 4096'
    touch large/model.safetensors.index.json # weights are never opened
    local before
    before=$(snapshot)
    oarlock 1 plan --model large --ranks 2 --gpu a100-80gb --gpus-per-host 4 --json
    expect_status 1
    expect_once stderr "no layout fits: 4 ranks with as much memory each would do"
    expect_json '.[0] | .layouts == [] and .ranks_needed == 4 and .measured == null and .reserve_bytes > 0' stdout
    oarlock 1 plan --model large --ranks 16 --gpu h200 --network 100 --tp 8 --zero 1
    expect_status 0
    expect_once stdout "16 ranks on 2 hosts: h200"
    expect_once stdout "data sheet  140.4 GiB of memory"
    expect_once stdout "for CUDA and NCCL"
    [[ $(snapshot) == "$before" ]] || fail "planning wrote a file"

    # Qwen2.5-1.5B's sizes, whose larger micro-batches each gain under 1%.
    write_config medium '.vocab_size = 151936 | .hidden_size = 1536 | .intermediate_size = 8960 | .num_hidden_layers = 28
        | .num_attention_heads = 12 | .num_key_value_heads = 2 | .max_position_embeddings = 1024'
    oarlock 1 plan --model medium --gpu h200 --batch 512 --zero 1 --json
    expect_json '.[0].layouts[0].micro_batch >= 32' stdout

    expect_refusal "has 24.0 GiB: lower it, or describe a larger GPU with --gpu FILE" \
        oarlock 1 plan --gpu rtx4090 --memory-limit 80GB
    expect_refusal "h100, h200" oarlock 1 plan --model large --gpu v100
    expect_refusal "--device is cpu" oarlock 1 plan --model large --gpu h100 --device cpu
    expect_refusal "needs a multiple of 3 ranks" oarlock 1 plan --model large --ranks 8 --tp 3
    expect_refusal "No such file" oarlock 1 plan --model absent
}

test_mfu_and_run_time() {
    local gpu
    for gpu in rtx4090 rtx5090 l40s h100-pcie B200; do
        oarlock 1 plan --gpu "$gpu" --json
        expect_status 0
        expect_json '.[0] | .steps == null and (.layouts[0] | .run_seconds == null and .mfu > 0 and .mfu < 1)' stdout
        expect_json '.[0].layouts | all(.command | contains(" --device cuda --dtype bf16 "))' stdout
    done
    expect_json '.[0].data_sheet | contains("; 2250 TFLOP/s")' stdout
    # The 100 sequences of data are 12 steps and a half.
    local asked=(plan --model tiny --gpu rtx4090 --ranks 2 --data text.txt --batch 8 --seq-len 16)
    oarlock 1 "${asked[@]}" --json
    cp stdout plan.json
    train 1 --data text.txt --steps 1
    expect_json '.[1].flops_per_token as $flops | .[0] | .steps == 13 and (.layouts[0]
        | (.run_seconds / .step_seconds - 12.5 | fabs) < 1e-6
        and (.mfu * 2 * 165.2e12 / $flops / .tokens_per_s - 1 | fabs) < 1e-6)' plan.json out/run.json
    oarlock 1 "${asked[@]}" --steps 1000000000
    expect_once stdout "run         1,000,000,000 steps, 128,000,000,000 tokens"
    grep -qE '^  1 .*% +[0-9.]+ days$' stdout || fail "the first layout has no MFU and run time"

    # A login node may not have the data.
    oarlock 1 plan --gpu h100 --data absent.txt --batch 8 --json
    expect_status 0
    expect_once stderr "the run's length is not known"
}

test_small_batches() {
    oarlock 1 plan --model tiny --gpu l40s --ranks 4 --gpus-per-host 2 --batch 2
    expect_once stdout "A batch of 2 sequences limits the layouts of 4 ranks: --batch 32 would give"
    expect_once stdout "assumed     a network of 50 Gb/s a host"
    oarlock 1 plan --model tiny --gpu l40s --ranks 4 --batch 32
    ! grep "limits the layouts" stdout || fail "an ample batch was blamed"
    oarlock 1 plan --model tiny --gpu l40s --ranks 1024 --batch 64 --seq-len 65536 --tp 1
    expect_status 0
    ! grep "limits the layouts" stdout || fail "a step of 4M tokens was called small"

    # Sharding the embedding is fastest here, but leaves a rank without the one KV head.
    write_config narrow '.vocab_size = 49152 | .hidden_size = 64 | .num_attention_heads = 2 | .num_key_value_heads = 1'
    oarlock 1 plan --model narrow --gpu rtx4090 --ranks 2 --batch 2 --seq-len 16 --json
    expect_json '.[0].layouts | min_by(.step_seconds).tp == 2 and (map(.tp) | . == sort and .[0] == 1)' stdout
}

test_idle_gpus() {
    local asked=(plan --model tiny --gpu h100 --ranks 64 --tp 1 --pp 1 --top 2)
    oarlock 1 "${asked[@]}" --batch 32
    expect_once stdout "In 1, 2: --batch 32 leaves 32 of 64 ranks idle, with no sequence; --batch 64 would not."
    oarlock 1 "${asked[@]}" --batch 96
    expect_once stdout "and leaves them idle 25% of the time; --batch 128 would not."
    oarlock 1 "${asked[@]}" --batch 64
    ! grep idle stdout || fail "every GPU has a sequence"
    oarlock 1 "${asked[@]}" --batch 4 --tp 2 --pp 2 --json
    expect_json '.[0].layouts | length > 0 and all(.idle_ranks == 48
        and (.warnings | (.[0] | endswith("--batch 16 would not")) and (.[1] | contains("--batch 32 or more"))))' stdout
}

# describe_gpu [JQ_FILTER]: writes gpu.json.
describe_gpu() {
    jq "${1:-.}" >gpu.json <<<'{"name": "GPU 7", "memory_mib": 49140, "bf16_tflops": 154.8, "f32_tflops": 38.7,
        "memory_gb_per_s": 768, "link_gb_per_s": 32}'
}

test_described_gpu() {
    describe_gpu
    { printf '\xef\xbb\xbf' && sed 's/$/\r/' gpu.json; } >"from Notepad.json"
    oarlock 1 plan --gpu "from Notepad.json" --ranks 2
    expect_status 0
    expect_once stdout "2 ranks on 1 host: GPU 7"
    expect_once stdout "48.0 GiB of memory at 0.768 TB/s; 154.8 TFLOP/s in bf16; 32 GB/s each way"
    grep -q "^  1 mpirun .* --gpu 'from Notepad.json'" stdout || fail "train is not told of the file"

    iconv -t UTF-16 gpu.json >wide.json
    expect_refusal "save it as UTF-8" oarlock 1 plan --gpu wide.json
    expect_refusal "No such file" oarlock 1 plan --gpu absent.json
    echo '{"name": "x",}' >gpu.json
    expect_refusal "gpu.json is not JSON in UTF-8: line 1" oarlock 1 plan --gpu gpu.json
    local -A refusals=(['del(.bf16_tflops)']='lacks "bf16_tflops"' ['.memory_mib = 48']='memory in MiB'
        ['.bf16_tflops = 154e12']='from 1 to 1000000' ['.f32_tflops = "38.7"']='with no quotes'
        ['.memory_gb_per_s = 3.35']='bandwidth in GB/s' ['.memory = 1']="keys are name, memory_mib"
        ['del(.name)']='needs a "name"' ['[.]']='a JSON list')
    local change
    for change in "${!refusals[@]}"; do
        describe_gpu "$change"
        expect_refusal "${refusals[$change]}" oarlock 1 plan --gpu gpu.json
    done
}

# The simulator has no data sheet.
test_unknown_gpu() {
    without_checkpoints
    quick+=(--data text.txt --batch 4 --steps 2)
    plan
    expect_once stderr "there is no data sheet for CUDA simulator"
    expect_json '.[0] | .data_sheet == null and .layouts[0].mfu == null' plan.json
    train 1
    expect_once stderr "there is no data sheet for CUDA simulator"
    oarlock 1 report out
    expect_once out/report.html "peak is not known"
    oarlock 1 report out --gpu l40s
    expect_once out/report.html "a peak of 91.6 TFLOP/s per rank"

    describe_gpu
    train 1 --gpu gpu.json --out described
    ! grep -q "no data sheet" stderr || fail "the file was not used"
    rm gpu.json
    oarlock 1 report described
    expect_once described/report.html "a peak of 38.7 TFLOP/s per rank"
    expect_refusal "No such file" oarlock 2 "${quick[@]}" --gpu gpu.json
    expect_refusal "h100, h200" oarlock 1 report described --gpu v100
}
