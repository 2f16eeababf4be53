/* Reasons to stop early with a checkpoint: a signal, or the end of the run's time. All of this is local. */
#ifndef OLK_TOOLS_CLI_TRAIN_STOP_H
#define OLK_TOOLS_CLI_TRAIN_STOP_H

#include "tools/cli/train/options.h"

/* Ranks pool theirs, and the highest wins. */
typedef int stop_reason;
enum {
    STOP_NONE,
    STOP_FOR_TIME,
    STOP_FOR_SIGNAL /* the first of several, one for each signal */
};

/* From now on the signals that warn of the end, such as SIGUSR1, ask for a stop. With `training`, so do those
 * that demand it, such as SIGTERM, which until there is something to save end the process at once. */
void stop_catch_signals(bool training);

/* When the run must have ended, on the clock of clock_seconds: by --max-time, or else Slurm's; or infinity.
 */
double stop_deadline(const train_options *options);

/* The earliest that a job which starts training now should leave a validation for lack of time. One whose
 * time is too short would otherwise start again for every batch. */
double stop_earliest_in_validation(double deadline);

/* This rank's reason, if it needs `seconds` more to get to the next chance and save there. */
stop_reason stop_wanted(double deadline, double seconds);

/* How many signals have asked for a stop. One that is delivered twice counts once. */
int stop_signal_count(void);

const char *stop_reason_text(stop_reason reason);

#endif
