# shellcheck shell=bash disable=SC2154,SC2016 # run.sh sets the variables, and jq has its own
# `oarlock generate`. That its logits are right is tested in tests/models.

# generate RANKS OPTION...: a run that must succeed.
generate() {
    oarlock "$1" generate --device "$OARLOCK_TEST_DEVICE" --dtype f32 --threads 1 "${@:2}"
    expect_status 0
}

refuses_to_generate() {
    expect_refusal "$2" oarlock "$1" generate --device cpu "${@:3}"
}

# A model that has learned a text by heart recites it, in a folder whose name a shell would split.
test_recites() {
    local i out="it's out" line=$'rów ✓ \xff\xe2\x9c!\n' command
    for ((i = 0; i < 100; i++)); do printf %s "$line"; done >poem.txt
    train 1 --data poem.txt --steps 60 --batch 8 --lr 1e-2 --out "$out" --save-every 0
    command=$(sed -n 's/^try it: //p' stdout)
    launch 1 "${noting_status[@]}" bash -c "$command --device $OARLOCK_TEST_DEVICE --tokens 2"
    expect_status 0

    # Characters span tokens, and the bytes that make none are replaced, a truncated one at the end too.
    generate 1 --model "$out/model" --prompt r --tokens 14 --temperature 0
    [[ $(<stdout) == $'ów ✓ \xef\xbf\xbd\xef\xbf\xbd!\nr' ]] || fail "that is not the text"
    generate 2 --model "$out/model" --prompt "" --tokens 7 --top-k 1 --json --tp 2
    expect_json '. == [{text: "rów \ufffd", ids: [114, 195, 179, 119, 32, 226, 156], prompt_ids: [10], stop: "tokens"}]' stdout

    echo '{"eos_token_id": [33, 32]}' >"$out/model/generation_config.json"
    generate 1 --model "$out/model" --prompt r --top-p 0.1 --json
    expect_json '.[0] | .text == "ów" and .ids == [195, 179, 119, 32] and .stop == "end"' stdout
}

test_sampling() {
    write_config tiny '.eos_token_id = null'
    generate 1 --model tiny --prompt '--a' --tokens 20 --seed 1 --json
    expect_once stderr "outgrown the model's context of 16 tokens"
    expect_json '.[0] | .prompt_ids == [45, 45, 97] and (.ids | length) == 20' stdout
    mv stdout first
    generate 4 --model tiny --prompt '--a' --tokens 20 --seed 1 --json
    expect_json 'length == 2 and .[0] == .[1]' first stdout
    generate 1 --model tiny --prompt '--a' --seed 2 --json
    expect_json '(.[1].ids | length) == 13 and .[0].ids[:13] != .[1].ids' first stdout

    write_config learned '{model_type: "gpt2", vocab_size: 256, n_embd: 8, n_head: 2, n_layer: 1, n_positions: 8}'
    generate 1 --model learned --prompt 12345 --tokens 100 --json
    expect_json '.[0] | (.ids | length) == 4 and .stop == "context"' stdout
    refuses_to_generate 2 "the prompt has 9 tokens, and the model has learned only 8" --model learned --prompt 123456789
    launch 1 "${noting_status[@]}" bash -c '"$@" >/dev/full' - "$OARLOCK" generate --model tiny --device cpu
    expect_status 1
    expect_once stderr "cannot write the text: No space left"
}

# A base model learns a chat format, carries it in its export, and stops at the end of its turn.
test_chats() {
    write_config base '.vocab_size = 267 | .max_position_embeddings = 64 | .eos_token_id = 260'
    cp "$here"/../io/toy/* base
    local turn='{messages: [{role: "user", content: "Hello"}, {role: "assistant", content: "Ahoy"}]}'
    jq --null-input --compact-output "range(4) | $turn" >chats.jsonl
    train 1 --model base --from-scratch --data chats.jsonl --chat-format chatml --steps 40 --lr 1e-2 --save-every 0
    expect_once stdout "generate --model=out/model --chat --prompt Hello"
    generate 1 --model out/model --chat --prompt Hello --temperature 0 --json
    expect_json '.[0] | .text == "Ahoy" and .ids[-1] == 262 and .prompt_ids[0] == 261 and .stop == "end"' stdout
    generate 1 --model out/model --tokens 1 --json
    expect_json '.[0].prompt_ids == [260]' stdout

    refuses_to_generate 1 "--prompt: " --model out/model --prompt $'caf\xe9'
    refuses_to_generate 1 "which --chat needs" --model tiny --chat --prompt Hello
    refuses_to_generate 1 "need --chat" --model out/model --system Hello
    rm out/model/tokenizer.json
    refuses_to_generate 1 "was not trained on bytes" --model out/model --prompt Hello
}
