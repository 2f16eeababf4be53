/* A run's step, as the planner takes it. */
#ifndef OLK_TOOLS_CLI_TRAIN_WORKLOAD_H
#define OLK_TOOLS_CLI_TRAIN_WORKLOAD_H

#include "tools/cli/train/plan.h"

/* `options` points into it, so it is never copied. */
typedef struct workload {
    olk_plan_options options;
    olk_hardware hardware;
    olk_batch batch;
    olk_optimizer_options optimizer;
    const train_plan *plan;
    olk_lm *lm;
} workload;

/* Holds fixed what the command line gave of the layout. The plan's dtype must be resolved. */
void workload_describe(workload *step, const train_plan *plan, const olk_hardware *hardware, int ranks);

/* For a job on one host. More ranks could join it there, so the advice on how many would fit may count on
 * tensor groups. */
void workload_leave_room_on_host(olk_hardware *hardware);

/* As in "--tp 2 --pp 1 --zero 3 --recompute --micro-batch 4". */
long_text workload_layout_flags(const olk_planned_layout *layout);

/* For a plan with no layouts: as in "it would fit 16 ranks with as much memory each". */
olk_status workload_say_ranks_needed(const olk_plan *plan, int *ranks, long_text *to, olk_error *error);

/* The layout in this place, from 0: the fastest first, but those that leave tensor ranks without attention
 * heads after all others. Its peak is 0 if there is none. */
olk_planned_layout workload_ranked_layout(const workload *step, const olk_plan *plan, int place);

void gpu_warn_if_unknown(const olk_hardware *hardware);

#endif
