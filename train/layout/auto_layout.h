/* Starting a run's job in a layout, and with a micro-batch, that the planner says will fit. */
#ifndef OLK_TRAIN_LAYOUT_AUTO_LAYOUT_H
#define OLK_TRAIN_LAYOUT_AUTO_LAYOUT_H

#include "train/run.h"

/* Returns the job, with the config resolved for it; or NULL on every rank with an `outcome` that has been
 * reported. A run that will not fit starts all the same, with advice for when it fails. Collective. */
olk_job *layout_start_job(train_run *run, olk_run_outcome *outcome);

#endif
