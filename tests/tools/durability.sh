# shellcheck shell=bash disable=SC2154 # run.sh sets the variables
# The same command finishes a run after a kill at any rename or damage to its model, and a log never costs it.

short=(--data text.txt --steps 2 --batch 2)

# faultily SETTING ARGUMENT...: one rank, with a fault as faulty_disk.c describes it.
faultily() {
    ASAN_OPTIONS+=:verify_asan_link_order=0 launch 1 "${noting_status[@]}" \
        env LD_PRELOAD="$FAULTY_LIBRARY" FAULTY_DISK="$1" "$OARLOCK" "${@:2}"
}

# kill_at_each TEXT CHECK ARGUMENT...: makes `out` a copy of `before`, kills the command at a rename of a path that
# has TEXT, and runs it again and then CHECK. KILL_AT=change tries the calls that make or remove an entry too.
kill_at_each() {
    local count
    for ((count = 1; ; count++)); do
        rm -rf out && cp -a before out
        faultily "${KILL_AT:-rename} $1 $count 9" "${@:3}"
        [[ $(<statuses) == 137 ]] || break
        oarlock 1 "${@:3}"
        expect_status 0
        "$2" || fail "$2, after kill $count: $(find out)"
        [[ -z $(find out -name '*.oarlock-new' -o -name .oarlock-ready) ]] || fail "kill $count left $(find out)"
    done
    expect_status 0
    ((count > 5)) || fail "only $((count - 1)) renames were tried"
}

has_new_export() {
    diff -r -x notes out whole && [[ $(<out/notes) == mine ]]
}

test_killed_export() {
    train 1 "${short[@]}" --out run
    cp -r run/model before
    echo mine >before/notes
    oarlock 1 export run --out whole --export-dtype bf16
    kill_at_each out has_new_export export run --out out --export-dtype bf16
}

has_both_models() {
    diff -r whole/model out/model && diff -r before/model out/previous-1/model && [[ ! -e out/previous-2 ]]
}

# With no checkpoint, a run that is killed before its export starts again, and moves its first try aside.
has_the_result() {
    diff -r whole/model out/model && diff -r before/model out/previous-*/model && jq --exit-status .exported out/run.json
}

test_killed_over_source() {
    train 1 "${short[@]}" --out first
    mkdir before
    cp -r first/model before
    train 1 "${short[@]}" --model before/model --lr 0.01 --out whole
    kill_at_each out/model has_both_models "${quick[@]}" "${short[@]}" --model out/model --lr 0.01
    cp -a out resumed
    kill_at_each out/ has_the_result "${quick[@]}" "${short[@]}" --model out/model --lr 0.01 --save-every 0
    rm -r out && mv resumed out

    # This is what an earlier version left, if it was killed between its two renames.
    rm out/model/.oarlock-export.json
    mv out/model{,.new}
    train 1 "${short[@]}" --model out/model --lr 0.01
    cmp {whole,out}/model/model.safetensors || fail "the staged model was not taken"
}

has_both_runs() {
    diff -r -x .lock before out/previous-1 && diff -r whole/model out/model
}

test_killed_restart() {
    train 1 "${short[@]}" --out before
    train 1 "${short[@]}" --seed 1 --out whole
    kill_at_each out has_both_runs "${quick[@]}" "${short[@]}" --seed 1 --restart --save-every 0
}

test_damaged_model() {
    echo '{"do_sample": true}' >tiny/generation_config.json
    local run=("${short[@]}" --from-scratch) damage
    train 1 "${run[@]}"
    cp -r out/model whole
    while read -r damage; do
        (cd out/model && eval "$damage")
        train 1 "${run[@]}"
        expect_once stderr "has to be exported again"
        diff -r whole out/model || fail "after '$damage' the model is not whole"
    done <<'END'
truncate -s -1 model.safetensors
echo -n 12345678 | dd of=model.safetensors bs=1 seek=20000 conv=notrunc status=none
truncate -s 20 config.json
rm generation_config.json
rm .oarlock-export.json; truncate -s -1 model.safetensors
END
    echo '{"do_sample": false}' >out/model/generation_config.json
    train 1 "${run[@]}"
    expect_once stdout "the run is complete"
    expect_json '.[0].do_sample == false' out/model/generation_config.json
}

# An earlier version's export has no record and no end token, and a copy of it has lost the order of its times.
test_copied_export() {
    local checkpoint=$here/stored/format-1-data/complete/checkpoints/step-15
    oarlock 1 export "$checkpoint" --out whole
    mkdir copy
    cp "$checkpoint"/tokenizer*.json whole/model.safetensors copy
    touch -d yesterday copy/model.safetensors
    jq '.dtype = "float32" | .torch_dtype = "float32"' "$checkpoint/config.json" >copy/config.json
    oarlock 1 export "$checkpoint" --out copy
    expect_status 0
    diff -r whole copy || fail "the copy was not replaced"
}

test_damaged_source() {
    train 1 "${short[@]}" --out first
    mkdir out
    cp -r first/model out
    local run=("${short[@]}" --model out/model --export-dtype bf16) damage
    train 1 "${run[@]}"
    cp -r out/model whole
    for damage in "truncate -s -1 out/model/model.safetensors" "rm out/model/model.safetensors" "rm -r out/model"; do
        $damage
        train 2 "${run[@]}"
        expect_once stderr "has been exported again"
        expect_once stdout "the run is complete"
        diff -r whole out/model || fail "after '$damage' the model is not whole"
    done
}

test_write_protection() {
    local user=()
    ((EUID != 0)) || user=(setpriv --bounding-set=-dac_override)
    "${user[@]}" true || skip "root cannot give up its privileges here"
    train 1 "${short[@]}"
    chmod a-w out/checkpoints/step-2
    launch 1 "${noting_status[@]}" "${user[@]}" "$OARLOCK" "${quick[@]}" "${short[@]}" --steps 4 --keep 1
    chmod u+w out/checkpoints/step-2*
    expect_status 0
    [[ -d out/checkpoints/step-2 ]] || fail "a protected checkpoint was pruned"

    chmod a-w out/finished-step-2
    launch 1 "${noting_status[@]}" "${user[@]}" "$OARLOCK" "${quick[@]}" "${short[@]}" --restart
    chmod u+w out/finished-step-2
    expect_status 0
}

test_disk_without_modes() {
    local steps
    for steps in 2 4; do
        faultily "chmod out 1 broken" "${quick[@]}" "${short[@]}" --steps $steps
        expect_status 0
    done
    chmod 600 out/run.json
    faultily "chmod out 1 broken" "${quick[@]}" "${short[@]}" --steps 6
    expect_status 1
    [[ $(stat -c %a out/run.json) == 600 ]] || fail "a private file was replaced by one that is not"
}

test_failing_logs() {
    local run=("${quick[@]}" --data text.txt --steps 20 --batch 1 --save-every 10) fault events
    oarlock 1 "${run[@]}" --out whole
    events=$(cat whole/events.* | wc -c)
    for fault in "write metrics.jsonl 5 outage" "fsync metrics.jsonl 1 outage" "write tfevents 5 outage"; do
        rm -rf out
        faultily "$fault" "${run[@]}"
        expect_status 0
        expect_once stderr "No space left on device; the run goes on"
        expect_json 'steps | map(.step) == [range(1; 21)]' out/metrics.jsonl
        # A step's event has a number for each phase that took any time, so the size varies a little.
        expect_json ".[0] | near($events; 0.1)" <(cat out/events.* | wc -c)
    done

    rm -r out
    faultily "write metrics.jsonl 5 broken" "${run[@]}"
    expect_status 0
    expect_once stderr "out/metrics.jsonl lacks 18 lines: No space left on device"
    expect_json 'map(.step) == [1, 2, 3, 4]' out/metrics.jsonl
    cmp {whole,out}/model/model.safetensors || fail "the model is not that of a run with a log"
}

# The limit cuts a line in two. It is set once the run has begun, as MPI's own files are large.
test_log_at_its_limit() {
    (trap '' XFSZ && exec "$OARLOCK" "${quick[@]}" --data text.txt --steps 1000000 --batch 1) >stdout 2>stderr &
    local rank=$! status=0
    until [[ -s out/metrics.jsonl ]] || ! kill -0 $rank; do sleep 0.02; done
    prlimit --pid $rank --fsize=50000:
    until grep -q "metrics.jsonl: File too large" stderr || ! kill -0 $rank; do sleep 0.02; done
    prlimit --pid $rank --fsize=unlimited:
    kill -USR1 $rank
    wait $rank || status=$?
    ((status == 75)) || fail "the run ended with $status"
    expect_json '(steps | map(.step)) == [range(1; events("saved")[0].step + 1)]' out/metrics.jsonl
}
