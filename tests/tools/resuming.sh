# shellcheck shell=bash disable=SC2154 # run.sh sets the variables
# Running the same command again.

kept() {
    (cd "${1:-out}/checkpoints" && echo *)
}

# expect_kept NAMES [OUT]
expect_kept() {
    [[ $(kept "${2:-out}") == "$1" ]] || fail "expected the checkpoints $1, and there are $(kept "${2:-out}")"
}

# expect_steps COUNT: each is in the metrics once, in order.
expect_steps() {
    expect_json "steps | map(.step) == [range(1; $1 + 1)]" out/metrics.jsonl
}

# cut_back OUT STEP...: makes `out` a copy of a finished run, as if it had been killed before saving those steps.
cut_back() {
    rm -rf out && cp -r "$1" out && rm -r out/model
    local step
    for step in "${@:2}"; do
        rm -r "out/checkpoints/step-$step"
    done
}

# Step 5 is in the middle of the second epoch over 50 sequences, and a sequence out of place would show in the loss.
test_any_ranks() {
    write_config tiny '.tie_word_embeddings = true'
    write_text sequences.txt $((50 * 16 + 1))
    local run=(--data sequences.txt --val-data held-out.txt --eval-every 5 --batch 12 --steps 10 --lr 1e-3 --dropout 0.3 --save-every 5)
    train 4 "${run[@]}" --zero 3 --out whole
    expect_kept "step-10 step-5" whole

    cut_back whole 10
    train 4 "${run[@]}" --zero 3
    expect_json 'events("resumed") == [{event: "resumed", step: 5}] and (events("saved") | map(.step)) == [5, 10]' out/metrics.jsonl
    if [[ $OARLOCK_TEST_DEVICE == cpu ]]; then
        expect_same_metrics out whole 0
        cmp {out,whole}/model/model.safetensors || fail "a resumed run gave other bits"
    fi

    local layout
    for layout in "3" "1 --device cpu --micro-batch 5" "4 --tp 2 --pp 2 --recompute"; do
        cut_back whole 10
        # shellcheck disable=SC2086
        train $layout "${run[@]}"
        expect_steps 10
        expect_same_metrics out whole 1e-5
        expect_json "steps | map(.lr) == $(jq --slurp 'map(.lr | values)' whole/metrics.jsonl)" out/metrics.jsonl
        expect_weights_near out whole
    done
}

test_running_again() {
    local run=(--data text.txt --steps 4 --batch 2) before
    train 1 "${run[@]}"
    before=$(snapshot)
    train 1 "${run[@]}" --model "$PWD/tiny/"
    expect_once stdout "the run is complete"
    [[ $(snapshot) == "$before" ]] || fail "a complete run was changed"

    refuses 2 "lr was 0.003, and is now 0.01" "${run[@]}" --lr 0.01 --seed 5
    expect_once stderr "seed was 0, and is now 5"
    expect_once stderr "another --out, or --restart"
    refuses 1 "steps was 4, and is now 3" "${run[@]}" --steps 3
    refuses 1 'dtype was "f32", and is now "bf16"' "${run[@]}" --dtype bf16
    write_config tiny '.rms_norm_eps = 0.5'
    refuses 1 "rms_norm_eps was unset, and is now 0.5" "${run[@]}"
    write_config tiny
    mv text.txt moved.txt
    sed 's/stroke 40/strike 40/' moved.txt >text.txt
    refuses 1 "other tokens than before: text.txt" "${run[@]}"

    # The data may move, and a run that grows replaces its model.
    cp -r out/model short
    train 1 --data moved.txt --steps 100 --batch 2 --max-time 1h --keep 1 --save-every 50
    expect_steps 100
    expect_json '.[0] | .warmup == 0 and .steps == 100' out/run.json
    expect_kept step-100
    ! cmp -s {short,out/model}/model.safetensors || fail "the model was not replaced"

    # Killed between its last checkpoint and its model, a run has only that left to do.
    mv out/model long
    train 1 --data moved.txt --steps 100 --batch 2
    expect_steps 100
    diff -r long out/model || fail "the model was not made again"

    train 1 "${run[@]}" --restart
    expect_kept step-100 out/previous-1
    expect_kept step-4
    expect_steps 4
}

# An epoch of 10 sequences ends in a batch of 2.
# With no learning and a sequence to each loss, the second epoch shows its sequences.
test_growing_by_epochs() {
    local run=(--data held-out.txt --no-shuffle --batch 4 --lr 0)
    train 1 "${run[@]}" --epochs 1
    train 1 "${run[@]}" --epochs 2
    expect_json 'steps | map(.loss) | length == 6 and .[0:3] == .[3:6]' out/metrics.jsonl
    train 1 "${run[@]}" --epochs 2
    expect_once stdout "the run is complete, with 6 steps"
}

flip_last_byte() {
    local size
    size=$(stat -c %s "$1")
    printf %b "\\0$(printf %o $(($(od -An -tu1 -j $((size - 1)) "$1") ^ 1)))" | dd of="$1" bs=1 seek=$((size - 1)) conv=notrunc status=none
}

test_damage() {
    local run=(--data text.txt --steps 6 --save-every 2 --keep 3)
    train 2 "${run[@]}" --out whole
    cut_back whole
    flip_last_byte out/checkpoints/step-6/shard-00001.safetensors
    rm out/checkpoints/step-4/manifest.json
    train 2 "${run[@]}"
    expect_once stderr "step-6/shard-00001.safetensors has changed"
    expect_once stderr "step-4/manifest.json: No such file"
    expect_kept "damaged-1-step-4 damaged-1-step-6 step-2 step-4 step-6"
    expect_steps 6
    cmp {out,whole}/model/model.safetensors || fail "the model is not that of an unbroken run"

    cut_back whole 4 6
    truncate -s -1 out/checkpoints/step-2/shard-00000.safetensors
    refuses 2 "no checkpoint in out is whole" "${run[@]}"
}

test_keeping() {
    train 1 --data text.txt --steps 8 --save-every 2 --keep 3
    expect_kept "step-4 step-6 step-8"
    train 1 --data text.txt --steps 2 --save-every 0 --out none
    [[ ! -e none/checkpoints ]] || fail "--save-every 0 saved"
    refuses 1 "or as HH:MM:SS, not '10:00'" --data text.txt --max-time 10:00

    write_config huge '.hidden_size = 131072 | .num_attention_heads = 1024 | .intermediate_size = 1048576 | .num_hidden_layers = 4096'
    refuses 2 "and the run needs" --model huge --memory-limit 1GiB --data text.txt --out new/folder
}

test_model_without_a_checkpoint() {
    local run=(--data text.txt --batch 2)
    train 1 "${run[@]}" --steps 2
    train 1 "${run[@]}" --steps 4 --save-every 0
    cp -r out/model longer
    train 1 "${run[@]}" --steps 2
    diff -r longer out/previous-1/model || fail "a model that no checkpoint could make again was lost"
    mv out/model/model.safetensors taken
    train 1 "${run[@]}" --steps 2
    cmp taken out/model/model.safetensors || fail "a folder with no weights passed for the model"
}

test_forgotten_dtype() {
    local run=(train --device "$OARLOCK_TEST_DEVICE" --threads 1 --model tiny --data text.txt --batch 2 --steps 1) other
    oarlock 1 "${run[@]}" --out default
    other=$(jq --raw-output '["f32", "bf16"] - [.dtype] | first' default/run.json)
    oarlock 1 "${run[@]}" --dtype "$other"
    expect_status 0
    expect_refusal "dtype was \"$other\"" oarlock 1 "${run[@]}" --steps 2
}

test_export() {
    write_config tiny '{model_type: "gpt2", vocab_size: 256, n_embd: 24, n_layer: 2, n_head: 3, n_positions: 16}'
    train 4 --data text.txt --steps 2 --tp 2 --zero 3
    oarlock 1 export out/checkpoints/step-2 --out new/exported/
    expect_status 0
    diff -r new/exported out/model || fail "the export is not the run's model"
    oarlock 2 export --out halved --export-dtype bf16 out
    expect_status 0
    expect_json '.[0].dtype == "bfloat16"' halved/config.json

    expect_refusal "is a checkpoint, which a model would replace" oarlock 1 export out --out out/checkpoints/step-2
    expect_refusal "is inside a checkpoint" oarlock 1 export out --out out/checkpoints/step-2/hub/model
    expect_refusal "the model that the run started from" oarlock 1 export out --out ./tiny/
    expect_refusal "is the --out of a run" oarlock 1 export out/checkpoints/step-2 --out out
    expect_refusal "is a file" oarlock 1 export out --out text.txt
    expect_refusal "neither a checkpoint nor" oarlock 1 export halved --out other
    expect_refusal "needs a checkpoint and --out" oarlock 1 export out
    refuses 1 "oarlock export" --model out/checkpoints/step-2 --data text.txt --out other
    flip_last_byte out/checkpoints/step-2/config.json
    expect_refusal "config.json has changed" oarlock 1 export out --out other
}

# The fixture is a run of two tensor-parallel ranks that was stopped after step 3. It must go on as it would have, for good.
test_first_format() {
    local fixture=$here/stored/format-1
    cp -r "$fixture"/{tiny,out,text.txt} .
    oarlock 1 "${quick[@]}" --data text.txt --steps 6 --batch 3 --dropout 0.1 --lr 0.01 --optimizer sgd --momentum 0.5
    expect_status 2
    expect_once stderr "momentum was 0.0, and is now 0.5"
    train 1 --data text.txt --steps 6 --batch 3 --dropout 0.1 --lr 0.01
    expect_json 'events("resumed")[0].step == 3' out/metrics.jsonl
    # Step 5 has the text's last six tokens, which that version left out.
    expect_json "steps | length == 6 and (.[:4] | map(.loss, .grad_norm) | all_near($(metrics_of "$fixture/unbroken")[:8]; 1e-5))" out/metrics.jsonl
}

test_other_optimizers() {
    local run=(--data text.txt --batch 2 --lr 0.001 --schedule constant --warmup 0)
    local rmsprop=("${run[@]}" --optimizer rmsprop --momentum 0.9)
    train 1 "${rmsprop[@]}" --steps 4 --out unbroken
    train 1 "${rmsprop[@]}" --steps 2
    train 1 "${rmsprop[@]}" --steps 4
    expect_same_metrics out unbroken 0
    train 1 "${run[@]}" --optimizer rmsprop --steps 4 --out plain
    [[ $(metrics_of plain) != $(metrics_of unbroken) ]] || fail "--momentum changed nothing"
    # Adam's default is no decay, and without that it is AdamW.
    train 1 "${run[@]}" --optimizer adam --steps 4 --out adam
    train 1 "${run[@]}" --weight-decay 0 --steps 4 --out adamw
    expect_same_metrics adam adamw 0
    refuses 1 "--momentum needs --optimizer sgd or rmsprop" "${run[@]}" --momentum 0.9 --out refused
}
