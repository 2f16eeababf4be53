/* Checks that the process's MPI can run a job, and guards a job against an early MPI_Finalize. */
#ifndef OLK_COMM_WORLD_H
#define OLK_COMM_WORLD_H

#include "oarlock/job.h"

/* Fails unless this build's MPI is running, and allows calls from any thread. */
olk_status olk_world_check_running(olk_error *error);

/* Sets the error for a program that uses `other`, an MPI that this build is not compatible with. */
olk_status olk_world_refuse_mpi(const char *other, olk_error *error);

/* Between these two calls, MPI_Finalize stops the job's monitor and fails the job instead of crashing it. */
void olk_world_guard_job(olk_job *job);
void olk_world_unguard_job(olk_job *job);

#endif
