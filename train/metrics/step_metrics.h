/* A step's line of metrics.jsonl: its loss, its speed, where its time went, and the hardware. */
#ifndef OLK_TRAIN_METRICS_STEP_METRICS_H
#define OLK_TRAIN_METRICS_STEP_METRICS_H

#include "train/run.h"

typedef struct step_metrics {
    olk_job *job;
    const train_run *run;
    json_t *waited; /* each rank's seconds, since a line last had them */
    int steps_waited;
    bool has_described_hardware;
} step_metrics;

/* A new object for the step that has just ended. Both are local. */
json_t *step_metrics_line(step_metrics *metrics, const olk_step_info *info, double lr, double tokens_per_s);
void step_metrics_end(step_metrics *metrics);

#endif
