/* Reporting a job's error, for the subcommands that do not use the trainer. Every rank that can calls these
 * with the same error, and a rank that is still there prints it. A fatal error ends the process. */
#ifndef OLK_TOOLS_CLI_COMMON_FAILURE_H
#define OLK_TOOLS_CLI_COMMON_FAILURE_H

#include "oarlock.h"
#include "tools/cli/command.h"

/* Returns STATUS_JOB_FAILED. */
exit_status report_failure(world place, const olk_error *error);

/* For an error from creating the job, or from loading a model. These return STATUS_BAD_INPUT if the user can
 * mend it in the command. */
exit_status report_start_failure(world place, const olk_error *error);
exit_status report_load_failure(world place, const olk_error *error);

/* Ends the process if the error is fatal, since the exit handlers of MPI and CUDA could wait for ever. */
void exit_if_fatal(const olk_error *error);

#endif
