/* What the tests of errors share. The ranks compare notes over MPI itself, which works whatever state a job
 * is in. */
#ifndef OLK_TESTS_JOB_ERRORS_HARNESS_H
#define OLK_TESTS_JOB_ERRORS_HARNESS_H

#include "tests/scheduler/layouts/layout.h"
#include "tests/sim/probe.h"

/* Short, but enough for a rank to start its job on a busy machine, or to open a real GPU. */
double short_timeout(void);

/* For a function that the library calls in place of MPI's, by the profiling interface. */
#define REPLACES_MPI __attribute__((visibility("default")))

extern int rank, ranks;
extern const olk_sim_probe *simulator; /* NULL on other devices */

/* Whether tests repeat their errors only a few times: on a real GPU, each recovery starts NCCL anew. */
extern bool brief;

void harness_start(void);
void sleep_for(double seconds);

/* Sleeps outside the library until every rank has come here. */
void meet(void);
int sum_over_ranks(int value);
bool is_same_everywhere(const void *data, size_t bytes);

/* Sets a variable for one olk_job_create. A NULL value leaves it as it is. */
olk_job *create_with_variable(const char *name, const char *value, const olk_job_options *options,
                              olk_error *error);
/* A job with the mesh of the layout under test, under this OARLOCK_FAULT. */
olk_job *create_with_faults(const char *faults);

/* Fails an allocation with OLK_ERROR_OUT_OF_MEMORY. Unlike olk_raise, it does not wait for the others. */
void run_out_of_memory(olk_job *job);
olk_status raise_own_error(olk_job *job);

/* Fails unless the error is recoverable, has this kind and text, and is the same bytes on every rank. */
#define assert_shared(error, kind, text) check_shared(error, kind, text, __FILE__, __LINE__)
void check_shared(const olk_error *error, olk_status kind, const char *text, const char *file, int line);

/* Recovers, checks that a collective then gives the right sum, and returns the next step. */
int64_t recover_and_check(olk_job *job);

#endif
