/* Whether --model is still the model that a run started from. That is decided by content, not by path. */
#ifndef OLK_TOOLS_CLI_TRAIN_IDENTITY_H
#define OLK_TOOLS_CLI_TRAIN_IDENTITY_H

#include "tools/cli/train/plan.h"

/* Adds what identity_check needs to a checkpoint's state. Returns false if memory has run out. */
bool identity_record(json_t *state, const train_plan *plan);

/* Whether a checkpoint's state has that. */
bool identity_is_recorded(const json_t *state);

/* Whether the run is one that will go on from a checkpoint in --out, if it is allowed to. Local. */
bool identity_has_checkpoint(const train_plan *plan);

/* Raises an OLK_ERROR_ARGUMENT unless the plan's model is that of the checkpoint in `folder`. Returns the
 * job's status. Collective. */
olk_status identity_check(olk_job *job, const train_plan *plan, olk_checkpoint *checkpoint,
                          const char *folder);

#endif
