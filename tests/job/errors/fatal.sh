#!/usr/bin/env bash
# fatal.sh PROGRAM SCENARIO LAUNCHER RANKS_FLAG runs a scenario of fatal.c on three ranks.
#
# A launcher ends all ranks once one has exited, which would hide a rank that does not end by itself. So each rank
# runs under this script, which holds on until all have ended.
set -euo pipefail
shopt -s nullglob
ranks=3

count_ended() {
    local statuses=("$folder"/*.status)
    echo ${#statuses[@]}
}

wait_until_ended() {
    while (($(count_ended) < $1)); do sleep 0.05; done
}

# A rank that stopped itself is let go once the others have ended, and must then end too.
supervise() {
    "$@" >"$folder/$$.log" 2>&1 &
    local child=$! status=0
    (wait_until_ended $((ranks - 1)) && kill -CONT "$child" 2>/dev/null) &
    wait "$child" || status=$?
    echo "$status" >"$folder/$$.status"
    wait_until_ended "$ranks"
    # The folder goes once this returns, and the waker would then poll for ever.
    wait
}

if [[ $1 == --rank ]]; then
    folder=$2
    supervise "${@:3}"
    exit
fi

program=$1 scenario=$2
folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT

fail() {
    echo "$1" >&2
    tail -n +1 "$folder"/* >&2
    exit 1
}

# The launcher's own status says only that MPI was not finalized.
timeout 100 "$3" "$4" "$ranks" "$0" --rank "$folder" "$program" "$scenario" >"$folder/launcher" 2>&1 || true

case $scenario in
silent) checked=2 agreeing=3 ;;
split) checked=3 agreeing=3 ;;
*) checked=2 agreeing=2 ;;
esac
(($(cat /dev/null "$folder"/*.status | grep -cx 1) == ranks)) || fail "not every rank ended by itself with status 1"
(($(cat "$folder"/*.log | grep -cx checked) == checked)) || fail "expected $checked ranks to be given the error"
read -r most _ < <(for log in "$folder"/*.log; do
    grep -A 1 '^oarlock: ' "$log" | paste -s || true
done | sort | uniq -c | sort -rn)
((most >= agreeing)) || fail "expected the same error from $agreeing ranks"
