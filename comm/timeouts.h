/* How long a rank waits for each thing. All of these timeouts derive from the job's, and
 * docs/reference/errors.md lists them. */
#ifndef OLK_COMM_TIMEOUTS_H
#define OLK_COMM_TIMEOUTS_H

#include "oarlock/error.h"

/* All are in seconds. */
typedef struct olk_timeouts {
    double silence;   /* for a live rank that makes no progress while another waits for it */
    double heartbeat; /* for a rank's heartbeat; the same as `silence`, but never infinite */
    double io;        /* for one file call */
    double mpi_start; /* for all ranks to start MPI */
    double mpi;       /* for MPI's other calls and its end; never infinite by default */
    double connect;   /* for NCCL to start */
} olk_timeouts;

/* A `timeout` of 0 means the default. Environment variables override single timeouts, and an invalid one is
 * ignored here. */
olk_timeouts olk_timeouts_for(double timeout, int ranks);

/* Fails if one of those environment variables is invalid. */
olk_status olk_timeouts_check(olk_error *error);

#endif
