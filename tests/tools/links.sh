# shellcheck shell=bash disable=SC2154,SC2016,SC2034 # run.sh and injecting.sh share the variables, and jq has its own
# NCCL's start-up, its failures and CUDA's finite queues, on the simulator.

# shellcheck source=/dev/null
source "$here/injecting.sh"

# survives_failed_links RANKS OPTION...: the last rank's link fails at three places in a run, each time with far more of
# the step to come than a stream can queue.
survives_failed_links() {
    local ranks=$1 transfers
    local options=("${quick[@]}" --data text.txt --steps 3 --batch 32 --micro-batch 1 --deterministic --timeout 30
        --save-every 0 "${@:2}")
    rm -rf clean counts
    OARLOCK_SIM_COUNTS=$PWD/counts oarlock "$ranks" "${options[@]}" --out clean
    expect_status 0
    expect_json 'all(.blocked_calls == 0) and any(.launches > 3 * 1024)' counts
    transfers=$(jq --slurp 'map(.transfers) | min' counts)

    local command=("${noting_status[@]}" "$OARLOCK" "${options[@]}" --out "$PWD/out")
    watch_launcher -n $((ranks - 1)) "${command[@]}" : \
        -n 1 env OARLOCK_SIM_LINK=$((transfers * 2 / 3)),$((transfers * 9 / 8)),$((transfers * 4 / 3)) "${command[@]}"
    expect_status 0
    expect_json 'events("recovered") | length > 0 and all(.kind == "backend" and .rank == '$((ranks - 1))')' \
        out/metrics.jsonl
    grep -q "a link has failed" stderr || fail "NCCL's message was lost"
    cmp {clean,out}/model/model.safetensors || fail "the weights differ from a clean run's, with ${*:2}"
}

test_failed_link_zero() {
    local zero
    for zero in 0 1 2 3; do
        survives_failed_links 2 --zero "$zero"
    done
}

test_failed_link_axes() {
    survives_failed_links 2 --tp 2
    survives_failed_links 2 --pp 2
}

test_failed_link_mesh() {
    survives_failed_links 4 --tp 2 --zero 3
}

# The link fails while the first step is still mapping memory, which may wait for the GPU.
test_failed_link_while_growing() {
    write_config wide '.num_hidden_layers = 4 | .hidden_size = 128 | .intermediate_size = 512'
    local command=("${noting_status[@]}" "$OARLOCK" "${quick[@]}" --model wide --data text.txt --steps 1 --batch 64
        --micro-batch 32 --zero 3 --timeout 20 --save-every 0 --out "$PWD/out")
    launched_ranks=2
    OARLOCK_ALLOCATOR=arena watch_launcher -n 1 "${command[@]}" : -n 1 env OARLOCK_SIM_LINK=10 "${command[@]}"
    expect_status 0
    expect_json 'events("recovered") | map([.kind, .step]) == [["backend", 1]]' out/metrics.jsonl
}

# Tracing adds events to each kernel, and a deep model has many reductions that nothing waits for until the end.
test_long_steps() {
    write_config deep '.num_hidden_layers = 96 | .hidden_size = 8 | .intermediate_size = 8 | .num_attention_heads = 2'
    OARLOCK_SIM_QUEUE=600 OARLOCK_SIM_COUNTS=$PWD/counts \
        train 2 --model deep --data text.txt --steps 2 --batch 2 --trace trace.json --save-every 0
    expect_json 'all(.blocked_calls == 0 and .transfers > 4 * 96)' counts
}

# NCCL takes longer to start than the timeout, at first and again in a recovery.
test_slow_connection() {
    local options=(--data text.txt --steps 2 --batch 2 --timeout 2 --save-every 0)
    OARLOCK_SIM_CONNECT=3 OARLOCK_FAULT=rank=1,step=2,at=forward,kind=launch train 2 "${options[@]}"
    expect_json 'events("recovered") | length == 1' out/metrics.jsonl

    rm -r out
    OARLOCK_SIM_CONNECT=100 OARLOCK_CONNECT_TIMEOUT=1 \
        watch_launcher -n 2 "${noting_status[@]}" "$OARLOCK" "${quick[@]}" "${options[@]}" --out "$PWD/out"
    ((launcher_status != 0)) || fail "the job did not fail"
    grep -q "connecting the GPUs has taken over 1 s, and is still in ncclCommInitRankConfig" stderr ||
        fail "the message does not name NCCL's call"
    grep -q "raise OARLOCK_CONNECT_TIMEOUT" stderr || fail "the message does not name the setting"
    OARLOCK_CONNECT_TIMEOUT=soon refuses 2 'OARLOCK_CONNECT_TIMEOUT is "soon"' "${options[@]}"
}
