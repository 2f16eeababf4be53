/* The training loop: the steps of a run, the validations between them, and its checkpoints.
 *
 * The loop is a sequence of tasks, each of which ends in a vote: a collective call that succeeds on every
 * rank or on none. Only the vote decides whether a task is done or must be done again, since any other call
 * may hear of an error sooner on one rank than on another. An error in the local work after a vote, in a
 * callback or in a step's update therefore fails the next task.
 *
 * Functions that return a bool are collective. They return false on every rank once the run has its last
 * error, which is then in loop->error. */
#ifndef OLK_TRAIN_LOOP_LOOP_H
#define OLK_TRAIN_LOOP_LOOP_H

#include "train/checkpoints/checkpoint_policy.h"
#include "train/checkpoints/trainer_state.h"
#include "train/data/dataloader.h"
#include "train/loop/stop.h"
#include "train/metrics/step_metrics.h"
#include "train/model/session.h"
#include "train/output/output.h"
#include "train/run.h"

typedef struct train_loop {
    const train_run *run;
    const train_session *session;
    train_output *output;
    trainer_state state;
    dataloader loader;
    checkpoint_policy policy;
    step_metrics metrics;

    int64_t step; /* the one in progress, or the one that a validation or a save follows */
    olk_step_info last_step;
    int non_finite_steps; /* since the last update */
    int warnings_logged;  /* of this rank's olk_job_warning */
    bool has_advanced;    /* by a step, or by a batch of a validation */

    /* How it ended. */
    stop_reason stopped; /* early */
    double seconds;
    bool exported;
    olk_error error;
} train_loop;

/* Prepares a loop from `start` on. It must stay where it is, and the caller closes it. Local. */
void loop_open(train_loop *loop, const train_session *session, train_output *output,
               const trainer_state *start);
void loop_close(train_loop *loop);

/* Takes the run's steps until they are done or the ranks agree to stop. results.h saves the results. */
bool loop_train(train_loop *loop);

/* The parts of that, for actions with a loop of their own. */

/* Makes room for batches of this global size, and starts the loop on all ranks together. */
bool loop_begin(train_loop *loop, int64_t batch);

/* Takes the next step, which may be skipped. */
bool loop_step(train_loop *loop);

/* Fails if no further step can help. */
bool loop_give_up_if_hopeless(train_loop *loop);
bool loop_is_hopeless(const train_loop *loop);

/* Fails if the replicas of a weight differ. */
bool loop_check_replicas(train_loop *loop);

/* Pools what the ranks know, into loop->policy.decision. */
bool loop_vote(train_loop *loop);

/* Writes the kernels' new warnings to the metrics. */
bool loop_record_warnings(train_loop *loop);

#endif
