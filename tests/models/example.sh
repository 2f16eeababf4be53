#!/usr/bin/env bash
# Usage: example.sh MPIEXEC PREFERENCES
# examples/preferences.c starts at a loss of ln 2, as DPO must, and learns the same on one rank and on four.
set -euo pipefail
root=$(dirname "$0")/../..

fail() {
    echo "$*" >&2
    exit 1
}

alone=$("$2")
echo "$alone"
[[ $alone == "step  1  loss 0.693"* ]] || fail "the first loss should be ln 2"
[[ $alone == *"step 20  loss 0.0"[0-9]* ]] || fail "the last loss should be below 0.1"

# With three pairs, one of the four ranks has none.
paste <(echo "$alone") <("$1" -n 4 "$2") |
    awk 'NF != 8 || $4 - $8 > 0.002 || $8 - $4 > 0.002 { exit 1 }' || fail "four ranks give other losses"

function_in() {
    sed -n "/^static olk_tensor \*$1(/,/^}/p" "$root/$2"
}

# expect_copy FUNCTION FILE
expect_copy() {
    diff <(function_in "$1" examples/preferences.c) <(function_in "$1" "$2") || fail "$1 in $2 is not the example's"
}
expect_copy preference_head docs/guides/custom-loss.md
expect_copy log_sigmoid docs/guides/custom-loss.md
expect_copy log_sigmoid tests/models/test_heads.c
