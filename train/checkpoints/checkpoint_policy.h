/* When a run saves and stops, its checkpoint on the way to the disk, and its best weights. Functions that
 * return a status end in a vote, are collective, and may be called again after a recovery. */
#ifndef OLK_TRAIN_CHECKPOINTS_CHECKPOINT_POLICY_H
#define OLK_TRAIN_CHECKPOINTS_CHECKPOINT_POLICY_H

#include "train/checkpoints/loss_history.h"
#include "train/checkpoints/trainer_state.h"
#include "train/loop/stop.h"
#include "train/model/session.h"
#include "train/output/output.h"
#include "train/run.h"

/* A checkpoint's step, which is NO_STEP if there is none, and the bests that its state names. */
typedef struct saved_step {
    int64_t step;
    loss_history history;
} saved_step;

/* What to do next. Each vote decides all of it anew, the same on every rank. */
typedef struct policy_decision {
    bool begin_checkpoint;  /* one is due where the run now stands */
    bool finish_checkpoint; /* every rank has written its shard of the one on its way */
    bool record_warnings;   /* some rank's kernels have a new one */
    bool postpone_export;   /* the time would run out during it */
} policy_decision;

typedef struct checkpoint_policy {
    const train_run *run;
    const train_session *session;
    train_output *output;
    trainer_state *state;

    policy_decision decision;
    stop_reason stop;        /* once the ranks have agreed on one, it stays */
    bool saves_keep_failing; /* for too long to go on without them */

    olk_checkpoint_writer *writer; /* NULL unless a checkpoint is on its way */
    saved_step writing, on_disk;
    /* The best weights wait in host memory until a checkpoint names them, or the run ends. */
    olk_checkpoint_writer *best; /* NULL if none do */
    int64_t best_step;
    /* The last step whose checkpoint's name was taken by someone else's folder, and how often that has put
     * off a stop. */
    int64_t blocked_step;
    int steps_past_stop;

    /* On this rank's clock. */
    double deadline;
    double validates_until; /* whatever the deadline */
    double save_began, last_vote;
    double failing_since; /* infinity unless the last checkpoint failed */
    double seconds_to_save, longest_interval;
} checkpoint_policy;

/* `state` stays the caller's, and moves on. A run with no output folder never saves, but may stop. Both are
 * local. */
checkpoint_policy policy_start(const train_session *session, train_output *output, trainer_state *state);
void policy_end(checkpoint_policy *policy);

typedef enum vote_moment {
    BETWEEN_STEPS,
    IN_VALIDATION
} vote_moment;

/* Pools the ranks' stop requests, clocks, writing and warnings into policy->decision and policy->stop. */
olk_status policy_vote(checkpoint_policy *policy, vote_moment moment);

/* These three are the same on all ranks. */

/* Whether the checkpoint of this step is on disk or on its way. */
bool policy_has_checkpoint_here(const checkpoint_policy *policy);

/* Whether this step should have a checkpoint and lacks one, whatever the clock says. */
bool policy_wants_checkpoint(const checkpoint_policy *policy);

/* Whether to take no more steps. A stop waits for a step whose checkpoint's name is free. */
bool policy_stops_here(const checkpoint_policy *policy);

/* When a save has to begin if the run is to end in time, on this rank's clock. */
double policy_last_moment_to_save(const checkpoint_policy *policy);

/* Begins a checkpoint in the background. No other may be on its way. */
olk_status policy_begin(checkpoint_policy *policy);

/* Finishes the one on its way, and removes the checkpoints that are no longer kept. */
olk_status policy_finish(checkpoint_policy *policy);

/* Begins and finishes the checkpoint that the run ends with. */
olk_status policy_write_last(checkpoint_policy *policy);

/* After a validation that found a new best, makes it the state's and keeps its weights. No checkpoint may be
 * on its way. */
olk_status policy_keep_best(checkpoint_policy *policy);

/* Writes the best weights, if they are still only in memory. */
olk_status policy_write_best(checkpoint_policy *policy);

/* Makes what is written from now on as private as the checkpoints on disk. Local. */
void policy_limit_readers(const checkpoint_policy *policy);

/* Adds the losses to the checkpoint of this step, if that was written before they were known. Local. */
void policy_update_saved_losses(checkpoint_policy *policy);

/* After a write has failed with `error`. Returns true, with the job sound again and no checkpoint on its way,
 * if other writes may yet succeed. Collective. */
bool policy_recover(checkpoint_policy *policy, const olk_error *error);

/* The same during the run. Returns true, with a warning, if the run can go on and save later. Collective. */
bool policy_postpone(checkpoint_policy *policy, const olk_error *error);

#endif
