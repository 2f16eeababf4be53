/* Waiting for the disk at the end of a run, when its results are only in memory. */
#ifndef OLK_TRAIN_LOOP_DISK_WAIT_H
#define OLK_TRAIN_LOOP_DISK_WAIT_H

#include "train/checkpoints/checkpoint_policy.h"

typedef enum disk_wait_kind {
    WAIT_FOR_ROOM, /* for minutes, if the disk is full, since a user can make room */
    WAIT_BRIEFLY   /* a few times, whatever the error */
} disk_wait_kind;

/* Times are on this rank's clock. */
typedef struct disk_wait {
    disk_wait_kind kind;
    const checkpoint_policy *policy;
    int pauses;        /* so far */
    int tries;         /* the most, for a brief wait */
    int stop_requests; /* that had come when a wait for room began */
    double until;
    bool has_run_out;
} disk_wait;

disk_wait disk_wait_for_room(const checkpoint_policy *policy);
disk_wait disk_wait_briefly(const checkpoint_policy *policy, int tries);

/* Whether this wait is for a write that failed with `error`. */
bool disk_wait_may_help(const disk_wait *wait, const olk_error *error);

/* Pauses, and returns true if `what` should be written again. A stop request or the end of the run's time
 * allows one more try. Collective, with the job sound. */
bool disk_wait_pause(disk_wait *wait, const char *what, const olk_error *error);

#endif
