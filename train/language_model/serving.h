/* Making a run's checkpoints and export say how the model must be served: its tokens, and where it stops. */
#ifndef OLK_TOOLS_CLI_TRAIN_SERVING_H
#define OLK_TOOLS_CLI_TRAIN_SERVING_H

#include "tools/cli/train/plan.h"

/* Whether the run goes on from a checkpoint that was taught to spell out the end of a turn. Local. */
bool serving_spells_end(const train_plan *plan);

/* For a plan whose data is open. It refuses a run whose export could not work. Local. */
olk_status serving_prepare(const train_plan *plan, olk_error *error);

/* The source to export the checkpoint in `folder` with, prepared in the same way if it was saved without
 * that. The caller closes it. Local. */
olk_lm_source *serving_open_checkpoint(const char *folder, const olk_checkpoint *checkpoint,
                                       olk_error *error);

#endif
