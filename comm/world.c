/* Starts MPI in this process, or checks the MPI that the program started. */
#include "comm/world.h"

#include <mpi.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "comm/comm.h"
#include "comm/process/launcher.h"
#include "comm/process/lifeline.h"
#include "comm/process/process_watch.h"
#include "comm/process/shutdown.h"
#include "oarlock/mpi.h"

static atomic_bool started_here;

/* Checks a world of one rank. A process that is started by another MPI's launcher ignores that launcher, and
 * every task then believes that it is the whole job. */
static olk_status check_launcher(int *rank, olk_error *error) {
    olk_launch told = olk_launch_find();
    if (told.tasks == 1)
        return OLK_OK;
    char library[MPI_MAX_LIBRARY_VERSION_STRING];
    int length;
    MPI_Get_library_version(library, &length);
    *rank = told.task;
    return olk_error_set(error, OLK_ERROR_ARGUMENT,
                         "%s started %d tasks, but MPI sees one rank. Use the mpirun that came with this "
                         "build's MPI (%.*s), or srun --mpi=pmix",
                         told.launcher, told.tasks, (int)strcspn(library, ",\n"), library);
}

olk_status olk_world_refuse_mpi(const char *other, olk_error *error) {
    return olk_error_set(error, OLK_ERROR_UNSUPPORTED,
                         "the program uses %.*s, and this Oarlock was built for " OLK_MPI_FAMILY
                         "; build both with one MPI (CMake's MPI_HOME chooses Oarlock's)",
                         (int)strcspn(other, ",\n"), other);
}

/* If the program links another MPI, the loader binds this library to that MPI too, and the first call that
 * takes a handle would crash. Asking for the version takes no handle. */
static olk_status check_library(olk_error *error) {
#ifndef MPI_ABI_VERSION
    char version[8192]; /* MPICH's MPI_MAX_LIBRARY_VERSION_STRING, which is the greatest */
    _Static_assert(sizeof version >= MPI_MAX_LIBRARY_VERSION_STRING, "the version must fit");
    int length;
    MPI_Get_library_version(version, &length);
    bool runs_open_mpi = strstr(version, "Open MPI") != NULL;
    bool built_for_open_mpi = strstr(OLK_MPI_FAMILY, "Open MPI") != NULL;
    if (runs_open_mpi != built_for_open_mpi)
        return olk_world_refuse_mpi(version, error);
#endif
    int finalized;
    MPI_Finalized(&finalized);
    if (finalized)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "MPI has been finalized, and cannot start again");
    return OLK_OK;
}

#define LINE_TO_USE "MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided)"

/* The monitor's thread calls MPI at the same time as the job's thread. */
static olk_status check_thread_level(olk_error *error) {
    int level;
    MPI_Query_thread(&level);
    if (level >= MPI_THREAD_MULTIPLE)
        return OLK_OK;
    const char *granted = "SINGLE";
    if (level == MPI_THREAD_SERIALIZED)
        granted = "SERIALIZED";
    else if (level == MPI_THREAD_FUNNELED)
        granted = "FUNNELED";
    return olk_error_set(
        error, OLK_ERROR_UNSUPPORTED,
        "Oarlock needs MPI_THREAD_MULTIPLE, and MPI grants only MPI_THREAD_%s. %s set "
        "MV2_ENABLE_AFFINITY=0 for MVAPICH2 or MPICH_MAX_THREAD_SAFETY=multiple for Cray MPICH, "
        "or use an MPI that was built for threads",
        granted, started_here ? "To get it," : "Start it with " LINE_TO_USE "; if it grants no more,");
}

olk_status olk_world_check_running(olk_error *error) {
    olk_status status = check_library(error);
    if (status != OLK_OK)
        return status;
    int initialized;
    MPI_Initialized(&initialized);
    if (!initialized)
        return olk_error_set(error, OLK_ERROR_ARGUMENT,
                             "this build's MPI, " OLK_MPI_FAMILY
                             ", is not running: start it with " LINE_TO_USE);
    return check_thread_level(error);
}

static olk_status initialize(olk_error *error) {
    olk_launch told = olk_launch_find();
    int level, rank, ranks, code = olk_process_watch_start(told.task, told.tasks);
    if (code != 0)
        return olk_error_set(error, OLK_ERROR_BACKEND, "cannot start a thread: %s", strerror(code));
    olk_process_watch((olk_process_wait){
        .op = "MPI_Init_thread",
        .cause = "a rank is frozen, has exited or has not started, or the hosts cannot reach each other",
        .status = 1,
        .is_start = true});
    code = MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &level);
    olk_process_watch((olk_process_wait){0});
    if (code != MPI_SUCCESS)
        return olk_error_set(error, OLK_ERROR_BACKEND, "MPI_Init_thread failed");
    started_here = true;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    olk_process_watch_start(rank, ranks);
    olk_shutdown_prepare();
    return level >= MPI_THREAD_MULTIPLE ? olk_lifeline_open(error) : OLK_OK;
}

static olk_status start_mpi(olk_error *error) {
    olk_status status = check_library(error);
    if (status != OLK_OK)
        return status;
    int initialized;
    MPI_Initialized(&initialized);
    if (!initialized)
        status = initialize(error);
    return status == OLK_OK ? olk_world_check_running(error) : status;
}

/* MPI_Finalize first deletes MPI_COMM_SELF's attributes, while MPI still works. */
static int stop_before_finalize(MPI_Comm self, int key, void *its_job, void *unused) {
    (void)self, (void)key, (void)unused;
    olk_job *job = its_job;
    olk_comm *comm = job->comm;
    if (!comm->guarded)
        return MPI_SUCCESS;
    olk_monitor_halt(comm->monitor);
    job->peers->progress(job);
    comm->halted_monitor = comm->monitor;
    comm->monitor = NULL;
    olk_error error;
    olk_error_set(&error, OLK_ERROR_ARGUMENT,
                  "MPI was finalized with the job open; olk_job_destroy comes first");
    error.fatal = true;
    olk_fail_with(&(olk_call){.job = job, .origin = {.op = "MPI_Finalize"}}, &error);
    job->error_agreed = true;
    return MPI_SUCCESS;
}

void olk_world_guard_job(olk_job *job) {
    olk_comm *comm = job->comm;
    if (MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, stop_before_finalize, &comm->guard, NULL) ==
        MPI_SUCCESS)
        comm->guarded = MPI_Comm_set_attr(MPI_COMM_SELF, comm->guard, job) == MPI_SUCCESS;
}

void olk_world_unguard_job(olk_job *job) {
    olk_comm *comm = job->comm;
    if (!comm->guarded)
        return;
    comm->guarded = false;
    MPI_Comm_delete_attr(MPI_COMM_SELF, comm->guard);
    MPI_Comm_free_keyval(&comm->guard);
}

olk_status olk_world_start(int *rank, int *ranks, olk_error *error) {
    int my_rank = 0, size = 1;
    olk_status status = start_mpi(error);
    if (status == OLK_OK) {
        MPI_Comm_rank(MPI_COMM_WORLD, &my_rank);
        MPI_Comm_size(MPI_COMM_WORLD, &size);
        if (size == 1)
            status = check_launcher(&my_rank, error);
    }
    if (rank)
        *rank = my_rank;
    if (ranks)
        *ranks = size;
    return status;
}

olk_result olk_mpi_result(olk_device *device, int code, const char *function) {
    if (code == MPI_SUCCESS)
        return OLK_DONE;
    char text[MPI_MAX_ERROR_STRING] = "";
    int length;
    MPI_Error_string(code, text, &length);
    device->error =
        (olk_device_error){.kind = OLK_ERROR_BACKEND, .stage = OLK_STAGE_COLLECTIVE, .code = code};
    snprintf(device->error.text, sizeof device->error.text, "%s: %.200s", function, text);
    return OLK_FAILED;
}
