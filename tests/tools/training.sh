# shellcheck shell=bash disable=SC2154,SC2016 # run.sh sets the variables, and jq has its own
# What the command trains: losses, rates, and which sequences a step takes.

test_two_ranks() {
    train 2 --data text.txt --val-data held-out.txt --steps 12 --batch 3 --micro-batch 1 --lr 0.02 --eval-every 5
    expect_json 'steps | map(.step) == [range(1; 13)]' out/metrics.jsonl
    expect_json 'steps | (.[0].loss | near(256 | log; 0.02)) and .[-1].loss < 3.5' out/metrics.jsonl
    expect_json 'steps | map(del(.seconds, .waited, .hardware))
        | all(keys == ["grad_norm", "loss", "lr", "peak_bytes", "step", "time", "tokens_per_s"])
        and all(.[][]; type == "number" and . > 0)' out/metrics.jsonl
    expect_json 'events("eval") | map(.step) == [0, 5, 10, 12] and .[3].val_loss < .[1].val_loss' out/metrics.jsonl
    expect_json '.[0] | .ranks == 2 and .device == env.OARLOCK_TEST_DEVICE and .data == ["text.txt"]
        and .lr == 0.02 and .seq_len == 16 and .micro_batch == 1 and .memory_limit > 0' out/run.json
    [[ $(cd out && echo * model/*.safetensors) == "checkpoints events."*" metrics.jsonl model run.json model/model.safetensors" ]] ||
        fail "--out holds $(ls -R out)"
    expect_once stderr "1 file, 1,601 tokens, 100 sequences"
    expect_once stderr "12 steps, 576 tokens, 0.36 epochs"
    expect_once stderr "step 12/12"
    expect_once stdout "model out/model"

    # The saved model is the trained one: it has the last validation's loss, here on one cpu rank.
    train 1 --device cpu --model out/model --data held-out.txt --batch 10 --out again
    expect_json '(events("eval")[-1].val_loss) as $saved | steps[-1].loss | near($saved; 1e-5)' \
        out/metrics.jsonl again/metrics.jsonl
}

test_built_in_model() {
    oarlock 1 train --data text.txt --device cpu --seq-len 32 --batch 2 --steps 10 --export-dtype bf16
    expect_status 0
    expect_json '.[-1].loss < .[0].loss - 1' out/metrics.jsonl
    expect_json '.[0] | .model == null and .family == "llama" and (.dtype | IN("f32", "bf16"))' out/run.json
    grep -aq '"BF16"' out/model/model.safetensors || fail "the weights were not saved in bf16"
}

test_same_bits() {
    local run=(--data text.txt --val-data held-out.txt --steps 4 --batch 5 --dropout 0.2 --threads 2)
    train 2 "${run[@]}" --out first
    train 2 "${run[@]}" --out second
    expect_same_metrics first second 0
    cmp first/model/model.safetensors second/model/model.safetensors || fail "the weights differ"
    train 1 "${run[@]}" --out reseeded --seed 1
    expect_json 'steps | map(select(.step == 1).loss) | .[0] as $first | .[1] | near($first; 1e-5) | not' \
        {first,reseeded}/metrics.jsonl
}

test_any_layout() {
    # 15 steps of 7 sequences run on into a second epoch.
    local run=(--data text.txt --val-data held-out.txt --steps 15 --batch 7 --dropout 0.3 --lr 1e-3)
    train 1 "${run[@]}" --out reference
    for layout in 1:2 2:4 3:1; do
        train "${layout%:*}" "${run[@]}" --micro-batch "${layout#*:}" --out "$layout"
        expect_same_metrics "$layout" reference 1e-5
    done
    train 1 "${run[@]}" --dropout 0 --out plain
    [[ $(metrics_of plain) != "$(metrics_of reference)" ]] || fail "--dropout changed nothing"
}

test_schedules() {
    without_checkpoints
    local run=(--data text.txt --steps 6 --batch 1 --lr 0.01 --warmup 2)
    train 1 "${run[@]}" --schedule constant --out constant
    expect_json 'map(.lr) | all_near([0.005, 0.01, 0.01, 0.01, 0.01, 0.01]; 1e-12)' constant/metrics.jsonl
    train 1 "${run[@]}" --schedule linear --min-lr 0.002 --out linear
    expect_json 'map(.lr) | all_near([0.005, 0.01, 0.01, 0.008, 0.006, 0.004]; 1e-12)' linear/metrics.jsonl
    train 1 "${run[@]}" --out cosine
    expect_json 'map(.lr) | all_near([0.005, 0.01, 0.01, 0.00853553, 0.005, 0.00146447]; 1e-5)' cosine/metrics.jsonl
    train 1 "${run[@]}" --warmup 10 --out rising
    expect_json 'map(.lr) | all_near([range(1; 7) / 1000]; 1e-12)' rising/metrics.jsonl
    expect_once stderr "never reaches 0.01"
}

# Sets `sequence_losses` to the loss of each sequence of held-out.txt, under trained weights that tell sequences apart.
measure_sequences() {
    train 1 --data text.txt --steps 10 --batch 4 --lr 0.02 --out trained
    frozen=(--model trained/model --lr 0 --data held-out.txt)
    train 1 "${frozen[@]}" --batch 1 --no-shuffle --out sequences
    sequence_losses=$(jq --slurp --compact-output 'map(.loss)' sequences/metrics.jsonl)
}

# Sequences that do not divide by the ranks or the batch count once each, and a rank with none takes part.
test_uneven_data() {
    without_checkpoints
    measure_sequences
    for ranks in 1 3 4; do
        train "$ranks" "${frozen[@]}" --val-data held-out.txt --batch 4 --no-shuffle --out "$ranks"
        expect_json "$sequence_losses as \$sequences
            | (steps | map(.loss) | all_near([\$sequences[0:4], \$sequences[4:8], \$sequences[8:10] | add / length]; 1e-5))
            and (events(\"eval\") | map(.val_loss) | all_near([range(4) | \$sequences | add / 10]; 1e-5))" \
            "$ranks/metrics.jsonl"
        expect_same_metrics "$ranks" 1 1e-5
    done
    head -c $((2 * 16 + 1)) held-out.txt >two-sequences.txt
    train 4 "${frozen[@]}" --val-data two-sequences.txt --batch 8 --steps 1
    expect_json ".[-1].val_loss | near(${sequence_losses}[0:2] | add / 2; 1e-5)" out/metrics.jsonl
}

test_epochs() {
    without_checkpoints
    measure_sequences
    train 1 "${frozen[@]}" --batch 1 --epochs 2 --val-data held-out.txt --eval-tokens 50 --out shuffled
    expect_json "$sequence_losses as \$sequences | steps | map(.loss) | length == 20
        and ([\$sequences, .[:10], .[10:] | tojson] | unique | length) == 3
        and (.[:10] | sort) == (\$sequences | sort) and (.[10:] | sort) == (\$sequences | sort)" shuffled/metrics.jsonl
    expect_json 'events("eval") | length == 11 and (map(.val_loss) | unique | length) == 1 and all(.tokens == 48)' \
        shuffled/metrics.jsonl
    train 1 "${frozen[@]}" --batch 4 --steps 3 --no-shuffle --out onward
    expect_json ".[2].loss | near($sequence_losses | .[8:] + .[:2] | add / 4; 1e-5)" onward/metrics.jsonl
}

test_defaults() {
    without_checkpoints
    train 1 --data text.txt --out one
    expect_json '.[0] | [.seq_len, .batch, .epochs, .steps, .warmup, .lr, .min_lr, .weight_decay, .clip, .seed]
        == [16, 3, 1, 34, 1, 0.003, 0, 0.1, 1, 0] and [.optimizer, .schedule, .shuffle] == ["adamw", "cosine", true]
        and [.zero, .tp, .pp, .recompute] == [1, 1, 1, false]' one/run.json
    train 2 --data text.txt --out two
    expect_json 'map(del(.ranks, .hosts, .data_ranks, .micro_batch, .memory_limit, .out)) | .[0] == .[1]' one/run.json two/run.json
    train 1 --data text.txt --steps 1 --model one/model --optimizer sgd --memory-limit 1.5GB --out tuned
    expect_json '.[0] | .lr == 2e-5 and .optimizer == "sgd" and .memory_limit == 1.5e9' tuned/run.json
    train 1 --data text.txt --steps 1 --model one/model --from-scratch --out fresh
    expect_json '.[0].loss == .[1].loss' fresh/metrics.jsonl one/metrics.jsonl
}

test_example() {
    for ranks in 1 3; do
        launch "$ranks" "$MPIEXEC" -n "$ranks" "${noting_status[@]}" "$SPIRALS"
        expect_status 0
        awk '{ print $NF }' stdout >"losses-$ranks"
        expect_json 'length == 7 and .[0] > 1 and .[-1] < 0.05' "losses-$ranks"
    done
    expect_json '.[0:2] as $alone | .[7:9] | all_near($alone; 0.01)' losses-1 losses-3
}
