# shellcheck shell=bash disable=SC2154 # run.sh sets the variables
# --zero, --tp, --pp and --recompute: what they change, what they leave alone, and which are refused.

# 17 sequences, and the validation's 10, divide by neither the data-parallel ranks nor the micro-batch.
test_all_axes() {
    write_config tiny '.tie_word_embeddings = true | .num_hidden_layers = 3'
    local run=(--data text.txt --val-data held-out.txt --steps 3 --batch 17 --dropout 0.2 --lr 1e-3 --eval-every 2)
    train 1 "${run[@]}" --device cpu --out reference

    train 4 "${run[@]}" --tp 2 --pp 2 --recompute --micro-batch 2 --out split
    expect_same_metrics split reference 1e-5
    expect_weights_near split reference
    expect_json '.[0] | [.ranks, .data_ranks, .zero, .tp, .pp, .recompute, .micro_batch] == [4, 1, 1, 2, 2, true, 2]' \
        split/run.json
    expect_once stderr "dp 1, zero 1, tp 2, pp 2, recompute, micro-batch 2 sequences"
    expect_once stderr "stage 0: the embedding, layers 0 to 1"
    expect_once stderr "stage 1: layer 2, the output layer"
    expect_once stdout "model split/model"
    ! grep -q 'heads;\|KV head\|stages' stderr || fail "a warning about a sound layout"

    train 3 "${run[@]}" --zero 3 --micro-batch 9 --out sharded
    expect_same_metrics sharded reference 1e-5
    expect_weights_near sharded reference
    expect_once stderr "dp 3, zero 3, tp 1, pp 1, no recompute, micro-batch 6 sequences"
}

test_idle_ranks() {
    without_checkpoints
    train 4 --data text.txt --steps 1 --tp 4
    expect_once stderr "--tp 4 leaves 2 tensor-parallel ranks without attention heads, as the model has 2 KV heads; --tp 1 or 2 would"
    train 3 --data text.txt --steps 1 --pp 3 --batch 7 --micro-batch 4
    expect_once stderr "2 micro-batches for 3 stages, so each is idle 50% of the time; --micro-batch 3 or less would"
    train 4 --data text.txt --steps 1 --pp 2 --batch 1
    expect_once stderr "1 micro-batch for 2 stages, so each is idle 50% of the time; --batch 4 or more with --micro-batch 1"
    expect_once stderr "--batch 1 leaves 2 of 4 ranks idle, with no sequence; --batch 2 would not"
}

# The data is absent, so these come before it is read.
test_bad_layouts() {
    write_config tiny '.num_hidden_layers = 1'
    refuses 4 "--tp 3 with --pp 1 needs a multiple of 3 ranks, and the job has 4" --data absent.txt --tp 3
    [[ $(grep '^    --tp' stderr | xargs) == "--tp 1 with --pp 1 or 2 --tp 2 with --pp 1 or 2 --tp 4 with --pp 1" ]] ||
        fail "those are not the layouts that fit"
    refuses 4 "--pp 4 is more stages than the model's 3 blocks" --data absent.txt --pp 4
    expect_once stderr "--tp 1 with --pp 1 or 2"
    expect_refusal "needs a multiple of 2 ranks, and the job has 1" oarlock 1 verify --data absent.txt --pp 2
}
