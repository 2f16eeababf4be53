/* Which step of which run an export is, if it is only a step on the way to a result. A later step of that run
 * may replace such an export, and no other. The note of it is a file in the export. Both are local. */
#ifndef OLK_TRAIN_LANGUAGE_MODEL_ORIGIN_H
#define OLK_TRAIN_LANGUAGE_MODEL_ORIGIN_H

#include "oarlock.h"

/* For an export that was just made from the checkpoint. A run's last step has no note, nor has one that
 * `is_best`. A note that cannot be written only makes the next export keep this one. */
void origin_record(const char *model, const olk_checkpoint *checkpoint, bool is_best);

/* Whether the export in `model` is of an earlier step of the checkpoint's run, and is not the last copy of a
 * best of that run, whose output folder is `run_folder`. */
bool origin_is_superseded(const char *model, const olk_checkpoint *checkpoint, const char *run_folder);

#endif
