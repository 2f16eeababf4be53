/* What a run records of its speed and its hardware, and its --trace. */
#ifndef OLK_TOOLS_CLI_TRAIN_OBSERVER_H
#define OLK_TOOLS_CLI_TRAIN_OBSERVER_H

#include "tools/cli/train/plan.h"

typedef struct observer {
    olk_job *job;
    const train_plan *plan;
    json_t *waited; /* each rank's seconds, since a line last had them */
    int steps_waited;
    bool has_described;
} observer;

/* Adds the last step's times to its line. Local. */
void observer_describe_step(observer *watch, int64_t step, json_t *line);
void observer_end(observer *watch);

/* A model's floating-point operations for a token, forward and backward. */
double observer_flops_per_token(const train_plan *plan);

/* These are collective. A failure is the job's. */

/* A new array of each rank's host, or NULL. */
json_t *observer_list_hosts(olk_job *job);

/* These do nothing without --trace. One that could not be written to its end is only worth a warning. */
olk_status observer_start_trace(olk_job *job, const train_plan *plan);
void observer_stop_trace(olk_job *job, const train_plan *plan);

#endif
