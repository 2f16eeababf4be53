/* Reasons to stop early with a checkpoint: a signal, or the end of the run's time. All of this is local. */
#ifndef OLK_TOOLS_TRAIN_STOP_H
#define OLK_TOOLS_TRAIN_STOP_H

#include "tools/train/options.h"

/* Ranks pool theirs, and the highest wins. */
typedef enum stop_reason {
    STOP_NONE,
    STOP_FOR_TIME,
    STOP_FOR_SIGUSR1,
    STOP_FOR_SIGTERM,
    STOP_FOR_SIGINT
} stop_reason;

/* From now on SIGUSR1 asks for a stop. With `training`, so do SIGTERM and the first SIGINT, which until there
 * is something to save end the process at once. */
void stop_catch_signals(bool training);

/* When the run must have ended, on the clock of clock_seconds: by --max-time, or else Slurm's; or infinity.
 */
double stop_deadline(const train_options *options);

/* This rank's reason, if it needs `seconds` more to get to the next chance and save there. */
stop_reason stop_wanted(double deadline, double seconds);

const char *stop_reason_text(stop_reason reason);

#endif
