/* Judging the steps in a layout against the same steps on one rank. */
#ifndef OLK_TRAIN_ACTIONS_VERIFY_VERDICT_H
#define OLK_TRAIN_ACTIONS_VERIFY_VERDICT_H

#include "train/actions/verify_weights.h"
#include "train/run.h"

typedef struct verified_steps {
    int count; /* that were taken or skipped */
    olk_step_info steps[MAX_VERIFY_STEPS];
    double val_loss;
    olk_error error; /* what ended them, if they failed */
} verified_steps;

typedef struct comparison {
    verified_steps reference, layout;
    bool replicas_differ; /* the layout's steps then ended early, and the rest is unknown */
    weight_difference weights;
} comparison;

/* Gives a table as messages, keeps the same as the action's details, and returns whether the layout matches.
 * Local. */
bool verdict_report(const comparison *found, const train_run *run);

#endif
