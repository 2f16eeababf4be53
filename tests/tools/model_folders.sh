# shellcheck shell=bash disable=SC2154,SC2016 # run.sh sets the variables, and jq has its own
# What a model's folder is taken for, and what its export says. tests/models/check_exports.py asks transformers
# and llama.cpp's converter the same.

# edit FILE FILTER: changes a JSON file, or makes one.
edit() {
    [[ -e $1 ]] || echo '{}' >"$1"
    jq "$2" "$1" >edited
    mv edited "$1"
}

# with_tokenizer FOLDER [FILTER]: a config with the toy tokenizer, whose eos_token is 260 and <|im_end|> 262.
with_tokenizer() {
    write_config "$1" ".vocab_size = 270 | .max_position_embeddings = 64 | ${2:-.}"
    cp "$here"/../io/toy/* "$1"
}

# pretrain FOLDER [OPTION...]: gives the folder's config weights.
pretrain() {
    train 1 --model "$1" --from-scratch --data text.txt --steps 1 --save-every 0 --out pretraining "${@:2}"
    cp pretraining/model/model.safetensors "$1"
    rm -r pretraining
}

# set_weight FOLDER BYTES: overwrites the last f32, which is lm_head.weight's.
set_weight() {
    local file=$1/model.safetensors
    printf %b "$2" | dd of="$file" bs=1 seek=$(($(stat -c %s "$file") - 4)) conv=notrunc status=none
}

write_records() {
    jq --null-input --compact-output 'range(4) | {prompt: "Hello", completion: " Ahoy"}' >pairs.jsonl
    jq --null-input --compact-output \
        'range(4) | {messages: [{role: "user", content: "Hello"}, {role: "assistant", content: "Ahoy"}]}' >chats.jsonl
}

# expect_ends FOLDER IDS NAME
expect_ends() {
    expect_json "map([.eos_token_id] | flatten) == [$2, $2]" "$1"/{config,generation_config}.json
    expect_json ".[0].eos_token == \"$3\"" "$1/tokenizer_config.json"
}

# expect_ids FOLDER TEXT IDS
expect_ids() {
    oarlock 1 generate --device cpu --model "$1" --prompt "$2" --tokens 1 --json
    expect_status 0
    expect_json ".[0].prompt_ids == $3" stdout
}

test_taught_end_tokens() {
    write_records
    with_tokenizer base '.eos_token_id = 0'
    edit base/generation_config.json '{eos_token_id: [0, 266], temperature: 0.6}'
    edit base/special_tokens_map.json '{eos_token: {content: "<|endoftext|>"}}'
    train 1 --model base --from-scratch --data pairs.jsonl --steps 40 --lr 1e-2
    expect_ends out/model '[260, 266]' '<|endoftext|>'
    expect_json '.[0].temperature == 0.6' out/model/generation_config.json
    oarlock 1 generate --device cpu --model out/model --prompt Hello --temperature 0 --json
    expect_json '.[0] | .text == " Ahoy" and .stop == "end"' stdout

    # The end of a turn, in a run that replaces its source, and in its checkpoint.
    local chat=(--model out/model --data chats.jsonl --chat-format chatml --steps 2)
    train 1 "${chat[@]}" --restart
    oarlock 1 export out --out exported
    for folder in out/model exported; do
        expect_ends $folder '[262, 260, 266]' '<|im_end|>'
        expect_json '.[0].eos_token == "<|im_end|>"' $folder/special_tokens_map.json
    done
    train 1 "${chat[@]}"
    expect_once stdout "the run is complete"

    cat pairs.jsonl chats.jsonl >both.jsonl
    train 1 --model base --from-scratch --data both.jsonl --chat-format chatml --steps 1 --out both
    expect_ends both/model '[260, 262, 266]' '<|endoftext|>'

    train 1 --data pairs.jsonl --steps 40 --lr 1e-2 --out bytes
    oarlock 1 generate --device cpu --model bytes/model --prompt Hello --temperature 0 --json
    expect_json '.[0] | .text == " Ahoy" and .stop == "end"' stdout
    expect_json 'map(.eos_token_id) == [2, 2]' bytes/model/{config,generation_config}.json
}

# expect_answer FOLDER RANKS: the model says "Ahoy" and stops.
expect_answer() {
    oarlock "$2" generate --device cpu --model "$1" --chat --prompt Hello --temperature 0 --json
    expect_json '.[0] | .text == "Ahoy" and .stop == "end"' stdout
}

# The tokenizer has no <|im_end|>.
test_end_of_turn_without_a_token() {
    write_records
    with_tokenizer base '.max_position_embeddings = 80'
    edit base/tokenizer.json '.added_tokens |= .[:1]'
    local run=(--model base --from-scratch --data chats.jsonl --chat-format chatml --steps 60 --lr 1e-2)
    train 1 "${run[@]}"
    expect_ends out/model '[260]' '<|endoftext|>'
    expect_once out/model/chat_template.jinja '{{ turn.content }}{{ eos_token }}'
    expect_answer out/model 1
    expect_json '.[0].ids[-1] == 260' stdout

    # A model's own template is kept, though it spells the marker out.
    printf '\xef\xbb\xbf' >base/chat_template.jinja
    sed 's/{{ eos_token }}/<|im_end|>/; s/$/\r/' out/model/chat_template.jinja | head -c -1 >>base/chat_template.jinja
    train 1 "${run[@]}" --out spelled
    expect_json '.[0].stop_strings == ["<|im_end|>"]' spelled/model/generation_config.json
    expect_answer spelled/model 2
}

# Saved before checkpoints had fingerprints or end tokens, from a folder whose files give id 260 to two tokens.
test_run_without_fingerprints() {
    local fixture=$here/stored/spelled-chat
    mkdir -p base out/checkpoints
    cp -r "$fixture"/step-2 out/checkpoints
    cp "$fixture"/step-2/{config,tokenizer,tokenizer_config,added_tokens}.json base
    local run=(--model base --from-scratch --data "$fixture/chats.jsonl" --chat-format chatml --optimizer sgd)
    refuses 1 'gives "<a>" the id 260' "${run[@]}" --steps 2 --out new
    oarlock 1 export out --out exported
    expect_json '.[0].stop_strings == ["<|im_end|>"]' exported/generation_config.json
    train 1 "${run[@]}" --steps 3
    train 1 "${run[@]}" --steps 4
    expect_json '.[0].stop_strings == ["<|im_end|>"]' out/model/generation_config.json
    expect_ids out/model '<a>' '[60, 97, 62]'

    # Nor does such a run take up tokens that only the other files declare, though they now could be added.
    rm -r out
    mkdir -p out/checkpoints
    cp -r "$fixture"/step-2 out/checkpoints
    echo '{"Ahoy": 261}' >base/added_tokens.json
    edit base/tokenizer_config.json '.additional_special_tokens = ["<b>"]'
    edit base/special_tokens_map.json '{pad_token: "<a>"}'
    train 1 "${run[@]}" --steps 3
    train 1 "${run[@]}" --steps 4
    expect_ids out/model 'Ahoy<a><b>' '[65, 104, 111, 121, 60, 97, 62, 60, 98, 62]'
}

test_one_template() {
    write_records
    with_tokenizer base
    edit base/tokenizer_config.json '.chat_template = [{name: "default", template: "old"}, {name: "rag", template: "old"}]'
    edit base/chat_template.json '.chat_template = "old"'
    mkdir base/additional_chat_templates
    echo old | tee base/additional_chat_templates/{default,tool_use}.jinja >/dev/null
    train 1 --model base --from-scratch --data chats.jsonl --chat-format chatml --steps 1
    local template
    template=$(jq --raw-input --slurp . out/model/chat_template.jinja)
    [[ $template == *im_start* && ! -e out/model/additional_chat_templates ]] || fail "the old templates remain"
    expect_json "map(.chat_template) == [$template, $template]" {out/model,out/checkpoints/step-1}/tokenizer_config.json
    expect_json ".[0].chat_template == $template" out/model/chat_template.json

    # The source's own copies disagree, and Windows has saved them.
    with_tokenizer stale
    edit stale/tokenizer_config.json '.chat_template = "old"'
    cp out/model/chat_template.jinja stale
    sed -i '1s/^/\xef\xbb\xbf/; $!s/$/\r/' stale/*
    train 1 --model stale --from-scratch --data text.txt --steps 1 --out again
    expect_json ".[0].chat_template == $template" again/model/tokenizer_config.json
    cmp again/model/chat_template.jinja out/model/chat_template.jinja || fail "the template is not the clean one"
    cmp again/model/tokenizer.json "$here"/../io/toy/tokenizer.json || fail "the tokenizer is not the clean one"
}

test_spread_tokenizer() {
    local file
    for file in vocab.json tokenizer.model tekken.json; do
        write_config slow
        echo '{}' >slow/$file
        refuses 1 "$file is not read in its place" --model slow --from-scratch --data text.txt
        rm -r slow
    done

    with_tokenizer base
    pretrain base
    edit base/added_tokens.json '{"<b>": 268, "<a>": 267}'
    rm base/tokenizer_config.json
    edit base/special_tokens_map.json '{pad_token: "<pad>", eos_token: "<|im_end|>"}'
    expect_ids base '<a><b><pad>' '[267, 268, 269]'
    train 1 --model base --data text.txt --steps 1
    expect_json '.[0] | .added_tokens_decoder["269"].content == "<pad>" and .eos_token == "<|im_end|>"
        and .tokenizer_class == "PreTrainedTokenizerFast" and .add_bos_token == false' out/model/tokenizer_config.json
    expect_ids out/model '<a><b><pad>' '[267, 268, 269]'
    rm -r out base/special_tokens_map.json

    edit base/added_tokens.json '{"<a>": 261}'
    refuses 1 'added_tokens.json gives "<a>" the id 261' --model base --data text.txt
    rm base/added_tokens.json
    echo '{"model_max_length": 1000000000000000019884624838656,
           "added_tokens_decoder": {"267": {"content": "<a>", "rstrip": true}}}' >base/tokenizer_config.json
    expect_ids base '<a> b' '[267, 98]'
    for file in '"the id 261", {added_tokens_decoder: {"261": {content: "<a>"}}}' \
        '"has split_special_tokens", {split_special_tokens: true}' '"add_prefix_space in", {add_prefix_space: true}' \
        '"has auto_map", {auto_map: {AutoTokenizer: ["own.Tokenizer", null]}}'; do
        jq --null-input "[$file][1]" >base/tokenizer_config.json
        refuses 1 "$(jq --null-input --raw-output "[$file][0]")" --model base --data text.txt
    done

    with_tokenizer qwen '.model_type = "qwen2"'
    refuses 1 "would split text as Qwen2 does" --model qwen --from-scratch --data held-out.txt --cache ../cache
}

# refuses_copy TEXT COMMAND...: the command spoils `copy`, a fresh copy of `tiny`.
refuses_copy() {
    rm -rf copy
    cp -r tiny copy
    "${@:2}"
    refuses 1 "$1" --model copy --data text.txt
}

test_misleading_folders() {
    local snapshot=models--org--name/snapshots/abc notes=copy/.cache/huggingface/download
    mkdir -p $snapshot models--org--name/blobs adapter
    cp tiny/config.json models--org--name/blobs/1
    ln -s ../../blobs/1 $snapshot/config.json
    refuses 1 "is a download that has only config.json" --model models--org--name --data text.txt
    refuses 1 "is a download that has only config.json" --model $snapshot --data text.txt
    train 1 --model $snapshot --from-scratch --data text.txt --steps 1 --out scratch
    touch adapter/adapter_{config.json,model.safetensors}
    refuses 1 "has adapter_config.json" --model adapter --data text.txt

    pretrain tiny
    refuses_copy "has adapter_config.json" cp adapter/* copy
    refuses_copy "two sets of weights" touch copy/model{.safetensors.index.json,-00001-of-00002.safetensors}
    refuses_copy "lacks tokenizer_config.json" install -D /dev/null $notes/tokenizer_config.json.lock
    refuses_copy "lacks tokenizer_config.json" \
        bash -c "install -D /dev/null $notes/abc.incomplete; cp '$here/../io/toy/tokenizer.json' copy"
    refuses_copy "the download of the weights did not finish" touch copy/model.safetensors.aria2
    refuses_copy "tokenizer.model is a Git LFS pointer" \
        bash -c 'echo version https://git-lfs.github.com/spec/v1 >copy/tokenizer.model'
    refuses_copy "auto_map is" edit copy/config.json '.auto_map.AutoModelForCausalLM = "own.Model"'
    refuses_copy "architectures is" edit copy/config.json '.architectures = ["LlamaForSequenceClassification"]'
    refuses_copy "rope_interleaved is true" edit copy/config.json '.rope_interleaved = true'
    refuses_copy "transformers_weights is" edit copy/config.json '.transformers_weights = "other.safetensors"'

    local nan="copy/model.safetensors: tensor lm_head.weight holds a NaN"
    refuses_copy "$nan" set_weight copy '\x00\x00\xc0\x7f'
    expect_refusal "$nan" oarlock 2 eval --device cpu --model copy --data text.txt
    expect_refusal "$nan" oarlock 1 generate --device cpu --model copy
    refuses_copy "infinite" set_weight copy '\x00\x00\x80\xff'
    set_weight copy '\xff\xff\x7f\x7f'
    expect_refusal "too large for bf16" oarlock 1 generate --device cpu --model copy --dtype bf16
    set_weight copy '\x00\x00\x80\x47'
    refuses 1 "magnitude 65536, which is too large for f16" --model copy --data text.txt --export-dtype f16
}

# apart ARGUMENT...: rank 0 has the model `a`, and ranks 1 and 2 share `b`.
apart() {
    launch 3 "$MPIEXEC" -n 1 "${noting_status[@]}" "$OARLOCK" "$@" --model a : \
        -n 2 "${noting_status[@]}" "$OARLOCK" "$@" --model b
}

test_stale_copies() {
    local training=(train --device cpu --threads 1 --data text.txt --steps 1 --cache ../cache) file
    with_tokenizer a
    pretrain a
    cp -r a b
    jq --sort-keys --tab . a/tokenizer.json >b/tokenizer.json
    apart "${training[@]}"
    expect_status 0
    rm -r out

    set_weight b '\x00\x00\x80\x3f'
    local stale="b/model.safetensors differs from rank 0's in tensor lm_head.weight"
    expect_refusal "$stale" apart "${training[@]}"
    grep -q '^oarlock: rank [12] ' stderr || fail "no rank is named"
    expect_refusal "$stale" apart eval --device cpu --data text.txt
    # Only the first stage loads the embedding, and only the last the output layer.
    expect_refusal "$stale" apart generate --device cpu
    for file in config.json tokenizer_config.json; do
        cp a/* b
        edit b/$file '.rms_norm_eps = 0.1'
        expect_refusal "b/$file differs from rank 0's" apart "${training[@]}"
    done
    edit b/tokenizer.json '.model.merges |= .[1:]'
    expect_refusal "the fingerprint of tokenizer.json" apart tokenize --data text.txt --out ids.npy
    cp a/* b
    echo other >a/chat_template.jinja
    expect_refusal "b/chat_template.jinja is missing" apart "${training[@]}"
}

test_models_by_content() {
    write_ids ids.npy {1..200}
    with_tokenizer base
    pretrain base
    local run=(--data ids.npy --steps 2)
    train 1 --model base "${run[@]}"
    mv base moved
    train 2 --model moved "${run[@]}"
    expect_once stdout "the run is complete"

    cp -r moved base
    set_weight base '\x00\x00\x80\x3f'
    refuses 1 "model base has other weights" --model base "${run[@]}"
    cp moved/* base
    edit base/tokenizer.json '.model.merges |= .[1:]'
    refuses 1 "model base has another tokenizer" --model base "${run[@]}"
    cp moved/* base
    touch base/adapter_config.json
    refuses 1 "model base has other weights" --model base "${run[@]}"

    # A tokenizer that is refused is of no use to a run on token files, and no hindrance.
    cp -r moved unusable
    edit unusable/added_tokens.json '{"<a>": 5}'
    train 1 --model unusable "${run[@]}" --out ids
    train 1 --model unusable "${run[@]}" --out ids --steps 3

    run+=(--model out/model --export-dtype bf16)
    train 1 "${run[@]}" --restart
    train 1 "${run[@]}"
    expect_once stdout "the run is complete"
    train 1 "${run[@]}" --steps 3
    set_weight out/model '\x80\x3f\x80\x3f'
    refuses 1 "model out/model has other weights" "${run[@]}" --steps 3
}
