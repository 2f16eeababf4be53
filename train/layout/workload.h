/* A run's step, as the planner takes it. */
#ifndef OLK_TRAIN_LAYOUT_WORKLOAD_H
#define OLK_TRAIN_LAYOUT_WORKLOAD_H

#include "train/run.h"

/* `options` points into it, so it is never copied. */
typedef struct workload {
    const train_run *run;
    olk_plan_options options;
    olk_hardware hardware;
    olk_batch batch;
    olk_optimizer_options optimizer;
} workload;

/* Fixes what the caller gave of the layout, and leaves the rest to the planner. The dtype must be resolved.
 */
void workload_describe(workload *step, const train_run *run, const olk_hardware *hardware, int ranks);

/* For a job on one host. More ranks could join it there, so the advice on how many would fit may count on
 * tensor parallelism. */
void workload_leave_room_on_host(olk_hardware *hardware);

/* Says that a plan for a GPU with no data sheet rests on assumed rates. */
void workload_note_unknown_gpu(const olk_hardware *hardware);

/* For a plan with no layouts: as in "16 ranks with as much memory each would do". */
olk_status workload_say_ranks_needed(const olk_plan *plan, int *ranks, long_text *to, olk_error *error);

/* The layout in this place, from 0. The fastest is first, but those that leave tensor-parallel ranks without
 * attention heads come after all others. Its peak is 0 if there is none. */
olk_planned_layout workload_ranked_layout(const workload *step, const olk_plan *plan, int place);

#endif
