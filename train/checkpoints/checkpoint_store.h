/* The checkpoints in --out: checkpoints/step-N, and best-N with the weights alone. All of this is local, and
 * for one rank. */
#ifndef OLK_TOOLS_CLI_TRAIN_SHELF_H
#define OLK_TOOLS_CLI_TRAIN_SHELF_H

#include "tools/cli/train/lock.h"
#include "tools/cli/train/scores.h"

#define SHELF_FOLDER "checkpoints"
#define FIRST_SHARD "shard-00000.safetensors"
/* In a pruned checkpoint's folder that other files keep there, and that still belongs to the run. */
#define PRUNED_MARK ".oarlock-pruned"

olk_path shelf_path(const char *out, int64_t step);
olk_path shelf_best_path(const char *out, int64_t step);

/* Finds a checkpoint of either kind with the weights of that step. */
bool shelf_find_best(const char *out, int64_t step, olk_path *found);

/* The latest step below `before` that has a checkpoint to go on from, or NO_STEP. */
olk_status shelf_latest(const char *out, int64_t before, int64_t *step, olk_error *error);

/* Removes what interrupted saves left, and renames the checkpoints after `step`, whose steps are to be taken
 * again: whole ones were found damaged, and a best one may be the only copy. */
olk_status shelf_tidy(const char *out, int64_t step, olk_progress progress, olk_error *error);

/* Removes all but the newest --keep, and the bests of either scores; or warns that it cannot. */
void shelf_prune(const train_options *options, const run_scores *saved, const run_scores *now,
                 olk_progress progress);

/* Makes all that the run writes from now on as private as the checkpoint of `step`, and the bests. */
void shelf_limit_readers(const train_plan *plan, int64_t step, const run_scores *scores);

int64_t shelf_weight_bytes(const train_plan *plan);
int64_t shelf_export_bytes(const train_plan *plan);
int64_t shelf_checkpoint_bytes(const train_plan *plan);

/* Refuses a run from `step` on whose checkpoints and export the disk has no room for. */
olk_status shelf_check_room(const train_plan *plan, int64_t step, olk_error *error);

#endif
