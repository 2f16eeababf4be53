# shellcheck shell=bash disable=SC2154 # run.sh sets the variables
# Oarlock deletes, replaces and moves only what it wrote, and permissions never widen.

umask 022
short=(--data text.txt --steps 2 --batch 2)

# exports CHECKPOINT FOLDER OPTION...
exports() {
    oarlock 1 export "$1" --out "${@:2}"
    expect_status 0
}

# expect_modes MODE PATH...
expect_modes() {
    [[ $(stat -L -c %a "${@:2}" | sort -u) == "$1" ]] || fail "expected mode $1: $(stat -L -c '%a %n' "${@:2}")"
}

test_export_spares_others() {
    train 1 "${short[@]}"
    mkdir -m 700 proj
    echo '{"mine": 1}' | tee proj/vocab.json >proj/config.json
    expect_refusal "proj/config.json was not written by Oarlock" oarlock 1 export out --out proj
    mv proj/{config,settings}.json
    expect_refusal "proj/vocab.json was not written by Oarlock" oarlock 1 export out --out proj
    mv proj/{vocab,words}.json

    local inode
    inode=$(stat -c %i proj proj/words.json)
    exports out proj
    chmod 640 proj/model.safetensors
    (cd proj && "$OARLOCK" export ../out --out . --export-dtype bf16 >/dev/null) || fail "no export to ."
    expect_json '.[0].dtype == "bfloat16"' proj/config.json
    expect_modes 700 proj
    expect_modes 640 proj/model.safetensors
    [[ $(stat -c %i proj proj/words.json) == "$inode" ]] || fail "the folder was replaced"

    # Weights that were truncated are worth nothing, but an edit is the user's work. Earlier versions wrote no record.
    local record
    for record in proj/.oarlock-export.json absent; do
        truncate -s 1000 proj/model.safetensors
        exports out proj
        rm -f "$record"
        exports out proj
        rm -f "$record"
        cp -p proj/config.json .
        jq '.use_cache = false' config.json >proj/config.json
        expect_refusal "proj/config.json has changed" oarlock 1 export out --out proj
        cp -p config.json proj
    done
    cmp {proj,out/model}/model.safetensors || fail "the export is not the run's model"
}

test_finished_models_stay() {
    train 1 "${short[@]}" --save-every 0 --out other
    train 1 "${short[@]}" --save-every 1
    expect_refusal "holds a run's finished model" oarlock 1 export out --out other/model
    ln -s other/model link
    expect_refusal "holds a run's finished model" oarlock 1 export out --out link
    expect_refusal "holds a run's finished model" oarlock 1 export out/checkpoints/step-1 --out out/model
    exports out out/model

    cp -r out/model finished
    train 1 "${short[@]}" --steps 3
    expect_once stderr "the finished model of 2 steps stays in out/model"
    diff -r finished out/finished-step-2 || fail "the finished model was not kept"
    expect_refusal "holds a run's finished model" oarlock 1 export out --out out/finished-step-2
    train 1 "${short[@]}" --restart
    diff -r finished out/previous-1/finished-step-2 || fail "the finished model did not stay with its run"
    expect_refusal "holds a run's finished model" oarlock 1 export out --out out/previous-1/model
    expect_refusal "To export its run's newest checkpoint, name out" oarlock 1 export out/model --out other
}

# expect_kept_model FOLDER N MODEL: the last export moved these weights to FOLDER/previous-N, and said so.
expect_kept_model() {
    expect_once stderr "is kept in $1/previous-$2"
    cmp {"$1/previous-$2","$3"}/model.safetensors || fail "the earlier model was lost"
}

test_exports_lose_no_model() {
    train 1 "${short[@]}"
    exports out final --export-dtype bf16
    exports out final
    exports out final --export-dtype f16
    exports out final
    [[ ! -e final/previous-1 ]] || fail "an export of the same checkpoint was kept"
    mv out/model first
    rm -r out
    train 1 "${short[@]}" --seed 2 --steps 5 --save-every 1 --keep 5
    exports out final
    expect_kept_model final 1 first
    # As earlier versions wrote it.
    cp -r first bare
    rm bare/.oarlock-export.json
    exports out bare
    expect_kept_model bare 1 first

    # A run's steps replace each other, wherever it lies and whatever has been pruned.
    local step
    for step in 1 2 3 4; do
        cp -r out/checkpoints/step-$step moved-$step
        exports moved-$step newest
        rm -r moved-$step
    done
    cp -r newest fourth
    cp -r newest of-another-run
    exports out newest
    diff -r newest out/model || fail "unfinished steps have piled up"
    exports out/checkpoints/step-3 fourth
    expect_kept_model fourth 1 of-another-run
    train 1 "${short[@]}" --seed 3 --steps 5 --out other
    exports other of-another-run
    expect_kept_model of-another-run 1 fourth/previous-1

    # The rate is so high that the best is the model as it began.
    oarlock 1 "${quick[@]}" "${short[@]}" --val-data held-out.txt --lr 1 --out worse
    exports worse/checkpoints/best-0 best
    cp -r best began
    rm -r worse/checkpoints/best-0
    exports worse best
    expect_kept_model best 1 began
}

test_resumed_runs_stay_private() {
    train 1 "${short[@]}" --save-every 1
    expect_modes 755 out/checkpoints/step-2
    chmod 600 out/checkpoints/*/*
    train 2 "${short[@]}" --steps 3 --val-data held-out.txt
    expect_modes 700 out/checkpoints/step-3
    expect_modes 600 out/checkpoints/step-3/* out/model/*
}

test_drafts_spare_others() {
    ASAN_OPTIONS+=:verify_asan_link_order=0 launch 1 "${noting_status[@]}" env LD_PRELOAD="$FAULTY_LIBRARY" \
        FAULTY_DISK="fsync config.json 1 9" "$OARLOCK" "${quick[@]}" "${short[@]}" --steps 3 --save-every 1
    expect_status 137
    echo mine >out/checkpoints/step-1.partial/notes
    oarlock 1 "${quick[@]}" "${short[@]}" --steps 3 --save-every 1 --out whole
    cp -r out/checkpoints/step-1.partial whole/checkpoints/step-4.partial
    train 1 "${short[@]}" --steps 4 --out whole
    expect_once stderr "are kept in whole/checkpoints/step-4.kept-1"
    [[ $(ls -A whole/checkpoints/step-4.kept-1) == notes ]] || fail "expected the user's file alone"
    train 1 "${short[@]}" --steps 3 --save-every 1
    [[ $(find out -name notes -exec cat {} +) == mine ]] || fail "the user's file was lost"
}

test_train_spares_others() {
    local name
    for name in model/config.json run.json metrics.jsonl error.json checkpoints/step-2/notes \
        checkpoints/step-1.partial/notes; do
        mkdir -p "$(dirname $name)"
        echo '{"step": 1, "loss": 2}' >$name
        refuses 1 "was not written by Oarlock" "${short[@]}" --out . --restart
        rm -r "${name%%/*}"
    done

    local mine=(model/net.py report.html run.json.new metrics.jsonl.new model.new/config.json checkpoints/step-70/notes
        checkpoints/mine.pt events.out.tfevents.1.host events.out.tfevents.copy.oarlock cache/notes previous-1/notes)
    for name in "${mine[@]}"; do
        mkdir -p "$(dirname "$name")"
        echo mine >"$name"
    done
    train 1 "${short[@]}" --out .
    train 1 "${short[@]}" --out . --restart --keep 1 --save-every 1
    [[ $(cat "${mine[@]}" | grep -cx mine) == "${#mine[@]}" ]] || fail "a file of the user's has changed"
    [[ -f previous-2/model/model.safetensors && -d previous-2/checkpoints/step-2 ]] || fail "the first run was not kept"

    # Pruning leaves what was added or edited, and so does taking the metrics back.
    echo mine >checkpoints/step-2/notes
    train 1 "${short[@]}" --out . --steps 3
    echo ' ' >>checkpoints/step-2/config.json
    echo '{"step": 9, "note": "mine"}' >>metrics.jsonl
    train 1 "${short[@]}" --out . --steps 4 --keep 1
    [[ $(echo checkpoints/step-[23]/*) == "checkpoints/step-2/config.json checkpoints/step-2/notes" ]] ||
        fail "pruning left $(echo checkpoints/step-[23]/*)"
    expect_once metrics.jsonl '"note": "mine"'

    refuses 1 "is among the results in --out" "${short[@]}" --out . --restart --model checkpoints/step-4 --from-scratch
    refuses 1 "one of the run's results" "${short[@]}" --out new --trace new/run.json
}

# The rank stops itself as it is about to publish its first checkpoint.
test_obstacles_appear() {
    ASAN_OPTIONS+=:verify_asan_link_order=0 LD_PRELOAD=$FAULTY_LIBRARY FAULTY_DISK="rename step-1.partial 1 $(kill -l STOP)" \
        "$OARLOCK" "${quick[@]}" "${short[@]}" --steps 3 --save-every 1 >stdout 2>stderr &
    local rank=$!
    until [[ $(cut -d ' ' -f 3 "/proc/$rank/stat") == [TZ] ]]; do sleep 0.02; done
    mkdir -p out/{model,checkpoints/step-{2,3}}
    echo mine | tee out/checkpoints/step-{2,3}/notes >out/model/config.json
    while kill -CONT $rank 2>/dev/null; do sleep 0.02; done
    wait $rank || fail "the run failed"
    expect_once stdout "model out/model-1"
    [[ $(cat out/model/* out/checkpoints/step-[23]/* | xargs) == "mine mine mine" ]] || fail "the user's files have changed"
    train 1 "${short[@]}" --steps 3 --out unhindered
    diff -r unhindered/model out/model-1 || fail "the model was lost"

    # A stop waits for a step whose name is free.
    rm -r out
    ASAN_OPTIONS+=:verify_asan_link_order=0 LD_PRELOAD=$FAULTY_LIBRARY FAULTY_DISK="rename run.json 1 $(kill -l STOP)" \
        "$OARLOCK" "${quick[@]}" "${short[@]}" --steps 9 --max-time 0.001s >stdout 2>stderr &
    rank=$!
    until [[ $(cut -d ' ' -f 3 "/proc/$rank/stat") == [TZ] ]]; do sleep 0.02; done
    mkdir -p out/checkpoints/step-1/mine
    while kill -CONT $rank 2>/dev/null; do sleep 0.02; done
    wait $rank || (($? == 75)) || fail "the stop failed"
    expect_once stdout "checkpoint out/checkpoints/step-2"
}

test_links_and_modes_stay() {
    mkdir -m 700 real disk disk/{checkpoints,model}
    install -m 600 /dev/null disk/metrics.jsonl
    ln -s real out
    ln -s ../disk/{checkpoints,model,metrics.jsonl} out/
    train 1 "${short[@]}"
    train 1 "${short[@]}" --steps 3
    cp disk/model/model.safetensors disk/metrics.jsonl .
    train 1 "${short[@]}" --restart
    [[ -L out && -L out/checkpoints && -L out/model && -L out/metrics.jsonl ]] || fail "a link was dropped"
    [[ -d disk/checkpoints/step-2 && -d out/previous-1/checkpoints/step-3 && -z $(find real -name '*.safetensors') ]] ||
        fail "weights have left their disk"
    cmp {.,out/previous-1/model}/model.safetensors || fail "the model was not kept"
    cmp {.,out/previous-1}/metrics.jsonl || fail "the metrics were not kept"
    expect_json 'steps | length == 2' disk/metrics.jsonl
    expect_modes 700 out out/{.,previous-1}/{checkpoints,model} out/{previous-1,previous-1/finished-step-2}
    expect_modes 600 out/{.,previous-1}/metrics.jsonl out/events.*

    train 1 "${short[@]}" --out plain
    chmod 750 plain/{model,checkpoints}
    chmod 640 plain/{run.json,metrics.jsonl,model/model.safetensors}
    # Only root, or a member, may give a file to another group.
    local group
    chgrp -R 1 plain/* 2>/dev/null || true
    group=$(stat -c %g plain/model)
    train 1 "${short[@]}" --out plain --restart
    expect_modes 750 plain/{.,previous-1}/checkpoints plain/previous-1/model
    expect_modes 640 plain/{.,previous-1}/{run.json,metrics.jsonl}
    [[ -z $(find plain/model/model.safetensors -perm /o=r) ]] || fail "the new weights are not private"
    [[ $(stat -c %g plain/{model,checkpoints,run.json} | sort -u) == "$group" ]] || fail "a group was lost"
}

test_copies_stay_private() {
    train 1 "${short[@]}" --out open
    exports open public
    expect_modes 755 public
    expect_modes 644 public/*
    chmod 700 open
    exports open/checkpoints/step-2 new
    exports open public
    oarlock 1 report open --out page.html
    expect_modes 700 new
    expect_modes 755 public
    expect_modes 600 new/* public/* page.html

    chmod 755 new
    train 1 "${short[@]}" --model new
    expect_modes 700 out/{model,checkpoints,checkpoints/step-2}
}

test_single_files() {
    train 1 "${short[@]}" --trace trace.json
    write_config bytes
    jq --null-input '{model: {type: "BPE", vocab: {s: 0, t: 1}, merges: []}}' >bytes/tokenizer.json
    echo -n stst >st.txt
    local command name
    while read -ra command; do
        name=${command[-1]}
        echo mine | tee "$name.partial" >"$name"
        expect_refusal "$name is there already" oarlock 1 "${command[@]}"
        rm "$name"
        ln -s "linked-$name" "$name"
        oarlock 1 "${command[@]}"
        expect_status 0
        chmod 640 "$name"
        oarlock 1 "${command[@]}"
        expect_status 0
        [[ -L $name && -s $name && $(<"$name.partial") == mine ]] || fail "$name: a link or a file was lost"
        expect_modes 640 "$name"
    done <<END
report out --out page.html
topo --device cpu --svg machine.svg
tokenize --model bytes --data st.txt --out ids.npy
${quick[*]} ${short[*]} --restart --trace trace.json
END
    expect_refusal "is there already" oarlock 1 tokenize --model bytes --data st.txt --out bytes/tokenizer.json
    chmod 600 st.txt
    oarlock 1 tokenize --model bytes --data st.txt --out private.npy
    expect_modes 600 private.npy
}
