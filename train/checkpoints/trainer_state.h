/* Where a run stands. A checkpoint keeps this as JSON, along with the config that led there. */
#ifndef OLK_TRAIN_CHECKPOINTS_TRAINER_STATE_H
#define OLK_TRAIN_CHECKPOINTS_TRAINER_STATE_H

#include "train/checkpoints/loss_history.h"
#include "train/run.h"

typedef struct trainer_state {
    int64_t step;
    int64_t samples;        /* that the steps so far have taken, which is the position in the data */
    int64_t updates;        /* steps that were not skipped */
    double loss;            /* of the last of those */
    int64_t validated_step; /* the last, or NO_STEP */
    double val_loss;
    loss_history history;
} trainer_state;

/* A new run's. */
trainer_state state_start(const train_run *run);

/* Text for a checkpoint, which the caller frees; or NULL if memory has run out. */
char *state_to_text(const trainer_state *state, const train_run *run);

/* A checkpoint's JSON, which the caller releases and which may be NULL, and its step. */
json_t *checkpoint_state(const olk_checkpoint *checkpoint, int64_t *step);

/* Reads the state of a step from that JSON. */
olk_status state_from_json(trainer_state *state, const json_t *saved, int64_t step, const train_run *run,
                           olk_error *error);

/* A validation may go on, or end, after the checkpoint of its step was written. The first function leaves the
 * state's losses in that checkpoint's `folder`, and the second takes them from there, if there are any. */
olk_status state_write_losses(const trainer_state *state, const char *folder, olk_error *error);
olk_status state_read_losses(trainer_state *state, const char *folder, const train_run *run,
                             olk_error *error);

/* Whether `folder` is the model that the checkpoint's run started from, under any spelling. */
bool started_from(const olk_checkpoint *checkpoint, const char *folder);

#endif
