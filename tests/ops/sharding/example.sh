#!/usr/bin/env bash
# Usage: example.sh MPIEXEC SHARDED
# The example learns, and has the same losses on one rank as with all three axes.
set -euo pipefail
mpiexec=$1 sharded=$2
# The example takes a GPU if it sees one, and would then need eight.
export CUDA_VISIBLE_DEVICES=

alone=$("$mpiexec" -n 1 "$sharded")
spread=$("$mpiexec" -n 8 "$sharded" 2 2 3)
paste <(echo "$alone") <(echo "$spread") | awk '
    { print }
    NR == 1 { first = $4 }
    !($4 > 0 && $8 > 0 && ($4 - $8) ^ 2 <= 2e-4 ^ 2) { differ = 1 }
    END { exit differ || NR != 5 || $4 > first / 2 }'

refuses() {
    local message
    message=$("$mpiexec" -n 1 "$sharded" "${@:2}" 2>&1) && return 1
    grep -F -- "$1" <<<"$message"
}
refuses usage: two
refuses "sharded: " 2
