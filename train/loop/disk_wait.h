/* Waiting for a full disk at the end of a run, when its results are only in memory. */
#ifndef OLK_TOOLS_CLI_TRAIN_PATIENCE_H
#define OLK_TOOLS_CLI_TRAIN_PATIENCE_H

#include "tools/cli/train/saver.h"

/* Times are on this rank's clock. */
typedef struct patience {
    const saver *saving;
    int signals;  /* that had come at the start */
    double pause; /* 0 before the first */
    double until;
    bool has_run_out;
} patience;

patience patience_start(const saver *saving);

/* Whether a write failed for want of room, which a user can make. */
bool patience_helps(const olk_error *error);

/* Pauses, and returns true if `what` should be tried again. The first call says what the run is waiting for.
 * A signal or the end of the time allows one more try. Collective, with the job sound. */
bool patience_wait(patience *waiting, const char *what, const olk_error *error);

#endif
