/* What became of a run's model, and the closing lines that say so. All of this is local, and every rank comes
 * to the same judgement. */
#ifndef OLK_TOOLS_CLI_TRAIN_OUTCOME_H
#define OLK_TOOLS_CLI_TRAIN_OUTCOME_H

#include "tools/cli/train/position.h"

/* Whether the losses so far leave it open that the finished model is ruined, so that its `fit` is needed. */
bool outcome_is_in_doubt(const train_plan *plan, const run_position *end);

/* Fails with OLK_ERROR_USER if the finished model is ruined. */
olk_status outcome_judge(const train_plan *plan, const run_position *end, olk_error *error);

/* The losses of the finished model in `folder`, whether it got worse, the best, and what to do next. */
void outcome_print(const train_plan *plan, const run_position *end, const char *folder);

/* Only the best checkpoints and their commands, for a run that has not finished. */
void outcome_print_best(const train_plan *plan, const run_position *position);

#endif
