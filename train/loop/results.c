#include "train/loop/results.h"

#include "runtime/core/arithmetic.h"
#include "train/loop/disk_wait.h"
#include "train/loop/retry.h"

#define RESCUE_TRIES 4

/* One result. Writing it returns true too if it is on disk already, or is not wanted. */
typedef struct result {
    const char *name;
    bool (*write)(train_loop *loop);
} result;

/* Writes each result, and again for as long as `wait` allows. One that cannot be written does not keep the
 * others from the disk. */
static bool write_all(train_loop *loop, const result *list, int count, disk_wait *wait) {
    for (;;) {
        bool failed = false;
        const char *awaited = NULL;
        olk_error obstacle;
        for (int i = 0; i < count; i++) {
            if (list[i].write(loop))
                continue;
            if (!policy_recover(&loop->policy, &loop->error))
                return false;
            failed = true;
            if (!awaited && disk_wait_may_help(wait, &loop->error)) {
                awaited = list[i].name;
                obstacle = loop->error;
            }
        }
        if (!awaited || !disk_wait_pause(wait, awaited, &obstacle))
            return !failed;
    }
}

/* After a failure. These make one attempt each, since the run has had its recoveries. */

static bool rescue_pending_checkpoint(train_loop *loop) {
    return !loop->policy.writer || task_passed(loop, policy_finish(&loop->policy));
}

static bool rescue_best(train_loop *loop) {
    return task_passed(loop, policy_write_best(&loop->policy));
}

static bool rescue_weights(train_loop *loop) {
    return policy_has_checkpoint_here(&loop->policy) || task_passed(loop, policy_write_last(&loop->policy));
}

/* Weights that have diverged, or that differ between replicas, must not displace an older checkpoint. */
static bool weights_are_worth_saving(const train_loop *loop) {
    olk_status kind = loop->error.kind;
    if (kind == OLK_ERROR_MISMATCH || kind == OLK_ERROR_INTERNAL)
        return false;
    return loop->state.updates > 0 && !loop_is_hopeless(loop);
}

static void rescue(train_loop *loop, int tries) {
    const checkpoint_policy *policy = &loop->policy;
    if (!loop->run->config.out || loop->error.fatal)
        return;
    result list[3] = {{"checkpoint", rescue_pending_checkpoint}, {"best weights", rescue_best}};
    int count = 2;
    bool saves_weights = weights_are_worth_saving(loop);
    if (saves_weights)
        list[count++] = (result){"checkpoint", rescue_weights};
    bool has_work = policy->writer || policy->best || (saves_weights && !policy_has_checkpoint_here(policy));
    if (!has_work || olk_recover(loop->session->job, NULL) != OLK_OK)
        return;

    const olk_error cause = loop->error;
    disk_wait wait = disk_wait_briefly(policy, tries);
    write_all(loop, list, count, &wait);
    loop->error = cause;
}

void results_save_after_failure(train_loop *loop) {
    rescue(loop, RESCUE_TRIES);
}

/* After a loop that ended well. */

static bool run_save(train_loop *loop, task_attempt *attempt, const char *span) {
    return task_run(loop, (task){.attempt = attempt, .span = span, .phase = OLK_PHASE_SAVING});
}

static olk_status attempt_best(train_loop *loop) {
    return policy_write_best(&loop->policy);
}

static bool write_best(train_loop *loop) {
    return !loop->policy.best || run_save(loop, attempt_best, "write the best");
}

static olk_status attempt_export(train_loop *loop) {
    policy_limit_readers(&loop->policy);
    return output_save(loop->output, loop->session, &loop->state);
}

static bool write_model(train_loop *loop) {
    if (loop->stopped || loop->exported)
        return true;
    loop->exported = !loop->run->model.exports || run_save(loop, attempt_export, "export");
    return loop->exported;
}

static bool write_completion(train_loop *loop) {
    if (!loop->exported || loop->output->is_complete)
        return true;
    return task_passed(loop, output_finish(loop->output, loop->session->job));
}

static olk_status attempt_last_checkpoint(train_loop *loop) {
    return policy_write_last(&loop->policy);
}

static bool write_last_checkpoint(train_loop *loop) {
    return !policy_wants_checkpoint(&loop->policy) ||
           run_save(loop, attempt_last_checkpoint, "finish a checkpoint");
}

/* An export that would be killed is left to the next job, which has nothing else to do and therefore never
 * leaves it. */
static bool stop_if_export_would_be_late(train_loop *loop) {
    if (loop->stopped || !loop->has_advanced || loop->policy.on_disk.step != loop->step)
        return true;
    if (!loop_vote(loop))
        return false;
    if (loop->policy.decision.postpone_export)
        loop->stopped = STOP_FOR_TIME;
    return true;
}

static bool write_results(train_loop *loop, disk_wait *wait) {
    static const result results[] = {{"best weights", write_best},
                                     {"model", write_model},
                                     {"run's record", write_completion},
                                     {"checkpoint", write_last_checkpoint}};
    if (!stop_if_export_would_be_late(loop))
        return false;
    if (!loop->stopped && !loop_record_warnings(loop))
        return false;
    if (!write_all(loop, results, COUNT_OF(results), wait))
        return false;
    /* A callback may have raised an error at the last checkpoint. */
    return task_passed(loop, olk_barrier(loop->session->job, OLK_AXIS_WORLD));
}

bool results_save(train_loop *loop) {
    if (!loop->run->config.out)
        return true;
    disk_wait wait = disk_wait_for_room(&loop->policy);
    if (write_results(loop, &wait))
        return true;
    rescue(loop, wait.pauses > 0 ? 1 : RESCUE_TRIES);
    return false;
}
