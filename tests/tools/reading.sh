# shellcheck shell=bash
# How the commands read a file's content: its kind, its line ends, and its records' keys and special tokens.
# shellcheck source=tests/tools/data.sh
source "${here:?}/data.sh"

chats=(--model toy --from-scratch --chat-format chatml --seq-len 128 --batch 2 --no-shuffle)

test_marked_records() {
    write_toy_model
    jq --null-input --compact-output '
        {id: 1, system: "Be brief.", messages: [
            {role: "user", content: "Capital of Peru?", name: "Ana"}, {role: "assistant", content: "Cusco.", weight: 0},
            {role: "user", content: "No."}, {role: "assistant", content: "Lima."}]},
        (range(3) | {prompt: "Q", completion: "Wrong.", label: false, padding: ("x" * 200000), "key\(.)\u001b": 1})
        ' >chats.jsonl
    local unused='keys that are not used: id, messages[].name, padding, key0\x1b, key1\x1b, key2\x1b'
    train 1 "${chats[@]}" --data chats.jsonl --dry-run
    expect_once stdout "Be brief.<|im_end|>"
    expect_once stdout "⟦Lima.<|im_end|>⟧"
    expect_once stdout "inputs, 6 targets"
    expect_once stderr "$unused"
    expect_once stderr "marks 1 answer and 3 records as not to be learned"

    # The file has three chunks, and the second command takes them from the cache.
    train 3 "${chats[@]}" --data chats.jsonl --steps 1 --cache cache
    expect_once stderr "$unused"
    evaluate 2 result --model out/model --data chats.jsonl --seq-len 128 --cache cache
    expect_once stderr "$unused"
    expect_json '.[0].tokens == 6' result

    echo '{"prompt": "Q", "completion": "A", "weight": 0.5}' >>chats.jsonl
    refuses 2 'chats.jsonl, line 5: it has "weight": 0.5' "${chats[@]}" --data chats.jsonl --out other --dry-run
}

test_records_by_content() {
    write_toy_model
    write_records xaa 2
    train 2 "${chats[@]}" --data xaa --dry-run
    expect_once stdout "Q0:⟦10<|endoftext|>⟧"
    expect_refusal "xaa has records" oarlock 1 tokenize --model toy --data xaa --out ids.npy
    jq --slurp . xaa >list.txt
    refuses 1 "list.txt is a JSON array" "${chats[@]}" --data list.txt
    printf 'prompt,completion\r\nQ,A\r\n' >pairs.csv
    refuses 1 "pairs.csv is a table" "${chats[@]}" --data xaa --val-data pairs.csv
}

test_written_end_tokens() {
    write_toy_model
    echo '{"eos_token_id": [260, 262]}' >toy/generation_config.json
    printf '%s\n' '{"prompt": "Q", "completion": "A<|im_end|>\n"}' >written.jsonl
    train 1 --model toy --from-scratch --data written.jsonl --seq-len 8 --dry-run
    expect_once stdout "3 inputs, 3 targets"
}

test_line_ends() {
    write_toy_model
    seq 100 >lf.txt
    sed 's/$/\r/' lf.txt >crlf.txt
    tr '\n' '\r' <lf.txt >cr.txt
    iconv -t UTF-16 crlf.txt >utf16.txt
    local model file
    for model in toy tiny; do
        train 1 --model "$model" --from-scratch --data lf.txt --seq-len 16 --steps 1 --out "$model-out"
        for file in lf utf16 cr; do
            evaluate 1 "$file" --model "$model-out/model" --data "$file.txt" --seq-len 16
        done
        evaluate 2 crlf --model "$model-out/model" --data crlf.txt --seq-len 16
        expect_once stderr "100 line ends"
        evaluate 1 kept --model "$model-out/model" --data crlf.txt --seq-len 16 --keep-line-ends
        # shellcheck disable=SC2016
        expect_json '.[0].loss as $clean | map(.tokens) == [291, 291, 291, 291, 391]
            and (.[:4] | all(.loss | near($clean; 1e-6)))' lf utf16 cr crlf kept
    done

    printf 'a\r\nb\r' >short.txt
    oarlock 1 tokenize --model toy --data short.txt --out kept.npy --keep-line-ends
    write_ids expected.npy 97 13 10 98 13
    cmp --ignore-initial 128 kept.npy expected.npy || fail "the line ends were not kept"
}
