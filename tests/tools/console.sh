# shellcheck shell=bash disable=SC2154,SC2016 # run.sh sets the variables, and the inner shell has its own
# What the command prints: a result that is lost is a failure, and users' text stays text.

# redirected REDIRECTION ARGUMENT...: one rank, with a shell's redirection.
redirected() {
    launch 1 "${noting_status[@]}" bash -c '"$@" '"$1" - "$OARLOCK" "${@:2}"
}

expect_lost_result() {
    redirected '>/dev/full' "$@"
    expect_status 1
    expect_once stderr "No space left on device"
}

test_lost_results() {
    local common=("${quick[@]:1}" --data text.txt --batch 2)
    expect_lost_result train "${common[@]}" --steps 1
    [[ -s out/model/model.safetensors ]] || fail "the model went with the result"
    expect_lost_result eval --device cpu --model out/model --data held-out.txt --json
    expect_lost_result generate --device cpu --model out/model --tokens 2 --json
    expect_lost_result generate --device cpu --model out/model --tokens 2
    expect_lost_result verify "${common[@]}" --verify-steps 1
    expect_lost_result plan --gpu h100 --json
    expect_lost_result topo
    expect_lost_result --version
    expect_lost_result train --help

    # A file that took the number of a closed stream would get what is printed.
    redirected '>&- 2>&- <&-' train "${common[@]}" --steps 2 --out closed
    expect_status 1
    expect_json 'steps | map(.step) == [1, 2]' closed/metrics.jsonl
    ! grep -rl 'tokens/s\|try it' closed || fail "printed text went into a file"
}

expect_only_text() {
    ! LC_ALL=C grep -aP '[\x00-\x08\x0b-\x1f\x7f]|\xc2[\x80-\x9f]' stdout stderr || fail "a control character was printed"
}

test_names_stay_text() {
    local name=$'a\e]0;title\a\r\xc2\x9b\'b' shown='a\x1b]0;title\x07\x0d\u009b'"'b" command
    cp text.txt "$name.txt"
    train 1 --data "$name.txt" --steps 1 --out "$name"
    expect_only_text
    expect_once stderr "$shown.txt"
    command=$(grep -oP '^try it: \K.*' stdout)
    launch 1 "${noting_status[@]}" bash -c "$command --device cpu --tokens 1"
    expect_status 0

    refuses 1 "$shown.npy" --data "$name.npy"
    expect_only_text
    write_config odd '.model_type = "\u009b2J"'
    refuses 1 '\u009b2J' --data text.txt --model odd
    expect_only_text

    oarlock 1 plan --gpu h100 --data "$name.txt" --json
    expect_only_text
    expect_json '.[0].layouts | length > 0' stdout
}

test_generated_text_stays_text() {
    command -v script >/dev/null || skip "there is no script command to make a terminal"
    printf 'ab\033[2J%.0s' {1..300} >codes.txt
    train 1 --data codes.txt --steps 60 --batch 4 --lr 1e-2 --save-every 0
    local run launcher prefix
    printf -v run '%q ' "$OARLOCK" generate --device cpu --model out/model --prompt ab --tokens 4 --temperature 0
    printf -v launcher '%q -n 2' "$MPIEXEC"
    for prefix in "" "$launcher"; do
        at_terminal "$prefix $run"
        expect_once screen '\x1b[2J'
        at_terminal "$prefix $run >exact"
        [[ $(<exact) == $'\e[2J' ]] || fail "a file did not get the model's own bytes: $(od -c exact)"
    done
}
