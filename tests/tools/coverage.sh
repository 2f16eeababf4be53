# shellcheck shell=bash disable=SC2154 # run.sh sets the variables
# Which files and tokens a run reads.

# shellcheck source=tests/tools/data.sh
source "$here/data.sh"

# A model with large weights and learned positions, on which a token's place and context show.
write_sensitive_model() {
    write_config gpt2 '{model_type: "gpt2", vocab_size: 256, n_embd: 32, n_layer: 2, n_head: 4, n_positions: 32,
        initializer_range: 0.3}'
    train 1 --model gpt2 --data text.txt --steps 1 --save-every 0 --out start
}

test_every_token() {
    write_sensitive_model
    mkdir parts
    local size targets=0 frozen=(--model start/model --lr 0 --save-every 0)
    for size in 2 7 12 33 45 75; do
        write_text "parts/$size.txt" "$size" "$size"
        evaluate 1 "alone-$size" --model start/model --data "parts/$size.txt"
        expect_json ".[0].tokens == $size - 1" "alone-$size"
        targets=$((targets + size - 1))
    done
    write_ids parts/ids.npy {60..100}
    evaluate 1 alone-ids --model start/model --data parts/ids.npy
    printf x >parts/one.txt
    targets=$((targets + 40))
    local mean
    mean=$(jq --slurp "map(.loss * .tokens) | add / $targets" alone-*)

    # Five whole sequences, and two for all remainders.
    evaluate 3 together --model start/model --data 'parts/*'
    expect_once stderr "7 sequences"
    expect_once stderr "1 file with nothing to predict"
    expect_json ".[0] | .tokens == $targets and (.loss | near($mean; 1e-5))" together
    train 2 "${frozen[@]}" --data 'parts/*' --batch 100 --tp 2
    expect_json "length == 1 and (.[0].loss | near($mean; 1e-5))" out/metrics.jsonl

    # Padding does not count against --eval-tokens.
    train 1 "${frozen[@]}" --data text.txt --val-data 'parts/*' --eval-tokens "$targets" --steps 2 --batch 10
    expect_json "events(\"eval\") | last | .tokens == $targets and (.val_loss | near($mean; 1e-5))" out/metrics.jsonl
    expect_once stderr "leaves 30 of the 50 sequences unread, which is about 960 tokens"
    train 1 "${frozen[@]}" --data parts/7.txt --val-data text.txt --eval-tokens 64
    expect_once stderr "--eval-tokens leaves 48 of the 50 sequences unread"
    refuses 1 "parts/one.txt has one token" --data parts/one.txt
}

# expect_data PATH...: the files of the run in out.
expect_data() {
    expect_json ".[0].data == $(jq --null-input --compact-output '$ARGS.positional' --args "$@")" out/run.json
}

test_deep_patterns() {
    quick+=(--steps 1 --save-every 0)
    mkdir -p notes/{a/deep,'b[1]',empty,.git} elsewhere
    local name first=1 all=(notes/a/deep/x.txt notes/a/y.md 'notes/b[1]/*.txt' 'notes/b[1]/z.txt' notes/linked/far.txt notes/top.txt)
    ln -s ../elsewhere notes/linked
    ln -s .. notes/a/loop
    for name in "${all[@]}" notes/.git/config notes/.draft.txt; do
        write_text "$name" 40 $((first++))
    done
    for name in 'notes/**/*' 'notes/**' 'notes//**/**/*'; do
        train 1 --data "$name"
        expect_data "${all[@]}"
        expect_once stderr "skips notes/.draft.txt, notes/.git: hidden"
    done
    ln -s nowhere notes/disk
    train 1 --data 'notes/**.txt'
    expect_data "${all[0]}" "${all[@]:2}"
    expect_once stderr "skips notes/disk: a link that leads nowhere"
    refuses 1 "notes/disk is a link that leads nowhere" --data 'notes/**'
    rm notes/{disk,a/loop}
    HOME=$PWD train 1 --data '~'/'notes/b[1]/z*' 'notes/b[1]/*.txt' 'notes/.d*'
    expect_data "$PWD/notes/b[1]/z.txt" 'notes/b[1]/*.txt' notes/.draft.txt

    # A folder may be among the matches only if that loses none of its files.
    refuses 2 "notes/a is a folder, and notes/a/deep/x.txt in it would not be read" --data 'notes/[at]*'
    train 1 --data notes/a notes/a/deep notes/empty "${all[@]:0:2}"
    expect_data "${all[@]:0:2}"
    refuses 1 "a folder with no file" --data notes/empty

    ln notes/top.txt hard.txt
    train 1 --data notes/top.txt ./notes/a/../top.txt hard.txt 'notes/linked/*' elsewhere/far.txt
    expect_data notes/top.txt notes/linked/far.txt
    expect_once stderr "skips ./notes/a/../top.txt, hard.txt, elsewhere/far.txt: the same file"

    chmod 0 notes/a/deep
    [[ -r notes/a/deep ]] || oarlock 1 "${quick[@]}" --data 'notes/**/*.txt'
    [[ -r notes/a/deep ]] || expect_once stderr "cannot look for files in notes/a/deep/: Permission denied"
    chmod 700 notes/a/deep
}

test_own_output() {
    write_toy_model
    mkdir project
    mv text.txt project
    local run=(--model toy --from-scratch --seq-len 16 --data 'project/**/*' --schedule constant)
    train 1 "${run[@]}" --out project/out --trace project/trace.json --steps 1
    train 1 "${run[@]}" --out project/other --cache project/ids --trace project/trace.json --steps 1
    train 2 "${run[@]}" --out project/out --cache project/ids --trace project/trace.json --steps 2
    expect_once stderr "resuming from"
    expect_once stderr "a run's own output"
    expect_json '.[0].data == ["project/text.txt"]' project/out/run.json

    mkdir -p beside/cache
    cp project/text.txt beside/model.txt
    cp held-out.txt beside/cache
    train 1 --data 'beside/**' --out beside --steps 1
    train 1 --data 'beside/**' --out beside --steps 2
    expect_json '.[0].data == ["beside/cache/held-out.txt", "beside/model.txt"]' beside/run.json
}

test_held_out_files() {
    quick+=(--steps 2 --save-every 0 --batch 4)
    mkdir d
    cp text.txt d/train.txt
    cp held-out.txt d/val.txt
    train 1 --data d/train.txt --val-data d/val.txt --out apart
    cp d/val.txt d/copy.txt
    train 2 --data 'd/*.txt' --val-data "$PWD/d/val.txt"
    expect_once stderr "skips d/copy.txt, d/val.txt: validation data, and so left out of training"
    expect_data d/train.txt
    expect_same_metrics out apart 1e-5

    train 1 --data d/val.txt --val-data d/val.txt
    expect_once stderr "all of --data is in --val-data too"
    expect_data d/val.txt

    # Megatron's pair is one file under either name: here one sequence of 40 bytes.
    printf 'MMIDIDX\0\0\1\0\0\0\0\0\0\0\1\1\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\50\0\0\0\0\0\0\0\0\0\0\0' >d/pair.idx
    write_text d/pair.bin 40
    train 1 --data d/train.txt 'd/pair.*' --val-data d/pair.idx
    expect_data d/train.txt
    train 1 --data d/pair.idx ./d/pair.bin
    expect_json '.[0].data_tokens == 40' out/run.json
}
