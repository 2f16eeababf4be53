/* The steps of a run, the validations between them, and the save that ends it. */
#ifndef OLK_TOOLS_TRAIN_LOOP_H
#define OLK_TOOLS_TRAIN_LOOP_H

#include "tools/train/output.h"

typedef struct train_result {
    int64_t updates; /* steps that were not skipped */
    double loss;     /* of the last of them */
    double val_loss; /* after the last step, if there is validation data */
    double seconds;
    int64_t peak_bytes;
    olk_error error; /* what ended the run, if it failed */
} train_result;

/* Takes all of the plan's steps and saves the model, with progress and metrics, recovering where it can.
 * Returns whether it came to the end, the same on every rank. Collective. */
bool loop_run(olk_job *job, olk_lm *lm, olk_optimizer *optimizer, const train_plan *plan,
              train_output *output, train_result *result);

#endif
