# shellcheck shell=bash
# Text and records through train, eval and tokenize.
: "${here:?}"

# A tiny model with the toy tokenizer. Its positions are learned and its weights large, so that a record's place in a
# sequence, and what it sees there, would show.
write_toy_model() {
    write_config toy '{model_type: "gpt2", vocab_size: 267, n_embd: 32, n_layer: 2, n_head: 4, n_positions: 200,
        initializer_range: 0.3}'
    cp "$here"/../io/toy/* toy
}

# write_records FILE COUNT: completions and conversations in turn, with 3 and 4 targets.
write_records() {
    # shellcheck disable=SC2016
    jq --null-input --compact-output --argjson count "$2" 'range($count) | "\(. * . % 89 + 10)" as $answer |
        if . % 2 == 0 then {prompt: "Q\(.):", completion: $answer}
        else {messages: [{role: "user", content: "Q\(.)"}, {role: "assistant", content: "A\($answer)"}]} end' >"$1"
}

# evaluate RANKS RESULT OPTION...
evaluate() {
    oarlock "$1" eval --device "$OARLOCK_TEST_DEVICE" --dtype f32 --threads 1 --json "${@:3}"
    expect_status 0
    cp stdout "$2"
}

test_records() {
    write_toy_model
    write_records chat.jsonl 30
    write_records held-out.jsonl 10
    train 2 --model toy --from-scratch --data chat.jsonl --val-data held-out.jsonl --chat-format chatml \
        --seq-len 64 --batch 3 --steps 3 --lr 1e-3 --save-every 0
    expect_once stderr "30 records, 0 truncated, 105 targets"
    expect_once stderr "chatml, not the model's own template"
    expect_json '.[0].eos_token_id == [260, 262]' out/model/generation_config.json
    expect_json '.[0].chat_format == "chatml"' out/run.json
    compgen -G 'out/cache/*.tokens' >/dev/null || fail "there is no cache"

    # The export has the template. A sequence of 24 holds one conversation, and a sequence of 200 many: none sees another.
    evaluate 1 apart --model out/model --data held-out.jsonl --seq-len 24
    evaluate 3 together --model out/model --data held-out.jsonl --seq-len 200 --zero 3
    evaluate 4 sharded --model out/model --data held-out.jsonl --seq-len 50 --tp 2 --pp 2 --micro-batch 1
    # shellcheck disable=SC2016
    expect_json '(events("eval") | last) as $trained | map(select(has("perplexity"))) | length == 3 and all(
        .tokens == 35 and $trained.tokens == 35 and (.loss | near($trained.val_loss; 1e-5))
        and (.perplexity | log | near($trained.val_loss; 1e-5)))' out/metrics.jsonl apart together sharded
}

test_dry_run() {
    write_toy_model
    local toy=(--model toy --from-scratch --data chat.jsonl --seq-len 64 --no-shuffle) before
    write_records chat.jsonl 2
    echo '{"text": "\u001b[é"}' >>chat.jsonl
    before=$(snapshot)
    train 2 "${toy[@]}" --chat-format chatml --dry-run
    [[ $(snapshot) == "$before" ]] || fail "a dry run wrote something"
    expect_once stdout "Q0:⟦10<|endoftext|>⟧"
    expect_once stdout "⟦A11<|im_end|>⟧"
    expect_once stdout '\x1b⟦[é<|endoftext|>⟧'
    expect_once stdout "padding: 30 tokens"

    refuses 2 "chat.jsonl, line 2: \"messages\" needs a chat format; toy has no chat template" "${toy[@]}"
    refuses 1 "or give --truncate" "${toy[@]}" --chat-format chatml --seq-len 21 --dry-run
    train 1 "${toy[@]}" --chat-format chatml --seq-len 21 --truncate --dry-run
    expect_once stderr "1 record too long for a sequence, and so loses 3 targets"

    # A tokenizer that cannot be used matters only to text.
    jq '.model.type = "Unigram"' "$here/../io/toy/tokenizer.json" >toy/tokenizer.json
    refuses 1 Unigram "${toy[@]}"
    write_ids ids.npy {1..5}
    train 1 --model toy --from-scratch --data ids.npy --seq-len 4 --dry-run
    expect_once stdout "1⟦2 3 4 5⟧"
}

test_dated_chat_resumes() {
    write_toy_model
    write_records chat.jsonl 4
    local dated=(--model toy --from-scratch --data chat.jsonl --seq-len 128 --chat-format llama3.2)
    train 1 "${dated[@]}" --steps 1 --chat-date '01 Feb 2020'
    train 2 "${dated[@]}" --steps 2
    expect_once stderr "dated 01 Feb 2020"
    expect_once stderr "resuming from"
}

test_tokenize() {
    printf '\xef\xbb\xbfin the\r\n<|im_end|>' >book.txt
    oarlock 2 tokenize --model "$here/../io/toy" --data book.txt --out ids.npy
    expect_status 0
    expect_once stdout "5 tokens in ids.npy"
    write_ids expected.npy 105 110 259 10 262
    cmp --ignore-initial 128 ids.npy expected.npy || fail "wrong ids"
    expect_refusal "expected.npy is there already" oarlock 2 tokenize --model "$here/../io/toy" --data text.txt \
        --out expected.npy
    printf 'caf\xe9' >latin.txt
    expect_refusal "latin.txt: " oarlock 1 tokenize --model "$here/../io/toy" --data latin.txt --out ids.npy
    [[ $(echo ids.npy*) == ids.npy ]] || fail "files were left: $(echo ids.npy*)"
}
