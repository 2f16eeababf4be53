/* The ranks' meeting before any device is started or any file written, at which they all go on or all stop.
 */
#ifndef OLK_TOOLS_CLI_COMMON_STARTUP_H
#define OLK_TOOLS_CLI_COMMON_STARTUP_H

#include <jansson.h>

#include "oarlock.h"
#include "tools/cli/command.h"

/* What one rank made of its options and input. */
typedef struct startup_findings {
    const olk_error *failure; /* NULL if all is well, and only then is the rest read */
    json_t *settings;         /* NULL, or an object that must be equal on all ranks */
    const char *out; /* NULL, or a folder, perhaps not yet there, that rank 0 can write and all see */
} startup_findings;

/* Starts a small job for the meeting, since the real one needs options that some rank may have failed to
 * read. Ranks check their input after this, with olk_job_progress, so that a slow one is not taken for lost.
 * Returns NULL with the same error on every rank. Collective. */
olk_job *startup_begin(double timeout, olk_error *error);
/* The same for a command that reads a model's weights there, on as many threads as --threads gives it. */
olk_job *startup_begin_with_threads(double timeout, int64_t threads, olk_error *error);

/* Returns OLK_OK on every rank if each has the same `settings`, which may be NULL for lack of memory; or else
 * fails as the next does. Call it before any work that the ranks share. Collective. */
olk_status startup_compare(olk_job *meeting, json_t *settings, olk_error *error);

/* This rank's failure, for startup_agree, once the meeting has an error of its own. Local. */
olk_status startup_failed_elsewhere(olk_job *meeting, olk_error *error);

/* Ends the meeting, and returns the same on every rank: STATUS_DONE; STATUS_BAD_INPUT, having printed the one
 * cause; or STATUS_JOB_FAILED, with an `error` that is yet to be reported. Collective. */
exit_status startup_agree(olk_job *meeting, const startup_findings *findings, olk_error *error);

#endif
