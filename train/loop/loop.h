/* The steps of a run, the validations between them, and its saves. */
#ifndef OLK_TOOLS_CLI_TRAIN_LOOP_H
#define OLK_TOOLS_CLI_TRAIN_LOOP_H

#include "tools/cli/train/saver.h"

typedef struct train_result {
    run_position position;
    stop_reason stopped; /* early, with a checkpoint */
    double seconds;
    int64_t peak_bytes;
    int64_t saved_step; /* of the newest checkpoint, or NO_STEP */
    bool exported;
    olk_error error; /* what ended the run, if it failed */
} train_result;

/* Takes the plan's steps from `start` on and saves the model, with progress, metrics and checkpoints,
 * recovering where it can. After an error that leaves the weights good it saves them. Returns whether it came
 * to the end or stopped in good order, the same on every rank. Collective. */
bool loop_run(const train_session *session, const train_plan *plan, const run_position *start,
              train_output *output, train_result *result);

#define MOST_TRIAL_STEPS 100

typedef struct trial {
    train_result result;
    int count; /* of the steps that were taken or skipped */
    olk_step_info steps[MOST_TRIAL_STEPS];
} trial;

/* The same for a trial's plan. It writes nothing, and checks the replicas after each step. */
bool loop_try(const train_session *session, const train_plan *plan, trial *record);

#endif
