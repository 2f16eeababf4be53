/* With --model OUT/model, the result takes its source's place. If the job is killed just then, and has no
 * checkpoint to resume from, the same command would train the result again. A note in --out prevents that.
 * All of this is local, and for the rank that holds the folder's lock. */
#ifndef OLK_TOOLS_CLI_TRAIN_HANDOVER_H
#define OLK_TOOLS_CLI_TRAIN_HANDOVER_H

#include "tools/cli/train/position.h"

/* Before the export, and once the run has ended or another begins. */
void handover_begin(const train_plan *plan, const run_position *end);
void handover_forget(const train_plan *plan);

/* Whether --model is already the result of this very command. If so, it gives that run's last loss, and sets
 * `ruin` as outcome_judge did. */
bool handover_is_done(const train_plan *plan, double *loss, olk_error *ruin);

#endif
