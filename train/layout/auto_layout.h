/* Starting a run's job in a layout and with a micro-batch that the planner says will fit. */
#ifndef OLK_TOOLS_CLI_TRAIN_FITTING_H
#define OLK_TOOLS_CLI_TRAIN_FITTING_H

#include "tools/cli/train/failure.h"

/* Returns the job, with the plan fitted to it; or NULL on every rank with a `status` that has been reported.
 * A run that will not fit starts all the same, with advice for when it fails. Collective. */
olk_job *fitting_start_job(train_plan *plan, failure_reporter *reporter, exit_status *status);

#endif
