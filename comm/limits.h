/* How long a rank waits for each thing. All follow from the job's timeout, and docs/guides/errors.md lists
 * them. */
#ifndef OLK_COMM_LIMITS_H
#define OLK_COMM_LIMITS_H

#include "oarlock/error.h"

/* In seconds. */
typedef struct olk_limits {
    double silence;   /* of a rank that is alive, while another waits for it */
    double heartbeat; /* the same, but never infinite */
    double io;        /* for one file call */
    double mpi_start; /* for all ranks to start MPI */
    double mpi;       /* for MPI's other calls and its end; never infinite by default */
    double connect;   /* for NCCL to start */
} olk_limits;

/* A `timeout` of 0 means the default. A variable of the environment that olk_limits_check refuses is ignored.
 */
olk_limits olk_limits_for(double timeout, int ranks);

olk_status olk_limits_check(olk_error *error);

#endif
