#!/usr/bin/env bash
# Checks Oarlock on real GPUs. See docs/cuda.md.
# shellcheck disable=SC2317 # the parts are called by name
set -uo pipefail

models=(gpt2-124m qwen2.5-0.5b qwen2.5-1.5b)
all_parts=(build health collectives tests ranks memcheck racecheck ops "${models[@]}")
part_seconds=570

usage() {
    cat <<USAGE
usage: tools/gpu-check.sh [--simulator] [PART...]

Parts, each of which is stopped after $part_seconds seconds (default: all, in this order):
  build        configure and build, with no download or installation
  health       oarlock topo --check, with a rank on each GPU
  collectives  oarlock bench collectives, on all GPUs
  tests        the GPU tests that need one rank
  ranks        those that need several, sharing GPUs if there are too few
  memcheck     the op table and the plug-in's tests under compute-sanitizer, for bad addresses
  racecheck    the op table under compute-sanitizer, for races in shared memory
  ops          oarlock bench ops, on one GPU
  gpt2-124m, qwen2.5-0.5b, qwen2.5-1.5b
               a column of the table: tokens/s in bf16 beside compiled PyTorch, a published mark and the plan

bench means ops and the three models, and pytorch the models alone.
--simulator rehearses the script with no GPU, on the simulator and with tiny models.
Results are appended to gpu-results.txt, in \$OUT or else the project's folder.
\$BUILD_DIR names the build folder (default: build), and \$PYTHON the Python that has PyTorch (default: python3).
USAGE
}

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build=$(realpath -m "${BUILD_DIR:-$root/build}")
results=${OUT:-$root}/gpu-results.txt
simulator=false

# Open MPI's settings for a run as root, and for ranks that may use every core. Other MPIs ignore them.
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_hwloc_base_binding_policy=none

# Says something, and keeps it in the results.
record() {
    printf '%s\n' "$*" | tee -a "$results"
}

# Runs a command in the time that the part has left.
limited() {
    local left=$((deadline - SECONDS)) status=124
    if ((left > 0)); then
        timeout --kill-after=10 "$left" "$@" &
        # timeout makes a process group, to stop the command's children too, and Ctrl-C does not reach that.
        trap 'kill $!' INT
        wait $!
        status=$?
    fi
    ((status != 124)) || echo "Stopped, since the part's $part_seconds seconds were over: $*"
    return "$status"
}

# keep LINES COMMAND...
# Shows a command's output, and keeps its last lines in the results, or many more if it fails.
keep() {
    local lines=$1 status
    shift
    limited "$@" 2>&1 | tee "$scratch/log"
    status=${PIPESTATUS[0]}
    ((status == 0)) || lines=1000
    tail -n "$lines" "$scratch/log" >>"$results"
    return "$status"
}

count_gpus() {
    if [[ -v CUDA_VISIBLE_DEVICES ]]; then
        tr , '\n' <<<"$CUDA_VISIBLE_DEVICES" | grep -c '^[0-9GM]'
    else
        nvidia-smi -L 2>/dev/null | grep -c '^GPU'
    fi
}

describe_machine() {
    record "=== $(date -u '+%F %T UTC'), $(git -C "$root" describe --always --dirty 2>/dev/null || echo 'no commit')"
    if $simulator; then
        record "A rehearsal on the simulator. Nothing below ran on a GPU."
    elif ((gpus > 0)); then
        record "$(nvidia-smi --query-gpu=name,memory.total,driver_version --format=csv,noheader)"
    fi
}

part_build() {
    keep 0 cmake -S "$root" -B "$build" -DOARLOCK_CUDA=ON -DOARLOCK_TESTS=ON || return
    grep -E '^-- (Left out|The cuda plug-in)' "$scratch/log" >>"$results"
    if grep -qE '^-- Left out: the (cuda plug-in|tests)' "$scratch/log"; then
        return 1
    fi
    keep 0 cmake --build "$build" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}"
}

# Status 3 is no fault, but neither is it a pass.
part_health() {
    keep 200 mpiexec -n "$gpus" "$build/bin/oarlock" topo --check --device cuda
    local status=$?
    ((status == 3)) || return "$status"
    verdict="incomplete, as not all could be checked"
}

part_collectives() {
    local sizes=()
    ! $simulator || sizes=(--max-bytes 16KiB)
    if ((gpus < 2)); then
        not_run="it needs two GPUs"
        return
    fi
    keep 200 mpiexec -n "$gpus" "$build/bin/oarlock" bench collectives --device cuda "${sizes[@]}"
}

run_ctest() {
    keep 200 ctest --test-dir "$build" --no-tests=error --output-on-failure -L "^$label\$" "$@"
}

# Tests that start their own launcher have no count in their names.
several_ranks='\.np([2-9]|[1-9][0-9]+)(\.|$)|^(train|drills|errors\.fatal|health\.command)\.'

part_tests() {
    run_ctest -E "$several_ranks"
}

part_ranks() {
    OARLOCK_SHARE_GPU=1 run_ctest -R "$several_ranks"
}

# sanitize TOOL PROGRAM...
sanitize() {
    local tool=$1 program status=0
    shift
    if $simulator || ! command -v compute-sanitizer >/dev/null; then
        not_run="it needs compute-sanitizer on the PATH, and a GPU"
        return
    fi
    for program in "$@"; do
        # Some tests make calls fail on purpose.
        OARLOCK_TEST_DEVICE=cuda keep 3 compute-sanitizer --tool "$tool" --error-exitcode 1 \
            --report-api-errors no "$build/tests/bin/$program" || status=1
    done
    return "$status"
}

part_memcheck() {
    sanitize memcheck test_cuda test_ops
}

part_racecheck() {
    sanitize racecheck test_ops
}

# gpu_table LINES ARGUMENT...
gpu_table() {
    keep "$1" "${PYTHON:-python3}" "$root/tools/bench/gpu_table.py" "$figures" "${@:2}"
}

part_model() {
    local options=(--oarlock "$build/bin/oarlock" --gpus "$gpus")
    ! $simulator || options+=(--rehearse)
    has_table=true
    gpu_table 300 measure "$1" "${options[@]}"
}

part_ops() {
    local sizes=()
    if $simulator; then
        mkdir -p "$scratch/tiny"
        echo '{"model_type": "gpt2", "vocab_size": 257, "n_head": 2, "n_embd": 32}' >"$scratch/tiny/config.json"
        sizes=(--model "$scratch/tiny" --seq-len 16 --micro-batch 2)
    fi
    keep 300 mpiexec -n 1 "$build/bin/oarlock" bench ops --device cuda "${sizes[@]}"
}

# It has the models of earlier calls too, so that the parts can be run one at a time.
show_table() {
    deadline=$((SECONDS + part_seconds))
    record "--- the table"
    ! $simulator || record "A rehearsal with tiny models: the figures mean nothing."
    gpu_table 100 show
}

run_part() {
    local part=$1 start=$SECONDS status=1 verdict=passed
    deadline=$((start + part_seconds)) not_run=
    record "--- $part"
    if [[ $part != build ]] && ((gpus == 0)); then
        record "No GPU is visible. --simulator rehearses this script without one."
    elif [[ $part != build && ! -e $OARLOCK_CUDA_PLUGIN ]]; then
        record "$OARLOCK_CUDA_PLUGIN is missing: run the build part first."
    elif [[ " ${models[*]} " == *" $part "* ]]; then
        part_model "$part"
        status=$?
    else
        "part_$part"
        status=$?
    fi
    [[ -z $not_run ]] || verdict="not run, as $not_run"
    ((status == 0)) || verdict=FAILED
    verdicts+=("$part: $verdict ($((SECONDS - start)) s)")
    record "${verdicts[-1]}"
    return "$status"
}

parts=()
for word in "$@"; do
    case $word in
    -h | --help) usage && exit ;;
    --simulator) simulator=true ;;
    build | health | collectives | tests | ranks | memcheck | racecheck | ops) parts+=("$word") ;;
    gpt2-124m | qwen2.5-0.5b | qwen2.5-1.5b) parts+=("$word") ;;
    bench) parts+=(ops "${models[@]}") ;;
    pytorch) parts+=("${models[@]}") ;;
    *) echo "gpu-check.sh: \"$word\" is not a part; they are: ${all_parts[*]}" >&2 && exit 2 ;;
    esac
done
((${#parts[@]} > 0)) || parts=("${all_parts[@]}")
mapfile -t parts < <(printf '%s\n' "${parts[@]}" | awk '!seen[$0]++')

if $simulator; then
    label=sim gpus=2 OARLOCK_CUDA_PLUGIN=$build/lib/liboarlock_cuda_sim.so
else
    label=gpu gpus=$(count_gpus) OARLOCK_CUDA_PLUGIN=$build/lib/liboarlock-cuda.so
fi
export OARLOCK_CUDA_PLUGIN LC_NUMERIC=C
figures=${results%.txt}-$label.json

mkdir -p "$(dirname "$results")" && touch "$results" && scratch=$(mktemp -d) || exit 2
trap 'rm -rf "$scratch"' EXIT
trap 'exit 130' INT

describe_machine
verdicts=() failed=0 has_table=false
for part in "${parts[@]}"; do
    run_part "$part" && continue
    failed=1
    [[ $part != build ]] || break
done
if $has_table && [[ -e $figures ]]; then
    show_table || failed=1
fi
printf '\n'
printf '%s\n' "${verdicts[@]}" "The results are in $results"
exit "$failed"
