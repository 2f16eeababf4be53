# shellcheck shell=bash disable=SC2154,SC2016,SC2034 # the scripts here share the variables, and jq has its own
# Runs with injected faults, and what must hold after them. These tests and those of tests/system/faults share these.

# Every place with its kinds.
pairs=(init:{oom,io,stall,kill} {forward,backward}:{oom,launch,sticky,nan,stall,kill}
    collective:{launch,sticky,mismatch,stall,kill} optimizer:{launch,sticky,stall,kill} save:{io,stall,kill})

# use_layout INDEX: gives the runs to come one of four layouts, and sets `ranks` to the fewest that make it worth having.
use_layout() {
    local layouts=("3 --zero 1" "3 --zero 3" "2 --tp 2" "2 --pp 2") words
    read -ra words <<<"${layouts[$1 % 4]}"
    ranks=${words[0]} layout=("${words[@]:1}")
}
layout=()

# ends_the_job PLACE:KIND
ends_the_job() {
    [[ $1 == init:* || ! $1 =~ :(oom|launch|nan|io)$ ]]
}

# As noting_status, but the launcher sees the status, and kills the ranks that cannot end by themselves.
passing_status=(bash -c '"$@"; status=$?; echo $status >>"$0"; exit $status' "$PWD/statuses")

hang_seconds=${HANG_SECONDS:-100}

# prepare_steps STEPS SEQUENCES: a file for each step, and a constant rate, so that leaving a file out skips its step.
prepare_steps() {
    local step
    step_files=()
    for ((step = 1; step <= $1; step++)); do
        step_files[step]=step-$step.txt
        write_text "step-$step.txt" $(($2 * 16 + 1)) $((step * 100))
    done
    write_text held-out.txt $((3 * 16 + 1)) 7
    recipe=(--batch "$2" --no-shuffle --schedule constant --warmup 0 --lr 1e-3 --deterministic)
    rm -rf clean-*
}

# Every process of a run has this folder's name in its command line.
expect_no_process() {
    local tries
    for ((tries = 0; tries < 100; tries++)); do
        pgrep --full -- "--out $PWD/out" >left || return 0
        sleep 0.05
    done
    fail "processes were left behind: $(xargs <left)"
}

# watch_launcher WORD...: runs a launcher's line that may fail, but must end and leave nothing running.
watch_launcher() {
    rm -rf out
    : >statuses
    launcher_status=0
    timeout --kill-after 5 "$hang_seconds" "$MPIEXEC" "$@" >stdout 2>stderr </dev/null || launcher_status=$?
    ((launcher_status != 124)) || fail "the run hung"
    expect_no_process
}

# inject RANKS FAULTS OPTION...: trains on the steps' files.
inject() {
    local wrapper=("${noting_status[@]}")
    [[ ! $2 =~ sticky|stall|kill ]] || wrapper=("${passing_status[@]}")
    launched_ranks=$1
    echo "$1 ranks ${layout[*]}: $2" >injected
    OARLOCK_FAULT=$2 watch_launcher -n "$1" "${wrapper[@]}" "$OARLOCK" "${quick[@]}" "${recipe[@]}" \
        "${layout[@]}" --data "${step_files[@]}" --val-data held-out.txt --eval-every 4 --out "$PWD/out" "${@:3}"
}

# expect_recovery SKIPPED_STEP...: the last run ended well, recorded each step and validation once, and has the weights
# of a run in its layout with no fault and without those steps: the same bits, unless its micro-batch changed.
expect_recovery() {
    expect_status 0
    local steps=${#step_files[@]} skipped step files=("${step_files[@]}")
    skipped=$(IFS=, && echo "$*")
    expect_json "(steps + events(\"skipped\") | map(.step) | sort) == [range($steps) + 1]
        and (events(\"skipped\") | map(.step)) == [$skipped]
        and (events(\"eval\") | map(.step)) == ([range(0; $steps; 4)] + [$steps])" out/metrics.jsonl
    expect_json "events(\"recovered\") | length == $(grep -c '^warning: step .* recovered from' stderr)" \
        out/metrics.jsonl
    [[ $(echo out/*) == "out/checkpoints out/events."*" out/metrics.jsonl out/model out/run.json" ]] || fail "--out holds $(ls out)"

    local best
    best=$(jq --slurp 'map(select(.val_loss)) | reverse | min_by(.val_loss).step' out/metrics.jsonl)
    grep -aq "^export it: .*out/checkpoints/[a-z]*-$best " stdout ||
        fail "the closing lines do not name step $best as the best"

    local clean="clean-$launched_ranks-$skipped${layout[*]}"
    for step in "$@"; do
        unset "files[step - 1]"
    done
    [[ -d $clean ]] || "$MPIEXEC" -n "$launched_ranks" "$OARLOCK" "${quick[@]}" "${recipe[@]}" "${layout[@]}" \
        --data "${files[@]}" --out "$clean" >clean.log 2>&1 </dev/null || fail "the run with no fault failed: $(cat clean.log)"
    if grep -q micro_batch out/metrics.jsonl; then
        expect_weights_near out "$clean"
    else
        cmp {out,"$clean"}/model/model.safetensors || fail "the weights differ from those of a run with no fault"
    fi
}

# expect_fatal_report: the launcher has failed, no rank claimed success, and one reported.
expect_fatal_report() {
    if ((launcher_status == 0)) || ! grep -qx 1 statuses || grep -qx 0 statuses; then
        fail "expected status 1, got $launcher_status from the launcher, and $(xargs <statuses)"
    fi
    expect_report
}

# expect_ending KIND RANK STEP[,OTHER_STEP]: the last run ended as that fault should end it.
expect_ending() {
    local -A errors=([oom]=out_of_memory [io]=io [mismatch]=collective_mismatch [sticky]=backend [stall]=timeout)
    case $1 in
    kill)
        [[ $launcher_status != 0 && ! -e out/model ]] || fail "expected a failure and no model"
        return
        ;;
    sticky | stall) expect_fatal_report ;;
    *) expect_failure ;;
    esac
    expect_json ".[0] | .kind == \"${errors[$1]}\" and (.step | IN($3))" out/error.json
    if [[ $1 == mismatch ]]; then
        # Either side may notice, and the message shows both.
        expect_once stderr "rank $2 in olk_"
    else
        expect_json ".[0].rank == $2" out/error.json
    fi
}

# inject_and_check RANKS PLACE:KIND RANK [SKIP]: one fault at step 2, and all that must follow from it.
inject_and_check() {
    local place=${2%:*} kind=${2#*:} step=2 options=()
    [[ $kind != stall ]] || options=(--timeout 2)
    inject "$1" "rank=$3,step=$step,at=$place,kind=$kind,skip=${4:-0}" "${options[@]}"
    if ends_the_job "$2"; then
        [[ $place != init ]] || step=0
        [[ $place != save ]] || step=${#step_files[@]}
        # A GPU runs the update late, so its failure may be found in the next step.
        [[ $2 != optimizer:sticky ]] || step+=,$((step + 1))
        expect_ending "$kind" "$3" "$step"
    elif [[ $kind == io ]]; then
        expect_recovery
        expect_json "events(\"warning\") | map(.rank) == [$3]" out/metrics.jsonl
    elif [[ $kind == nan ]]; then
        expect_recovery "$step"
    else
        expect_recovery
        expect_json "events(\"recovered\") | map([.step, .rank]) == [[$step, $3]]" out/metrics.jsonl
    fi
}
