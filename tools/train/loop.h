/* The steps of a run, and the validations between them. */
#ifndef OLK_TOOLS_TRAIN_LOOP_H
#define OLK_TOOLS_TRAIN_LOOP_H

#include "tools/train/output.h"

typedef struct train_result {
    int64_t updates; /* steps that were not skipped */
    double loss;     /* of the last of them */
    double val_loss; /* after the last step, if there is validation data */
    double seconds;
    int64_t peak_bytes;
} train_result;

/* Takes all of the plan's steps, with progress and metrics. Returns the job's status. Collective. */
olk_status loop_run(olk_job *job, olk_model *model, olk_optimizer *optimizer, const train_plan *plan,
                    train_output *output, train_result *result);

#endif
