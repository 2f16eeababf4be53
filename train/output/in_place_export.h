/* When a run starts from the model in its own output folder, the result takes its source's place. If the job
 * is killed just then, and has no checkpoint to resume from, the same command would train the result again. A
 * note in the output folder prevents that. All of this is local, and for the rank that holds the folder's
 * lock. */
#ifndef OLK_TRAIN_OUTPUT_IN_PLACE_EXPORT_H
#define OLK_TRAIN_OUTPUT_IN_PLACE_EXPORT_H

#include "train/checkpoints/trainer_state.h"
#include "train/run.h"

/* Before the export, and once the run has ended or another begins. */
void in_place_export_begin(const train_run *run, const trainer_state *end);
void in_place_export_forget(const train_run *run);

/* Whether the model to start from is already the result of this very command. If so, it gives that run's last
 * loss, and sets `verdict` as outcome_judge did. */
bool in_place_export_is_done(const train_run *run, double *loss, olk_error *verdict);

#endif
