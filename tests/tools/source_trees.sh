# shellcheck shell=bash disable=SC2154 # run.sh sets the variables
# Data that lies among other files, and what the user is told when it is not as it should be.

# shellcheck source=tests/tools/data.sh
source "$here/data.sh"

test_logs_are_no_data() {
    mkdir project
    mv text.txt project
    local run=("${quick[@]}" --data 'project/**' --batch 2)
    "$OARLOCK" "${run[@]}" --steps 1 --trace project/first-trace >>project/first 2>&1 || fail "$(cat project/first)"
    expect_json '.[0].data == ["project/text.txt"]' out/run.json
    { echo "modules loaded" && cat project/first; } >project/second
    echo "modules loaded" | tee project/third >project/slurm-12.out
    echo "oarlock: a refusal" >project/job.err
    : >project/tee.log
    "$MPIEXEC" -n 2 "$OARLOCK" "${run[@]}" --steps 2 >>project/third 2>&1 </dev/null || fail "$(cat project/third)"
    expect_once project/third "resuming from"
    train 1 --data project/* --batch 2 --steps 3
    expect_once stderr "and 4 more: a log or a trace"

    { echo '```' && cat project/first; } >project/README.md
    echo "oarlock: what holds an oar" >project/words.txt
    echo "another program's" >project/server.log
    train 1 --data 'project/*' --steps 1 --out other
    expect_json '.[0].data | map(.[8:]) == ["README.md", "server.log", "text.txt", "words.txt"]' other/run.json
    train 1 --data project/first --steps 1 --out named
}

test_changed_files_are_named() {
    mkdir d
    local i run=(--data 'd/*' --val-data d/10.txt --batch 2 --steps 1)
    for i in {10..40}; do
        write_text "d/$i.txt" 40 "$i"
    done
    train 1 "${run[@]}"
    cp -r d original
    write_text d/38.txt 40 500
    refuses 2 "data files with other tokens than before: d/38.txt" "${run[@]}"
    rm d/39.txt
    write_text d/new.txt 40 600
    refuses 1 "data files that are new: d/new.txt" "${run[@]}"
    expect_once stderr "data files that are no longer read: d/39.txt"
    rm -r d
    mv original d
    mv d/12.txt d/z.txt
    refuses 1 "another order: file 2, d/12.txt, is now file 30, d/z.txt" "${run[@]}"
    mv d/z.txt d/12b.txt
    train 1 "${run[@]}"
}

test_refused_files_are_listed() {
    write_toy_model
    mkdir -p tree/{a,b}
    cp text.txt tree/a/main.c
    cp held-out.txt tree/notes.md
    printf '\x89PNG\r\n' | tee tree/{a,b}/{1,2}.png >/dev/null
    printf 'caf\xe9 noir' >tree/b/latin.txt
    jq --null-input '{name: "x", version: "1"}' >tree/package.json
    local run=(--model toy --from-scratch --seq-len 16 --steps 1 --save-every 0)
    refuses 2 "6 of the 8 files cannot be read: 4 .png, 1 .json, 1 .txt" "${run[@]}" --data 'tree/**'
    expect_once stderr "1.png is an image"
    expect_once stderr "such as 'tree/**/*.{c,md}'"
    refuses 1 "jq -cRs '{text: .}'" "${run[@]}" --data tree/package.json
    refuses 1 "cannot open tree/typo.md" "${run[@]}" --data 'tree/{notes,typo}.md'
    jq -cRs '{text: .}' tree/package.json >'one{1,2}.jsonl'
    train 1 "${run[@]}" --data 'tree/**/*.{md,{c,h}}' 'one{1,2}.*'
    expect_json '.[0].data == ["tree/a/main.c", "tree/notes.md", "one{1,2}.jsonl"]' out/run.json
}

test_odd_records() {
    write_toy_model
    local name run=(--model toy --from-scratch --chat-format chatml --seq-len 128 --dry-run)
    jq --null-input --compact-output '("", " \n", "A<|im_end|>B", "A<|im_end|>\n", "A") as $answer | (1, 0) as $weight |
        {messages: [{role: "user", content: "Q"}, {role: "assistant", content: $answer}], $weight},
        {prompt: "Q<|endoftext|>R", completion: ($answer | sub("im_end"; "endoftext")), $weight}' >odd.jsonl
    train 2 "${run[@]}" --data odd.jsonl
    expect_once stderr "has 4 empty answers"
    expect_once stderr "an end token in the middle of 2 messages"

    echo '{"instruction": "Translate", "input": "Bonjour", "output": "Hello"}' >alpaca.jsonl
    echo '{"conversations": [{"from": "human", "value": "Bonjour"}, {"from": "gpt", "value": "Hello"}]}' >sharegpt.jsonl
    for name in alpaca sharegpt; do
        refuses 1 "docs/guides/data.md has jq commands" "${run[@]}" --data "$name.jsonl"
        bash -c "$(sed -n "/^# $name\$/I,/ $name.jsonl /p" "$here/../../docs/guides/data.md")"
        train 1 "${run[@]}" --data chats.jsonl
        expect_once stdout "Bonjour<|im_end|>"
        expect_once stdout "⟦Hello<|im_end|>⟧"
        rm chats.jsonl
    done
}

test_data_paths_may_differ() {
    cp text.txt copy.txt
    cp held-out.txt val-copy.txt
    local rank=("${noting_status[@]}" "$OARLOCK" "${quick[@]}" --steps 1)
    local first=("$MPIEXEC" -n 1 "${rank[@]}" --data text.txt --val-data held-out.txt : -n 1 "${rank[@]}")
    expect_refusal "the use of --val-data is false here" launch 2 "${first[@]}" --data copy.txt
    launch 2 "${first[@]}" --data copy.txt --val-data val-copy.txt
    expect_status 0
    sed -i 's/stroke 40/strike 40/' copy.txt
    expect_refusal "copy.txt is not the same here" launch 2 "${first[@]}" --data copy.txt --val-data val-copy.txt
}
