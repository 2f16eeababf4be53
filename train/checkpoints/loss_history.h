/* The losses by which a run is judged, and its best checkpoint chosen. All of this is local. */
#ifndef OLK_TRAIN_CHECKPOINTS_LOSS_HISTORY_H
#define OLK_TRAIN_CHECKPOINTS_LOSS_HISTORY_H

#include "train/run.h"

/* Step 0 is the model as the run began. */
#define NO_STEP (-1)
#define NO_SAMPLE (-1)
#define MAX_VALIDATION_SETS 32

/* A loss of the model after a step, or after NO_STEP if there is none. */
typedef struct step_loss {
    int64_t step;
    double loss;
} step_loss;

/* How far the validation of a step has got. */
typedef struct partial_validation {
    int64_t step, samples;
    double sum, count;
} partial_validation;

/* Losses can be compared only on the same samples. Each choice of `val_data` and `eval_tokens` that a run has
 * had is therefore a set with a best checkpoint of its own. */
typedef struct validation_set {
    short_text fingerprint;
    int64_t samples;
    double start_loss; /* at step 0; NaN if it is not known */
    step_loss best, last;
    partial_validation partial;
} validation_set;

/* A batch of the training data, and the loss that the model had on it as the run began; or NaN. */
typedef struct baseline {
    int64_t first_sample;
    double loss;
} baseline;

typedef struct loss_history {
    baseline first; /* the batch of the first step that was not skipped */
    baseline last;  /* that of the last step; its first_sample is NO_SAMPLE unless it was measured */
    double recent_loss, lowest_loss; /* a moving average of the steps' losses, and its lowest; or NaN */
    step_loss train_loss; /* the finished model's loss on its training data, where that had to be measured */
    double train_loss_start; /* the baseline's loss that it is compared with */
    validation_set sets[MAX_VALIDATION_SETS];
    int count;
    bool validates; /* this job has validation data, and its set is the first: the current one */
} loss_history;

loss_history history_start(const train_run *run);

/* A new object, or NULL if memory has run out. */
json_t *history_to_json(const loss_history *history);

/* Reads the "scores" of a checkpoint's state. Fails with OLK_ERROR_ARGUMENT if the run's set is one too
 * many.
 */
olk_status history_from_state(loss_history *history, const json_t *saved_state, const train_run *run,
                              olk_error *error);

/* Takes in the loss of a step that follows `updates` others, and whose batch starts at `first_sample`. */
void history_add_update(loss_history *history, int64_t updates, int64_t first_sample, double loss);

/* The set that has a loss for this step, the current one before any other; or NULL. */
const validation_set *history_set_at(const loss_history *history, int64_t step);

/* Whether the current set's loss at this step is its lowest, and has yet to be made its best. */
bool history_has_new_best(const loss_history *history, int64_t step);
void history_adopt_best(loss_history *history, int64_t step);

/* Whether this step is the best of any set. */
bool history_is_best(const loss_history *history, int64_t step);

#endif
