#include "train/loop/retry.h"

#include <inttypes.h>
#include <string.h>

#include "train/events.h"
#include "train/output/failure.h"
#include "util/json.h"

/* An error that comes back this often is not a transient one. */
enum {
    MAX_RETRIES = 5
};

/* Makes the change that gives another attempt a chance. If there is none it returns false, and adds any
 * advice to loop->error. `retries` counts the task's back-end errors. */
static bool prepare_retry(train_loop *loop, task work, int *retries) {
    olk_error *error = &loop->error;
    if (error->fatal || error_is_from_callback(error))
        return false;
    if (error->kind == OLK_ERROR_OUT_OF_MEMORY && work.runs_batches) {
        if (dataloader_halve_micro_batch(&loop->loader))
            return true;
        error_add_advice(error, loop->run->advice.for_step.text);
    } else if (error->kind == OLK_ERROR_BACKEND) {
        *retries += 1;
        if (*retries <= MAX_RETRIES)
            return true;
        long_text advice = {""};
        text_append(&advice, "It still fails after %d retries: check this rank's device and network",
                    MAX_RETRIES);
        error_add_advice(error, advice.text);
    }
    return false;
}

typedef struct recovery {
    olk_error cause;
    int attempts; /* above 1 if recovering itself has failed */
    bool halved;  /* the micro-batch */
} recovery;

static void record_recovery(train_loop *loop, const recovery *done) {
    const olk_error *cause = &done->cause;
    json_t *line = json_pack(
        "{ss sI ss si so so so si}", "event", "recovered", "step", (json_int_t)cause->step, "kind",
        olk_status_name(cause->kind), "rank", cause->rank, "host", json_from_bytes(cause->host), "op",
        json_from_bytes(cause->op), "message", json_from_bytes(cause->message), "attempts", done->attempts);
    long_text remedy = {""};
    if (done->halved) {
        int64_t micro_batch = loop->loader.parallel.micro_batch;
        json_object_set_new(line, "micro_batch", json_integer(micro_batch));
        text_append(&remedy, "; the micro-batch is now %s", run_format_samples(loop->run, micro_batch).text);
    }
    log_warning("step %" PRId64 " recovered from %s on rank %d (%s), in %s: %.*s%s", cause->step,
                cause->kind == OLK_ERROR_OUT_OF_MEMORY ? "a lack of memory" : "a back-end error", cause->rank,
                cause->host, cause->op, (int)strcspn(cause->message, "\n"), cause->message, remedy.text);
    output_add_metrics(loop->output, line);
    session_send(loop->session, (olk_event){.kind = OLK_EVENT_RECOVERY, .step = cause->step, .error = cause});
}

/* After a failed vote, returns true once the job is sound again. */
static bool recover(train_loop *loop, task work, int *retries) {
    olk_job *job = loop->session->job;
    loop->error = job_error_by_step(job, loop->step);
    recovery progress = {.cause = loop->error};
    while (prepare_retry(loop, work, retries)) {
        progress.attempts++;
        if (loop->error.kind == OLK_ERROR_OUT_OF_MEMORY)
            progress.halved = true;
        if (olk_recover(job, NULL) == OLK_OK) {
            record_recovery(loop, &progress);
            return true;
        }
        loop->error = job_error_by_step(job, loop->step);
    }
    return false;
}

/* Each rank speaks for itself here, so that a warning is heard even if the job then fails. */
static void log_kernel_warnings(train_loop *loop) {
    olk_job *job = loop->session->job;
    for (; olk_job_warning(job, loop->warnings_logged); loop->warnings_logged++)
        log_from_this_rank(OLK_LEVEL_WARNING, "rank %d: %s", olk_job_rank(job, OLK_AXIS_WORLD),
                           olk_job_warning(job, loop->warnings_logged));
}

bool task_run(train_loop *loop, task work) {
    if (work.span)
        olk_span_begin(loop->session->job, work.span, work.phase);
    int retries = 0;
    bool goes_on = true;
    while (goes_on && work.attempt(loop) != OLK_OK)
        goes_on = recover(loop, work, &retries);
    log_kernel_warnings(loop);
    if (work.span)
        olk_span_end(loop->session->job);
    return goes_on;
}

bool task_passed(train_loop *loop, olk_status vote) {
    if (vote != OLK_OK)
        loop->error = job_error_by_step(loop->session->job, loop->step);
    return vote == OLK_OK;
}
