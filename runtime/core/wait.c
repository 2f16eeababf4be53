/* The polling loop behind every wait. It advances communication, checks for errors, and backs off from
 * spinning to sleeping. */
#include "runtime/core/wait.h"

#include <math.h>
#include <sched.h>
#include <time.h>

#include "runtime/core/job.h"
#include "runtime/trace/trace.h"

/* A short wait spins, for low latency. A long one sleeps, so that more ranks than cores can run. */
#define SPIN_SECONDS 200e-6
#define LONGEST_SLEEP_SECONDS 250e-6
/* A poll that took this long has moved data, and the next one may well have more to move. */
#define BUSY_POLL_SECONDS 50e-6
#define LONGEST_GAP_SECONDS 0.25

double olk_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

double olk_seconds_awake(double *polled_at) {
    double before = *polled_at;
    *polled_at = olk_now();
    return fmin(*polled_at - before, LONGEST_GAP_SECONDS);
}

static void pause_after(double idle_seconds) {
    if (idle_seconds < SPIN_SECONDS) {
        sched_yield();
        return;
    }
    struct timespec nap = {.tv_nsec = (long)(1e9 * fmin(idle_seconds / 8, LONGEST_SLEEP_SECONDS))};
    nanosleep(&nap, NULL);
}

typedef enum interruption {
    BY_ANY_ERROR,
    BY_FATAL_ERROR /* once the ranks have agreed on it */
} interruption;

static bool is_interrupted(olk_job *job, interruption by) {
    job->peers->progress(job);
    return job->failed && (by == BY_ANY_ERROR || (job->error.fatal && job->error_agreed));
}

static olk_result event_happened(olk_job *job, void *event) {
    return job->devices->event_query(&job->device, event);
}

static void watch_deadline(const olk_call *call) {
    const olk_deadline *deadline = &call->job->deadline;
    if (olk_now() < deadline->at) {
        olk_watch_call(call, OLK_WAITING);
        return;
    }
    olk_error error;
    olk_error_set(
        &error, OLK_ERROR_TIMEOUT,
        "connecting the GPUs has taken over %g s, and is still in %s. NCCL_DEBUG=INFO shows how far "
        "it got. If it is only slow, raise OARLOCK_CONNECT_TIMEOUT beyond that",
        deadline->seconds, deadline->work);
    error.fatal = true;
    olk_fail_with(call, &error);
}

static bool wait_until(const olk_call *call, olk_condition *condition, void *context, interruption by) {
    olk_job *job = call->job;
    olk_result result = OLK_PENDING;
    bool waited = false;
    for (double before = olk_now(), idle_since = before; !is_interrupted(job, by); before = olk_now()) {
        result = condition(job, context);
        if (result != OLK_PENDING)
            break;
        if (!waited) {
            olk_watch_call(call, OLK_WAITING);
            OLK_TIMED(job, wait(call, condition == event_happened));
        }
        waited = true;
        if (job->deadline.work)
            watch_deadline(call);
        OLK_TRACED(job, tick(job));
        double after = olk_now();
        if (after - before > BUSY_POLL_SECONDS)
            idle_since = after;
        pause_after(after - idle_since);
    }
    if (waited)
        olk_watch_call(call, OLK_WORKING);
    olk_check(call, result);
    if (waited)
        OLK_TIMED(job, end(job));
    return result == OLK_DONE;
}

bool olk_wait(const olk_call *call, olk_condition *condition, void *context) {
    return olk_ok(call) && wait_until(call, condition, context, BY_ANY_ERROR);
}

bool olk_wait_despite_error(const olk_call *call, olk_condition *condition, void *context) {
    return wait_until(call, condition, context, BY_FATAL_ERROR);
}

bool olk_wait_for_event(const olk_call *call, olk_device_event *event) {
    /* An aborted collective looks finished. No peer aborts before this rank's monitor knows of the error, so
     * checking once more tells the two apart. */
    return olk_wait(call, event_happened, event) && !is_interrupted(call->job, BY_ANY_ERROR);
}

bool olk_wait_for_transfers(const olk_call *call) {
    olk_device_event *event = call->job->pinned.finished;
    if (!olk_wait(call, call->job->peers->transfers_enqueued, NULL))
        return false;
    if (!OLK_DEVICE(call, event_record, event, OLK_STREAM_COMM))
        return false;
    if (!olk_wait_for_event(call, event))
        return false;
    olk_run_ahead_reset(call->job, OLK_STREAM_COMM);
    return true;
}
