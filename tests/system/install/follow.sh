#!/usr/bin/env bash
# Usage: follow.sh PAGE FOLDER
# Follows a tutorial here, as a reader would: saves its listings, which must be FOLDER's files, and types its commands.
set -euo pipefail
page=$1 folder=$2

# The build's launcher may have a suffix.
mpirun() {
    command "${MPIEXEC:-mpirun}" "$@"
}

# The lines of one file must come in the other, in order. Hosts may differ, and losses by a rounding.
has_lines() {
    awk 'function plain(line) { sub(/ \([^)]*\),/, ",", line); sub(/loss [0-9.]+$/, "loss", line); return line }
         NR == FNR { expected[++count] = plain($0); last[count] = $NF; next }
         plain($0) == expected[found + 1] && (!/loss/ || ($NF - last[found + 1]) ^ 2 < 2e-4 ^ 2) { found++ }
         END { exit found < count }' "$1" "$2"
}

# A command that the page shows no output for must succeed.
type_command() {
    local status=0
    [[ -n $typed ]] || return 0
    echo "\$ $typed"
    eval "$typed" >.output 2>&1 </dev/null || status=$?
    cat .output
    if [[ -s .expected ]]; then has_lines .expected .output; else ((status == 0)); fi ||
        { echo "FAILED with status $status, where the page shows:" && cat .expected && exit 1; }
    typed=""
}

awk '/^```$/ { file = "" } listing { file = $2; sub(/:$/, "", file); listing = 0 }
     file { print >file } /^```c$/ { listing = 1 }' "$page"
diff -r "$folder" . || { echo "FAILED: the page's listings are not those of $folder" && exit 1; }

typed="" commands=0
while IFS= read -r line; do
    case $line in
    '$ '*)
        type_command
        typed=${line#'$ '} commands=$((commands + 1))
        : >.expected
        ;;
    '```'*) type_command ;;
    *) echo "$line" >>.expected ;;
    esac
done < <(awk '/^```console$/, /^```$/' "$page")
((commands > 0))
