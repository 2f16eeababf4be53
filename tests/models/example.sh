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

head_in() {
    sed -n '/^static olk_tensor \*preference_head/,/^}/p' "$root/$1"
}
diff <(head_in examples/preferences.c) <(head_in docs/guides/custom-loss.md) || fail "the guide's head is not the example's"
