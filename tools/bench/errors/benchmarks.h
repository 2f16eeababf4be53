/* The two parts of bench_errors. Each is collective, prints on rank 0 and returns the job's status. */
#ifndef OLK_TOOLS_BENCH_ERRORS_BENCHMARKS_H
#define OLK_TOOLS_BENCH_ERRORS_BENCHMARKS_H

#include "oarlock.h"

typedef struct workload {
    olk_job *job;
    olk_model *model;
    olk_optimizer *optimizer;
    int64_t vocabulary;
    int batch_size, seq_len; /* of a step, over all ranks */
    int rounds;              /* errors or steps to time */
    bool prints;
} workload;

/* How long an error takes to be settled on every rank, and recovery to end. */
olk_status bench_recovery(const workload *work);

/* What the checks cost in a step that has no error. */
olk_status bench_overhead(const workload *work);

#endif
