# shellcheck shell=bash disable=SC2154 # run.sh sets the variables
# Bad input, which harms nothing and is status 2, and failures of the job, which are status 1.

# with_odd_rank WORD...: two ranks, of which the second has these words after the usual options.
with_odd_rank() {
    local rank=(-n 1 "${noting_status[@]}" "$OARLOCK" "${quick[@]}" --data text.txt)
    launch 2 "$MPIEXEC" "${rank[@]}" : "${rank[@]}" "$@"
}

# with_rank_in FOLDER: two ranks, of which the second sees the files of FOLDER, as if on another host.
with_rank_in() {
    local rank=("${noting_status[@]}" "$OARLOCK" "${quick[@]}" --data text.txt)
    launch 2 "$MPIEXEC" -n 1 "${rank[@]}" : -n 1 env --chdir="$1" "${rank[@]}"
}

test_bad_options() {
    expect_refusal "no command" oarlock 1
    expect_refusal "'trian' is not a command" oarlock 2 trian
    refuses 2 "--data is missing"
    local text options
    while IFS='|' read -r text options; do
        read -ra options <<<"$options"
        refuses 1 "$text" --data text.txt "${options[@]}"
    done <<'END'
--stpes: unknown option; 'oarlock train --help' lists the options, and docs/reference/names.md|--stpes 3
--seq_len: unknown option; did you mean --seq-len?|--seq_len 4
--min_lr=0: unknown option; did you mean --min-lr?|--min_lr=0
--steps: missing argument|--steps
--out needs a value (DIR), but '--steps' follows it|--out --steps 3
'4' belongs to no option|--steps 3 4
--steps takes a whole number from 1 to 10,000,000,000, not '10k'|--steps 10k
--batch takes a whole number from 1|--batch 0
--seed takes a whole number|--seed 99999999999999999999
--lr takes a number that is at least 0, not 'nan'|--lr nan
not '0,001'|--lr 0,001
at least 0 and below 1, not '1'|--dropout 1
--epochs takes a number that is above 0|--epochs 0
512MiB or 80GB, not '80G'|--memory-limit 80G
--schedule takes cosine, linear or constant, not 'cos'|--schedule cos
--steps and --epochs|--steps 1 --epochs 1
need --val-data|--eval-every 5
--min-lr 0.1 is above the peak rate, --lr 0.01|--lr 0.01 --min-lr 0.1
--timeout takes a number that is at least 0.1, not '0'|--timeout 0
--zero takes a whole number from 0 to 3, not '4'|--zero 4
--tp takes a whole number from 1|--tp 0
--json: unknown option|--json
lower --steps|--steps 10000000000 --batch 100000000
END
}

test_bad_fault() {
    OARLOCK_FAULT=rank=1,at=save,kind=nan refuses 2 "OARLOCK_FAULT: at=save takes the kinds io" --data text.txt
    OARLOCK_FAULT=rank=2,at=save,kind=io refuses 2 "OARLOCK_FAULT: rank=2" --data text.txt
    OARLOCK_FAULT=yes refuses 1 "OARLOCK_FAULT: 'yes'" --data text.txt
}

test_bad_data() {
    write_text short.txt 1
    train 1 --data text.txt short.txt --steps 1
    expect_once stderr "--data has 1 file with nothing to predict"
    write_ids whole.npy {1..40}
    head -c 150 whole.npy >truncated.npy
    refuses 2 "absent.txt: No such file" --data text.txt absent.txt
    refuses 1 "no file matches '*.bin'" --data '*.bin'
    refuses 2 truncated.npy --data truncated.npy
    refuses 2 "short.txt has one token" --data short.txt
    refuses 1 short.txt --data text.txt --val-data short.txt
}

test_bad_models() {
    write_config unknown '.model_type = "mamba"'
    write_config gpt2 '{model_type: "gpt2", vocab_size: 300, n_embd: 16, n_layer: 1, n_head: 2, n_positions: 8}'
    write_ids ids.npy {1..40}
    train 1 --model gpt2 --data ids.npy --steps 1
    expect_once stderr "dropout rates are not used"
    cp -r out/model truncated
    truncate --size=-100 truncated/model.safetensors
    refuses 1 absent --model absent --data text.txt
    refuses 2 mamba --model unknown --data text.txt
    refuses 2 truncated/model.safetensors --model truncated --data ids.npy
    refuses 1 "at most 8 tokens" --model gpt2 --data ids.npy --seq-len 9
    # These weights have never seen bytes, so text means nothing to them.
    refuses 1 text.txt --model out/model --data text.txt
    OARLOCK_CUDA_PLUGIN=$PWD/absent.so refuses 2 absent.so --data text.txt --device cuda
}

test_bad_out() {
    refuses 2 "Not a directory" --data text.txt --out text.txt
    refuses 1 "Not a directory" --data text.txt --out text.txt/deeper/out
    mkdir other-host
    cp -r tiny text.txt other-host
    expect_refusal "not the folder that rank 0 sees" with_rank_in other-host
}

test_one_rank_sees_it() {
    # The last of three ranks checks the end of the file.
    write_ids ids.npy {1..200} 777 1
    refuses 3 "token id 777 at offset 200" --data ids.npy
    expect_refusal "--steps takes" with_odd_rank --steps x
    expect_once stderr "rank 1"
    expect_refusal "seed is 5 here, but 0 on rank 0" with_odd_rank --seed 5
    mkdir other-host
    cp -r tiny other-host
    expect_refusal "text.txt: No such file" with_rank_in other-host
    head -c 1000 text.txt >other-host/text.txt
    expect_refusal "text.txt has 1000 bytes here, but 1601 on rank 0" with_rank_in other-host
}

# Two tasks as another MPI's launcher starts them: each knows its number, and MPI sees only itself.
start_as_other_mpi() {
    local prefix=PMI task
    [[ $("$MPIEXEC" --version) =~ Open\ MPI|OpenRTE ]] || prefix=OMPI_COMM_WORLD
    for task in 0 1; do
        env "${prefix}_SIZE=2" "${prefix}_RANK=$task" "${noting_status[@]}" "$OARLOCK" "${quick[@]}" --data text.txt
    done
}

test_wrong_launcher() {
    expect_refusal "started 2 tasks, but MPI sees one" launch 2 start_as_other_mpi
}

test_out_of_memory() {
    with_odd_rank --memory-limit 1KiB
    expect_failure
    expect_once stderr "The model does not fit. This layout would fit --memory-limit"
    expect_json '.[0] | .kind == "out_of_memory" and .rank == 1 and .step == 0' out/error.json

    # Room for the weights and the optimizer, but not for the activations of even one such sequence.
    quick+=(--batch 6 --micro-batch 3 --seq-len 1500 --steps 1 --tp 2)
    with_odd_rank --memory-limit 1MiB
    expect_failure
    expect_once stderr "Even one sequence at a time does not fit. This layout would fit --memory-limit"
    expect_json '.[0] | .kind == "out_of_memory" and .rank == 1 and .step == 1' out/error.json
    expect_json 'map([.event, .micro_batch]) == [["recovered", 2], ["recovered", 1]]' out/metrics.jsonl

    # A lack of memory that no plan foresaw gets general advice.
    rm -r out
    OARLOCK_FAULT=rank=1,at=forward,kind=oom oarlock 2 "${quick[@]}" --data text.txt --micro-batch 1 --out out
    expect_failure
    expect_once stderr "Even one sequence at a time does not fit: try --recompute, more ranks with --zero 3 or"
}

test_divergence() {
    oarlock 2 "${quick[@]}" --data text.txt --val-data held-out.txt --eval-every 1 --steps 50 --warmup 0 --lr 3e38 \
        --weight-decay 100 --zero 3
    expect_failure
    expect_json '.[0].kind == "non_finite" and .[0].step == .[-1].step' out/error.json out/metrics.jsonl
    expect_json 'map(select(.event != "eval")) | length < 10 and (.[0] | has("loss"))
        and (.[-5:] | all(.event == "skipped" and .reason == "non_finite"))' out/metrics.jsonl
    expect_json 'events("eval")[-1].val_loss == null' out/metrics.jsonl
    ! grep -qiE 'nan|inf' out/metrics.jsonl || fail "metrics.jsonl has numbers that JSON lacks"
}
