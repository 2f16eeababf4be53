#!/usr/bin/env bash
# Usage: mnist.sh learns|reads MPIEXEC MNIST
#   learns  the example reads over 97% of the real digits on two ranks
#   reads   it takes made-up files alike on one rank and on three, gzipped or not, and explains bad ones
set -euo pipefail
mpiexec=$2 mnist=$3
# The example takes a GPU if it sees one, and would then need several.
export CUDA_VISIBLE_DEVICES=

learns() {
    local data=${OARLOCK_SHARED:-}/data/mnist
    if [[ ! -f $data/t10k-images-idx3-ubyte.gz || ! -f $data/t10k-labels-idx1-ubyte.gz ]]; then
        echo "Skipped: MNIST's test split is not in $data"
        exit 77
    fi
    "$mpiexec" -n 2 "$mnist" "$data"/t10k-{images-idx3,labels-idx1}-ubyte.gz |
        awk '{ print; right = substr($7, 2) + 0; tested = $9 + 0 }
             END { exit !(NR == 5 && tested == 2000 && right > 1940) }'
}

# The header of an IDX file of bytes, whose sizes are the arguments.
header() {
    local size
    printf '%b' "\\0\\0\\x08\\x0$#"
    for size; do
        printf '%b' "$(printf '%08x' "$size" | sed 's/../\\x&/g')"
    done
}

refuses() {
    local message
    message=$("$mnist" "${@:2}" 2>&1) && return 1
    grep -F -- "$1" <<<"$message"
}

reads() {
    scratch=$(mktemp -d)
    trap 'rm -r "$scratch"' EXIT
    cd "$scratch"
    seq 2000 >pixels
    { header 7 28 28 && head -c $((7 * 28 * 28)) pixels; } >images
    { header 7 && printf '\0\1\2\3\11\1\2'; } >labels
    gzip --keep images labels

    # Because two digits are tested, one of three ranks has none.
    "$mnist" images labels >alone
    "$mpiexec" -n 3 "$mnist" images.gz labels.gz >spread
    paste alone spread | awk '
        { print }
        !($4 > 0 && ($4 - $13) ^ 2 <= 1e-3 ^ 2 && $7 == $16) { differ = 1 }
        END { exit differ || NR != 5 }'

    head -c -1 images >short
    head -c -4 images.gz >short.gz
    { cat labels && echo; } >long
    { header 5 && printf '\0\1\2\3\4'; } >fewer
    { header 7 && printf '\0\1\2\12\4\5\6'; } >ten
    header 7 32 32 >larger
    header 4000000000 28 28 >endless
    refuses "usage: " images
    refuses "cannot open absent: No such file" absent labels
    refuses "labels is not an IDX file of images" labels images
    refuses "short is cut short" short labels
    refuses "cannot read short.gz: unexpected end of file" short.gz labels
    refuses "long is longer" images long
    refuses "images has 7 images, but fewer has 5 labels" images fewer
    refuses "label 3 of ten is 10" images ten
    refuses "larger has images of 32 by 32" larger labels
    refuses "endless has 4000000000 digits" endless labels
}

"$1"
