/* A job that exists to be timed or to look at its hosts. It writes no file, and has one axis. */
#ifndef OLK_TOOLS_CLI_COMMON_TRIAL_JOB_H
#define OLK_TOOLS_CLI_COMMON_TRIAL_JOB_H

#include "oarlock.h"
#include "tools/cli/command.h"

/* Reports why a job could not be made, or how it ended, and returns the status. A fatal error ends the
 * process. */
exit_status trial_refused(world place, const olk_error *error);
exit_status trial_failed(world place, const olk_error *error);

/* Destroys the job, and reports its error if it has one. Collective. */
exit_status trial_end(world place, olk_job *job);

/* Zeroed memory that the caller frees, or NULL with the job's error. */
void *trial_allocate(olk_job *job, size_t count, size_t size);
void trial_raise_no_memory(olk_job *job);

/* To time products with: hardware draws less power for zeros, and so would not show that it throttles. */
olk_tensor *trial_random_matrix(olk_job *job, olk_dtype dtype, int64_t rows, int64_t columns);

/* The time, on the clock of clock_seconds, once this rank's device has finished its work. Local. */
double trial_clock(olk_job *job);

#endif
