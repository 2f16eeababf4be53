/* Reasons to stop early with a checkpoint: the caller's request, a signal, or the end of the run's time. All
 * of this is local. */
#ifndef OLK_TRAIN_LOOP_STOP_H
#define OLK_TRAIN_LOOP_STOP_H

#include "train/run.h"

/* How long a process takes to end after its last save. */
#define SECONDS_TO_END 1

/* Ranks pool theirs, and the highest wins. */
typedef int stop_reason;
enum {
    STOP_NONE,
    STOP_FOR_TIME,
    STOP_ON_REQUEST,
    STOP_FOR_SIGNAL /* the first of several, one for each signal */
};

/* These two do nothing unless the trainer owns the process. After the first, signals that warn of the end,
 * such as SIGUSR1, ask for a stop. After the second, so do those that demand it, such as SIGTERM, which end
 * the process at once until there is something to save. */
void stop_catch_warning_signals(const train_run *run);
void stop_catch_all_signals(const train_run *run);

/* Times are on the clock of clock_seconds. */

/* When the library was loaded. */
double stop_process_start(void);

/* When the run must have ended: by the option `max_time`, or else by Slurm's limit; or infinity. */
double stop_deadline(const train_run *run);

/* The earliest that a job which starts training now should leave a validation for lack of time. A job whose
 * time is too short would otherwise start again for every batch. */
double stop_earliest_in_validation(const train_run *run, double deadline);

/* This rank's reason, if it needs `seconds` more to get to the next chance of stopping and to save there. */
stop_reason stop_wanted(const train_run *run, double deadline, double seconds);

/* How many calls and signals have asked for a stop. A signal that is delivered twice counts once. */
int stop_request_count(const train_run *run);

const char *stop_reason_text(stop_reason reason);

#endif
