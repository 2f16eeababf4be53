#!/usr/bin/env bash
# Tests tools/gpu-check.sh on a fake host, with real CTest and stand-ins for the GPU, CMake and the launcher.
set -euo pipefail
script=$(realpath "$(dirname "$0")/../../../tools/gpu-check.sh")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
mkdir -p bin build/lib
touch build/lib/liboarlock-cuda.so calls

stand_in() {
    printf '#!/bin/sh\n%s\n' "$2" >"bin/$1"
    chmod +x "bin/$1"
}
# shellcheck disable=SC2016 # the stand-ins expand these
{
    stand_in nvidia-smi 'case $1 in -L) echo GPU 0 ;; *compute_cap*) printf "9.0\n9.0\n12.1\n" ;; esac'
    stand_in nvcc 'printf "sm_80\nsm_90\n"'
    stand_in cmake "echo cmake \"\$@\" >>$work/calls; [ ! -e $work/slow.build ] || sleep 1"
    stand_in mpiexec "echo oversubscribed=\$OMPI_MCA_rmaps_base_oversubscribe allocator=\$OARLOCK_ALLOCATOR >>$work/calls
        [ ! -e $work/hung.launcher ] || sleep 60
        [ ! -e $work/broken.arena ] || [ \"\$OARLOCK_ALLOCATOR\" = cache ]"
    stand_in a_test "echo \$1 >>$work/calls; [ ! -e $work/hung.\$1 ] || sleep 60
        [ ! -e $work/skipped.\$1 ] || exit 77; [ ! -e $work/broken.\$1 ]"
    stand_in compute-sanitizer 'for program; do :; done; a_test "${program##*/}"'
}
for name in ops.gpu a.gpu.np2 b.gpu.np2 c.gpu.np4 layouts.gpu.np2 errors.recovery.gpu.np2 train.records.gpu \
    tensors.gpu; do
    echo "add_test($name $work/bin/a_test $name)"
    echo "set_tests_properties($name PROPERTIES LABELS gpu SKIP_RETURN_CODE 77)"
done >build/CTestTestfile.cmake

fail() {
    echo "FAILED: $*"
    cat output calls
    exit 1
}

# check STATUS ARGUMENT...
check() {
    local status=0
    : >calls
    env -u CUDA_VISIBLE_DEVICES -u CUDACXX -u OARLOCK_ALLOCATOR \
        -u OMPI_MCA_rmaps_base_oversubscribe PATH="$work/bin:$PATH" \
        BUILD_DIR=build OUT=out "$script" "${@:2}" >output 2>&1 || status=$?
    ((status == $1)) || fail "status $status, and not $1, from: ${*:2}"
}

expect_tests() {
    [[ $(grep '\.gpu' calls | xargs) == "$*" ]] || fail "expected the tests $*"
}

expect_line() {
    grep -q "^$1" output || fail "expected the line: $1"
}

check 0 build health
grep -qF -- '-DCMAKE_CUDA_ARCHITECTURES=90-real;90-virtual' calls || fail "it did not build for these GPUs"
grep -q -- '--target oarlock_product$' calls || fail "it built more than the product"
grep -q ^oversubscribed=1 calls || fail "the launcher may refuse its ranks"

check 0 kernels ranks training faults commands tests
expect_tests ops.gpu a.gpu.np2 b.gpu.np2 c.gpu.np4 layouts.gpu.np2 errors.recovery.gpu.np2 train.records.gpu tensors.gpu
check 0 --list training
[[ $(<output) == layouts.gpu.np2 && ! -s calls ]] || fail "--list did not just list the part's tests"

# Time runs out in the second test of a part.
touch slow.build hung.b.gpu.np2
check 75 --seconds 18 kernels ranks faults
expect_tests ops.gpu a.gpu.np2 b.gpu.np2
expect_line 'faults: unfinished$'
rm slow.build
mv hung.b.gpu.np2 broken.b.gpu.np2
check 1 --resume kernels ranks faults
expect_tests b.gpu.np2 c.gpu.np4 errors.recovery.gpu.np2
check 1 --resume kernels ranks faults
expect_tests
expect_line 'ranks: FAILED'
rm broken.b.gpu.np2

touch skipped.ops.gpu skipped.a.gpu.np2 skipped.c.gpu.np4
check 0 kernels ranks
expect_line 'kernels: not run.* ops.gpu ('
expect_line 'ranks: incomplete.* a.gpu.np2 c.gpu.np4 ('
rm skipped.*

# A hang that has had nearly a whole call fails at once.
touch hung.launcher
check 1 --seconds 30 health kernels
expect_line 'health: FAILED'
rm hung.launcher

# A hang that always comes after a build fails in its second call, and the next goes on.
touch slow.build hung.a.gpu.np2
check 75 --seconds 15 ranks
check 1 --seconds 15 --resume ranks
rm slow.build
check 1 --seconds 40 --resume ranks
expect_tests b.gpu.np2 c.gpu.np4

touch broken.test_cuda
check 1 memcheck
[[ $(grep ^test_ calls | xargs) == "test_cuda test_cuda_attention test_ops" ]] || fail "memcheck left a program out"

touch broken.arena
check 1 smoke
check 0 --resume health
grep -q allocator=cache calls || fail "the allocator that works was not kept"

check 2 --seconds soon
check 2 everything
