/* Helpers for the jobs that `oarlock bench` and `oarlock topo` create to time the hardware or inspect their
 * hosts. Such a job writes no file, and its mesh has one axis. */
#ifndef OLK_TOOLS_CLI_COMMON_BENCHMARK_JOB_H
#define OLK_TOOLS_CLI_COMMON_BENCHMARK_JOB_H

#include "oarlock.h"
#include "tools/cli/command.h"

/* Destroys the job, and reports its error if it has one. Collective. */
exit_status benchmark_job_end(world place, olk_job *job);

/* Returns zeroed memory that the caller frees, or raises the job's error and returns NULL. */
void *benchmark_allocate(olk_job *job, size_t count, size_t size);
void benchmark_raise_no_memory(olk_job *job);

/* Makes an operand for timing matmuls. It is random because hardware draws less power on zeros, which would
 * hide throttling. */
olk_tensor *benchmark_random_matrix(olk_job *job, olk_dtype dtype, int64_t rows, int64_t columns);

/* Waits until this rank's device has finished its work, and returns clock_seconds(). Not collective. */
double benchmark_clock(olk_job *job);

#endif
