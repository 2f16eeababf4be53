#include "runtime/wait.h"

#include <math.h>
#include <sched.h>
#include <time.h>

#include "runtime/job.h"

/* A short wait spins, for latency. A long one sleeps, so that more ranks than cores can run. */
#define SPIN_SECONDS 200e-6
#define LONGEST_SLEEP_SECONDS 250e-6
/* A poll that took this long moved data, and the next may well have more to move. */
#define BUSY_POLL_SECONDS 50e-6

double olk_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static void pause_after(double idle_seconds) {
    if (idle_seconds < SPIN_SECONDS) {
        sched_yield();
        return;
    }
    struct timespec nap = {.tv_nsec = (long)(1e9 * fmin(idle_seconds / 8, LONGEST_SLEEP_SECONDS))};
    nanosleep(&nap, NULL);
}

static bool wait_until(const olk_call *call, olk_condition *condition, void *context, bool interruptible) {
    olk_job *job = call->job;
    for (double idle_since = olk_now();;) {
        double before = olk_now();
        job->peers->progress(job);
        if (interruptible && job->failed)
            return false;
        olk_result result = condition(job, context);
        if (result != OLK_PENDING) {
            olk_check(call, result);
            return result == OLK_DONE;
        }
        double after = olk_now();
        if (after - before > BUSY_POLL_SECONDS)
            idle_since = after;
        pause_after(after - idle_since);
    }
}

bool olk_wait(const olk_call *call, olk_condition *condition, void *context) {
    return olk_ok(call) && wait_until(call, condition, context, true);
}

bool olk_wait_despite_error(const olk_call *call, olk_condition *condition, void *context) {
    return wait_until(call, condition, context, false);
}

static olk_result event_happened(olk_job *job, void *event) {
    return job->devices->event_query(&job->device, event);
}

bool olk_wait_for_event(const olk_call *call, olk_event *event) {
    return olk_wait(call, event_happened, event);
}
