/* Checks an embedded job's communicator, and finds the other processes on its host from the launcher's
 * environment variables. */
#include "comm/embedded.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "comm/comm.h"
#include "comm/world.h"
#include "oarlock/mpi.h"
#include "runtime/core/arithmetic.h"

static olk_status check_comm(MPI_Comm comm, olk_error *error) {
    /* Zero is a handle in no MPI. It is a variable that was never set, or what Open MPI makes of a bad
     * Fortran handle. */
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

olk_status olk_embedded_read_comm(const char *family, const void *callers, MPI_Comm *comm, olk_error *error) {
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

olk_status olk_embedded_read_fortran(int handle, MPI_Comm *comm, olk_error *error) {
    olk_status status = olk_world_check_running(error);
    if (status != OLK_OK)
        return status;
    *comm = MPI_Comm_f2c(handle);
    return check_comm(*comm, error);
}

/* Returns the variable's value, or -1 unless it holds a number from 0. */
static int number_in(const char *variable) {
    const char *text = getenv(variable);
    if (!text)
        return -1;
    char *end;
    long number = strtol(text, &end, 10);
    bool is_valid = end != text && *end == '\0' && number >= 0 && number <= INT_MAX;
    return is_valid ? (int)number : -1;
}

/* Returns how many tasks Slurm started on this host, or -1. Slurm lists every host's count, as in
 * "2(x3),1". */
static int slurm_tasks_here(void) {
    char *list = getenv("SLURM_STEP_TASKS_PER_NODE");
    for (long hosts_before = number_in("SLURM_NODEID"); list && hosts_before >= 0; list++) {
        long tasks = strtol(list, &list, 10);
        long hosts = strncmp(list, "(x", 2) == 0 ? strtol(list + 2, &list, 10) : 1;
        if (hosts > hosts_before)
            return tasks > 0 && tasks <= INT_MAX ? (int)tasks : -1;
        hosts_before -= olk_max_i64(hosts, 0);
        list = strchr(list, ',');
        if (!list)
            break;
    }
    return -1;
}

olk_neighbours olk_host_neighbours(const olk_job *job) {
    olk_neighbours own = {job->rank[OLK_GROUP_HOST], job->ranks[OLK_GROUP_HOST]};
    if (!job->embedded)
        return own;
    /* Slurm comes last, because under mpirun its variables describe mpirun's daemons. */
    const olk_neighbours told[] = {
        {number_in("OMPI_COMM_WORLD_LOCAL_RANK"), number_in("OMPI_COMM_WORLD_LOCAL_SIZE")},
        {number_in("MPI_LOCALRANKID"), number_in("MPI_LOCALNRANKS")},
        {number_in("SLURM_LOCALID"), slurm_tasks_here()},
    };
    for (int i = 0; i < COUNT_OF(told); i++)
        if (told[i].index >= 0 && told[i].index < told[i].count)
            return told[i].count > own.count ? told[i] : own;
    return own;
}

/* CUDA reports GPU 0 for a thread that never chose one, so only another number on some rank shows that the
 * program made a choice. */
int olk_embedded_choose_gpu(const olk_call *call, const olk_device_table *table, int gpus) {
    olk_job *job = call->job;
    if (!job->embedded || gpus == 0 || !olk_ok(call))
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
