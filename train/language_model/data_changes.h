/* Which training files are not those that a checkpoint's run read. */
#ifndef OLK_TRAIN_LANGUAGE_MODEL_DATA_CHANGES_H
#define OLK_TRAIN_LANGUAGE_MODEL_DATA_CHANGES_H

#include "train/run.h"

/* A new object for a checkpoint's state, with a short hash of each file; or NULL. */
json_t *data_changes_identity(const train_run *run);

/* Adds lines, as resume_refuse takes them, for data that differs from that of the checkpoint in `folder`.
 */
void data_changes_describe(long_text *to, const json_t *state, const char *folder, const train_run *run);

#endif
