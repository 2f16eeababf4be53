#!/usr/bin/env bash
# Usage: gpu-table.sh PYTHON OARLOCK
# Measures each kind of column of tools/gpu-check.sh's table with a tiny model, so that time on a real GPU is not lost to a
# change in the command. The times are not judged.
set -euo pipefail
table=("$1" -B "$(dirname "$0")/../../../tools/bench/gpu_table.py")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

for model in qwen2.5-0.5b packed gpt2-124m; do
    "${table[@]}" "$scratch/results.json" measure "$model" --oarlock "$2" --rehearse
done
"${table[@]}" "$scratch/results.json" show | tee "$scratch/table"
grep -qE '^\| +\| qwen2.5-0.5b +\| packed +\| gpt2-124m +\|$' "$scratch/table"
