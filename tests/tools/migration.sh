# shellcheck shell=bash disable=SC2154 # run.sh sets the variables
# Runs that commit a797819 saved, which read their data in another way.

stored=$here/stored/format-1-data

write_inputs() {
    write_config small '{model_type: "gpt2", vocab_size: 267, n_embd: 4, n_layer: 1, n_head: 1, n_positions: 64,
        initializer_range: 0.1}'
    cp "$here"/../io/toy/* small
    quick+=(--model small --from-scratch --optimizer sgd --lr 0 --keep 1 --seq-len 16)
    mkdir -p parts notes/sub/deep
    local i
    # Each has 15 whole sequences, and a remainder that needs another.
    for i in 0 1 2 3; do
        seq -s "" "$((i + 1))00" "$((i + 1))82" >parts/$i.txt
    done
    seq 100 120 >notes/top.txt
    seq 200 240 | sed 's/$/\r/' >notes/sub/windows.txt
    seq 300 320 >notes/sub/val.txt
    seq 400 420 >notes/sub/deep/far.txt
    for i in {10..21}; do
        jq --null-input --compact-output "{prompt: \"Q$i\", completion: \"A$i<|endoftext|>\n\"},
            {messages: [{role: \"user\", content: \"$i\"}, {role: \"assistant\", content: \"no\", weight: 0},
                {role: \"user\", content: \"?\"}, {role: \"assistant\", content: \"yes\"}]}"
    done >records.jsonl
    { echo prompt,completion && seq -f '%g,yes' 10 40; } >table.csv
    seq -f '{"prompt": "%g", "completion": "no", "label": false}' 10 40 >rejected.jsonl
}

on_parts=(--data 'parts/*.txt')
on_notes=(--data 'notes/**/*.txt' notes/sub/windows.txt --val-data notes/sub/val.txt --batch 2)
on_records=(--data records.jsonl --chat-format chatml --seq-len 64 --batch 2)
on_table=(--data table.csv --batch 2)

# store NAME STEPS OPTION...: stops a run after so many steps, and keeps what is needed to go on with it.
store() {
    local step
    for ((step = 0; step < $2; step++)); do
        oarlock 1 "${quick[@]}" --out "$1" "${@:3}" --max-time 0.001s
    done
    ((${2} > 0)) || train 1 --out "$1" "${@:3}"
    rm -r "$1"/{events.*,.lock,cache} "${stored:?}/$1" 2>/dev/null || true
    cp -r "$1" "$stored"
}

# Not a test. With that commit's command in OARLOCK, it makes the stored runs.
test_store() {
    write_inputs
    mv small .. && ln -s ../small . # for a shorter path in the checkpoints
    store epoch 20 "${on_parts[@]}"
    store steps 2 "${on_notes[@]}" --steps 6
    store complete 0 "${on_notes[@]}" --batch 1 --epochs 0.5 --eval-every 0
    store records 2 "${on_records[@]}"
    store table 2 "${on_table[@]}" --steps 5
    store rejected 1 --data rejected.jsonl --steps 2
}

restore() {
    rm -rf out
    cp -r "$stored/$1" out
}

# stop_after_a_step RANKS OPTION...
stop_after_a_step() {
    oarlock "$1" "${quick[@]}" "${@:2}" --max-time 0.001s
    expect_status 75
}

expect_other_data() {
    oarlock 1 "${quick[@]}" "$@"
    expect_status 2
    grep -q '^  data files ' stderr || fail "no file is named"
}

# At a rate of 0, a step's loss tells its sequence.
test_earlier_epoch() {
    write_inputs
    restore epoch
    expect_other_data "${on_parts[@]}" text.txt
    stop_after_a_step 1 "${on_parts[@]}"
    train 1 "${on_parts[@]}"
    # The default batch would now be 2. One remainder has its place among the 20 sequences that were done.
    train 1 "${on_parts[@]}" --batch 1 --out unbroken
    expect_json "steps | map(.loss) | all_near($(jq --slurp 'map(.loss | values) | del(.[15])' unbroken/metrics.jsonl); 1e-5)" \
        out/metrics.jsonl
    train 1 "${on_parts[@]}"
    expect_once stdout "complete, with 63 steps"
}

test_earlier_files() {
    write_inputs
    restore steps
    stop_after_a_step 2 "${on_notes[@]}" --steps 6
    expect_once stderr "3 files"
    train 1 "${on_notes[@]}" --steps 6
    expect_json 'steps | map(.step) == [range(6) + 1]' out/metrics.jsonl

    oarlock 1 "${quick[@]}" "${on_notes[@]}" --steps 6 --val-data 'typo*'
    expect_status 2
    expect_once stderr "typo*"

    # A file that the pattern did not reach then would be refused now.
    restore steps
    ln -s nowhere notes/broken.txt
    train 1 "${on_notes[@]}" --steps 6
    expect_once stderr "reads its data as the version that began it did"
    rm notes/broken.txt

    restore complete
    local complete=("${on_notes[@]}" --batch 1 --epochs 0.5 --eval-every 0)
    train 1 "${complete[@]}"
    expect_once stdout "the run is complete"
    expect_once stdout "best: step 15, with val_loss"
    diff -r {out,"$stored/complete"}/model || fail "the model changed"
    sed -i s/230/999/ notes/sub/windows.txt
    expect_other_data "${complete[@]}"
    sed -i s/999/230/ notes/sub/windows.txt
    train 1 "${complete[@]}" --epochs 2
    expect_once stderr "resuming from"
}

test_earlier_records() {
    write_inputs
    restore records
    head -n 12 records.jsonl >half.jsonl
    expect_other_data "${on_records[@]:2}" --data half.jsonl
    stop_after_a_step 1 "${on_records[@]}"
    train 1 "${on_records[@]}"
    expect_once stderr "resuming from"

    # A new run refuses these files.
    refuses 1 "is marked as not to be learned" --data rejected.jsonl --out new --dry-run
    restore rejected
    train 2 --data rejected.jsonl --steps 2
    expect_json 'steps | length == 2' out/metrics.jsonl
    restore table
    stop_after_a_step 2 "${on_table[@]}" --steps 5
    expect_once stderr "reads its data as the version that began it did"
    train 1 "${on_table[@]}" --steps 5
    expect_json 'steps | length == 5' out/metrics.jsonl
    oarlock 1 "${quick[@]}" "${on_table[@]}" --restart
    expect_status 2
}
