# shellcheck shell=bash disable=SC2154,SC2016 # run.sh sets the variables, and jq has its own
# What a run shows of itself: its times, its trace, TensorBoard's events and the report.

report() {
    oarlock 1 report "$@"
    expect_status 0
    sed -n '/id=data>$/{n;p}' "$1/report.html" >drawn
}

# expect_page TEXT...
expect_page() {
    local text
    for text in "$@"; do
        grep -qF -- "$text" out/report.html || fail "the page lacks: $text"$'\n'"$(sed -n '/<main>/,/<footer>/p' out/report.html | cut -c-600)"
    done
}

# expect_events OUT: the newest event file has each line's metrics once, and one before it is empty.
expect_events() {
    local files=("$1"/events.out.tfevents.*)
    [[ ${#files[@]} == 1 || (${#files[@]} == 2 && ! -s ${files[0]}) ]] || fail "$1 has ${files[*]}"
    "$READ_EVENTS" <"${files[-1]}" >events || fail "the event file is damaged"
    expect_json '.[0].version == "brain.Event:2" and .[1].starts and .[1].step == 0' events
    expect_json ".[2:] | map(.step, .[\"run/loss\", \"run/val_loss\", \"seconds/forward\"] | values) | all_near($(
        jq --slurp 'map(select(.loss or .val_loss) | .step, .loss, .val_loss, .seconds.forward | values)' "$1/metrics.jsonl"
    ); 1e-6)" events
}

test_observed_run() {
    local run=(--data text.txt --val-data held-out.txt --batch 4 --eval-every 2 --save-every 2)
    OARLOCK_FAULT='rank=1,step=2,at=backward,kind=launch;rank=0,step=3,at=backward,kind=nan' \
        train 2 "${run[@]}" --steps 4 --pp 2 --trace out/first.json
    expect_once stdout "trace out/first.json"
    expect_json 'steps | all(.seconds | .data > 0 and .forward > 0 and .backward > 0 and .optimizer > 0)
        and all((.waited | add / 2) - .seconds.waiting | fabs < 2e-6) and .[0].hardware.ranks == 2' out/metrics.jsonl
    expect_json '.[0] | .hosts == [.hosts[0], .hosts[0]] and .flops_per_token == 6 * (.parameters - 256 * 32) + 12 * 2 * 32 * 16' out/run.json
    expect_json '.[0].traceEvents | group_by(.pid) | length == 2 and all(
        map(select(.cat == "step").name) == ["step 1", "step 2", "step 3", "step 4"]
        and (["exchange (pipeline)", "error: backend", "validation", "begin a checkpoint", "tensor memory"] - map(.name) == [])
        and any(.cat == "wait") and all(.args.unfinished | not))' out/first.json
    expect_events out
    report out
    expect_page "'state Complete'" "step 4 of 4" "<bdi>backend</bdi>" "the loss or a gradient was not finite" "stage 1"
    expect_json '.[0].series | (.loss | map(.[0])) == [1, 2, 4] and .skipped == [[3, 1]] and .mfu == []' drawn

    # Steps 3 and 4 are taken again, on one rank and with another trace.
    local first_events
    first_events=$(echo out/events.*)
    rm -r out/checkpoints/step-4
    train 1 "${run[@]}" --steps 5 --trace traces/second.json
    expect_json '.[0].traceEvents | map(select(.cat == "step").name) == ["step 3", "step 4", "step 5"]' traces/second.json
    expect_json 'steps | map(.step) == [1, 2, 3, 4, 5] and map(.hardware.ranks) == [2, null, 1, null, null]' out/metrics.jsonl
    expect_events out
    [[ -e $first_events ]] || fail "a TensorBoard that was reading $first_events would be stuck"
    report out --peak-tflops 1e-3
    expect_page "from checkpoints/step-2" "The job has only one rank" "as given by --peak-tflops"
    expect_json "(.[0].series.mfu | map(.[1])) as \$drawn | .[0].flops_per_token as \$flops | .[1:] | steps
        | map(.tokens_per_s * \$flops / 1e9 / if .step < 3 then 2 else 1 end) | all_near(\$drawn; 1e-4)" drawn out/metrics.jsonl

    train 1 "${run[@]}" --steps 1 --restart
    expect_events out
    local earlier=(out/previous-*/report.html)
    expect_events "${earlier[0]%/*}"
}

test_killed_rank() {
    OARLOCK_FAULT=rank=1,step=3,at=backward,kind=kill "$MPIEXEC" -n 2 "$OARLOCK" "${quick[@]}" --data text.txt --steps 9 \
        --timeout 5 --trace trace.json >stdout 2>stderr </dev/null && fail "the run went on"
    expect_json '.[0].traceEvents | map(select(.pid == 1 and .cat == "step" and (.args.unfinished | not)).name)
        == ["step 1", "step 2"]' trace.json
    expect_events out
}

test_trace_and_disk() {
    without_checkpoints
    cp text.txt before.txt
    oarlock 1 "${quick[@]}" --data held-out.txt --trace text.txt
    expect_status 2
    expect_once stderr "text.txt is there already and is not a trace"
    cmp text.txt before.txt || fail "the file was harmed"

    # The first 258 writes lay the file out.
    launch 1 "${noting_status[@]}" env LD_PRELOAD="$FAULTY_LIBRARY" FAULTY_DISK="pwrite trace.json 275 full" \
        ASAN_OPTIONS="$ASAN_OPTIONS:verify_asan_link_order=0" "$OARLOCK" "${quick[@]}" --data text.txt --steps 9 --trace trace.json
    expect_status 0
    expect_once stderr "warning: the trace is not whole: cannot write"
    expect_json '.[0].traceEvents | any(.cat == "op")' trace.json
}

test_nvtx() {
    without_checkpoints
    export NVTX_INJECTION64_PATH=$NVTX_LISTENER
    NVTX_LOG=traced train 2 --data text.txt --steps 2 --batch 2 --trace trace.json
    jq --raw-output '.traceEvents[] | select(.ph == "X") | "+" + .name' trace.json | sort -u >names
    expect_once names "+all-gather (data)"
    [[ -z $(sort -u traced | comm -13 - names) ]] || fail "no range has: $(sort -u traced | comm -13 - names)"

    NVTX_LOG=untraced train 1 --data text.txt --steps 2 --batch 2
    expect_once untraced "+step 2"
    [[ $(grep -c '^+' untraced) == $(grep -cx -- - untraced) ]] || fail "ranges were left open"
}

test_report_states() {
    expect_refusal "cannot find out" oarlock 1 report out
    mkdir out
    expect_refusal "name the folder that was train's --out" oarlock 1 report out

    jq --null-input '{kind: "user", rank: 3, host: "<b>", message: "</script><img src=x onerror=\"f()\"> &lt; \u0000é"}' >out/error.json
    report out
    expect_page "'state Failed'" "No step has been recorded" "&#60;/script&#62;&#60;img src=x onerror=&#34;f()&#34;&#62; &#38;lt; \\x00é"
    ! grep -q '<img\|<b>' out/report.html || fail "text became markup"
    expect_refusal "must name a file that ends in .html" oarlock 1 report out --out out/error.json

    rm out/error.json
    cp "$here/stored/format-1/out/metrics.jsonl" out
    report out
    expect_page "'state Stopped'" "No step of this run has recorded its times"

    # A run of a caller's own model counts samples, and has no sequence length.
    echo '{"batch": 8, "seq_len": null}' >out/run.json
    report out
    expect_page "global batch size 8</span>" "samples/s" "samples per second"
    rm out/run.json

    printf '%s\n' '{"step": 4, "loss": NaN, "grad_norm": null, "lr": -Infinity}'$'\r' '' '[1' '{"step": 9} x' \
        "$(printf '{"step": 9, "note": "%1100000s"}' '')" '{"event": "eval", "step": 4, "val_loss": NaN}' \
        '{"new":[{"loss":7,"a":"}\""},true],"loss":2e0,"step":5}' >>out/metrics.jsonl
    printf '{"step": 6, "lo' >>out/metrics.jsonl
    exec {lock}>out/.lock
    flock "$lock"
    report out
    expect_page "'state Running'>Running</span> step 5" "not finite: 4 values" "leaves out 3 lines" "the first being line 7" "the loss was not finite"
    expect_json '.[0].series.loss | map(.[0]) == [1, 2, 3, 5] and .[3] == [5, 2]' drawn
}

# write_metrics STEPS WAITED: with one spike, and an event at every tenth step.
write_metrics() {
    awk -v steps="$1" -v waited="$2" 'BEGIN {
        for (step = 1; step <= steps; step++) {
            printf "{\"step\": %d, \"loss\": %d, \"seconds\": {\"forward\": 0.75, \"waiting\": 0.25}, \"waited\": [%s]}\n",
                step, step == 12345 ? 99 : 2, waited
            if (step % 10 == 0)
                printf "{\"event\": \"saved\", \"step\": %d}\n", step
        }
    }' >out/metrics.jsonl
}

test_long_report() {
    mkdir out
    write_metrics 30000 "0.3, 0.35, 0.05, 0.3"
    report out
    expect_json '.[0].series.loss | length <= 1024 and (map(.[6]) | add) == 30000
        and map(select(.[4] > 2) | .[4, 5]) == [99, 12345]' drawn
    expect_page "The others wait for rank 2." "waits for 5.0% of the time and they for 32%" "<td>250 ms<td>25%" \
        "checkpoints/step-5000" "checkpoints/step-25010" "has the 2,000 between"
    (($(stat -c %s out/report.html) < 600000)) || fail "the page grows with the run"

    write_metrics 3 "0.02, 0.5, 0.01, 0.47"
    report out
    expect_page "The others wait for ranks 2 and 0."
    write_metrics 3 "0.24, 0.26, 0.25, 0.25"
    report out
    expect_page "No rank holds the others up"
}
