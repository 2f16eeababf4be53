/* Drains a communicator by polling, so that the caller can still notice a fatal error. */
#include "comm/mpi/drain.h"

void olk_drain_begin(olk_drain *drain) {
    drain->barriers = 0;
    for (int i = 0; i < drain->receive_count; i++)
        if (drain->receives[i] != MPI_REQUEST_NULL)
            MPI_Cancel(&drain->receives[i]);
}

static bool all_finished(MPI_Request *requests, int count) {
    int finished = 1;
    for (int i = 0; i < count && finished; i++) {
        if (requests[i] == MPI_REQUEST_NULL)
            continue;
        if (MPI_Test(&requests[i], &finished, MPI_STATUS_IGNORE) != MPI_SUCCESS)
            return false;
    }
    return finished;
}

/* Returns true once no message is waiting or being received. */
static bool discard_arrivals(olk_drain *drain) {
    while (all_finished(drain->receives, drain->receive_count)) {
        int arrived = 0;
        MPI_Message message;
        MPI_Improbe(MPI_ANY_SOURCE, MPI_ANY_TAG, drain->comm, &arrived, &message, MPI_STATUS_IGNORE);
        if (!arrived)
            return true;
        MPI_Imrecv(drain->scratch, drain->scratch_bytes, MPI_BYTE, &message, &drain->receives[0]);
    }
    return false;
}

olk_result olk_drain_poll(olk_drain *drain) {
    if (drain->barriers < 2 && !discard_arrivals(drain))
        return OLK_PENDING;
    bool passed =
        drain->barriers ? all_finished(&drain->barrier, 1) : all_finished(drain->sends, drain->send_count);
    if (!passed)
        return OLK_PENDING;
    if (drain->barriers == 2)
        return OLK_DONE;
    if (MPI_Ibarrier(drain->comm, &drain->barrier) == MPI_SUCCESS)
        drain->barriers++;
    return OLK_PENDING;
}
