#!/usr/bin/env bash
# Checks that includes point one way, as docs/architecture.md describes.
set -euo pipefail
cd "$(dirname "$0")/../.."
failures=0

# forbid WHY PATTERN PATH...: no include in those paths may match the Perl pattern.
forbid() {
    local why=$1 pattern=$2 found
    shift 2
    if found=$(git grep --untracked -nP "^\s*#\s*include\s*$pattern" -- "$@"); then
        printf '%s:\n%s\n' "$why" "$found" >&2
        failures=$((failures + 1))
    fi
}

# only FOLDER ALLOWED: besides the public API and itself, a folder includes what the pattern allows.
only() {
    forbid "$1 may include only the public API, itself${2:+ and $2}" "\"(?!oarlock[./]|$1/${2:+|$2})" \
        "$1" ':!ops/cuda/gpu.cuh'
}

only include ''
only runtime ''
only comm 'runtime/'
only ops 'runtime/|comm/'
only io 'runtime/'
only job 'runtime/|comm/|ops/|io/'
only scheduler 'runtime/|comm/|ops/|io/|job/'
helpers='runtime/(core/(arithmetic|error|json|progress|sized|thread)|fs/(atomic_write|folder|path|permissions)|tensor/(scalar|shape))\.h'
only models "$helpers|io/(fs/(checksum|file)|formats/safetensors_format)\.h"
only util 'runtime/(core/(arithmetic|decimal|error)|fs/path)\.h'
only train "$helpers|util/|runtime/trace/trace_file\.h|io/dataset/permutation\.h|scheduler/planner/parallel_config\.h"
only tools 'util/|runtime/(core/(arithmetic|error)|fs/path)\.h'
only examples '(rings|network)\.h' # the tutorial's own, which readers copy to another folder

plugin=(runtime/device/cuda comm/nccl ops/cuda)
forbid "public headers include no other library's" '<(mpi|cuda|cublas|cudnn|nccl|hwloc|jansson)' include \
    ':!include/oarlock/mpi.h'
forbid "oarlock/mpi.h is for programs that ask for it" '"oarlock/mpi\.h"' include
forbid "MPI belongs to comm/" '<mpi\.h>' runtime ops io job scheduler models util train tools comm/nccl
forbid "NVIDIA's headers belong to the plug-in" '(<(cuda|cublas|cudnn|nccl)|"(runtime/device/cuda|comm/nccl|ops/cuda)/)' \
    runtime comm ops io job scheduler models util train tools "${plugin[@]/#/:!}"
forbid "only train/trainer.c may know of train/language_model/" '"train/language_model/' train \
    ':!train/language_model' ':!train/trainer.c'
forbid "includes are written from the root" '"[^"]*\.\./' .

for header in util/*.h; do
    for user in train tools; do
        if ! git grep --untracked -qF "#include \"$header\"" -- "$user"; then
            echo "$user/ does not use $header: util/ is only for what the library and the command share" >&2
            failures=$((failures + 1))
        fi
    done
done
exit $((failures > 0))
