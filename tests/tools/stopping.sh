# shellcheck shell=bash disable=SC2154,SC2016 # run.sh sets the variables, and jq has its own
# Whatever ends a run, its work is saved, and the same command gets further.

# shellcheck source=tests/tools/interruptions.sh
source "$here/interruptions.sh"

test_validation_outlasts_the_time() {
    # Each job's time is up before it starts, and the validation is a hundred times as long as a start-up.
    write_text long.txt 1000 700
    for _ in {1..12}; do
        cat long.txt long.txt >longer.txt && mv longer.txt long.txt
    done
    local run=(--data text.txt --batch 1 --steps 1) jobs=0 stops="" sequences=0 before
    for _ in 1 2; do
        oarlock 1 "${quick[@]}" "${run[@]}" --val-data long.txt --max-time 0.01s
        expect_status 75
        before=$sequences sequences=$(sed -n "s/.*after step 0 of 1 and \([0-9,]*\) of.*/\1/p" stdout | tr -d ,)
        ((sequences > before)) || fail "the same command gets no further"
    done

    # A signal that comes before the training leaves each job one batch.
    rm -r out
    head -c $((3 * 16 + 1)) held-out.txt >three.txt
    run+=(--val-data three.txt)
    train 1 "${run[@]}" --out whole
    until [[ -d out/model ]]; do
        ((++jobs < 10)) || fail "the same command gets no further"
        with_faulty_disk 1 "rename run.json 1 $(kill -l USR1)" "${run[@]}"
        stops+=$(grep -o "after step . of 1 and" stdout || true)
    done
    expect_status 0
    [[ $stops == *"step 0"*"step 1"* ]] || fail "the validations were not both cut short, so this showed nothing"
    expect_same_metrics out whole 0
    cmp {out,whole}/model/model.safetensors || fail "the model is not that of an unbroken run"
    grep val_loss stdout | sed 's/, in .*//' >last
    train 1 "${run[@]}"
    expect_once stdout "the run is complete"
    diff last <(grep val_loss stdout | sed 's/, in .*//') || fail "the last validation was forgotten"
}

# On this disk the checkpoint takes an hour, and the export is taken to need half as long again.
test_export_outlasts_the_time() {
    local run=(--data text.txt --steps 1 --optimizer sgd --max-time 2h --timeout 9000)
    with_faulty_disk 1 "rename step-1.partial 1 hour" "${run[@]}"
    expect_stop "as the time is nearly up, after step 1 of 1"
    train 1 "${run[@]}" --max-time 0.01s
    [[ -s out/model/model.safetensors ]] || fail "a job with only the export to do did not do it"
}

# The signal comes as the first checkpoint is written.
test_every_signal_saves() {
    local name
    for name in HUP USR2 XCPU QUIT ALRM; do
        rm -rf out
        with_faulty_disk 1 "rename step-2.partial 1 $(kill -l $name)" "${endless[@]}" --save-every 2
        expect_stop "on SIG$name"
    done
    rm -r out
    (
        trap '' HUP
        with_faulty_disk 1 "rename step-2.partial 1 $(kill -l HUP)" --data text.txt --steps 6 --save-every 2
        expect_status 0
    )

    signalled TERM "${endless[@]}" --save-every 0
    expect_stop "on SIGTERM"

    rm -r out
    with_faulty_disk 1 "pwrite model.safetensors 1 $(kill -l TERM)" --data text.txt --steps 2 --save-every 0
    expect_status 0
    [[ -s out/model/model.safetensors ]] || fail "a signal in the export cost the model"

    # The reader of the progress lines leaves after the first.
    rm -r out
    launch 1 bash -c '"$@" 2>&1 >result | sed "/^step /q"' - "${noting_status[@]}" "$OARLOCK" "${quick[@]}" \
        "${endless[@]}" --steps 2000
    mv result stdout
    expect_stop "as its output was closed"
}

test_errors_save_first() {
    local run=(--data text.txt --batch 2 --steps 6 --save-every 0)
    train 1 "${run[@]}" --out whole
    with_faulty_disk 1 "pwrite model.safetensors 1 dead" "${run[@]}"
    expect_failure
    expect_once stdout "checkpoint out/checkpoints/step-6"
    train 1 "${run[@]}"
    cmp {out,whole}/model/model.safetensors || fail "the rerun did not export the run's model"

    # The smallest micro-batch has no room.
    rm -r out
    OARLOCK_FAULT=rank=1,step=4,at=backward,kind=oom oarlock 2 "${quick[@]}" "${run[@]}" --micro-batch 1
    expect_failure
    expect_kept step-3
    train 1 "${run[@]}"
    expect_steps 6
    expect_weights_near out whole
}

test_ends_wait_for_room() {
    local run=(--data text.txt --val-data held-out.txt --batch 2 --steps 6) fault rank
    train 1 "${run[@]}" --out whole
    for fault in "2 step-6.partial/shard" "1 model.safetensors"; do
        rm -rf out
        with_faulty_disk "${fault% *}" "pwrite ${fault#* } 1 outage" "${run[@]}"
        expect_status 0
        expect_kept step-6
        expect_weights_near out whole
    done
    expect_once stderr "for room to write the model"

    # The wait ends with ten timeouts, and the model does not wait for the checkpoint.
    rm -r out
    with_faulty_disk 1 "pwrite step-6.partial/shard 1 broken" "${run[@]}" --timeout 0.1
    expect_status 1
    expect_once stdout "model out/model"
    cmp {out,whole}/model/model.safetensors || fail "the model was lost"

    # A stop's save waits too, until a second signal.
    rm -r out
    ASAN_OPTIONS+=:verify_asan_link_order=0 LD_PRELOAD=$FAULTY_LIBRARY FAULTY_DISK="pwrite checkpoints/step- 1 broken" \
        "$OARLOCK" "${quick[@]}" "${run[@]}" --steps 1000000 >stdout 2>stderr &
    rank=$!
    until grep -qs grad_norm out/metrics.jsonl; do sleep 0.02; done
    kill -TERM $rank
    until grep -q "for room to write the checkpoint" stderr; do
        kill -0 $rank || fail "the run did not wait"
        sleep 0.02
    done
    sleep 0.6
    kill -TERM $rank
    wait $rank || (($? == 1)) || fail "expected status 1"
    expect_once stderr "oarlock: "
    expect_kept best-0
}
