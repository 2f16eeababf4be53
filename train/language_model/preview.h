/* What --dry-run shows. */
#ifndef OLK_TOOLS_CLI_DATA_PREVIEW_H
#define OLK_TOOLS_CLI_DATA_PREVIEW_H

#include "tools/cli/train/failure.h"

/* Prints a plan that was fitted to `job`, and its first row with the targets marked. Local. */
exit_status preview_run(olk_job *job, const train_plan *plan, failure_reporter *reporter);

#endif
