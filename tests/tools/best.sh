# shellcheck shell=bash disable=SC2154,SC2016 # run.sh sets the variables, and jq has its own
# The best checkpoint, runs that grow, and what the closing lines say of the model.

# shellcheck source=tests/tools/interruptions.sh
source "$here/interruptions.sh"

# Six sequences are soon learned by heart, and the loss on others falls and then rises.
write_text few.txt $((6 * 16 + 1))
overfitting=(--data few.txt --val-data held-out.txt --batch 3 --lr 0.01 --steps 60 --eval-every 3)

# best_of OUT: the step and the loss of the lowest validation, as "STEP LOSS".
best_of() {
    jq --slurp --raw-output 'map(select(.val_loss)) | min_by(.val_loss) | "\(.step) \(.val_loss)"' "$1/metrics.jsonl"
}

# expect_best STEP LOSS [LINE]: the closing lines' export command, the first or the LINE-th, gives a model with that loss.
expect_best() {
    local command
    command=$(sed -n 's/^export it: //p' stdout | tr -d '\r' | sed -n "${3:-1}p")
    [[ $command == *" export "*"-$1 --out "* ]] || fail "expected a command that exports step $1"
    rm -rf best-model
    eval "${command% --out *} --out best-model" >/dev/null || fail "this failed: $command"
    "$OARLOCK" eval --device cpu --dtype f32 --model best-model --data held-out.txt --json >best.json 2>/dev/null
    expect_json ".[0].loss | near($2; 1e-5)" best.json
}

expect_no_invitation() {
    ! grep -q "try it" stdout || fail "the closing lines invite one to try the model"
}

test_best_is_kept() {
    local step loss saving
    train 1 "${overfitting[@]}"
    read -r step loss < <(best_of out)
    ((step > 0 && step < 40)) || fail "the best step is $step, which shows nothing"
    expect_json '.[0] | .event == "eval" and .step == 0 and (.val_loss | near(256 | log; 0.02))' out/metrics.jsonl
    expect_json 'events("saved") | map(.step) == [60]' out/metrics.jsonl
    expect_kept "best-$step step-60"
    (($(du -bs "out/checkpoints/best-$step" | cut -f1) * 2 < $(du -bs out/checkpoints/step-60 | cut -f1))) ||
        fail "the best has more than the weights"
    expect_once stdout "the model got worse: its val_loss is"
    expect_no_invitation
    expect_best "$step" "$loss"
    "$OARLOCK" report out >/dev/null
    grep -q "Validation loss.*lowest [0-9.]*, at step $step<" out/report.html || fail "the report does not name the best step"
    eval "$(sed -n 's/^export it: //p' stdout)" >/dev/null || fail "the command does not work as it is printed"
    grep -v '^trained' stdout >first
    train 1 "${overfitting[@]}"
    diff first <(grep -v '^the run is complete' stdout) || fail "the rerun says something else"

    # The last has no memory to spare for a copy, and so writes each best at once.
    local peak
    peak=$(jq --slurp 'map(.peak_bytes) | max' out/metrics.jsonl)
    for saving in "2 --save-every 0 --zero 3" "2 --save-every 7 --keep 1 --pp 2" "1 --save-every 1 --keep 1" \
        "1 --memory-limit $((peak + 4096))"; do
        rm -r out
        # shellcheck disable=SC2086
        train $saving "${overfitting[@]}"
        expect_best "$step" "$(best_of out | cut -d' ' -f2)"
        [[ $(kept) =~ ^(best|step)-$step( step-60)?$ ]] || fail "with $saving there are $(kept)"
    done

    train 1 --data text.txt --val-data held-out.txt --steps 6 --out improving
    expect_kept step-6 improving
    expect_once stdout "best: step 6, with val_loss"
    expect_once stdout "try it"
}

test_best_survives_kills() {
    local run=("${overfitting[@]}" --save-every 10 --keep 1) step loss phase
    train 1 "${run[@]}" --out whole
    read -r step loss < <(best_of whole)
    for phase in "pwrite best-$step.partial/shard 1" "rename best-$step.partial 1" \
        "rename step-$((step / 10 * 10 + 10)).partial 1" "rename step-50.partial 1"; do
        rm -rf out
        with_faulty_disk 1 "$phase 9" "${run[@]}"
        expect_status 137
        train 1 "${run[@]}"
        expect_same_metrics out whole 0
        expect_best "$step" "$loss"
    done

    # A disk that is full just then costs neither the run nor the weights.
    rm -r out
    with_faulty_disk 2 "pwrite best-$step.partial/shard 1 full" "${run[@]}"
    expect_status 0
    expect_once stderr "was not saved, and the run goes on"
    expect_best "$step" "$(best_of out | cut -d' ' -f2)"
}

test_best_across_runs() {
    local run=(--data few.txt --batch 3 --lr 0.01 --schedule constant --warmup 0 --keep 1) step loss
    local validated=(--val-data held-out.txt --eval-every 3)
    train 1 "${run[@]}" "${validated[@]}" --steps 45
    read -r step loss < <(best_of out)
    train 1 "${run[@]}" "${validated[@]}" --steps 48 --eval-tokens 16
    expect_once stdout "best by an earlier validation: step $step,"
    expect_best "$step" "$loss" 2
    train 1 "${run[@]}" --steps 50
    expect_once stdout "best by an earlier validation: step $step,"
    train 1 "${run[@]}" "${validated[@]}" --steps 54
    expect_once stdout "best: step $step,"
    expect_best "$step" "$loss"

    rm -r "out/checkpoints/best-$step"
    train 1 "${run[@]}" "${validated[@]}" --steps 55
    expect_once stderr "the best checkpoint so far, of step $step, is no longer in"
    expect_once stdout "best: step 5"
}

# The second validation has all but one of the first one's sequences.
test_earlier_best_is_compared() {
    local step loss
    train 1 "${overfitting[@]}"
    read -r step loss < <(best_of out)
    train 1 "${overfitting[@]}" --steps 63 --eval-tokens $((9 * 16))
    expect_once stdout "and step $step had $(printf %.4f "$loss") on the same --val-data"
    expect_once stdout "best since the validation changed: step 6"
    ! grep -q "try it" stdout || fail "the worse model is recommended"
}

test_extension() {
    local run=(--data text.txt --batch 2 --lr 0.01)
    train 1 "${run[@]}" --steps 60
    cp -r out finished
    cp -r out broken
    train 1 "${run[@]}" --steps 120
    expect_once stderr "the rate warms up again"
    [[ $(sed '/^step /q' stderr) == *out/finished-step-60* ]] || fail "the start-up does not say where the finished model goes"
    cmp finished/model/model.safetensors out/finished-step-60/model.safetensors || fail "the finished model was not kept"
    train 1 "${run[@]}" --epochs 4
    expect_json 'steps | map(.lr) | length == 200 and (.[60:120] | max) > 0.003 and (.[120:] | max) > 0.001
        and .[119] < 1e-5 and .[-1] < 1e-5
        and ([.[1:-1], .[2:]] | transpose | all(.[1] <= 2.000001 * .[0] and (.[1] - .[0] | fabs) < 0.000501))' out/metrics.jsonl

    # Each of these jobs takes one step.
    for _ in 1 2 3; do
        SLURM_JOB_END_TIME=1 oarlock 1 "${quick[@]}" "${run[@]}" --steps 120 --out broken
        expect_status 75
    done
    train 1 "${run[@]}" --steps 120 --out broken
    train 1 "${run[@]}" --epochs 4 --out broken
    expect_same_metrics broken out 0
    cmp {out,broken}/model/model.safetensors || fail "a stop inside the extension gave other bits"
}

test_ruined_models() {
    train 1 --data text.txt --steps 40 --lr 0.01 --out base
    local tuning=(--model base/model --data text.txt --steps 10) start
    local ruinous=("${quick[@]}" "${tuning[@]}" --lr 5)
    oarlock 2 "${ruinous[@]}" --val-data held-out.txt
    expect_status 1
    expect_once stdout "the model got worse: its val_loss is"
    expect_once stdout "guessing gives 5.5452"
    expect_once stdout "best: the model as it began"
    expect_no_invitation
    expect_json '.[0].message | test("ruined")' out/error.json
    [[ -s out/model/model.safetensors ]] || fail "the model was not kept"
    start=$(jq --slurp '.[0].val_loss' out/metrics.jsonl)
    expect_best 0 "$start"

    local before options
    before=$(snapshot)
    for options in "--val-data held-out.txt" "--val-data held-out.txt --dry-run" ""; do
        # shellcheck disable=SC2086
        oarlock 1 "${ruinous[@]}" $options
        expect_status 1
        expect_once stdout "the model got worse"
        expect_no_invitation
    done
    [[ $(snapshot) == "$before" ]] || fail "a rerun changed something"

    # With no validation the training loss tells, even when the only step is the one that does the harm.
    oarlock 1 "${ruinous[@]}" --steps 1 --out unvalidated
    expect_status 1
    expect_once stdout "the model got worse: its training loss is"
    expect_no_invitation

    # The weights are finite, and too large for a loss to be.
    oarlock 1 "${ruinous[@]}" --steps 1 --lr 1e30 --weight-decay 0 --val-data held-out.txt --out overflowed
    expect_status 1
    expect_once stdout "the model got worse"
    expect_once stdout "best: the model as it began"

    # An easy first batch is no ruin, though every later loss is far higher.
    head -c 17 text.txt >easy.txt
    tr '[:lower:]' '[:upper:]' <held-out.txt >hard.txt
    train 1 --model base/model --data easy.txt hard.txt --no-shuffle --batch 1 --steps 5 --out noisy
    expect_json 'steps | .[-1].loss > .[0].loss + 1' noisy/metrics.jsonl
    expect_once stdout "try it"

    # Nor is moving on to harder data, though the first is forgotten and the loss never gets as low again.
    tr '[:lower:][:digit:]' '[:upper:]a-j' <text.txt | rev >harder.txt
    train 1 --model base/model --data easy.txt harder.txt --no-shuffle --batch 1 --steps 30 --lr 3e-3 --out sorted
    expect_json 'steps | .[-1].loss > .[0].loss + 1 and .[-1].loss < .[1].loss - 1' sorted/metrics.jsonl
    expect_once stdout "try it"
    oarlock 1 "${ruinous[@]}" --data harder.txt --no-shuffle --out sorted --restart
    expect_status 1

    # Nor is a rate of 0, with a model that is worse than guessing on its data.
    train 1 --model base/model --data harder.txt --batch 1 --steps 5 --lr 0 --out still
    expect_once stdout "the model is worse than guessing"

    # A training loss that has risen for good is worth saying, though.
    train 1 --data text.txt hard.txt --no-shuffle --batch 1 --steps 110 --lr 0.01 --out risen
    expect_once stdout "the model got worse: its recent training loss is"

    # Overfitting is no ruin either, however far it goes.
    train 1 --model base/model --data easy.txt --val-data held-out.txt --steps 80 --lr 0.01 --out overfitted
    expect_json 'events("eval") | .[-1].val_loss > .[0].val_loss + 1' overfitted/metrics.jsonl
    expect_once stdout "the model got worse"
}

test_dry_run_verdicts() {
    local run=(--data text.txt --batch 2 --steps 6 --save-every 2) before
    train 1 "${run[@]}"
    refuses 2 "lr was 0.003, and is now 0.01" "${run[@]}" --lr 0.01 --dry-run
    refuses 1 "a run can only grow" "${run[@]}" --steps 5 --dry-run
    flip_last_byte out/checkpoints/step-6/shard-00000.safetensors
    before=$(snapshot)
    train 1 "${run[@]}" --dry-run
    expect_once stdout "the run is complete"
    train 1 "${run[@]}" --lr 0.01 --restart --dry-run
    train 2 "${run[@]}" --steps 8 --dry-run
    expect_once stderr "step-6/shard-00000.safetensors has changed"
    expect_once stderr "would resume from out/checkpoints/step-4"
    with_faulty_disk 1 "statvfs out/checkpoints 1 full" "${run[@]}" --steps 8 --dry-run
    expect_status 2
    expect_once stderr "and the run needs"
    oarlock 1 "${quick[@]}" "${run[@]}" --steps 8 --memory-limit 1KiB --dry-run
    expect_status 1
    expect_once stderr "would fail for lack of memory"
    launch 1 flock out/.lock "${noting_status[@]}" "$OARLOCK" "${quick[@]}" "${run[@]}" --dry-run
    expect_status 2
    expect_once stderr "another job is running in out"
    [[ $(snapshot) == "$before" ]] || fail "a dry run changed something"

    local trace
    for trace in tiny tiny/config.json held-out.txt/trace.json; do
        refuses 1 "$trace" "${run[@]}" --steps 8 --trace "$trace" --dry-run
    done
    train 1 "${run[@]}" --out traced --trace new/trace.json --dry-run
    train 1 "${run[@]}" --out traced --trace new/trace.json
    train 1 "${run[@]}" --out traced --trace new/trace.json --restart --dry-run

    mkdir -p mine/model
    echo notes >mine/model/config.json
    refuses 1 "mine/model" "${run[@]}" --out mine --dry-run

    flip_last_byte out/checkpoints/step-4/shard-00000.safetensors
    refuses 1 "no checkpoint in out is whole" "${run[@]}" --steps 8 --dry-run
}
