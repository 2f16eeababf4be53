#!/usr/bin/env bash
# Installs what is missing, builds, trains the built-in model on Oarlock's own source for under a minute, and samples
# from it. Any arguments go to `oarlock train`. The result is left in build/demo.
set -euo pipefail
# shellcheck source=tools/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"
cd "$project_root"

install_packages "${build_packages[@]}"
build_target=oarlock_product build_project build

# The GPUs that a rank would see. CUDA reads CUDA_VISIBLE_DEVICES up to its first entry that names none.
count_gpus() {
    local present entry entries listed=0
    present=$(nvidia-smi -L 2>/dev/null | grep -c '^GPU' || true)
    if [[ ! -v CUDA_VISIBLE_DEVICES ]] || ((present == 0)); then
        echo "$present"
        return
    fi
    IFS=, read -ra entries <<<"$CUDA_VISIBLE_DEVICES"
    for entry in "${entries[@]}"; do
        [[ $entry =~ ^(GPU|MIG)- ]] || { [[ $entry =~ ^[0-9]+$ ]] && ((10#$entry < present)); } || break
        listed=$((listed + 1))
    done
    echo "$listed"
}

gpus=$(count_gpus)
if ((gpus > 0)) && compgen -G 'build/lib/*oarlock*cuda.so' >/dev/null; then
    ranks=$gpus
    device=cuda
    steps=400
else
    ((gpus == 0)) || echo "There is a GPU, but this build has no cuda plug-in, so the demo runs on the CPU."
    ranks=2
    device=cpu
    steps=100
fi

# Only Open MPI needs to be told that root, and more ranks than cores, are meant.
launcher=(mpiexec -n "$ranks")
if [[ $(mpiexec --version 2>&1) =~ Open\ MPI|OpenRTE ]]; then
    launcher+=(--allow-run-as-root --oversubscribe --bind-to none)
fi

# Each demo trains anew, where the same command alone would continue its run.
rm -rf build/demo/out
mkdir -p build/demo
cat include/oarlock/*.h runtime/*/*.[ch] comm/*.[ch] ops/nn/*.[ch] io/formats/*.[ch] models/*/*.[ch] >build/demo/train.txt
cat scheduler/{model,pipeline,zero}/*.[ch] >build/demo/held-out.txt

show_and_run() {
    printf '\n%s\n\n' "$*"
    "$@"
}

show_and_run "${launcher[@]}" build/bin/oarlock train --data build/demo/train.txt --val-data build/demo/held-out.txt \
    --eval-tokens 4096 --out build/demo/out --device $device --steps $steps "$@"
# The arguments may have sent the model elsewhere, or asked for none.
if [[ -d build/demo/out/model ]]; then
    show_and_run build/bin/oarlock generate --model build/demo/out/model --prompt olk_status --temperature 0.7 \
        --device $device
fi
printf '\nGuessing bytes at random has a loss of 5.55. docs/guides/training.md tells how to train on your own data.\n'
