/* The checkpoints in --out: checkpoints/step-N. All of this is local, and for one rank. */
#ifndef OLK_TOOLS_TRAIN_SHELF_H
#define OLK_TOOLS_TRAIN_SHELF_H

#include "tools/train/files.h"
#include "tools/train/plan.h"

#define SHELF_FOLDER "checkpoints"

path shelf_path(const char *out, int64_t step);

/* The latest step below `before` that has a checkpoint, or 0. */
olk_status shelf_latest(const char *out, int64_t before, int64_t *step, olk_error *error);

/* Removes what interrupted saves left, and renames the checkpoints after `step`, which were found damaged. */
olk_status shelf_tidy(const char *out, int64_t step, olk_progress progress, olk_error *error);

/* Removes all but the newest `keep`, and that of step `best`; or warns that it cannot. */
void shelf_prune(const char *out, int64_t keep, int64_t best, olk_progress progress);

int64_t shelf_checkpoint_bytes(const train_plan *plan);

/* Refuses a run from `step` on whose checkpoints and export the disk has no room for. */
olk_status shelf_check_room(const train_plan *plan, int64_t step, olk_error *error);

#endif
