# shellcheck shell=bash disable=SC2154,SC2016 # run.sh sets the variables, and jq has its own
# `oarlock verify`: it passes sound layouts, and fails those that train something else.

verifying=(verify "${quick[@]:1}" --data text.txt --batch 6)

# with_copies_in FOLDER OPTION...: two ranks, of which the second has its own copies of the files.
with_copies_in() {
    local rank=("${noting_status[@]}" "$OARLOCK" "${verifying[@]}" "${@:2}")
    launch 2 "$MPIEXEC" -n 1 "${rank[@]}" : -n 1 env --chdir="$1" "${rank[@]}"
}

test_sound_layouts() {
    local before
    before=$(snapshot)
    oarlock 4 "${verifying[@]}" --pp 2 --zero 3 --dropout 0.1 --val-data held-out.txt --steps 1000 --warmup 400 --json
    expect_status 0
    [[ $(snapshot) == "$before" ]] || fail "files changed"
    expect_once stderr "warm-up 2 steps"
    expect_json 'length == 1 and (.[0] | .ok and .replica_mismatch == null
        and .tolerances == {loss: 3e-5, grad_norm: 2e-4, val_loss: 3e-5, weights: 1e-3}
        and (.differences | keys) == (.tolerances | keys) and .differences.weights > 0
        and (.steps | map(.step) == [1, 2, 3, 4, 5] and .[-1].loss < .[0].loss))' stdout

    oarlock 2 "${verifying[@]}" --tp 2 --recompute --dtype bf16 --verify-steps 3 --reference-device cpu
    expect_status 0
    expect_once stderr "rank 0 alone on cpu, bf16"
    [[ $(grep -c '^ *[1-9] ' stdout) == 3 && $(grep -c ' ok$' stdout) == 4 ]] || fail "expected 3 steps and 4 checks"
    expect_once stdout "--zero 1 --tp 2 --pp 1 --recompute matches one rank in bf16"
}

# with_wrong_data OPTION...: two ranks, of which the second misreads the data.
with_wrong_data() {
    local run=("$OARLOCK" "${verifying[@]}" "$@")
    ASAN_OPTIONS+=:verify_asan_link_order=0 launch 2 "$MPIEXEC" \
        -n 1 "${noting_status[@]}" "${run[@]}" : -n 1 "${noting_status[@]}" env LD_PRELOAD="$WRONG_DATA" "${run[@]}"
}

test_real_differences() {
    train 1 --data text.txt --steps 1 --out first
    mkdir other-host
    cp -r tiny first other-host
    with_wrong_data
    expect_status 1
    [[ $(grep -c FAILED stdout) == 3 ]] || fail "expected the loss, the norm and the weights to fail"
    with_wrong_data --dtype bf16 --json
    expect_status 1
    expect_json '.[0] | .ok == false and .replica_mismatch == null and .differences.weights > .tolerances.weights' stdout
    expect_json '.[0] | (.steps | map(.grad_norm / .reference_grad_norm - 1 | fabs)) as $steps
        | .differences.grad_norm | near([$steps[0], ($steps | sort)[2]] | max; 1e-6)' stdout

    # The last bit of one weight, which no tolerance would notice.
    cp text.txt other-host
    local weights=other-host/first/model/model.safetensors place byte
    place=$(($(stat --format=%s "$weights") - 4))
    printf -v byte '\\x%02x' $(($(od -An -tu1 -j "$place" -N1 "$weights") ^ 1))
    printf %b "$byte" | dd of="$weights" bs=1 seek="$place" conv=notrunc status=none
    with_copies_in other-host --model first/model --zero 0 --lr 0
    expect_status 2
    expect_once stderr "first/model/model.safetensors differs from rank 0's"

    OARLOCK_FAULT=rank=1,step=1,at=weights,kind=drift oarlock 2 "${verifying[@]}" --zero 0
    expect_status 1
    expect_once stdout "FAILED after step 1: "
    expect_once stdout "does NOT match one rank in f32"

    # Faults are injected in the layout alone. It recovers from the first, and the second costs it a step.
    OARLOCK_FAULT='rank=0,step=1,at=optimizer,kind=launch;rank=1,step=3,at=backward,kind=nan' \
        oarlock 2 "${verifying[@]}" --pp 2
    expect_status 1
    expect_once stderr "step 1 recovered from a back-end error"
    grep -q '^ *3 *skipped ' stdout || fail "the table does not show the skipped step"
    [[ $(grep -c FAILED stdout) == 3 ]] || fail "expected the loss, the norm and the weights to fail"
    expect_once stdout "FAILED, most of all in "
}

# The simulated GPU has bf16, which `train` would take.
test_verifies_in_f32() {
    local run=(verify --device "$OARLOCK_TEST_DEVICE" --model tiny --data text.txt --batch 2 --verify-steps 1)
    oarlock 1 "${run[@]}" --json
    expect_status 0
    expect_json '.[0] | .dtype == "f32" and .tolerances.loss == 3e-5' stdout
    oarlock 1 "${run[@]}" --dtype bf16
    expect_once stdout "matches one rank in bf16"
    expect_once stdout "--dtype f32 proves a layout"
}

test_reference_fails() {
    oarlock 2 "${verifying[@]}" --zero 3 --memory-limit 64KiB --json
    expect_status 1
    expect_once stderr "The reference does not fit one rank: try a larger --reference-memory"
    [[ $(grep -c '^oarlock: ' stderr) == 1 && ! -s stdout && ! -e out ]] || fail "expected one message and no more"

    # This has room for the reference's model, and for a part of its batch.
    oarlock 2 "${verifying[@]}" --batch 60 --verify-steps 1 --reference-memory 1MiB --memory-limit 1GiB
    expect_status 0
    expect_once stderr "the micro-batch is now 30 sequences"
}

# Rank 0 takes 3 s to load the reference's model, which the other must not take for silence.
test_slow_reference() {
    train 1 --data text.txt --steps 1 --out first
    local run=("$OARLOCK" "${verifying[@]}" --model first/model --timeout 2 --verify-steps 1) started=$SECONDS
    ASAN_OPTIONS+=:verify_asan_link_order=0 launch 2 "$MPIEXEC" \
        -n 1 "${noting_status[@]}" env LD_PRELOAD="$SLOW_DISK" "${run[@]}" : -n 1 "${noting_status[@]}" "${run[@]}"
    expect_status 0
    ((SECONDS - started >= 5)) || fail "the disk was not slow, so this showed nothing"
}
