/* How long a step takes, from how long each stage's actions do. */
#ifndef OLK_SCHEDULER_PLANNER_PIPELINE_TIME_H
#define OLK_SCHEDULER_PLANNER_PIPELINE_TIME_H

#include "scheduler/planner/dry_run.h"

/* Simulates the stages' real 1F1B schedules, which includes the pipeline's bubble. `micro_batches` is a
 * fraction if the last one is short. */
olk_status olk_pipeline_seconds(const olk_stage_times *times, int stages, double micro_batches,
                                double *seconds, olk_error *error);

#endif
