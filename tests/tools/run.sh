#!/usr/bin/env bash
# Usage: run.sh FILE CASE
# Runs the function test_CASE of FILE.sh in a fresh folder, and holds what the cases share. CTest names the
# programs in OARLOCK, SPIRALS, RECOVER and MPIEXEC, libraries in SLOW_DISK and FAULTY_LIBRARY, and the device in
# OARLOCK_TEST_DEVICE.
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
: "${OARLOCK:?}" "${MPIEXEC:?}" "${OARLOCK_TEST_DEVICE:?}"

fail() {
    echo "FAILED: $*"
    for ((i = 0; i < ${#BASH_LINENO[@]} - 1; i++)); do
        echo "  from ${BASH_SOURCE[i + 1]##*/}:${BASH_LINENO[i]}"
    done
    tail -v -n 40 injected stdout stderr 2>/dev/null || true
    exit 1
}

skip() {
    echo "skipped: $*"
    exit 77
}

# Put before a rank's command, this notes its exit status, and hides it so that the launcher kills no other rank.
# shellcheck disable=SC2016
noting_status=(bash -c '"$@"; echo $? >>"$0"' "")

# launch RANKS WORD...: runs a launcher's line, or a bare command, whose ranks all use noting_status.
launch() {
    launched_ranks=$1
    shift
    : >statuses
    "$@" >stdout 2>stderr </dev/null || fail "the launcher failed"
}

# oarlock RANKS ARGUMENT...: one rank runs with no launcher.
oarlock() {
    local ranks=$1 launcher=()
    shift
    ((ranks == 1)) || launcher=("$MPIEXEC" -n "$ranks")
    launch "$ranks" "${launcher[@]}" "${noting_status[@]}" "$OARLOCK" "$@"
}

# The options of a quick run, which later ones override.
quick=(train --device "$OARLOCK_TEST_DEVICE" --dtype f32 --threads 1 --model tiny)

# For cases that reuse --out for other runs, or want only the steps' and validations' lines.
without_checkpoints() {
    quick+=(--save-every 0)
}

# train RANKS OPTION...: a run that must succeed.
train() {
    oarlock "$1" "${quick[@]}" "${@:2}"
    expect_status 0
}

expect_status() {
    [[ $(grep -cx "$1" statuses) == "$launched_ranks" ]] ||
        fail "expected status $1 on $launched_ranks ranks, got: $(xargs <statuses)"
}

# expect_once FILE TEXT
expect_once() {
    [[ $(grep -acF -- "$2" "$1") == 1 ]] || fail "expected one line with '$2' in $1"
}

# expect_json FILTER FILE...: jq's filter must give true for the array of all values in the files.
expect_json() {
    # shellcheck disable=SC2016
    local definitions='
        def steps: map(select(has("event") | not));
        def events(name): map(select(.event == name));
        def near(other; tolerance): (. - other | fabs) <= tolerance * (other | fabs);
        def all_near(other; tolerance):
            length > 0 and length == (other | length)
            and ([., other] | transpose | all(.[1] as $expected | .[0] | near($expected; tolerance)));'
    [[ $(jq --slurp "$definitions $1" "${@:2}") == true ]] || fail "not true of ${*:2}: $1"$'\n'"$(tail -n 40 "${@:2}")"
}

# One message, which error.json repeats, and no model.
expect_report() {
    [[ $(grep -ac '^oarlock: ' stderr) == 1 && ! -e out/model ]] || fail "expected one message and no model"
    expect_json '.[0] | keys == ["file", "host", "kind", "line", "message", "op", "rank", "step"]' out/error.json
    ! grep -aq olk_raise stderr || fail "the command's own message has a source line"
    grep -av '^warning: ' stderr >message
    expect_once message "$(jq --raw-output '.message | split("\n")[0]' out/error.json)"
}

expect_failure() {
    expect_status 1
    expect_report
}

snapshot() {
    find . ! -name stdout ! -name stderr ! -name statuses \( -type f -printf '%p %s %T@\n' -o -print \) | sort
}

# expect_refusal TEXT COMMAND...: status 2 on every rank, one line that has TEXT, and no file made or changed.
expect_refusal() {
    local before
    before=$(snapshot)
    "${@:2}"
    expect_status 2
    expect_once stderr "$1"
    [[ $(grep -ac '^oarlock: ' stderr) == 1 && ! -s stdout ]] || fail "expected one message and no result"
    [[ $(snapshot) == "$before" ]] || fail "files changed: $(diff <(echo "$before") <(snapshot))"
}

# refuses RANKS TEXT OPTION...
refuses() {
    expect_refusal "$2" oarlock "$1" "${quick[@]}" "${@:3}"
}

# at_terminal TEXT...: runs a shell's command line on a terminal, whose text goes to the file `screen`.
at_terminal() {
    TERM=xterm SHELL=$BASH script --quiet --return --command "$*" /dev/null >screen </dev/null ||
        fail "$(cat screen)"
}

metrics_of() {
    jq --slurp --compact-output '[.[] | .loss, .grad_norm, .val_loss | values]' "$1/metrics.jsonl"
}

# expect_same_metrics OUT OTHER_OUT TOLERANCE
expect_same_metrics() {
    metrics_of "$1" >metrics
    expect_json ".[0] | all_near($(metrics_of "$2"); $3)" metrics
}

# At --lr 1e-3 a lost or repeated update moves most weights by about the rate, twenty times this.
rounding=5e-5

# The floats of a model, one to a line.
weights_of() {
    local file=$1/model/model.safetensors
    od -An -v -tf4 -w4 -j $((8 + $(od -An -tu8 -N8 "$file"))) "$file"
}

# expect_weights_near OUT OTHER_OUT
expect_weights_near() {
    paste <(weights_of "$1") <(weights_of "$2") | awk -v most="$rounding" '
        NF != 2 || /nan|inf/ || $1 - $2 > most || $2 - $1 > most { wrong++ }
        END { exit wrong > 0 || NR == 0 }' || fail "the weights of $1 are not within $rounding of those of $2"
}

# write_text FILE BYTES [FIRST]: text that is easy to learn, and whose sequences all differ.
write_text() {
    local i text=""
    for ((i = ${3:-1}; ${#text} < $2; i++)); do
        text+="stroke $i, row $((i * i % 97)). "
    done
    printf %s "${text:0:$2}" >"$1"
}

# write_ids FILE ID...: a .npy file of 16-bit ids.
write_ids() {
    local file=$1 id bytes
    shift
    {
        printf '\x93NUMPY\x01\x00\x76\x00%-117s\n' "{'descr': '<u2', 'fortran_order': False, 'shape': ($#,), }"
        for id in "$@"; do
            printf -v bytes '\\x%02x\\x%02x' $((id % 256)) $((id / 256))
            printf %b "$bytes"
        done
    } >"$file"
}

# write_config FOLDER [FILTER]: a tiny Llama with sequences of 16 tokens, changed by jq's filter.
write_config() {
    mkdir -p "$1"
    jq --null-input '{model_type: "llama", vocab_size: 256, hidden_size: 32, intermediate_size: 48,
        num_hidden_layers: 2, num_attention_heads: 4, num_key_value_heads: 2, max_position_embeddings: 16}
        | '"${2:-.}" >"$1/config.json"
}

command -v jq >/dev/null || skip "there is no jq"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir "$scratch"/{mpi,work}
cd "$scratch/work"
# Open MPI's processes that start alone share one session folder, and remove it from under each other.
export OMPI_MCA_orte_tmpdir_base=$scratch/mpi
noting_status[-1]=$PWD/statuses
write_config tiny
write_text text.txt $((100 * 16 + 1))
write_text held-out.txt $((10 * 16 + 1)) 500

# shellcheck source=/dev/null
source "$here/$1.sh"
"test_$2"
