/* Embedded mode: jobs inside a program that already uses MPI. oarlock.h leaves this header out, since it
 * alone needs MPI's.
 *
 * An embedded job neither starts nor finalizes MPI and installs no signal handler, and each call leaves the
 * affinity, OpenMP's settings, the environment and the current CUDA device as it found them. Its `timeout`
 * option is INFINITY by default, since a solver may keep a rank for long; heartbeats still find a rank that
 * is lost. docs/guides/embedded-mode.md says how it shares a host with the rest of the program. */
#ifndef OARLOCK_MPI_H
#define OARLOCK_MPI_H

#include <mpi.h>

#include "oarlock/job.h"

/* MPIs of one family agree on what a handle is. Intel MPI, MVAPICH and Cray's are of MPICH's. */
#if defined(MPI_ABI_VERSION)
#define OLK_MPI_FAMILY "the standard MPI ABI"
#elif defined(OPEN_MPI)
#define OLK_MPI_FAMILY "Open MPI"
#elif defined(MPICH_VERSION)
#define OLK_MPI_FAMILY "MPICH"
#else
#define OLK_MPI_FAMILY "an unknown MPI"
#endif

/* What olk_job_create_on calls. `comm` points to an MPI_Comm, which is read only if `family` is the
 * OLK_MPI_FAMILY that the library was built with. Collective. */
OLK_API olk_job *olk_job_create_on_family(const char *family, const void *comm,
                                          const olk_job_options *options, olk_error *error);

/* As olk_job_create, for the ranks of an intracommunicator, in its order. The job talks on duplicates, so
 * `comm` stays the caller's to use or free. MPI must be running with MPI_THREAD_MULTIPLE, and be of the
 * family that the library was built with. The caller destroys the job, before MPI_Finalize. Collective over
 * `comm`, as are the job's collective calls. */
static inline olk_job *olk_job_create_on(MPI_Comm comm, const olk_job_options *options, olk_error *error) {
    return olk_job_create_on_family(OLK_MPI_FAMILY, &comm, options, error);
}

/* The same for a Fortran handle: an INTEGER, the MPI_VAL of a TYPE(MPI_Comm), or what mpi4py's py2f gives.
 * Collective. */
OLK_API olk_job *olk_job_create_on_fortran(int comm, const olk_job_options *options, olk_error *error);

#endif
