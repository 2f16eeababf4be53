#!/usr/bin/env bash
# Checks Oarlock on real GPUs. See docs/contributing/gpu-check.md.
# shellcheck disable=SC2317 # the parts are called by name
set -uo pipefail

models=(qwen2.5-0.5b packed qwen2.5-1.5b gpt2-124m)
beside_pytorch=(qwen2.5-0.5b+pytorch qwen2.5-1.5b+pytorch gpt2-124m+pytorch)
test_parts=(ranks training faults commands tests)
all_parts=(build smoke health kernels "${models[@]}" collectives ops "${test_parts[@]}" memcheck racecheck
    "${beside_pytorch[@]}")
kernel_programs=(test_cuda test_cuda_attention test_ops)
part_seconds=570
# For a command to end once it is told to; and for that and the table, within --seconds.
grace_seconds=5 closing_seconds=10

# A part's exit statuses.
UNFINISHED=75 FAILED_SO_FAR=76 NOT_RUN=77

usage() {
    cat <<USAGE
usage: tools/gpu-check.sh [--seconds N] [--resume] [--simulator] [--list] [PART...]

Parts (default: all, in this order, which is that of their worth):
  build        the command and the plug-in, for this host's GPUs, with no download or installation
  smoke        two steps of the built-in model
  health       oarlock topo --check, with a rank on each GPU
  kernels      the tests of every kernel against the cpu's
  qwen2.5-0.5b, packed, qwen2.5-1.5b, gpt2-124m
               a column of the table: tokens/s in bf16, beside a published baseline and the plan
  collectives  oarlock bench collectives, on all GPUs
  ops          oarlock bench ops, on one GPU
  ranks        the tests of collectives and sharded ops, on ranks that share GPUs if there are too few
  training     the tests of layouts, optimizers and checkpoints, on such ranks
  faults       the tests of errors and recovery
  commands     the tests of the oarlock command
  tests        all other GPU tests
  memcheck     the kernels' tests under compute-sanitizer, for bad addresses
  racecheck    the op table under compute-sanitizer, for races in shared memory
  qwen2.5-0.5b+pytorch, qwen2.5-1.5b+pytorch, gpt2-124m+pytorch
               that column again, with compiled PyTorch measured too

bench means the four columns and ops, and pytorch the last three parts.
--seconds N  stops within that time, with status $UNFINISHED if something is left
--resume     skips the parts and tests that the last calls finished
--simulator  tries the script with no GPU, on the simulator and with tiny models
--list       prints the names of the parts' CTest tests, and runs nothing
Results are appended to gpu-results.txt, in \$OUT or else the project's folder.
\$BUILD_DIR names the build folder (default: build-gpu-check), and \$PYTHON the Python that has PyTorch (default: python3).
USAGE
}

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build=$(realpath -m "${BUILD_DIR:-$root/build-gpu-check}")
results=${OUT:-$root}/gpu-results.txt

# Open MPI's settings for a run as root, for ranks that may use every core, and for more ranks than a Slurm allocation
# has tasks. Other MPIs ignore them.
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_hwloc_base_binding_policy=none
export OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe

# Says something, and keeps it in the results.
record() {
    printf '%s\n' "$*" | tee -a "$results"
}

start_deadline() {
    deadline=$((SECONDS + part_seconds < end ? SECONDS + part_seconds : end))
}

# Runs a command until the part's deadline. That is a failure unless the whole call's time is over.
limited() {
    local left=$((deadline - SECONDS)) status=124
    if ((left > 0)); then
        timeout --kill-after="$grace_seconds" "$left" "$@" &
        # timeout makes a process group, to stop the command's children too, and Ctrl-C does not reach that.
        trap 'kill $!' INT
        wait $!
        status=$?
    fi
    ((status != 0 && SECONDS >= deadline)) || return "$status"
    ((deadline < end)) || return "$UNFINISHED"
    echo "Stopped, since the part's $part_seconds seconds were over: $*"
    return 1
}

# keep LINES COMMAND...
# Shows a command's output, and keeps its last lines in the results, or many more if it fails.
keep() {
    local lines=$1 status
    shift
    limited "$@" 2>&1 | tee "$scratch/log"
    status=${PIPESTATUS[0]}
    ((status == 0 || status == UNFINISHED)) || lines=1000
    tail -n "$lines" "$scratch/log" >>"$results"
    return "$status"
}

# Runs a command that --resume would have to start again. If no call of this length can finish it, it fails, or it
# would keep all that follows from ever running. Builds need none of this, since they go on from where they stopped.
attempt() {
    local start=$SECONDS is_first=$((attempts++ == 0)) status
    ((start < end)) || return "$UNFINISHED"
    "$@"
    status=$?
    ((status == UNFINISHED)) || return "$status"
    if ((start <= end / 10)) || { ((is_first)) && recall "stopped $*" >/dev/null; }; then
        record "Stopped after $((end - start)) seconds, all that a call can give it. It hangs, or needs more: $*"
        return 1
    fi
    remember "stopped $*" "$start"
    return "$UNFINISHED"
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
        record "A dry run on the simulator. Nothing below ran on a GPU."
    elif ((gpus > 0)); then
        record "$(nvidia-smi --query-gpu=name,memory.total,driver_version --format=csv,noheader)"
    fi
}

# As in 90-real, for each kind of GPU here. One that the toolkit does not know gets PTX.
architectures() {
    local known capability
    known=$("${CUDACXX:-nvcc}" --list-gpu-code 2>/dev/null)
    for capability in $(nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | grep -xE '[0-9]+\.[0-9]'); do
        if [[ -z $known ]] || grep -qx "sm_${capability/./}" <<<"$known"; then
            echo "${capability/./}-real"
        else
            echo 90-virtual
        fi
    done | sort -u | paste -sd ';'
}

# A part builds only what it runs.
build_targets() {
    keep 0 cmake --build "$build" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" --target "$@"
}

part_build() {
    local options=(-DOARLOCK_CUDA=ON -DOARLOCK_TESTS=ON) wanted targets=(oarlock_product)
    wanted=$(architectures)
    [[ -z $wanted ]] || options+=("-DCMAKE_CUDA_ARCHITECTURES=$wanted")
    [[ -e $build/CMakeCache.txt ]] || ! command -v ninja >/dev/null || options+=(-G Ninja)
    ! $simulator || targets=(oarlock_command oarlock_cuda_sim)
    keep 0 cmake -S "$root" -B "$build" "${options[@]}" || return
    grep -E '^-- (Left out|The cuda plug-in)' "$scratch/log" >>"$results"
    if grep -qE '^-- Left out: the (cuda plug-in|tests)' "$scratch/log"; then
        return 1
    fi
    build_targets "${targets[@]}"
}

take_two_steps() {
    keep 0 mpiexec -n 1 "$build/bin/oarlock" train --device cuda --data "$root/README.md" --steps 2 --batch 2 \
        --seq-len 32 --save-every 0 --restart --out "$scratch/smoke"
}

# If only the arena is at fault, the other parts can still be run.
part_smoke() {
    take_two_steps
    local status=$?
    ((status != 0 && status != UNFINISHED)) || return "$status"
    if OARLOCK_ALLOCATOR=cache take_two_steps; then
        record "It passes with OARLOCK_ALLOCATOR=cache, which the other parts will use."
        remember allocator cache
        export OARLOCK_ALLOCATOR=cache
    else
        record "It fails with OARLOCK_ALLOCATOR=cache too."
    fi
    return 1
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
        record "It needs two GPUs."
        return "$NOT_RUN"
    fi
    keep 200 mpiexec -n "$gpus" "$build/bin/oarlock" bench collectives --device cuda "${sizes[@]}"
}

# The part that runs a test. Tests that start their own launcher have no count of ranks in their names.
part_of_test() {
    case $1 in
    *error* | *recover* | *halving* | *non_finite*) echo faults ;;
    train.* | health.command.*) echo commands ;;
    ops.gpu | cuda.tables.gpu | cuda.attention.gpu) echo kernels ;;
    *.gpu.np1) echo tests ;;
    layouts.* | scheduler.* | optimizers.* | checkpoints.* | plan.* | models.*.np*) echo training ;;
    *.np*) echo ranks ;;
    *) echo tests ;;
    esac
}

tests_labelled() {
    ctest --test-dir "$build" --show-only -L "^$1\$" | sed -n 's/^ *Test *#[0-9]*: //p'
}

# A dry run has each one's twin on the simulator, if there is one.
list_tests() {
    local name twins=
    ! $simulator || twins=$(tests_labelled sim)
    for name in $(tests_labelled gpu); do
        if [[ $(part_of_test "$name") != "$1" ]]; then
            continue
        elif $simulator; then
            grep -xE -m 1 "${name/.gpu/.sim-(late|random|newest)}" <<<"$twins"
        else
            echo "$name"
        fi
    done
}

# run_each FUNCTION NAME...
# Each name is a piece of work that --resume skips. A part with skipped ones has not passed.
run_each() {
    local name status skipped=() failed=0
    for name in "${@:2}"; do
        if ! status=$(recall "$1 $name"); then
            attempt "$1" "$name"
            status=$?
            ((status != UNFINISHED)) || return $((failed ? FAILED_SO_FAR : UNFINISHED))
            remember "$1 $name" "$status"
        fi
        case $status in
        0) ;;
        "$NOT_RUN") skipped+=("$name") ;;
        *) failed=1 ;;
        esac
    done
    if ((${#skipped[@]} == $# - 1)); then
        verdict="not run, as it skipped ${skipped[*]}"
    elif ((${#skipped[@]} > 0)); then
        verdict="incomplete, as it skipped ${skipped[*]}"
    fi
    return "$failed"
}

# CTest's own status is 0 for a skipped test.
run_test() {
    OARLOCK_SHARE_GPU=1 limited ctest --test-dir "$build" --output-on-failure -R "^${1//./\\.}\$" >"$scratch/log" 2>&1
    local status=$? outcome
    if ((status == 0)); then
        outcome=$(sed -n 's/^.*Test *#[0-9]*: //p' "$scratch/log")
        record "$outcome"
        [[ $outcome != *'***Skipped'* ]] || status=$NOT_RUN
    elif ((status != UNFINISHED)); then
        record "$(tail -n 300 "$scratch/log")"
    fi
    return "$status"
}

# run_tests PART TARGET...
# Each test has a time limit of its own, so the part has none.
run_tests() {
    local tests=()
    deadline=$end
    build_targets "${@:2}" || return
    mapfile -t tests < <(list_tests "$1")
    ((${#tests[@]} > 0)) || { record "CTest has no such tests." && return 1; }
    run_each run_test "${tests[@]}"
}

part_kernels() {
    run_tests kernels "${kernel_programs[@]}"
}

# Each tensor gets an allocation of its own, whose bounds the tool knows. Some tests make calls fail on purpose.
# sanitize TOOL PROGRAM
sanitize() {
    start_deadline
    OARLOCK_ALLOCATOR=guarded OARLOCK_TEST_DEVICE=cuda keep 3 compute-sanitizer --tool "$1" --error-exitcode 1 \
        --report-api-errors no "$build/tests/bin/$2"
}

memcheck() {
    sanitize memcheck "$1"
}

racecheck() {
    sanitize racecheck "$1"
}

# sanitize_each TOOL PROGRAM...
sanitize_each() {
    if $simulator || ! command -v compute-sanitizer >/dev/null; then
        record "It needs compute-sanitizer on the PATH, and a GPU."
        return "$NOT_RUN"
    fi
    build_targets "${@:2}" && run_each "$@"
}

part_memcheck() {
    sanitize_each memcheck "${kernel_programs[@]}"
}

part_racecheck() {
    sanitize_each racecheck test_ops
}

# gpu_table LINES ARGUMENT...
gpu_table() {
    keep "$1" "${PYTHON:-python3}" "$root/tools/bench/gpu_table.py" "$measurements" "${@:2}"
}

part_model() {
    local options=(--oarlock "$build/bin/oarlock" --gpus "$gpus")
    ! $simulator || options+=(--rehearse)
    [[ $1 != *+pytorch ]] || options+=(--pytorch)
    gpu_table 300 measure "${1%+pytorch}" "${options[@]}"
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
    ! $simulator || record "A dry run with tiny models: the measurements mean nothing."
    gpu_table 100 show
}

# remember NAME VALUE, of a part or a test that has finished; and recall NAME, which fails if there is none.
remember() {
    printf '%s\t%s\n' "$1" "$2" >>"$progress"
}

recall() {
    awk -F '\t' -v name="$1" '$1 == name { value = $2; found = 1 } END { print value; exit !found }' "$progress"
}

is_among() {
    grep -qxF -- "$1" < <(printf '%s\n' "${@:2}")
}

do_part() {
    if [[ $1 != build ]] && ((gpus == 0)); then
        record "No GPU is visible. --simulator rehearses this script without one."
        return 1
    elif [[ $1 != build && ! -e $OARLOCK_CUDA_PLUGIN ]]; then
        record "$OARLOCK_CUDA_PLUGIN is missing: run the build part first."
        return 1
    elif is_among "$1" "${models[@]}" "${beside_pytorch[@]}"; then
        attempt part_model "$1"
    elif is_among "$1" "${test_parts[@]}"; then
        run_tests "$1" "${test_targets[@]}"
    elif is_among "$1" build kernels memcheck racecheck; then
        "part_$1"
    else
        attempt "part_$1"
    fi
}

# Sets `verdict`. The build is never passed over, since the sources may have changed.
run_part() {
    local part=$1 start=$SECONDS
    [[ $part != build ]] && verdict=$(recall "$part") && return
    verdict=unfinished
    ((start < end)) || return
    verdict=passed
    start_deadline
    record "--- $part"
    do_part "$part"
    case $? in
    0) ;;
    "$NOT_RUN") verdict="not run" ;;
    "$UNFINISHED") verdict=unfinished ;;
    "$FAILED_SO_FAR") verdict="FAILED so far, and unfinished" ;;
    *) verdict=FAILED ;;
    esac
    verdict+=" ($((SECONDS - start)) s)"
    record "$part: $verdict"
    [[ $verdict == *unfinished* ]] || remember "$part" "$verdict"
}

refuse() {
    echo "gpu-check.sh: $*" >&2
    exit 2
}

parts=() simulator=false resume=false list=false attempts=0 end=$((1 << 30))
while (($#)); do
    case $1 in
    -h | --help) usage && exit ;;
    --simulator) simulator=true ;;
    --resume) resume=true ;;
    --list) list=true ;;
    --seconds)
        shift
        [[ ${1:-} =~ ^[1-9][0-9]{0,7}$ && $1 -gt $closing_seconds ]] ||
            refuse "--seconds needs a whole number above $closing_seconds"
        end=$(($1 - closing_seconds))
        ;;
    bench) parts+=("${models[@]}" ops) ;;
    pytorch) parts+=("${beside_pytorch[@]}") ;;
    *)
        is_among "$1" "${all_parts[@]}" || refuse "\"$1\" is not a part; they are: ${all_parts[*]}"
        parts+=("$1")
        ;;
    esac
    shift
done
((${#parts[@]} > 0)) || parts=("${all_parts[@]}")
mapfile -t parts < <(printf '%s\n' "${parts[@]}" | awk '!seen[$0]++')

if $list; then
    for part in "${parts[@]}"; do
        list_tests "$part"
    done
    exit 0
fi

if $simulator; then
    label=sim gpus=2 OARLOCK_CUDA_PLUGIN=$build/lib/liboarlock_cuda_sim.so test_targets=(gpu_tests embedded_sim)
else
    label=gpu gpus=$(count_gpus) OARLOCK_CUDA_PLUGIN=$build/lib/liboarlock-cuda.so test_targets=(gpu_tests)
fi
export OARLOCK_CUDA_PLUGIN LC_NUMERIC=C
# These are in the build folder, since $OUT may be a new one at each call.
measurements=$build/figures-$label.json progress=$build/progress-$label.txt

mkdir -p "$(dirname "$results")" "$build" && touch "$results" "$progress" && scratch=$(mktemp -d) || exit 2
trap 'rm -rf "$scratch"' EXIT
trap 'exit 130' INT
$resume || : >"$progress"
if allocator=$(recall allocator); then
    export OARLOCK_ALLOCATOR=$allocator
fi

describe_machine
verdicts=() has_table=false
for part in "${parts[@]}"; do
    run_part "$part"
    verdicts+=("$part: $verdict")
    ! is_among "$part" "${models[@]}" "${beside_pytorch[@]}" || has_table=true
    [[ $part != build || $verdict != FAILED* ]] || break
done
if $has_table && [[ -e $measurements ]]; then
    show_table || verdicts+=("the table: FAILED")
    cp "$measurements" "${results%.txt}-$label.json"
fi
record "--- summary"
record "$(printf '%s\n' "${verdicts[@]}")"
echo "The results are in $results"
[[ ${verdicts[*]} != *unfinished* ]] || echo "The same command with --resume goes on from here."
[[ ${verdicts[*]} != *FAILED* ]] || exit 1
[[ ${verdicts[*]} != *unfinished* ]] || exit "$UNFINISHED"
