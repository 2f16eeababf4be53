/* Finding the checkpoint that a run goes on from, and loading it. A damaged one is named, and gives way to
 * the one before it. Both functions are collective, and return OLK_OK on every rank or the job's error on
 * every rank. */
#ifndef OLK_TOOLS_CLI_TRAIN_RESUME_H
#define OLK_TOOLS_CLI_TRAIN_RESUME_H

#include "tools/cli/train/position.h"
#include "tools/cli/train/session.h"

typedef struct resumption {
    train_plan *plan;
    train_options given;        /* as they were typed, of which only the numbers are used */
    olk_checkpoint *checkpoint; /* NULL for a new run; the caller closes it */
    run_position position;
} resumption;

/* Opens the newest checkpoint, if there is one and no --restart, and fits the plan to it. */
olk_status resume_find(resumption *resume, olk_job *job);

/* Loads it into the session, or else an older one, and closes it. */
olk_status resume_load(resumption *resume, const train_session *session);

#endif
