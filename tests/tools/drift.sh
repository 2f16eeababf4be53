# shellcheck shell=bash disable=SC2154,SC2016 # run.sh and injecting.sh share the variables, and jq has its own
# Replicas that drift apart in memory.

# shellcheck source=/dev/null
source "$here/injecting.sh"

# drift RANKS FAULT OPTION...: a run that must end with a mismatch.
drift() {
    rm -rf out
    OARLOCK_FAULT=$2,kind=drift oarlock "$1" "${quick[@]}" --data text.txt --out out "${@:3}"
    expect_failure
    expect_json '.[0].kind == "collective_mismatch"' out/error.json
}

test_drift_is_not_saved() {
    local run=(--data text.txt --steps 6 --save-every 2 --zero 0 --deterministic)
    drift 3 rank=1,step=3,at=weights "${run[@]:2}"
    expect_json '.[0] | .rank == 1 and .step == 4 and (.message
        | test("embed_tokens.weight .* the weights have drifted on rank 1, and agree on ranks 0 and 2"))' out/error.json
    [[ $(ls out/checkpoints) == step-2 ]] || fail "expected only the last good checkpoint: $(ls out/checkpoints)"
    train 3 "${run[@]}" --out out
    train 3 "${run[@]}" --out unbroken
    cmp {out,unbroken}/model/model.safetensors || fail "the weights are not those of an unbroken run"
}

test_drift_gives_no_result() {
    without_checkpoints
    drift 2 rank=1,step=2,at=moments --steps 3 --zero 0
    drift 2 rank=1,step=2,at=weights --steps 4 --zero 1 --dtype bf16 --val-data held-out.txt --eval-every 2
    expect_json 'events("eval") | all(.step < 2)' out/metrics.jsonl
}

# Of the parameters before this norm, each tensor-parallel rank has its own shard.
test_drift_in_a_norm() {
    drift 4 rank=2,step=1,at=weights,skip=8 --steps 2 --tp 2 --zero 0
    expect_json '.[0] | .rank == 2 and (.message | test("norm.weight .* agree on ranks 0, 1 and 3"))' out/error.json
}

# Under ZeRO the next update would write these weights afresh, and so hide that a step had used them.
test_drift_between_updates() {
    drift 2 rank=1,step=1,at=weights --steps 3 --zero 1 --batch 300
    expect_json '.[0] | .step == 2 and .op == "olk_optimizer_step"' out/error.json
}
