#!/usr/bin/env bash
# Usage: tests/system/faults/run.sh cross [BUILD]
#        tests/system/faults/run.sh soak|kills [BUILD [FAULTS [SEED]]]
# Long tests of `oarlock train` under OARLOCK_FAULT, on cpu and on the simulator, or under kills. BUILD is a folder
# built with the tests (default: build). DEVICES may name only one of "cpu sim", and MPIEXEC another launcher.
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
if [[ ! ${1:-} =~ ^(cross|soak|kills)$ || ! ${3:-1}${4:-1} =~ ^[0-9]+$ ]]; then
    sed -n '2,5s/^# //p' "$0" >&2
    exit 2
fi
build=$(realpath "${2:-build}")
export OARLOCK=$build/bin/oarlock OARLOCK_CUDA_PLUGIN=$build/lib/liboarlock_cuda_sim.so
export DEVICES=${DEVICES:-cpu sim} FAULTS=${3:-1000} SEED=${4:-1} OARLOCK_TEST_DEVICE=cpu
if [[ ! -x $OARLOCK || ($DEVICES == *sim* && ! -f $OARLOCK_CUDA_PLUGIN) ]]; then
    echo "$build lacks the command or the simulator: build them, or set DEVICES=cpu" >&2
    exit 2
fi

# The launcher and its settings are those of the command's own tests.
settings=$(ctest --test-dir "$build" --show-only=json-v1 -R '^train\.even_endings\.cpu$' |
    jq --raw-output '.tests[0].properties[] | select(.name == "ENVIRONMENT").value[]')
while IFS= read -r setting; do
    name=${setting%%=*}
    [[ -v $name ]] || export "${setting?}"
done <<<"$settings"
file=injection
[[ $1 != kills ]] || file=kills
exec "$here/../../tools/run.sh" "../system/faults/$file" "$1"
