/* A dry run: one rank's real training step on the meta device, which counts memory and computes nothing,
 * while a cost model adds up the time that each kernel and transfer would take. */
#ifndef OLK_SCHEDULER_PLANNER_DRY_RUN_H
#define OLK_SCHEDULER_PLANNER_DRY_RUN_H

#include "scheduler/planner/plan.h"

/* What a pipeline stage is made of. Stages that are alike take equally long, and the earliest of them needs
 * the most memory, because it has the most micro-batches in flight. */
typedef struct olk_stage_summary {
    int blocks;
    double cost;
} olk_stage_summary;

/* In seconds. */
typedef struct olk_stage_times {
    double forward, backward; /* of a micro-batch in the middle of a step */
    double p2p;               /* a send and receive with one neighbour, once both are ready */
    double once;              /* the rest of the step, such as the update */
} olk_stage_times;

typedef struct olk_dry_run_result {
    olk_memory_info memory; /* a run stops once it exceeds the hardware's memory, so the peak may be higher */
    olk_stage_times times;
} olk_dry_run_result;

/* Acts as a stage's first rank, which has the largest shard of everything, for as many micro-batches as it
 * takes to reach a steady state. The clocks start from `cost_model`. Unless `summaries` is NULL, it fills one
 * for each stage. */
olk_status olk_dry_run(const olk_plan *plan, olk_parallel_config config, int stage, olk_cost_model cost_model,
                       olk_dry_run_result *result, olk_stage_summary *summaries, olk_error *error);

/* Makes the model once, to set the plan's `blocks` and `least_bytes`. */
olk_status olk_plan_inspect_model(olk_plan *plan, olk_error *error);

/* The most samples that a data-parallel rank has in a step. */
int64_t olk_largest_share(const olk_plan *plan, olk_parallel_config config);

#endif
