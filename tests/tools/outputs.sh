# shellcheck shell=bash disable=SC2154 # run.sh sets the variables
# What the command prints, and what it does with files.

test_help() {
    oarlock 2 --version
    expect_status 0
    [[ $(tr -d '\r' <stdout) =~ ^oarlock\ [0-9]+\.[0-9]+\.[0-9]+$ ]] || fail "no version, or more than one"
    oarlock 1 --help
    expect_status 0
    expect_once stdout "train "
    expect_once stdout "verify "
    oarlock 2 train --help
    expect_status 0
    expect_once stdout "--micro-batch=N"
    grep -oE '^ +--[a-z0-9-]+' stdout | sort >train-options
    oarlock 1 verify --help
    expect_status 0
    expect_once stdout "oarlock verify --data"
    [[ -z $(grep -oE '^ +--[a-z0-9-]+' stdout | sort | comm -13 - train-options) ]] || fail "verify lacks an option of train"

    local option
    while read -r option; do
        grep -q -- "\`${option}[\` ]" "$here/../../docs/reference/command-line.md" || fail "docs/reference/command-line.md lacks $option"
    done < <(grep -oE '^ +--[a-z0-9-]+' stdout)
}

test_patterns() {
    mkdir parts
    for name in b a10 a2 '[x]'; do
        write_text "parts/$name.txt" 40
    done
    train 1 --data text.txt 'parts/[ab]*.txt' 'parts/[x].txt' --steps 1 --data=held-out.txt
    expect_json '.[0] | .data == ["text.txt", "parts/a10.txt", "parts/a2.txt", "parts/b.txt", "parts/[x].txt",
        "held-out.txt"] and .data_tokens == 1601 + 4 * 40 + 161' out/run.json
}

test_odd_paths() {
    local latin=$'caf\xe9 "1"\n.txt' folder='новый/100%s \ out'
    cp text.txt "$latin"
    train 1 --data "$latin" --steps 1 --out "$folder"
    iconv -f UTF-8 -t UTF-8 "$folder/run.json" >/dev/null || fail "run.json is not UTF-8"
    expect_json '.[0] | .data == ["caf\\xe9 \"1\"\n.txt"] and .out == "новый/100%s \\ out"' "$folder/run.json"
}

test_rerun() {
    # With no checkpoints there is nothing to continue.
    without_checkpoints
    train 1 --data text.txt --steps 2
    echo mine >out/notes.txt
    cp -r out first
    train 1 --data text.txt --steps 3
    expect_once stderr "kept in out/previous-1"
    expect_json 'length == 3' out/metrics.jsonl
    diff -r -x notes.txt -x .lock first out/previous-1 || fail "the first run was not kept"

    # A run from the folder's own model leaves that in place unless it succeeds.
    cp -r out/model second
    oarlock 1 "${quick[@]}" --model out/model --data text.txt --memory-limit 1KiB
    expect_status 1
    diff -r second out/model || fail "a failed run harmed its own source"
    train 2 --model ./out//model/ --data text.txt --steps 1 --lr 0.01
    diff -r second out/previous-3/model || fail "the model that was tuned was not kept"
    ! cmp -s {second,out/model}/model.safetensors || fail "the model was not replaced"
    [[ $(cd out && echo *) == events.*" metrics.jsonl model notes.txt previous-1 previous-2 previous-3 run.json" ]] ||
        fail "--out holds $(ls out)"
}

has_bar() {
    grep -aq 'tokens/s.*\[[#.]*\]' "$1"
}

test_progress() {
    without_checkpoints
    train 1 --data text.txt --steps 100 --batch 1
    [[ $(grep -c '^step .*loss .* tokens/s' stderr) == 21 ]] || fail "expected 21 lines of progress"
    ! grep -q $'[\r\033]' stderr || fail "a log has a terminal's codes"

    command -v script >/dev/null || skip "there is no script command to make a terminal"
    local run launcher
    printf -v run '%q ' "$OARLOCK" "${quick[@]}" --data text.txt --steps 3
    printf -v launcher '%q -n 2' "$MPIEXEC"
    at_terminal "$run"
    has_bar screen || fail "no bar on a terminal"
    at_terminal "$launcher $run"
    has_bar screen || fail "no bar on a terminal, through the launcher"
    at_terminal "$launcher $run 2>log; $run 2>&1 | cat >>log"
    [[ $(grep -c 'step 3/3' log) == 2 ]] || fail "the log lacks progress"
    ! has_bar log || fail "a bar went to a log"
}

test_binding() {
    local cpus run=("$OARLOCK" train --device cpu --model tiny --data text.txt --steps 1 --save-every 0)
    unset OMP_NUM_THREADS OMPI_MCA_hwloc_base_binding_policy OMPI_MCA_rmaps_base_oversubscribe
    cpus=$(taskset --cpu-list --pid $$)
    cpus=${cpus##* }
    launch 1 taskset --cpu-list "${cpus%%[-,]*}" "${noting_status[@]}" "${run[@]}"
    expect_status 0
    expect_json '.[0].threads == 1' out/run.json

    [[ $("$MPIEXEC" --version) =~ Open\ MPI|OpenRTE ]] || skip "only Open MPI binds by default"
    (($(lscpu --parse=core | grep -v '^#' | sort -u | wc -l) > 1 && $(nproc) == $(nproc --all))) ||
        skip "this needs all of a machine with several cores"
    launch 1 "$MPIEXEC" -n 1 "${noting_status[@]}" "${run[@]}"
    expect_status 0
    expect_once stderr "--bind-to none"
    expect_json '.[0].threads == 1' out/run.json
    launch 1 "$MPIEXEC" -n 1 --bind-to none "${noting_status[@]}" "${run[@]}"
    expect_status 0
    ! grep -q -- --bind-to stderr || fail "a warning about binding, with binding off"
    expect_json ".[0].threads | . > 1 and . <= $(nproc)" out/run.json
}
