/* What became of a run's model, and the closing lines that say so. All of this is local, and every rank comes
 * to the same judgement. */
#ifndef OLK_TRAIN_OUTPUT_OUTCOME_H
#define OLK_TRAIN_OUTPUT_OUTCOME_H

#include "train/checkpoints/trainer_state.h"
#include "train/run.h"

/* Whether the losses so far leave it open that the finished model is ruined, so that its `train_loss` is
 * needed. */
bool outcome_is_in_doubt(const train_run *run, const trainer_state *end);

/* Fails with OLK_ERROR_USER if the finished model is ruined. */
olk_status outcome_judge(const train_run *run, const trainer_state *end, olk_error *error);

/* Gives the closing lines: the losses of the finished model, its `folder` unless that is NULL, and the best.
 * Returns whether the model got worse. */
bool outcome_log(const train_run *run, const trainer_state *end, const char *folder);

/* Only the best checkpoints, for a run that has not finished. */
void outcome_log_best(const train_run *run, const trainer_state *state);

#endif
