/* Measuring the model between steps: its validation loss, and at the end its `train_loss`, on a few batches
 * of the training data. Functions that take the loop work as those of loop.h do. */
#ifndef OLK_TRAIN_LOOP_EVALUATION_H
#define OLK_TRAIN_LOOP_EVALUATION_H

#include "train/checkpoints/trainer_state.h"
#include "train/loop/loop.h"

bool validation_is_due(const train_run *run, const trainer_state *state);

/* How many samples this step's validation has done, in this job and in earlier ones. */
int64_t validation_samples_done(const train_run *run, const trainer_state *state);

bool validation_add_batch(train_loop *loop);

/* Once all samples are done, puts the loss in the state and the metrics, and tells the callback. */
bool validation_finish(train_loop *loop);

/* Whether the run is at its end, and its other losses leave it open that the model is ruined. */
bool train_loss_is_due(const train_run *run, const trainer_state *state);

/* Measures `train_loss`; or, before the first step of a run with no validation, the baseline for it. */
bool train_loss_measure_if_due(train_loop *loop);

#endif
