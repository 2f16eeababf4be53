# shellcheck shell=bash disable=SC2154 # run.sh sets the variables
# The fast paths of attention on cuda, and their standing down.

test_fast_attention() {
    write_config wide '.hidden_size = 64 | .num_attention_heads = 2 | .num_key_value_heads = 1
        | .max_position_embeddings = 128'
    # Under ZeRO-3 the next layer's weights are on their way when attention first runs.
    local run=(--model wide --data text.txt --dtype bf16 --steps 2 --batch 2 --micro-batch 1 --zero 3 --save-every 0)
    train 2 "${run[@]}" --out sound
    ! grep -a '^warning: rank' stderr || fail "a fast path stood down"
    [[ ${OARLOCK_SIM_ORDER-} ]] || return 0

    # Only the rank that does not otherwise print has the fault.
    launch 2 "$MPIEXEC" -n 1 "${noting_status[@]}" "$OARLOCK" "${quick[@]}" "${run[@]}" : \
        -n 1 env OARLOCK_SIM_WRONG=cudnn,mma "${noting_status[@]}" "$OARLOCK" "${quick[@]}" "${run[@]}"
    expect_status 0
    expect_once stderr "warning: rank 1: the mma attention kernels differ from the plain ones in the output"
    expect_same_figures out sound 2e-3
}
