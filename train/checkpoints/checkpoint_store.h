/* The checkpoints in the output folder: checkpoints/step-N, and best-N with the weights alone. All of this is
 * local, and for one rank. */
#ifndef OLK_TRAIN_CHECKPOINTS_CHECKPOINT_STORE_H
#define OLK_TRAIN_CHECKPOINTS_CHECKPOINT_STORE_H

#include "runtime/fs/path.h"
#include "train/checkpoints/loss_history.h"
#include "train/run.h"

#define FIRST_SHARD "shard-00000.safetensors"
/* In a pruned checkpoint's folder that other files keep there, and that still belongs to the run. */
#define PRUNED_MARK ".oarlock-pruned"

olk_path store_path(const char *out, int64_t step);
olk_path store_best_path(const char *out, int64_t step);

/* Finds a checkpoint of either kind with the weights of that step. */
bool store_find_best(const char *out, int64_t step, olk_path *found);

/* The latest step below `before` that has a checkpoint to go on from, or NO_STEP. */
olk_status store_latest(const char *out, int64_t before, int64_t *step, olk_error *error);

/* Whether the run will go on from a checkpoint in its output folder, if it is allowed to. */
bool store_has_run_to_resume(const train_run *run);

/* Creates the checkpoints' folder unless it exists, as private as the model. */
olk_status store_create(const train_run *run, olk_error *error);

/* Removes what interrupted saves left, and renames the checkpoints after `step`, whose steps are to be taken
 * again: whole ones were found damaged, and a best one may be the only copy. */
olk_status store_tidy(const char *out, int64_t step, olk_progress progress, olk_error *error);

/* Removes all but the newest `keep`, and the bests of either history; or warns that it cannot. */
void store_prune(const train_options *options, const loss_history *saved, const loss_history *now,
                 olk_progress progress);

/* Makes all that the run writes from now on as private as the checkpoint of `step`, and the bests. */
void store_limit_readers(const train_run *run, int64_t step, const loss_history *history);

/* The sizes of the weights in f32, of the exported model, and of a whole checkpoint. */
int64_t store_weight_bytes(const train_run *run);
int64_t store_export_bytes(const train_run *run);
int64_t store_checkpoint_bytes(const train_run *run);

/* Refuses a run from `step` on whose checkpoints and export the disk has no room for. */
olk_status store_check_room(const train_run *run, int64_t step, olk_error *error);

#endif
