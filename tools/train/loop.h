/* The steps of a run, the validations between them, and the save that ends it. */
#ifndef OLK_TOOLS_TRAIN_LOOP_H
#define OLK_TOOLS_TRAIN_LOOP_H

#include "tools/train/session.h"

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
bool loop_run(const train_session *session, const train_plan *plan, train_output *output,
              train_result *result);

#define MOST_TRIAL_STEPS 100

typedef struct trial {
    train_result result;
    int count; /* of the steps that were taken or skipped */
    olk_step_info steps[MOST_TRIAL_STEPS];
} trial;

/* The same for a trial's plan. It writes nothing, and checks the replicas after each step. */
bool loop_try(const train_session *session, const train_plan *plan, trial *record);

#endif
