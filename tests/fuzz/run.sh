#!/usr/bin/env bash
# tests/fuzz/run.sh SECONDS [NAME...]
# Runs those fuzz targets, or all, one after another under libFuzzer, ASan and UBSan. The build, and each target's
# corpus, log and findings, are in build-fuzz. To repeat a finding, give its file to build-fuzz/tests/bin/fuzz_NAME.
# Needs clang, libclang-rt-dev and libomp-dev.
set -euo pipefail
cd "$(dirname "$0")/../.."
seconds=${1:?usage: tests/fuzz/run.sh SECONDS [NAME...]}
shift
names=("$@")
((${#names[@]} > 0)) || mapfile -t names < <(basename -s .c tests/fuzz/fuzz_*.c | sed 's/^fuzz_//')

build='build-fuzz'
cmake -S . -B $build --log-level=WARNING -DCMAKE_C_COMPILER=clang -DCMAKE_BUILD_TYPE=None -DCMAKE_C_FLAGS=-O1 \
    -DOARLOCK_FUZZ=ON -DOARLOCK_SANITIZE=address,undefined -DOARLOCK_CUDA=OFF -DOARLOCK_ONEDNN=OFF
cmake --build $build --target "${names[@]/#/fuzz_}"

failures=0
for name in "${names[@]}"; do
    work=$build/fuzz/$name
    mkdir -p "$work/corpus"
    if OARLOCK_FUZZ_CORPUS=$work/corpus "$build/tests/bin/fuzz_$name" "$work/corpus" -max_total_time="$seconds" \
        -timeout=60 -artifact_prefix="$work/" 2>"$work/log"; then
        echo "$name: no finding. $(grep '^Done' "$work/log")"
    else
        echo "$name: a finding; see $work/log"
        failures=$((failures + 1))
    fi
done
exit $((failures > 0))
