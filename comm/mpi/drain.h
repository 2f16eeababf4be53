/* Empties an MPI communicator of the messages that an interrupted exchange left behind, so that it can be
 * used again.
 *
 * A receive can be cancelled, but a send can only be received. Each rank therefore discards whatever arrives,
 * and enters a barrier once its own sends, which must all be in synchronous mode, have completed. When that
 * barrier completes, nothing is in flight. A second barrier holds new messages back until every rank has
 * stopped discarding. */
#ifndef OLK_COMM_MPI_DRAIN_H
#define OLK_COMM_MPI_DRAIN_H

#include <mpi.h>

#include "runtime/device/device.h"

typedef struct olk_drain {
    MPI_Comm comm;
    MPI_Request *sends, *receives; /* there is at least one receive; all end as MPI_REQUEST_NULL */
    int send_count, receive_count;
    void *scratch; /* has room for the largest message */
    int scratch_bytes;

    int barriers; /* how many have been entered */
    MPI_Request barrier;
} olk_drain;

/* The caller fills in the first seven members. Collective. */
void olk_drain_begin(olk_drain *drain);

/* Never waits. MPI's errors are ignored here: they mean a lost peer, which the monitor reports. */
olk_result olk_drain_poll(olk_drain *drain);

#endif
