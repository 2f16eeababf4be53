# shellcheck shell=bash disable=SC2154,SC2016 # tests/tools/run.sh sets the variables; filters are jq's
# Tests the arithmetic and the output of `oarlock bench ops`. No timing is checked.

ops=(bench ops --device "$OARLOCK_TEST_DEVICE" --threads 1 --micro-batch 3 --memory-limit 4MiB)

test_rows() {
    write_config deep '.model_type = "qwen2" | .num_hidden_layers = 5 | .layer_types = [range(5) | "full_attention"]'
    sed -i '1s/^/\xef\xbb\xbf/' deep/config.json
    oarlock 1 "${ops[@]}" --model deep --dtype bf16 --json --layers 5 --steps 1
    expect_status 0
    mv stdout whole
    oarlock 1 "${ops[@]}" --model deep --dtype bf16 --json
    expect_status 0

    # Two layers stand for five.
    expect_json 'map(.steps[0] | [.layers, .layers_timed, .micro_batch, .seq_len, .dtype])
        == [[5, 5, 3, 16, "bf16"], [5, 2, 3, 16, "bf16"]]
        and (map(.rows | map([.phase, .kernel, .shape, .launches, .flops, .bytes]) | sort) | .[0] == .[1])' whole stdout
    # Each of 48 tokens costs 6 FLOPs for each weight in a matmul, and 7 attention matmuls over half a sequence.
    expect_json '.[0].steps[0].flops == 48 * (6 * (5 * 32 * (32 + 16 + 16 + 32 + 3 * 48) + 256 * 32) + 5 * 7 * 2 * 8 * 32)' stdout
    expect_json '.[0] | .steps[0] as $step | .rows
        | (map(.seconds) | . == (sort | reverse) and (add | near($step.seconds; 1e-9)))
        and (map(.phase) | unique) == ["backward", "forward", "optimizer"]
        and all(.[]; . as $row | (.flops / $step.limit_flops_per_s) as $matmul | (.bytes / $step.limit_bytes_per_s) as $memory
            | (.share_of_step | near($row.seconds / $step.seconds; 1e-9))
            and (.share_of_limit | near(([$matmul, $memory] | max) / $row.seconds; 1e-9))
            and .bound == (if $matmul > $memory then "matmul" else "memory" end))' stdout
}

test_table() {
    write_config gpt2 '{model_type: "gpt2", vocab_size: 50, n_layer: 3, n_head: 2, n_embd: 16, n_positions: 8}'
    oarlock 2 "${ops[@]}" --model gpt2 --dtype f32
    expect_status 0
    expect_once stdout "gpt2 in f32: 3 sequences of 8 tokens; 2 of its 3 layers timed"
    grep -qE '^forward +attention +8x2x8 +3( +[0-9.]+%?){5} of (matmul|memory)$' stdout || fail "attention's row is missing"
    grep -qE '^backward +matmul +24x50x16 NT +1 ' stdout || fail "the output layer's row is missing"

    oarlock 1 "${ops[@]}" --model gpt2 --micro-batch 10000
    expect_status 1
    expect_once stderr "lower --micro-batch"
    expect_refusal "gpt2 has only 8 positions" oarlock 1 "${ops[@]}" --model gpt2 --seq-len 9
    expect_refusal "absent" oarlock 1 "${ops[@]}" --model absent
}
