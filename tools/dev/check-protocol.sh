#!/usr/bin/env bash
# Checks docs/contributing/protocol.pml with spin. Every search must be exhaustive, and must find every injected bug.
# With --full it adds larger configurations, which take minutes and gigabytes.
set -euo pipefail
model=$(cd "$(dirname "$0")/../.." && pwd)/docs/contributing/protocol.pml
if (($# > 1)) || [[ ${1:---full} != --full ]]; then
    echo "usage: $0 [--full]" >&2
    exit 2
fi
if ! command -v spin >/dev/null; then
    echo "$0 needs the model checker spin (Debian's package: spin)" >&2
    exit 2
fi
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder"

# search SETTINGS COMPILER_OPTIONS [PAN_OPTION...]: leaves the verifier's report in the file "report".
search() {
    local settings options
    read -ra settings <<<"$1"
    read -ra options <<<"$2"
    spin "${settings[@]/#/-D}" -a "$model"
    cc -w -DNOFAIR -DMEMLIM=8192 "${options[@]}" -o pan pan.c
    ./pan -n "${@:3}" >report
}

fail() {
    cat report >&2
    echo "FAILED: $1" >&2
    exit 1
}

# passes WHAT SETTINGS COMPILER_OPTIONS [PAN_OPTION...]
passes() {
    search "${@:2}"
    if ! grep -q 'errors: 0$' report || grep -qE 'not completed|too small|out of memory|MEMLIM' report; then
        fail "$1 ($2)"
    fi
    printf '%-8s %-42s %s states\n' "$1" "$2" "$(awk '/states, stored/ {printf "%d", $1}' report)"
}

# No assertion fails, and no state is a deadlock.
is_safe() {
    passes safe "$1" "-O1 -DSAFETY" -w24
}

# The model has no progress label, so any cycle at all would be reported.
has_no_cycle() {
    passes ends "$1" "-O1 -DNP" -l -w24
}

# finds BUG EXPECTED SETTINGS: the search must fail, with EXPECTED in the broken assertion or other complaint.
finds() {
    search "BUG_$1 $3" "-O0 -DSAFETY"
    grep -q "^pan:1: .*$2" report || fail "BUG_$1 should have led to: $2"
    printf '%-8s %s\n' found "BUG_$1"
}

is_safe "STEPS=2 GENERATIONS=2"
has_no_cycle "STEPS=2 GENERATIONS=2"
is_safe "STEPS=1 GENERATIONS=2 RAISERS=5 LATE=1"
is_safe "STEPS=1 GENERATIONS=1 RAISERS=2 FATAL"

finds VOTE_AFTER_ALARM steps_done "STEPS=1 GENERATIONS=1"
finds LEAVE_VOTE steps_done "STEPS=1 GENERATIONS=1"
finds AGREE_EARLY chosen "STEPS=0 GENERATIONS=1"
finds RAISE_AFTER_ALARM chosen "STEPS=0 GENERATIONS=1"
finds RESTART_UPDATE updates "STEPS=1 GENERATIONS=1"
finds IGNORE_GENERATION generation "STEPS=0 GENERATIONS=1 LATE=1"
finds GENERATION_AFTER_DRAIN "invalid end state" "STEPS=0 GENERATIONS=2"
finds NO_HEARTBEAT "invalid end state" "STEPS=0 GENERATIONS=0 FATAL"

if (($# == 1)); then
    is_safe "STEPS=4 GENERATIONS=3"
    is_safe "STEPS=1 GENERATIONS=2 LATE=9"
    is_safe "STEPS=1 GENERATIONS=1 FATAL"
fi
