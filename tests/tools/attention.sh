# shellcheck shell=bash disable=SC2154 # run.sh sets the variables
# The fast paths of attention on cuda, and their standing down.

# expect_paths LOG PATH: all ranks took this path, forward and backward, and no other.
expect_paths() {
    [[ $(sort -u "$1") == "backward $2"$'\n'"forward $2" ]] || fail "attention took: $(<"$1")"
}

# skip_unless_cudnn_can OPTION...: a run that is forced to use cuDNN says why it cannot.
skip_unless_cudnn_can() {
    local reason
    OARLOCK_ATTENTION=cudnn oarlock 1 "${quick[@]}" "$@" --steps 1 --out forced
    reason=$(grep -aE -m 1 'built without cuDNN|cannot load cuDNN|cuDNN was asked for, but' stderr) && skip "$reason"
    expect_status 0
}

test_fast_attention() {
    write_config wide '.hidden_size = 64 | .num_attention_heads = 2 | .num_key_value_heads = 1
        | .max_position_embeddings = 128'
    # Under ZeRO-3 the next layer's weights are on their way when attention first runs.
    local run=(--model wide --data text.txt --dtype bf16 --steps 2 --batch 2 --micro-batch 1 --zero 3 --save-every 0)
    OARLOCK_ATTENTION_LOG=sound.paths train 2 "${run[@]}" --out sound
    ! grep -a '^warning: rank' stderr || fail "a fast path stood down"
    skip_unless_cudnn_can "${run[@]}"
    expect_paths sound.paths cudnn
    [[ ${OARLOCK_SIM_ORDER-} ]] || return 0

    # Only the rank that does not otherwise print has the fault.
    launch 2 "$MPIEXEC" -n 1 "${noting_status[@]}" "$OARLOCK" "${quick[@]}" "${run[@]}" : \
        -n 1 env OARLOCK_SIM_WRONG=cudnn,mma "${noting_status[@]}" "$OARLOCK" "${quick[@]}" "${run[@]}"
    expect_status 0
    expect_once stderr "warning: rank 1: the mma attention kernels differ from the plain ones in the output"
    expect_json 'events("warning") | length == 2 and all(.rank == 1 and .ranks == 1)' out/metrics.jsonl
    oarlock 1 report out
    expect_once out/report.html "rank <bdi>1</bdi>: <bdi>the mma attention kernels differ"
    expect_same_metrics out sound 2e-3
}

test_packed_attention() {
    write_config toy '.vocab_size = 267 | .hidden_size = 64 | .num_attention_heads = 2 | .num_key_value_heads = 1
        | .max_position_embeddings = 200 | .initializer_range = 0.1'
    cp "$here"/../io/toy/* toy
    # shellcheck disable=SC2016
    jq --null-input --compact-output 'range(30) | ("row \(.) " * (1 + . * . % 5)) as $text
        | {messages: [{role: "user", content: $text}, {role: "assistant", content: $text}]}' >chat.jsonl
    local run=(--model toy --from-scratch --data chat.jsonl --chat-format chatml --seq-len 150 --dtype bf16 --steps 2
        --batch 5 --micro-batch 2 --save-every 0)
    OARLOCK_ATTENTION_LOG=sound.paths train 1 "${run[@]}" --out sound
    ! grep -a '^warning: rank' stderr || fail "a fast path fell back"
    train 1 "${run[@]}" --device cpu --out cpu
    expect_same_metrics sound cpu 1e-2
    OARLOCK_ATTENTION_LOG=nowhere/paths skip_unless_cudnn_can "${run[@]}"
    expect_once stderr "cannot write OARLOCK_ATTENTION_LOG, nowhere/paths"
    expect_paths sound.paths cudnn
    [[ ${OARLOCK_SIM_ORDER-} ]] || return 0

    OARLOCK_ATTENTION_LOG=faulty.paths OARLOCK_SIM_WRONG=ragged train 1 "${run[@]}" --save-every 2
    expect_json 'events("warning") | map([.step, (.message | test("ragged"))]) == [[1, true]]' out/metrics.jsonl
    expect_once stderr "warning: rank 0: cuDNN's ragged attention differs from the plain kernels in the output"
    expect_paths faulty.paths mma
    expect_same_metrics out cpu 1e-2
}
