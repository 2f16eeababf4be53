/* Shuts MPI down at exit.
 *
 * Shutdown has two steps. The ranks first wait for each other in a barrier, which may rightly take any time.
 * Only then do they call MPI_Finalize, which has a timeout. */
#include "comm/process/shutdown.h"

#include <mpi.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "comm/process/lifeline.h"
#include "comm/process/process_watch.h"
#include "oarlock/job.h"

static atomic_int open_jobs;
static pid_t owner; /* a forked child inherits the exit handlers, but is not an MPI rank */
static int ranks;
static bool passed_barrier;

void olk_shutdown_count_job(int change) {
    open_jobs += change;
}

/* Over TCP, MPICH 4.0's MPI_Finalize can hang if one rank begins it while another is still in an earlier call
 * (see pmodels/mpich#6596). Ranks leave their last barrier together, so a short pause keeps the two apart. */
static void let_peers_leave_mpi(void) {
#ifdef MPICH
    usleep(50000);
#endif
}

static void finalize(int status) {
    passed_barrier = true;
    olk_lifeline_barrier(status ? status : EXIT_FAILURE);
    olk_process_watch(
        (olk_process_wait){.op = "MPI_Finalize", .cause = OLK_MPI_HANG, .status = status, .is_last = true});
    olk_lifeline_close();
    let_peers_leave_mpi();
    MPI_Finalize();
    olk_process_watch((olk_process_wait){0});
}

static void end_mpi(int status, void *unused) {
    (void)unused;
    if (getpid() != owner)
        return;
    int finalized;
    MPI_Finalized(&finalized);
    if (finalized)
        return;
    /* With a job still open, the other ranks may be anywhere. Exiting without MPI_Finalize makes the launcher
     * end them. */
    if (open_jobs > 0)
        olk_lifeline_halt();
    else
        finalize(status);
}

/* Exit handlers get a timeout only in a program that calls this, since only such a program has said that they
 * have no work left. A single rank needs none, because it keeps nobody waiting. */
void olk_world_end(int status) {
    if (getpid() != owner || olk_process_has_monitor())
        return;
    end_mpi(status, NULL);
    if (ranks == 1)
        return;
    bool is_last = open_jobs == 0;
    if (status == 0 && !is_last)
        status = EXIT_FAILURE;
    olk_process_watch((olk_process_wait){
        .op = "exit", .cause = "an exit handler has not returned", .status = status, .is_last = is_last});
}

/* Runs when the program calls MPI_Finalize itself, because that first deletes MPI_COMM_SELF's attributes. */
static int barrier_before_finalize(MPI_Comm self, int key, void *value, void *unused) {
    (void)self, (void)key, (void)value, (void)unused;
    if (passed_barrier)
        return MPI_SUCCESS;
    const olk_process_wait closing = {.op = "MPI_Finalize", .cause = OLK_MPI_HANG, .status = EXIT_FAILURE};
    olk_process_wait outer = olk_process_watch(closing);
    olk_lifeline_barrier(EXIT_FAILURE);
    olk_process_watch(closing);
    olk_lifeline_close();
    olk_process_watch(outer);
    return MPI_SUCCESS;
}

void olk_shutdown_prepare(void) {
    owner = getpid();
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    int key;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, barrier_before_finalize, &key, NULL);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
    MPI_Comm_free_keyval(&key);
    on_exit(end_mpi, NULL);
}
