/* Finding the checkpoint that a run goes on from, and loading it. A damaged one is named, and gives way to
 * the one before it. Both functions are collective, and return OLK_OK on every rank or the job's error on
 * every rank. */
#ifndef OLK_TRAIN_CHECKPOINTS_RESUME_H
#define OLK_TRAIN_CHECKPOINTS_RESUME_H

#include "train/checkpoints/trainer_state.h"
#include "train/model/session.h"
#include "train/run.h"

typedef struct resumption {
    train_run *run;
    olk_checkpoint *checkpoint; /* NULL for a new run; the caller closes it */
    trainer_state state;
} resumption;

/* Opens the newest checkpoint, if there is one and the run does not restart, and fits the run's length and
 * schedule to it. */
olk_status resume_find(resumption *resume, olk_job *job);

/* Loads it into the session, or else an older one, and closes it. */
olk_status resume_load(resumption *resume, const train_session *session);

#endif
