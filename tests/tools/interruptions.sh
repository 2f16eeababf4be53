# shellcheck shell=bash disable=SC2154 # run.sh sets the variables
# Kills, full disks, signals and time limits.

# shellcheck source=tests/tools/resuming.sh
source "$here/resuming.sh"

# with_faulty_disk RANKS SETTING OPTION...: the last rank has the fault, as faulty_disk.c describes it.
with_faulty_disk() {
    local run=("$OARLOCK" "${quick[@]}" "${@:3}") healthy=()
    ((${1} == 1)) || healthy=("$MPIEXEC" -n $(($1 - 1)) "${noting_status[@]}" "${run[@]}" : -n 1)
    ASAN_OPTIONS+=:verify_asan_link_order=0 launch "$1" "${healthy[@]}" \
        "${noting_status[@]}" env LD_PRELOAD="$FAULTY_LIBRARY" FAULTY_DISK="$2" "${run[@]}"
}

test_killed_while_saving() {
    local run=(--data text.txt --steps 6 --save-every 2 --keep 1) phase
    train 1 "${run[@]}" --out whole
    # Each phase of the second save, with the step that the next run must start from.
    for phase in "2 pwrite step-4.partial/shard 3" "2 fsync step-4.partial/shard 1" "2 pwrite step-4.partial/manifest.xxh3 1" \
        "2 rename step-4.partial 1" "2 rename step-4.partial 2" "4 rename checkpoints/step-2 3" "4 unlinkat step-2.partial 2"; do
        rm -rf out
        with_faulty_disk 1 "${phase#* } 9" "${run[@]}"
        expect_status 137
        train 1 "${run[@]}"
        expect_json "events(\"resumed\") | map(.step) == [${phase%% *}]" out/metrics.jsonl
        expect_steps 6
        expect_kept step-6
        cmp {out,whole}/model/model.safetensors || fail "after a kill at $phase, the model is not an unbroken run's"
    done
}

test_disk_fills_in_a_save() {
    local run=(--data text.txt --steps 6 --save-every 2 --keep 1) call
    for call in pwrite fsync close; do
        rm -rf out
        with_faulty_disk 2 "$call step-4.partial/shard 1 full" "${run[@]}"
        expect_status 0
        expect_once stderr "step-4.partial/shard-00001.safetensors: No space left on device"
        expect_json '(events("warning") | map([.step, .rank])) == [[4, 1]]
            and (events("saved") | map(.step)) == [2, 6]' out/metrics.jsonl
        expect_kept step-6
    done

    # Without its last one the run fails, though not before it has written the model.
    with_faulty_disk 2 "pwrite step-6.partial/shard 1 dead" "${run[@]}" --restart
    expect_status 1
    expect_once stdout "model out/model"
    cmp out/{.,previous-1}/model/model.safetensors || fail "the model was lost"
    expect_json '.[0] | .rank == 1 and .kind == "io"' out/error.json
    train 1 "${run[@]}"
    expect_steps 6
    [[ ! -e out/error.json ]] || fail "a run that succeeded has an error.json"
}

# The checkpoints are on another disk, and hold a folder.
test_leftovers() {
    local run=(--data text.txt --from-scratch --batch 2 --save-every 2 --keep 1)
    local template=additional_chat_templates/tool_use.jinja
    mkdir out scratch "tiny/${template%/*}"
    echo '{{ tools }}' >"tiny/$template"
    ln -s ../scratch out/checkpoints
    train 1 "${run[@]}" --steps 4
    expect_kept step-4
    cmp {tiny,scratch/step-4}/$template || fail "the linked folder has no checkpoint with the template"

    with_faulty_disk 1 "statvfs out/checkpoints 1 full" "${run[@]}" --steps 6
    expect_status 2
    expect_once stderr "and the run needs"
    # The room that a killed save has taken comes back.
    cp -r scratch/step-{4,6.partial}
    with_faulty_disk 1 "statvfs out/checkpoints 1 full" "${run[@]}" --steps 6
    expect_status 0
    expect_kept step-6

    # What cannot be deleted, like a file that is open on another host, is in nobody's way.
    cp -r scratch/step-{6,4.partial}
    with_faulty_disk 1 "unlinkat step-4.partial/additional 1 full" "${run[@]}" --steps 8
    expect_status 0
    expect_once stderr "warning: an old checkpoint stays"
}

endless=(--data text.txt --steps 1000000 --batch 2 --keep 9)

# expect_stop TEXT: the run saved once, at its last step, and said why it stopped.
expect_stop() {
    expect_status 75
    expect_once stdout "stopped $1"
    local last
    last=$(jq --slurp 'map(select(has("loss")))[-1].step' out/metrics.jsonl)
    expect_steps "$last"
    expect_json "events(\"saved\") | map(select(.step == $last)) | length == 1" out/metrics.jsonl
    [[ -f out/checkpoints/step-$last/manifest.json && ! -e out/model ]] || fail "there is no step-$last, or a model"
}

# signalled SIGNAL OPTION...: of two ranks the second gets the signal, once the run has taken a step.
signalled() {
    local run=("$OARLOCK" "${quick[@]}" "${@:2}")
    # shellcheck disable=SC2016
    local sender='(until grep -qs grad_norm out/metrics.jsonl; do sleep 0.05; done; kill -s "$0" $$) & exec "$@"'
    rm -rf out
    launch 2 "$MPIEXEC" -n 1 "${noting_status[@]}" "${run[@]}" : -n 1 "${noting_status[@]}" bash -c "$sender" "$1" "${run[@]}"
}

test_signals() {
    signalled TERM "${endless[@]}"
    expect_stop "on SIGTERM"
    signalled INT "${endless[@]}"
    expect_stop "on SIGINT"

    rm -r out
    with_faulty_disk 2 "fsync step-2.partial/shard 1 $(kill -l USR1)" "${endless[@]}" --save-every 2
    expect_stop "on SIGUSR1"
    rm -r out
    with_faulty_disk 1 "rename step-2.partial 1 $(kill -l INT)" "${endless[@]}" --save-every 2
    expect_stop "on SIGINT"
}

# The run gains validation data, whose validation after step 3 would take minutes. The checkpoint of step 2 is still
# being written when that begins.
test_long_validation() {
    head -c 20000000 /dev/zero | tr '\0' x >long.txt
    train 1 --data text.txt --steps 1
    rm -r out/model
    local run=(--data text.txt --steps 3 --save-every 1 --val-data long.txt --eval-every 3)
    # shellcheck disable=SC2016
    local sender='(while [[ ! -e out/checkpoints/step-2 ]] && kill -0 $$; do sleep 0.05; done; kill -USR1 $$) & exec "$@"'
    ASAN_OPTIONS+=:verify_asan_link_order=0 launch 1 "${noting_status[@]}" bash -c "$sender" "" \
        env LD_PRELOAD="$FAULTY_LIBRARY" FAULTY_DISK="fsync step-2.partial/shard 1 slow" "$OARLOCK" "${quick[@]}" "${run[@]}"
    expect_stop "on SIGUSR1"
    expect_json 'events("eval") == []' out/metrics.jsonl
    train 1 "${run[@]}" --eval-tokens 64
    expect_json 'events("eval") | map(.step) == [3]' out/metrics.jsonl

    oarlock 1 "${quick[@]}" "${run[@]}" --max-time 1s --restart
    expect_status 75
    expect_once stdout "the same command without --restart continues"
}

test_launcher_signalled() {
    "$MPIEXEC" -n 2 "$OARLOCK" "${quick[@]}" "${endless[@]}" >stdout 2>stderr </dev/null &
    local launcher=$! status=0
    until grep -qs grad_norm out/metrics.jsonl || ! kill -0 $launcher; do sleep 0.05; done
    "$OARLOCK" "${quick[@]}" "${endless[@]}" --restart 2>second || status=$?
    kill -USR1 $launcher
    ((status == 2)) || fail "a second job ended with $status"
    expect_once second "another job is running in out"
    wait $launcher || status=$?
    echo $status >statuses
    launched_ranks=1 expect_stop "on SIGUSR1"
    [[ ! -e out/previous-1 && ! -e out/error.json ]] || fail "the second job changed the folder"
}

test_time_limits() {
    oarlock 2 "${quick[@]}" "${endless[@]}" --max-time 00:00:02
    expect_stop "as the time is nearly up"
    SLURM_JOB_END_TIME=$(date +%s) oarlock 1 "${quick[@]}" "${endless[@]}"
    expect_stop "as the time is nearly up"
    expect_json 'events("resumed")[0].step + 1 == steps[-1].step' out/metrics.jsonl
}
