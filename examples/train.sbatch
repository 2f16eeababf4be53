#!/usr/bin/env bash
# Trains under Slurm, in as many jobs as it takes. It saves before the time limit and then requeues itself.
#
#     sbatch --nodes=4 examples/train.sbatch --model llama-8b --data 'data/*.npy' --out runs/first
#
# Options before the script's name override the lines below, and those after it go to `oarlock train`.
# $OARLOCK names the command, and $LAUNCHER is srun (the default) or your MPI's mpirun. See docs/guides/clusters.md.
#
#SBATCH --job-name=oarlock
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=8
#SBATCH --time=4:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -u

launch=("${LAUNCHER:-srun}")
if [[ ${launch[0]} == srun ]]; then
    # Ranks that have saved all exit with 75, which would be lost if srun killed the slower ones.
    launch+=(--mpi="${SLURM_MPI_TYPE:-pmix}" --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" --kill-on-bad-exit=0 --wait=120)
else
    # Open MPI would bind a rank to one core, and kill it 2 s after SIGTERM. This gives it 24, of the 30 that Slurm does.
    export OMPI_MCA_hwloc_base_binding_policy=none OMPI_MCA_odls_base_sigkill_timeout=12
fi

# The default of --max-time, which Slurm sets only from 23.02 on. The last 30 s are for requeueing.
end=$(SLURM_TIME_FORMAT=%s squeue --noheader --jobs="$SLURM_JOB_ID" --format=%e | head -n 1)
if [[ $end =~ ^[0-9]+$ ]]; then
    export SLURM_JOB_END_TIME=$((end - 30))
fi

# SIGUSR1 comes to this shell alone. SIGTERM comes to every process, when Slurm itself ends or requeues the job.
warned=false ended_by_slurm=false
trap 'ended_by_slurm=true' TERM
"${launch[@]}" "${OARLOCK:-oarlock}" train "$@" &
launcher=$!
trap 'warned=true; echo "Time is running out: asking the ranks to save"; kill -USR1 "$launcher"' USR1

# A signal ends a wait, so wait until the launcher is gone, and then once more for its status.
while kill -0 "$launcher" 2>/dev/null; do
    wait "$launcher"
done
wait "$launcher"
status=$?

# After a signal, MPICH's launcher may give 0 for 75. A run that really was complete only says so the next time.
if $warned && ((status == 0)); then
    status=75
fi
if ((status == 75)) && ! $ended_by_slurm; then
    echo "Requeueing job $SLURM_JOB_ID"
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
