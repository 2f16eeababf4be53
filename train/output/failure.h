/* The end of a run that has failed: one message and one error.json, from a rank that is still there. */
#ifndef OLK_TOOLS_CLI_TRAIN_FAILURE_H
#define OLK_TOOLS_CLI_TRAIN_FAILURE_H

#include "tools/cli/train/output.h"

typedef struct failure_reporter {
    train_output *output;
    world place;
    bool reported; /* by this rank */
} failure_reporter;

/* Every rank that can calls this with the job's error. It returns STATUS_JOB_FAILED, or, if the error is
 * fatal, ends the process with that status. It uses no collective. */
exit_status failure_report(failure_reporter *reporter, const olk_error *error);

#endif
