# shellcheck shell=bash disable=SC2154,SC2016,SC2034 # run.sh and injecting.sh share the variables, and jq has its own
# What the command does about faults: those that it recovers from, those that end it, and slowness, which is none.

# shellcheck source=/dev/null
source "$here/injecting.sh"

# faults RANK:STEP:PLACE:KIND[:SKIP]...
faults() {
    local fault rank step place kind skip
    for fault in "$@"; do
        IFS=: read -r rank step place kind skip <<<"$fault"
        printf 'rank=%s,step=%s,at=%s,kind=%s,skip=%s;' "$rank" "$step" "$place" "$kind" "${skip:-0}"
    done
}

# Step 4's update fails into a validation, step 7's again during recovery, and the last step's into what follows it.
# At step 6 two ranks fail at once.
test_back_end_errors() {
    prepare_steps 9 5
    recipe+=(--dropout 0.1 --micro-batch 1)
    layout=(--zero 3)
    inject 3 "$(faults 0:1:forward:launch 1:2:backward:launch:7 2:3:collective:launch:1 0:4:optimizer:launch:2 \
        {1,2}:6:forward:launch 1:7:optimizer:launch:{1,3} 2:9:optimizer:launch:4)"
    expect_recovery
    expect_json 'events("recovered") | all(.kind == "backend") and (map([.step, .rank, .attempts])
        | .[:4] + .[-2:] == [[1, 0, 1], [2, 1, 1], [3, 2, 1], [4, 0, 1], [7, 1, 2], [9, 2, 1]]
        and (.[4:-2] | length > 0 and all(.[0] == 6)))' out/metrics.jsonl

    # With no validation, it is the save that meets the last update's error.
    OARLOCK_FAULT=$(faults 0:9:optimizer:launch:3) train 3 --data "${step_files[@]}" "${recipe[@]}" "${layout[@]}" \
        --out unvalidated
    expect_json '.[-2:] | map([.event, .step]) == [["recovered", 9], ["saved", 9]]' unvalidated/metrics.jsonl
    cmp {out,unvalidated}/model/model.safetensors || fail "the last update was not finished before the save"
}

test_halving() {
    prepare_steps 4 5
    layout=(--tp 2)
    inject 2 "$(faults 1:1:forward:oom:9 0:3:backward:oom:4)" --micro-batch 100
    expect_recovery
    expect_json 'events("recovered") | map([.step, .rank, .kind, .micro_batch])
        == [[1, 1, "out_of_memory", 3], [3, 0, "out_of_memory", 2]]' out/metrics.jsonl
    expect_once stderr "the micro-batch is now 2 sequences"
}

# The weights equal those of a run without the skipped steps, so the moments were left alone too. Ranks 2 and 3
# are the last stage. At step 6 their loss and gradients are finite, and they skip all the same.
test_non_finite() {
    prepare_steps 7 4
    layout=(--pp 2 --zero 2)
    inject 4 "$(faults 3:3:backward:nan 2:5:forward:nan 1:6:backward:nan)"
    expect_recovery 3 5 6
    expect_once stderr "step 3 was skipped: its loss or a gradient is not finite"

    inject 2 "$(faults 1:{2..6}:backward:nan)"
    expect_failure
    expect_json '.[0] | .kind == "non_finite" and .step == 6' out/error.json
}

test_too_many_retries() {
    prepare_steps 3 2
    local five=(1:2:backward:launch{,,,,})
    layout=(--pp 2)
    inject 2 "$(faults "${five[@]}" 0:3:forward:launch)"
    expect_recovery
    layout=(--zero 3)
    inject 2 "$(faults "${five[@]}" 1:2:backward:launch)"
    expect_failure
    expect_once stderr "still fails after 5 retries"
    expect_json '.[0] | .kind == "backend" and .rank == 1 and .step == 2' out/error.json

    # Here it is recovery itself that keeps failing.
    layout=(--tp 2)
    inject 2 "$(faults 0:3:optimizer:launch{,,,,,})"
    expect_failure
    expect_json '.[0] | .op == "olk_recover" and .step == 3' out/error.json
}

test_memory_limit() {
    prepare_steps 2 100
    inject 2 "" --memory-limit 1MiB --micro-batch 50
    expect_once stderr "warning: --micro-batch 50 will not fit"
    expect_recovery
    expect_json '(events("recovered") | length > 1 and .[0].micro_batch == 25 and all(.step == 1))
        and (steps | all(.peak_bytes <= 1048576))' out/metrics.jsonl

    # The one step has two sequences, and fits. The validation's batch does not.
    head -c $((2 * 16 + 1)) text.txt >two-sequences.txt
    local run=(--data two-sequences.txt --val-data text.txt --batch 100 --micro-batch 100)
    train 1 "${run[@]}" --out roomy
    train 1 "${run[@]}" --out tight --save-every 0 --memory-limit 1MiB
    expect_json '(.[-3:] | map([.event, .step])) == [["eval", 0], [null, 1], ["eval", 1]]
        and (.[:-3] | length > 0 and all(.event == "recovered" and .step == 0))' tight/metrics.jsonl
    expect_same_metrics tight roomy 1e-5

    # Halving starts from the sequences that a short batch has, not from those of a full one.
    OARLOCK_FAULT=$(faults 0:1:forward:oom) train 1 "${run[@]}" --out short
    expect_json 'events("recovered") | map(.micro_batch) == [1]' short/metrics.jsonl
}

# inject_endings PARITY: every second one of the faults that end a job. Each kind goes round the layouts and the ranks.
inject_endings() {
    prepare_steps 3 3
    local pair kind index ranks count=0
    local -A indexes=()
    for pair in "${pairs[@]}"; do
        ends_the_job "$pair" || continue
        kind=${pair#*:}
        index=$((${indexes[$kind]:-${#indexes[@]}} + 1))
        indexes[$kind]=$index
        use_layout "$index"
        ((count++ % 2 != $1)) || inject_and_check "$ranks" "$pair" $(((index + index / 4) % ranks))
    done
}

test_even_endings() {
    inject_endings 0
}

test_odd_endings() {
    inject_endings 1
    use_layout 2
    inject_and_check "$ranks" save:io 1
}

test_one_reporter() {
    prepare_steps 3 3
    # The absent rank, and the one that should speak for it, have both stalled.
    inject 3 "$(faults {0,1}:2:forward:stall)" --timeout 2
    expect_fatal_report
    expect_json '.[0] | .kind == "timeout" and .rank < 2' out/error.json

    # The others would leave this error to rank 0, which has stalled meanwhile.
    inject 3 "$(faults 0:2:forward:stall 1:2:backward:oom)" --timeout 2
    expect_fatal_report

    # A launcher that is slow to kill lets every rank have its turn. An earlier run's error.json does not count.
    local slow=(bash -c '"$@"; echo $? >>"$0"; sleep 2; exit 1' "$PWD/statuses")
    local stale=(bash -c 'mkdir -p out; (set -C; echo "{\"op\": \"earlier\", \"rank\": 0}" >out/error.json) 2>/dev/null; exec "$@"' -)
    OARLOCK_FAULT=$(faults 2:2:backward:sticky) watch_launcher -n 3 "${stale[@]}" "${slow[@]}" "$OARLOCK" \
        "${quick[@]}" --data text.txt --out "$PWD/out"
    expect_fatal_report
    expect_once out/previous-1/error.json earlier
}

test_frozen_rank() {
    local freezing='"$@" & until [[ -s out/metrics.jsonl ]] || ! kill -0 $!; do sleep 0.05; done; kill -STOP $!; wait'
    local run=("$OARLOCK" "${quick[@]}" --data text.txt --steps 1000000 --timeout 2 --out "$PWD/out")
    watch_launcher -n 1 bash -c "$freezing" - "${run[@]}" : -n 2 "${passing_status[@]}" "${run[@]}"
    expect_fatal_report
    expect_json '.[0] | .kind == "rank_lost" and .rank == 0 and (.message | test("olk_"))' out/error.json
}

# with_slow_rank RANK SECONDS OPTION...: of two ranks one has a slow disk, which costs it at least that long.
with_slow_rank() {
    local run=("$OARLOCK" "${quick[@]}" --timeout 2 "${@:3}") preload=("" "") started=$SECONDS
    preload[$1]=$SLOW_DISK
    ASAN_OPTIONS+=:verify_asan_link_order=0 launch 2 "$MPIEXEC" \
        -n 1 "${noting_status[@]}" env LD_PRELOAD="${preload[0]}" "${run[@]}" : \
        -n 1 "${noting_status[@]}" env LD_PRELOAD="${preload[1]}" "${run[@]}"
    expect_status 0
    ((SECONDS - started >= $2)) || fail "the disk was not slow, so this showed nothing"
}

# 128 MiB of weights take 4 s to reach this disk, and so do the tokenizer's files with the folder's other syncs.
test_slow_save() {
    write_config wide '.vocab_size = 524288'
    touch wide/{tokenizer.model,vocab.json,merges.txt,tekken.json}
    write_ids ids.npy 1 2
    with_slow_rank 0 6 --model wide --from-scratch --data ids.npy --steps 1 --batch 1 --seq-len 1 --optimizer sgd
    [[ -s out/model/model.safetensors ]] || fail "there is no model"
}

# Opening the data takes 3 s, and so does loading the model.
test_slow_start() {
    prepare_steps 12 1
    train 1 --data text.txt --steps 1 --out first
    with_slow_rank 1 5 --model first/model --data "${step_files[@]}" --steps 1
}

test_example_recovers() {
    launch 3 "$MPIEXEC" -n 3 "${noting_status[@]}" "$RECOVER"
    expect_status 0
    expect_once stderr "recovering from: rank 2"
    expect_once stderr "step 3: olk_linear at"
    expect_once stderr "examples/recover.c:"
    awk '{ print "[" $2 "," $4 "," $6 "]" }' stdout >steps
    expect_json 'map(.[0]) == [range(8) + 1] and map(.[1]) == [1, 2, 4, 5, 6, 7, 8, 9] and .[-1][2] < .[0][2] / 4' steps

    mv stdout expected
    OARLOCK_FAULT=$(faults 0:6:backward:launch 1:8:optimizer:launch) \
        launch 3 "$MPIEXEC" -n 3 "${noting_status[@]}" "$RECOVER"
    expect_status 0
    [[ $(grep -c '^recovering from' stderr) == 3 ]] || fail "expected three recoveries"
    cmp stdout expected || fail "the losses changed"
}
