/* Embedded mode: a job that runs on the calling program's MPI communicator, and may share its hosts with
 * processes that it cannot talk to. */
#ifndef OLK_COMM_EMBEDDED_H
#define OLK_COMM_EMBEDDED_H

#include <mpi.h>

#include "runtime/core/call.h"

/* Each of these converts the caller's handle to a communicator, and checks that a job can run on it. They are
 * not collective. */
olk_status olk_embedded_read_comm(const char *family, const void *callers, MPI_Comm *comm, olk_error *error);
olk_status olk_embedded_read_fortran(int handle, MPI_Comm *comm, olk_error *error);

/* The processes that share this host, and this one's index among them. For an embedded job they are all that
 * the launcher started here, if the launcher says how many. Otherwise they are the job's own ranks. */
typedef struct olk_neighbours {
    int index, count;
} olk_neighbours;
olk_neighbours olk_host_neighbours(const olk_job *job);

/* Chooses an embedded job's GPU among the `gpus` that this rank sees: the one that the program has made
 * current, or else the one given by the process's index on its host. A result of -1, which all of the host's
 * ranks then get, leaves the choice to the usual affinity rules. Collective over the host's ranks. */
int olk_embedded_choose_gpu(const olk_call *call, const olk_device_table *table, int gpus);

#endif
