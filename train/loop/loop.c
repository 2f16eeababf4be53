#include "train/loop/loop.h"

#include "train/loop/evaluation.h"
#include "train/loop/retry.h"
#include "train/metrics/kernel_warnings.h"
#include "util/clock.h"

void loop_open(train_loop *loop, const train_session *session, train_output *output,
               const trainer_state *start) {
    *loop = (train_loop){.run = session->run,
                         .session = session,
                         .output = output,
                         .state = *start,
                         .metrics = {.job = session->job, .run = session->run},
                         .step = start->step};
    loop->policy = policy_start(session, output, &loop->state);
}

void loop_close(train_loop *loop) {
    policy_end(&loop->policy);
    step_metrics_end(&loop->metrics);
    dataloader_close(&loop->loader);
}

bool loop_begin(train_loop *loop, int64_t batch) {
    dataloader_open(&loop->loader, loop->run, loop->session->job, batch);
    return task_passed(loop, olk_barrier(loop->session->job, OLK_AXIS_WORLD));
}

/* Small tasks. */

static olk_status check_replicas(train_loop *loop) {
    return olk_model_check_replicas(loop->session->model);
}

bool loop_check_replicas(train_loop *loop) {
    return task_run(loop, (task){.attempt = check_replicas});
}

static olk_status meet(train_loop *loop) {
    return olk_barrier(loop->session->job, OLK_AXIS_WORLD);
}

/* For after an event that a save may follow. That save would take a callback's error for a failure of the
 * disk, and the run would go on. */
static bool check_callbacks(train_loop *loop) {
    return task_run(loop, (task){.attempt = meet});
}

static olk_status record_warnings(train_loop *loop) {
    return kernel_warnings_record(loop->output, loop->session->job, loop->step);
}

bool loop_record_warnings(train_loop *loop) {
    return task_run(loop, (task){.attempt = record_warnings});
}

static olk_status vote_between_steps(train_loop *loop) {
    return policy_vote(&loop->policy, BETWEEN_STEPS);
}

static olk_status vote_in_validation(train_loop *loop) {
    return policy_vote(&loop->policy, IN_VALIDATION);
}

bool loop_vote(train_loop *loop) {
    return task_run(loop, (task){.attempt = vote_between_steps});
}

/* Checkpoints. */

static olk_status attempt_begin(train_loop *loop) {
    return policy_begin(&loop->policy);
}

static olk_status attempt_finish(train_loop *loop) {
    return policy_finish(&loop->policy);
}

static olk_status attempt_keep_best(train_loop *loop) {
    return policy_keep_best(&loop->policy);
}

/* The run may go on without a save that has failed. */
static bool save_or_postpone(train_loop *loop, task_attempt *attempt, const char *span) {
    if (task_run(loop, (task){.attempt = attempt, .span = span, .phase = OLK_PHASE_SAVING}))
        return true;
    return policy_postpone(&loop->policy, &loop->error);
}

/* Waits for a checkpoint that is being written in the background, if there is one. */
static bool finish_checkpoint(train_loop *loop) {
    if (!loop->policy.writer)
        return true;
    if (!save_or_postpone(loop, attempt_finish, "finish a checkpoint"))
        return false;
    return check_callbacks(loop);
}

static bool finish_checkpoint_if_written(train_loop *loop) {
    return !loop->policy.decision.finish_checkpoint || finish_checkpoint(loop);
}

static bool begin_checkpoint(train_loop *loop) {
    if (!finish_checkpoint(loop))
        return false;
    if (!save_or_postpone(loop, attempt_begin, "begin a checkpoint"))
        return false;
    /* A small checkpoint may have been written already, which only another vote can tell. */
    return loop_vote(loop);
}

static bool checkpoint_if_due(train_loop *loop) {
    const policy_decision *decision = &loop->policy.decision;
    if (!loop_vote(loop))
        return false;
    if (decision->record_warnings && !loop_record_warnings(loop))
        return false;
    if (decision->begin_checkpoint && !begin_checkpoint(loop))
        return false;
    return finish_checkpoint_if_written(loop);
}

static bool keep_if_best(train_loop *loop) {
    if (!history_has_new_best(&loop->state.history, loop->step))
        return true;
    if (!finish_checkpoint(loop))
        return false;
    return save_or_postpone(loop, attempt_keep_best, "keep the best");
}

/* Evaluation. */

/* A validation may be long. A stop therefore interrupts it, and the next job goes on with it; nor does a
 * checkpoint have to wait for it. */
static bool validate(train_loop *loop) {
    while (validation_samples_done(loop->run, &loop->state) < loop->run->val_samples) {
        if (loop->has_advanced) {
            if (!task_run(loop, (task){.attempt = vote_in_validation}))
                return false;
            if (!finish_checkpoint_if_written(loop))
                return false;
        }
        if (loop->policy.stop)
            return true;
        if (!validation_add_batch(loop))
            return false;
        loop->has_advanced = true;
    }
    if (!validation_finish(loop))
        return false;
    return check_callbacks(loop);
}

static bool validate_if_due(train_loop *loop) {
    if (!validation_is_due(loop->run, &loop->state))
        return true;
    olk_span_begin(loop->session->job, "validation", OLK_PHASE_EVALUATING);
    bool completed = validate(loop);
    olk_span_end(loop->session->job);
    return completed;
}

/* Measures the model as it is after this step, as far as that is due, and keeps it if it is the best. */
static bool evaluate_if_due(train_loop *loop) {
    bool was_due = validation_is_due(loop->run, &loop->state) || train_loss_is_due(loop->run, &loop->state);
    if (!validate_if_due(loop))
        return false;
    if (!keep_if_best(loop))
        return false;
    if (!train_loss_measure_if_due(loop))
        return false;
    if (was_due)
        policy_update_saved_losses(&loop->policy);
    return true;
}

/* The loop itself. No stop is agreed on before the job has advanced, so that even a job with very little time
 * gets further. */
static bool take_all_steps(train_loop *loop) {
    int64_t steps = loop->run->config.steps;
    if (!evaluate_if_due(loop))
        return false;
    if (loop->policy.stop && !checkpoint_if_due(loop))
        return false;

    while (loop->step < steps && !policy_stops_here(&loop->policy)) {
        if (!loop_step(loop))
            return false;
        if (!loop_give_up_if_hopeless(loop))
            return false;
        if (!evaluate_if_due(loop))
            return false;
        if (!checkpoint_if_due(loop))
            return false;
    }

    if (loop->step < steps || validation_is_due(loop->run, &loop->state))
        loop->stopped = loop->policy.stop;
    return finish_checkpoint(loop);
}

bool loop_train(train_loop *loop) {
    double started = clock_seconds();
    if (loop->run->resumes)
        output_add_metrics(loop->output,
                           json_pack("{ss sI}", "event", "resumed", "step", (json_int_t)loop->step));
    session_send(loop->session, (olk_event){.kind = OLK_EVENT_START, .step = loop->step});
    olk_timing_start(loop->session->job);
    bool trained = loop_begin(loop, loop->run->config.batch) && take_all_steps(loop);
    loop->seconds = clock_seconds() - started;
    return trained;
}
