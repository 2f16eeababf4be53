/* The preflight job of util/preflight.h, for the subcommands that do not use the trainer. */
#ifndef OLK_TOOLS_CLI_COMMON_STARTUP_H
#define OLK_TOOLS_CLI_COMMON_STARTUP_H

#include "tools/cli/command.h"
#include "util/preflight.h"

/* What one rank made of its options and input. */
typedef struct startup_findings {
    const olk_error *failure; /* NULL if all is well */
    json_t *settings;         /* NULL, or an object that must be equal on all ranks */
} startup_findings;

/* Each returns the job, or NULL with the same error on every rank. Collective. */
olk_job *startup_begin(double timeout, olk_error *error);
olk_job *startup_begin_with_threads(double timeout, int64_t threads, olk_error *error);

/* Destroys the job, and returns the same on every rank: STATUS_DONE; STATUS_BAD_INPUT, having printed the
 * one cause; or STATUS_JOB_FAILED, with an `error` that is yet to be reported. Collective. */
exit_status startup_agree(olk_job *preflight, const startup_findings *findings, olk_error *error);

#endif
