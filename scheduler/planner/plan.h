/* A plan, as the planner's files share it.
 *
 * search.c tries each parallel configuration that the options allow. estimate.c judges one by a dry run of
 * each pipeline stage on the meta device (dry_run.c), and combines the stages' times (pipeline_time.c). */
#ifndef OLK_SCHEDULER_PLANNER_PLAN_H
#define OLK_SCHEDULER_PLANNER_PLAN_H

#include "ops/kernels/kernels.h"
#include "runtime/trace/cost_model.h"
#include "scheduler/planner/parallel_config.h"

/* A configuration, and what olk_estimate has found for it. */
typedef struct olk_candidate_layout {
    olk_parallel_config config;
    int64_t peak_bytes; /* on the rank that needs the most */
    olk_memory_split split;
    double step_seconds;
} olk_candidate_layout;

struct olk_plan {
    olk_plan_options options;
    olk_parallel_config request; /* what the options hold fixed; the rest is OLK_PLAN_ANY */
    olk_hardware hardware;
    olk_batch batch;
    const olk_kernel_table *kernels; /* whose scratch memory counts; NULL for cpu's */
    int blocks;                      /* of the model */
    int64_t least_bytes;             /* that the ranks keep between them, in any layout */
    olk_candidate_layout *layouts;   /* those that fit */
    int count;
};

#endif
