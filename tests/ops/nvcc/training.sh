# shellcheck shell=bash disable=SC2154 # run.sh sets the variables
# The command on the PTX interpreter.

# shellcheck source=/dev/null
source "$here/data.sh"
# shellcheck source=/dev/null
source "$here/injecting.sh"

# expect_metrics_of_cpu RANKS TOLERANCE OPTION...
expect_metrics_of_cpu() {
    local run=(--from-scratch --data chat.jsonl --chat-format chatml --seq-len 128 --batch 2 --steps 3 --lr 1e-3
        --save-every 0 "${@:3}")
    train "$1" "${run[@]}" --out on-ptx
    ! grep -a '^warning: rank' stderr || fail "a fast path fell back"
    train "$1" "${run[@]}" --device cpu --out on-cpu
    expect_same_metrics on-ptx on-cpu "$2"
}

# Packed records, through a GPT-2 and through a Llama whose heads are wide enough for the tensor cores.
test_training() {
    write_toy_model
    write_records chat.jsonl 60
    expect_metrics_of_cpu 1 1e-5 --model toy
    write_config toy '.vocab_size = 267 | .hidden_size = 128 | .num_attention_heads = 2 | .num_key_value_heads = 1
        | .max_position_embeddings = 128'
    expect_metrics_of_cpu 2 4e-3 --model toy --dtype bf16 --zero 1
}

test_trap() {
    prepare_steps 2 2
    inject_and_check 1 forward:sticky 0
}
