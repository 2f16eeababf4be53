#include "comm/guest.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "comm/comm.h"
#include "comm/world.h"
#include "oarlock/mpi.h"

static olk_status check_comm(MPI_Comm comm, olk_error *error) {
    /* Zero is no family's handle: it is a variable that was never set, or Open MPI's word for a bad number.
     */
    if (!comm)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "the communicator is not one that MPI made");
    if (comm == MPI_COMM_NULL)
        return olk_error_set(error, OLK_ERROR_ARGUMENT,
                             "the communicator is MPI_COMM_NULL; a process that is in none of the job's "
                             "ranks does not create it");
    int is_inter;
    if (MPI_Comm_test_inter(comm, &is_inter) != MPI_SUCCESS)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "the communicator is not one that MPI knows");
    if (is_inter)
        return olk_error_set(error, OLK_ERROR_ARGUMENT,
                             "the communicator joins two groups; MPI_Intercomm_merge makes one of them");
    return OLK_OK;
}

olk_status olk_guest_read_comm(const char *family, const void *callers, MPI_Comm *comm, olk_error *error) {
    if (!family || !callers)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "%s is NULL", family ? "comm" : "family");
    if (strcmp(family, OLK_MPI_FAMILY) != 0)
        return olk_world_refuse_mpi(family, error);
    olk_status status = olk_world_check_running(error);
    if (status != OLK_OK)
        return status;
    *comm = *(const MPI_Comm *)callers;
    return check_comm(*comm, error);
}

olk_status olk_guest_read_fortran(int handle, MPI_Comm *comm, olk_error *error) {
    olk_status status = olk_world_check_running(error);
    if (status != OLK_OK)
        return status;
    *comm = MPI_Comm_f2c(handle);
    return check_comm(*comm, error);
}

/* -1 unless the variable holds a number from 0. */
static int number_in(const char *variable) {
    const char *text = getenv(variable);
    char *end;
    long number = text ? strtol(text, &end, 10) : -1;
    return number < 0 || number > INT_MAX || end == text || *end ? -1 : (int)number;
}

/* Slurm lists every host's tasks, as in "2(x3),1". */
static int slurm_tasks_here(void) {
    char *list = getenv("SLURM_STEP_TASKS_PER_NODE");
    for (long hosts_before = number_in("SLURM_NODEID"); list && hosts_before >= 0; list++) {
        long tasks = strtol(list, &list, 10);
        long hosts = strncmp(list, "(x", 2) == 0 ? strtol(list + 2, &list, 10) : 1;
        if (hosts > hosts_before)
            return tasks > 0 && tasks <= INT_MAX ? (int)tasks : -1;
        hosts_before -= hosts > 0 ? hosts : 0;
        if (!(list = strchr(list, ',')))
            break;
    }
    return -1;
}

olk_neighbours olk_host_neighbours(const olk_job *job) {
    olk_neighbours own = {job->rank[OLK_GROUP_HOST], job->ranks[OLK_GROUP_HOST]};
    if (!job->guest)
        return own;
    /* Slurm comes last: under an mpirun, its variables describe that launcher's daemons. */
    const olk_neighbours told[] = {
        {number_in("OMPI_COMM_WORLD_LOCAL_RANK"), number_in("OMPI_COMM_WORLD_LOCAL_SIZE")},
        {number_in("MPI_LOCALRANKID"), number_in("MPI_LOCALNRANKS")},
        {number_in("SLURM_LOCALID"), slurm_tasks_here()},
    };
    for (size_t i = 0; i < sizeof told / sizeof *told; i++)
        if (told[i].index >= 0 && told[i].index < told[i].count)
            return told[i].count > own.count ? told[i] : own;
    return own;
}

/* CUDA reports GPU 0 for a thread that never chose, so only another number on some rank shows a choice. */
int olk_guest_choose_gpu(const olk_call *call, const olk_device_table *table, int gpus) {
    olk_job *job = call->job;
    if (!job->guest || gpus == 0 || !olk_ok(call))
        return -1;
    enum {
        CHOSE,
        HAVE_NEIGHBOURS,
        USERS,
        MOST_GPUS = 64
    };
    olk_neighbours neighbours = olk_host_neighbours(job);
    int current = 0, by_place = neighbours.index % gpus;
    olk_check(call, table->current(&job->device, &current));
    int32_t ranks_that[USERS + MOST_GPUS] = {
        [CHOSE] = current != 0, [HAVE_NEIGHBOURS] = neighbours.count > job->ranks[OLK_GROUP_HOST]};
    ranks_that[USERS + by_place % MOST_GPUS] = 1;
    olk_host_reduce(call, OLK_GROUP_HOST, ranks_that, OLK_I32, USERS + MOST_GPUS, OLK_SUM);
    if (ranks_that[CHOSE])
        return current;
    for (int gpu = 0; gpu < MOST_GPUS; gpu++)
        if (ranks_that[USERS + gpu] > 1)
            return -1;
    return ranks_that[HAVE_NEIGHBOURS] ? by_place : -1;
}
