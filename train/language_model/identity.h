/* Whether the model is still the one that a run started from. That is decided by content, not by path. */
#ifndef OLK_TRAIN_LANGUAGE_MODEL_IDENTITY_H
#define OLK_TRAIN_LANGUAGE_MODEL_IDENTITY_H

#include "train/run.h"

/* A new object of the keys that identity_check needs in a checkpoint's state, or NULL. */
json_t *identity_to_json(const train_run *run);

/* Whether a checkpoint's state has that. */
bool identity_is_recorded(const json_t *state);

/* Fails with OLK_ERROR_ARGUMENT, and names a difference, unless the run's model is that of the checkpoint in
 * `folder`. Local. */
olk_status identity_check(const train_run *run, olk_checkpoint *checkpoint, const char *folder,
                          olk_progress progress, olk_error *error);

#endif
