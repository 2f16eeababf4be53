# shellcheck shell=bash disable=SC2154,SC2016 # run.sh sets the variables, and jq has its own
# The table of options as the command shows it, and the examples that use the trainer.

test_table() {
    local sources=$here/../../train name command
    sed -nE 's/^(OPTION|PARALLEL)\([A-Z]+, ([a-z0-9_]+),.*/\2/p' "$sources/options/options.def" | sort >rows
    (($(wc -l <rows) > 50)) || fail "the table was not read"

    for command in train eval verify plan export tokenize; do
        "$OARLOCK" "$command" --help >"$command.help"
    done
    flags_in() { grep -hoE '^ +--[a-z0-9-]+' "$@" | sed 's/^ *--//; s/^no-//; y/-/_/' | grep -vx json | sort -u; }
    flags_in ./*.help | diff rows - || fail "the flags are not the table's rows"

    train 1 --data text.txt --steps 1
    for name in $(flags_in train.help | grep -vx dry_run); do
        expect_json ".[0] | has(\"$name\")" out/run.json
    done

    # Messages name options only in braces, and only the table's.
    find "$sources" -name '*.[ch]' -exec grep -hoE '"([^"\\]|\\.)*"' {} + >literals
    ! grep -E -- '--[a-z]{2}' literals || fail "the library names a flag"
    grep -oE '\{[a-z0-9_]+\}' literals | grep -vxE '\{s[a-z]\}' | tr -d '{}' | sort -u | comm -23 - rows >unknown
    [[ ! -s unknown ]] || fail "these placeholders are not options: $(xargs <unknown)"

    # The layers below do not know who calls them, and name only other programs' flags.
    find "$sources"/../{runtime,comm,ops,io,job,scheduler,models} -name '*.[ch]' \
        -exec grep -hoE '"([^"\\]|\\.)*"' {} + >literals
    grep -oP -- '(?<![\w-])--\K[a-z0-9-]+' literals | tr - _ | sort -u | comm -12 - rows >named
    [[ ! -s named ]] || fail "the library names the command's flags: $(xargs <named)"
}

# A program that links the library may have set a locale. Its options, its data and its files keep their points.
test_decimal_comma() {
    printf 'LC_NUMERIC\ndecimal_point ","\nthousands_sep "."\ngrouping 3\nEND LC_NUMERIC\n' >comma.txt
    localedef --force --inputfile comma.txt ./comma 2>stderr || true # It warns of the other categories.
    [[ -s comma/LC_NUMERIC ]] || skip "localedef cannot make a locale"
    jq --null-input --compact-output '{text: "Rejected.", weight: "0.0"},
        (range(8) | {text: "Stroke \(.).", weight: "1.0"})' >records.jsonl
    train 1 --data records.jsonl --steps 2 --lr 0.0015 --dropout 0.125 --out point

    launch 1 "${noting_status[@]}" env LOCPATH="$PWD" LC_ALL= LC_NUMERIC=comma OARLOCK_IO_TIMEOUT=100.5 "$IN_LOCALE" \
        model tiny device cpu dtype f32 data records.jsonl steps 2 lr 0.0015 memory_limit 1.5GiB max_time 1.5h out out
    expect_status 0
    expect_json '.[0] | .memory_limit == 1610612736 and .max_time == 5400' out/run.json
    cmp {point,out}/model/model.safetensors || fail "the locale changed the model"
    compgen -G 'out/events.out.tfevents.*.*.oarlock' >/dev/null || fail "the event file is misnamed: $(ls out)"
}

# example RANKS PROGRAM ARGUMENT...
example() {
    launch "$1" "$MPIEXEC" -n "$1" "${noting_status[@]}" "${@:2}"
    expect_status 0
}

# until_signalled PROGRAM ARGUMENT...: runs it alone, and sends SIGUSR1 as soon as it catches that.
until_signalled() {
    local pid
    "$@" >stdout 2>stderr &
    pid=$!
    # Until the exec, the process is a shell, which catches it too.
    until [[ $(readlink "/proc/$pid/exe") -ef $1 ]] && (($(sed -n 's/^SigCgt:\s*/0x/p' "/proc/$pid/status") & 1 << 9)); do
        kill -0 "$pid" || fail "it ended before it caught the signal"
        sleep 0.01
    done
    kill -USR1 "$pid"
    wait "$pid" || fail "the stopped run failed"
}

expect_report_of() {
    oarlock 1 report "$1"
    expect_status 0
    expect_once "$1/report.html" "state Complete'"
}

test_finetune() {
    train 1 --data text.txt --steps 2 --out base
    local inputs=(base/model text.txt held-out.txt)
    example 1 "$FINETUNE" "${inputs[@]}" unbroken
    expect_once stdout "step 100 of 100: loss"
    expect_once stdout "model unbroken/model"
    (($(grep -c '^perplexity [0-9]' stdout) == 11)) || fail "a validation has no perplexity"
    expect_report_of unbroken

    oarlock 1 train --model base/model --data text.txt --val-data held-out.txt --epochs 3 --lr 1e-4 --out command
    expect_status 0
    cmp {unbroken,command}/model/model.safetensors || fail "the example and the command differ"

    launch 1 "${noting_status[@]}" "$FINETUNE" base/model $'\e[2Jabsent' held-out.txt refused
    expect_status 1
    expect_once stdout '\x1b[2Jabsent'

    until_signalled "$FINETUNE" "${inputs[@]}" resumed
    expect_once stdout "stopped on SIGUSR1"
    # More errors than the trainer retries end the next job in its 40th step, and it saves the 39th.
    OARLOCK_FAULT=$(printf 'rank=0,step=40,at=forward,kind=launch;%.0s' {1..6} | sed 's/;$//') \
        launch 1 "${noting_status[@]}" "$FINETUNE" "${inputs[@]}" resumed
    expect_status 1
    cp -r resumed spread
    example 1 "$FINETUNE" "${inputs[@]}" resumed
    expect_once stdout "resuming from resumed/checkpoints/step-39"
    cmp {unbroken,resumed}/model/model.safetensors || fail "the resumed run differs"
    example 3 "$FINETUNE" "${inputs[@]}" spread
    expect_once stdout "model spread/model"
    expect_same_metrics spread unbroken 1e-2
}

test_fatal() {
    "$FATAL" || fail "the checkpoint's thread did not outlive the action"
}

test_mnist() {
    seq 30000 >pixels
    { printf '\0\0\10\3\0\0\0\144\0\0\0\34\0\0\0\34' && head -c $((100 * 28 * 28)) pixels; } >images
    { printf '\0\0\10\1\0\0\0\144' && printf '\0\1\2\3\11%.0s' {1..20}; } >labels
    example 1 "$MNIST" images labels
    [[ ! -e out ]] || fail "a run with no output folder made one"
    mv stdout without-folder
    example 1 "$MNIST" images labels unbroken
    cmp without-folder stdout || fail "an output folder changed the result"
    expect_report_of unbroken

    # The job is killed in its seventh step, when the checkpoint of the sixth may still be on its way.
    OARLOCK_FAULT=rank=0,step=7,at=forward,kind=kill launch 1 "${noting_status[@]}" "$MNIST" images labels resumed
    [[ $(<statuses) != 0 && ! -e resumed/model ]] || fail "the fault did not end the run"
    cp -r resumed spread
    example 1 "$MNIST" images labels resumed
    expect_json 'events("resumed") | map(.step) | . == [4] or . == [6]' resumed/metrics.jsonl
    cmp {unbroken,resumed}/model/model.safetensors || fail "the resumed run differs"
    example 3 "$MNIST" images labels spread
    expect_same_metrics spread unbroken 1e-3
}
