/* When a run saves and stops, its checkpoint on the way to the disk, and its best weights. Functions that
 * return a status end in a vote, are collective, and may be called again after a recovery. */
#ifndef OLK_TOOLS_CLI_TRAIN_SAVER_H
#define OLK_TOOLS_CLI_TRAIN_SAVER_H

#include "tools/cli/train/position.h"
#include "tools/cli/train/session.h"
#include "tools/cli/train/stop.h"

/* A checkpoint's step, which is NO_STEP if there is none, and the bests that its state names. */
typedef struct saved_state {
    int64_t step;
    run_scores scores;
} saved_state;

typedef struct saver {
    const train_session *session;
    const train_plan *plan;
    train_output *output;
    run_position *position;
    bool enabled; /* in all but a trial */

    /* What the ranks last agreed on. */
    stop_reason stop;
    bool overdue;     /* by the clock */
    bool out_of_hope; /* checkpoints have been failing for too long */
    bool no_time_to_export;
    bool written;
    bool warned; /* some rank has a warning to record */

    olk_checkpoint_writer *writer; /* NULL unless one is on its way */
    saved_state writing, on_disk;
    /* The best weights wait in host memory until a checkpoint names them, or the run ends. NULL if none do.
     */
    olk_checkpoint_writer *best;
    int64_t best_step;
    /* The last step whose checkpoint's name someone else's folder had, and how often that has put off a stop.
     */
    int64_t blocked_step;
    int steps_past_stop;

    /* On this rank's clock. */
    double deadline;
    double validates_until; /* whatever the deadline */
    double begun, conferred;
    double failing_since; /* infinity unless the last checkpoint failed */
    double seconds_to_save, longest_interval;
} saver;

/* `position` is the run's, which stays the caller's and moves on. */
saver saver_start(const train_session *session, const train_plan *plan, train_output *output,
                  run_position *position);

/* Pools the ranks' signals, clocks, writing and warnings. */
olk_status saver_confer(saver *saving, bool validating);

/* Whether to save where the run now stands. The same on all ranks. */
bool saver_is_due(const saver *saving);

/* Whether to take no more steps. A stop waits for one whose checkpoint's name is free. */
bool saver_stops_here(const saver *saving);

/* With no writer. */
olk_status saver_begin(saver *saving);

/* With one. It then removes the checkpoints that are no longer kept. */
olk_status saver_finish(saver *saving);

/* With no writer, after a validation that found a new best: makes it the position's, and keeps its weights.
 */
olk_status saver_keep_best(saver *saving);

/* Begins and finishes the checkpoint that the run ends with. */
olk_status saver_write_last(saver *saving);

/* Makes what is written from now on as private as the checkpoints on disk. With no writer. Local. */
void saver_limit_readers(const saver *saving);

/* Writes the best weights, if they are still only in memory. */
olk_status saver_write_best(saver *saving);

/* Adds the scores to the checkpoint of this step, if that was written before they were known. Local. */
void saver_note_scores(saver *saving);

/* After one of those has failed with `error`. Returns true, with the job sound again, if the run can go on
 * and save later. Collective. */
bool saver_postpone(saver *saving, const olk_error *error);

/* After a write has failed with `error`. Returns true, with the job sound again and no writer, if other
 * writes may yet succeed. Collective. */
bool saver_recover(saver *saving, const olk_error *error);

/* After an error that ends the run and is not fatal: finishes a checkpoint that was on its way, writes the
 * best weights and, with `save`, a checkpoint of the position. Collective. */
void saver_rescue(saver *saving, bool save, int most_tries);

/* Local. */
void saver_end(saver *saving);

#endif
