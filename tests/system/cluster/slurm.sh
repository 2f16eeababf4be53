#!/usr/bin/env bash
# Usage: tests/system/cluster/slurm.sh [BUILD_DIR [CASE...]]
# Tests examples/train.sbatch on a Slurm of one node, from Debian's slurm-wlm and munge. The daemons run in
# namespaces with only a loopback, and end with this script, so it needs root. $MPIRUN and $SLURM_MPI_TYPE name
# the launcher and srun's plug-in for a build with another MPI than Open MPI. See docs/guides/clusters.md.
# shellcheck disable=SC2317 # the cases are called by name
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
build=$(realpath -m "${1:-$here/../../../build}")
export OARLOCK=$build/bin/oarlock SLURM_MPI_TYPE=${SLURM_MPI_TYPE:-pmix}
mpirun=${MPIRUN:-mpirun}
all_cases=(signalled warned_by_slurm out_of_time preempted cancelled failing)
steps=150

refuse() {
    echo "slurm.sh: $*" >&2
    exit 2
}

fail() {
    echo "FAILED: $*"
    tail -v -n 20 slurmctld.log slurmd.log "slurm-${job:-}.out" || true
    exit 1
}

# await SECONDS COMMAND...
await() {
    local deadline=$((SECONDS + $1))
    until "${@:2}"; do
        ((SECONDS < deadline)) || fail "after $1 s, this is still not true: ${*:2}"
        [[ -z ${job:-} || $2 == has_failed ]] || ! has_failed || fail "the job has failed"
        sleep 0.2
    done
}

is_idle() {
    [[ $(sinfo --noheader --format=%t 2>/dev/null) == idle ]]
}

start_slurm() {
    ip link set lo up
    # With only 127.0.0.1, getaddrinfo takes the host to have no IPv4, and Slurm cannot look up its own name.
    ip address add 127.0.0.2/8 dev lo
    hostname localhost
    # Slurm must not manage this machine's control groups.
    mount -t tmpfs -o ro none /sys/fs/cgroup
    mkdir state spool
    export SLURM_CONF=$PWD/slurm.conf
    cat >slurm.conf <<CONF
ClusterName=oarlock
SlurmctldHost=localhost
SlurmUser=root
AuthInfo=socket=$PWD/munge.socket,cred_expire=5
StateSaveLocation=$PWD/state
SlurmdSpoolDir=$PWD/spool
SlurmctldPidFile=$PWD/slurmctld.pid
SlurmdPidFile=$PWD/slurmd.pid
TmpFS=$PWD
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=2,batch_sched_delay=0
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName=localhost CPUs=2 Gres=gpu:2
PartitionName=all Nodes=localhost Default=YES
CONF
    echo CgroupPlugin=cgroup/v1 >cgroup.conf
    # Slurm hands out these stand-ins, so that the script is submitted as it is. Training is on cpu.
    mknod gpu0 c 1 3
    mknod gpu1 c 1 5
    echo "Name=gpu File=$PWD/gpu[0-1]" >gres.conf

    mungekey --create --keyfile=munge.key
    munged --foreground --force --key-file="$PWD/munge.key" --socket="$PWD/munge.socket" \
        --pid-file="$PWD/munge.pid" --seed-file="$PWD/munge.seed" 2>munged.log &
    await 10 test -S munge.socket
    slurmctld -D 2>slurmctld.log &
    slurmd -D 2>slurmd.log &
    await 60 is_idle
}

# submit OUT [SBATCH_OPTION...] [-- TRAIN_OPTION...]: sets `job` and `out`.
submit() {
    local options=()
    out=$1
    shift
    while (($# > 0)) && [[ $1 != -- ]]; do
        options+=("$1")
        shift
    done
    job=$(sbatch --parsable --ntasks-per-node=2 --gpus-per-node=2 --cpus-per-task=1 "${options[@]}" \
        "$here/../../../examples/train.sbatch" --device cpu --dtype f32 --data text.txt --batch 2 --seq-len 32 \
        --steps "$steps" --out "$out" "${@:2}")
}

is_in_state() {
    [[ $(squeue --noheader --states=all --jobs="$job" --format=%T) == "$1" ]]
}

has_failed() {
    is_in_state FAILED
}

is_training() {
    grep -qs grad_norm "$out/metrics.jsonl"
}

is_requeued() {
    [[ $(scontrol show job "$job") == *Restarts=1* ]]
}

expect_logged() {
    grep -qF -- "$1" "slurm-$job.out" || fail "the job did not print '$1'"
}

metrics_of() {
    jq --compact-output 'select(has("event") | not) | [.step, .loss, .grad_norm]' "$1/metrics.jsonl"
}

# expect_continued [REASON]: the job saves and stops, and comes back to give the bits of an unbroken run.
expect_continued() {
    await 200 is_requeued
    await 400 is_in_state COMPLETED
    [[ -z ${1:-} ]] || expect_logged "stopped $1"
    expect_logged "resuming from"
    [[ $(metrics_of "$out") == "$(metrics_of unbroken)" ]] || fail "the losses are not those of an unbroken run"
    cmp "$out/model/model.safetensors" unbroken/model/model.safetensors || fail "the weights differ"
    grep -E "^(stopped|resuming from) " "slurm-$job.out"
}

# Frozen ranks cannot finish before the signal comes. This namespace holds no other oarlock than theirs.
freeze_ranks() {
    await 120 is_training
    mapfile -t frozen < <(pgrep --exact oarlock)
    kill -STOP "${frozen[@]}"
}

thaw_ranks_when() {
    await 200 "$@"
    kill -CONT "${frozen[@]}"
}

was_warned() {
    grep -q "^Time is running out" "slurm-$job.out"
}

has_run_for() {
    (($(date +%s) - $(SLURM_TIME_FORMAT=%s squeue --noheader --jobs="$job" --format=%S) >= $1))
}

case_signalled() {
    submit "$1"
    freeze_ranks
    scancel --batch --signal=USR1 "$job"
    thaw_ranks_when was_warned
    expect_continued "on SIGUSR1"
}

case_warned_by_slurm() {
    submit "$1" --time=10 --signal=B:USR1@520 -- --timeout 300
    freeze_ranks
    thaw_ranks_when was_warned
    expect_continued "on SIGUSR1"
}

# No signal comes, so only the default of --max-time can stop it.
case_out_of_time() {
    submit "$1" --time=1 --signal=B:CONT@1 -- --timeout 300
    freeze_ranks
    thaw_ranks_when has_run_for 20
    expect_continued "as the time is nearly up"
}

# Slurm sends SIGCONT and SIGTERM, as it does when it preempts a job with PreemptMode=REQUEUE. Open MPI's mpirun
# then drops the ranks' last lines, so only the checkpoint shows that they saved.
case_preempted() {
    submit "$1"
    freeze_ranks
    scontrol requeue "$job"
    expect_continued
}

case_cancelled() {
    submit "$1"
    freeze_ranks
    scancel "$job"
    await 90 is_in_state CANCELLED
    if is_requeued || ! compgen -G "$out/checkpoints/step-*/manifest.json" >/dev/null; then
        fail "a job that is cancelled must save, and stay cancelled"
    fi
}

case_failing() {
    OARLOCK_FAULT=rank=1,step=3,at=forward,kind=kill submit "$1" -- --timeout 5
    await 120 has_failed
    ! is_requeued || fail "a job that failed was requeued"
}

if [[ -z ${OARLOCK_SLURM_FOLDER:-} ]]; then
    ((EUID == 0)) || refuse "it needs root, to make namespaces"
    [[ -x $OARLOCK ]] || refuse "$OARLOCK is missing: build first, or name the build's folder"
    for tool in slurmctld slurmd sbatch munged ip jq pgrep "$mpirun"; do
        command -v "$tool" >/dev/null || refuse "$tool is missing: install slurm-wlm, munge, iproute2, jq and procps"
    done
    for name in "${@:2}"; do
        [[ " ${all_cases[*]} " == *" $name "* ]] || refuse "'$name' is not a case; they are: ${all_cases[*]}"
    done
    OARLOCK_SLURM_FOLDER=$(mktemp -d)
    export OARLOCK_SLURM_FOLDER
    trap 'rm -rf "$OARLOCK_SLURM_FOLDER"' EXIT
    unshare --net --uts --pid --mount-proc --fork --kill-child "$here/slurm.sh" "$build" "${@:2}"
    exit
fi

cd "$OARLOCK_SLURM_FOLDER"
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_oob_tcp_if_include=lo TMPDIR=$PWD
cases=("${@:2}")
((${#cases[@]} > 0)) || cases=("${all_cases[@]}")
seq 100000 >text.txt
start_slurm
echo "$(sinfo --version), with $mpirun"
LAUNCHER=srun submit unbroken
await 400 is_in_state COMPLETED
for name in "${cases[@]}"; do
    for launcher in srun "$mpirun"; do
        echo "--- $name, under $launcher"
        LAUNCHER=$launcher "case_$name" "$name-${launcher##*/}"
    done
done
echo "All passed, in $SECONDS s."
