/* One rank's training step, on meta. */
#ifndef OLK_SCHEDULER_PLANNER_DRY_RUN_H
#define OLK_SCHEDULER_PLANNER_DRY_RUN_H

#include "scheduler/planner/plan.h"

/* What a stage is made of. Stages that are alike take as long as each other, and the first takes the most
 * memory. */
typedef struct olk_stage_outline {
    int blocks;
    double cost;
} olk_stage_outline;

typedef struct olk_stage_times {
    double forward, backward; /* of a micro-batch in the middle of a step */
    double p2p;               /* with one neighbour, once both are there */
    double once;              /* the rest of the step */
} olk_stage_times;

typedef struct olk_rehearsal {
    olk_memory_info memory; /* its peak is only a part of the step's, if that is over the hardware's memory */
    olk_stage_times times;
} olk_rehearsal;

/* Acts as a stage's first rank, which has the largest share of everything, for as many micro-batches as it
 * takes to reach a steady state. The clocks start from `cost_model`. Unless `outlines` is NULL, sets one for
 * each stage. */
olk_status olk_rehearse(const olk_plan *plan, const olk_planned_layout *layout, int stage,
                        olk_cost_model cost_model, olk_rehearsal *result, olk_stage_outline *outlines,
                        olk_error *error);

/* Makes the model once, to set the plan's `blocks` and `least_bytes`. */
olk_status olk_size_up_model(olk_plan *plan, olk_error *error);

/* The most rows that a data rank has, with this many ranks along the other two axes. */
int64_t olk_largest_share(const olk_plan *plan, const olk_planned_layout *layout);

#endif
