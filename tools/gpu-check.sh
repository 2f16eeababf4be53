#!/usr/bin/env bash
# Checks Oarlock on real GPUs. See docs/cuda.md.
# shellcheck disable=SC2317 # the parts are called by name
set -uo pipefail

all_parts=(build health collectives tests ranks memcheck racecheck bench pytorch)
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
  bench        tokens/s of GPT-2 and Llama, in f32 and bf16, on one GPU and on all
  pytorch      tokens/s of compiled PyTorch on the same GPT-2, in bf16 on one GPU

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

# GPT-2 124M, a Llama with the sizes of Qwen2.5-0.5B, and some text.
write_inputs() {
    local layers=12 head=64 gpt2_tokens=50257 llama_tokens=151936
    ! $simulator || layers=1 head=4 gpt2_tokens=257 llama_tokens=256
    mkdir -p "$scratch/gpt2" "$scratch/llama"
    cat >"$scratch/gpt2/config.json" <<JSON
{"model_type": "gpt2", "vocab_size": $gpt2_tokens, "n_layer": $layers, "n_head": 12, "n_embd": $((12 * head)),
 "n_positions": 1024}
JSON
    cat >"$scratch/llama/config.json" <<JSON
{"model_type": "llama", "vocab_size": $llama_tokens, "num_hidden_layers": $((2 * layers)),
 "num_attention_heads": 14, "num_key_value_heads": 2, "hidden_size": $((14 * head)),
 "intermediate_size": $((76 * head)), "max_position_embeddings": 1024, "tie_word_embeddings": true}
JSON
    cat "$root"/{runtime,comm,ops,scheduler,io,models}/*.c >"$scratch/text.txt"
}

# A field of every step in the last run's metrics, a line each.
step_metric() {
    sed -nE "/\"tokens_per_s\"/s/.*\"$1\": *([^,}]+).*/\1/p" "$scratch/run/metrics.jsonl"
}

# benchmark TITLE MODEL RANKS ROWS COMMAND...
# ROWS is a rank's rows a step. A quarter of them make a micro-batch.
benchmark() {
    local title=$1 model=$2 ranks=$3 rows=$4 steps=8 warm_up=3 tokens=1024
    ! $simulator || tokens=16 rows=4
    rm -rf "$scratch/run"
    keep 0 "${@:5}" --model "$scratch/$model" --data "$scratch/text.txt" --seq-len "$tokens" \
        --batch $((rows * ranks)) --micro-batch $((rows / 4)) --steps "$steps" --out "$scratch/run" || return
    local speed first last
    speed=$(step_metric tokens_per_s | tail -n +$((warm_up + 1)) | sort -g | sed -n "$(((steps - warm_up + 1) / 2))p")
    first=$(step_metric loss | head -n 1)
    last=$(step_metric loss | tail -n 1)
    record "$(printf '%-5s %-12s %2d ranks of %3d rows: %9.0f tokens/s (median), loss %.3f to %.3f, peak %d MiB' \
        "$model" "$title" "$ranks" "$rows" "$speed" "$first" "$last" $(($(step_metric peak_bytes | tail -n 1) >> 20)))"
    if ! awk -v first="$first" -v last="$last" 'BEGIN { exit !(last + 0 > 0 && last + 0 < first + 0) }'; then
        record "The loss did not fall."
        return 1
    fi
}

declare -A step_rows=([gpt2 f32]=16 [gpt2 bf16]=128 [llama f32]=8 [llama bf16]=64)

part_bench() {
    local model dtype ranks status=0
    write_inputs
    for model in gpt2 llama; do
        for dtype in f32 bf16; do
            for ranks in $(printf '%s\n' 1 "$gpus" | uniq); do
                benchmark "$dtype" "$model" "$ranks" "${step_rows[$model $dtype]}" \
                    mpiexec -n "$ranks" "$build/bin/oarlock" train --device cuda --dtype "$dtype" || status=1
            done
        done
    done
    return "$status"
}

part_pytorch() {
    local python=${PYTHON:-python3} version
    local find_version='import torch, transformers; assert torch.cuda.is_available(); print(torch.__version__)'
    if $simulator || ! version=$("$python" -c "$find_version" 2>/dev/null); then
        not_run="it needs a GPU, and a \$PYTHON with transformers and PyTorch for CUDA"
        return
    fi
    record "PyTorch $version"
    write_inputs
    benchmark "PyTorch bf16" gpt2 1 "${step_rows[gpt2 bf16]}" "$python" "$root/tools/bench/torch_gpu.py"
}

run_part() {
    local part=$1 start=$SECONDS status=1 verdict=passed
    deadline=$((start + part_seconds)) not_run=
    record "--- $part"
    if [[ $part != build ]] && ((gpus == 0)); then
        record "No GPU is visible. --simulator rehearses this script without one."
    elif [[ $part != build && ! -e $OARLOCK_CUDA_PLUGIN ]]; then
        record "$OARLOCK_CUDA_PLUGIN is missing: run the build part first."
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
    build | health | collectives | tests | ranks | memcheck | racecheck | bench | pytorch) parts+=("$word") ;;
    *) echo "gpu-check.sh: \"$word\" is not a part; they are: ${all_parts[*]}" >&2 && exit 2 ;;
    esac
done
((${#parts[@]} > 0)) || parts=("${all_parts[@]}")

if $simulator; then
    label=sim gpus=2 OARLOCK_CUDA_PLUGIN=$build/lib/liboarlock_cuda_sim.so
else
    label=gpu gpus=$(count_gpus) OARLOCK_CUDA_PLUGIN=$build/lib/liboarlock-cuda.so
fi
export OARLOCK_CUDA_PLUGIN LC_NUMERIC=C

mkdir -p "$(dirname "$results")" && touch "$results" && scratch=$(mktemp -d) || exit 2
trap 'rm -rf "$scratch"' EXIT
trap 'exit 130' INT

describe_machine
verdicts=() failed=0
for part in "${parts[@]}"; do
    run_part "$part" && continue
    failed=1
    [[ $part != build ]] || break
done
printf '\n'
printf '%s\n' "${verdicts[@]}" "The results are in $results"
exit "$failed"
