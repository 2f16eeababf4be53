/* The losses by which a run is judged, and its best checkpoint chosen. All of this is local. */
#ifndef OLK_TOOLS_CLI_TRAIN_SCORES_H
#define OLK_TOOLS_CLI_TRAIN_SCORES_H

#include "tools/cli/train/plan.h"

/* Step 0 is the model as the run began. */
#define NO_STEP (-1)
#define NO_ROW (-1)
#define MOST_VALIDATION_SETS 32

/* A loss of the model after a step, or after NO_STEP if there is none. */
typedef struct score {
    int64_t step;
    double loss;
} score;

/* How far the validation of a step has got. */
typedef struct partial_validation {
    int64_t step, rows;
    double sum, count;
} partial_validation;

/* Losses can be compared only on the same sequences. So each choice of --val-data and --eval-tokens that a
 * run has had is a set with a best checkpoint of its own. */
typedef struct validation_set {
    short_text fingerprint;
    int64_t rows;
    double start_loss; /* at step 0; NaN if it is not known */
    score best, last;
    partial_validation partial;
} validation_set;

/* A batch of the training data, and the loss that the model had on it as the run began; or NaN. */
typedef struct baseline {
    int64_t row;
    double loss;
} baseline;

typedef struct run_scores {
    baseline first;                  /* the batch of the first step that was not skipped */
    baseline last;                   /* that of the last step; its row is NO_ROW unless it was measured */
    double recent_loss, lowest_loss; /* a moving average of the steps' losses, and its lowest; or NaN */
    score fit;        /* the finished model's loss on its training data, where that had to be measured */
    double fit_start; /* the baseline's loss that it is compared with */
    validation_set sets[MOST_VALIDATION_SETS];
    int count;
    bool validates; /* this command has --val-data, and its set is the first: the current one */
} run_scores;

/* All of the data's tokens in 16 hexadecimal digits. NULL is allowed. */
short_text data_fingerprint(const olk_dataset *data);

run_scores scores_start(const train_plan *plan);

/* A new object, or NULL if memory has run out. */
json_t *scores_to_json(const run_scores *scores);

/* Reads the "scores" of a checkpoint's state. Fails with OLK_ERROR_ARGUMENT if the plan's set is one too
 * many.
 */
olk_status scores_from_state(run_scores *scores, const json_t *state, const train_plan *plan,
                             olk_error *error);

/* Takes in the loss of a step that follows `updates` others, and whose batch starts at `row`. */
void scores_add_update(run_scores *scores, int64_t updates, int64_t row, double loss);

/* The set that has a loss for this step, the current one before any other; or NULL. */
const validation_set *scores_set_at(const run_scores *scores, int64_t step);

/* Whether the current set's loss at this step is its lowest, and has yet to be made its best. */
bool scores_has_new_best(const run_scores *scores, int64_t step);
void scores_adopt_best(run_scores *scores, int64_t step);

/* Whether this step is the best of any set. */
bool scores_is_best(const run_scores *scores, int64_t step);

#endif
