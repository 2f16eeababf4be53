#include "train/loop/disk_wait.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "train/events.h"
#include "util/clock.h"

#define TIMEOUTS_TO_WAIT_FOR_ROOM 10
/* Pauses for room double from the first to the longest. Each brief pause is longer by a fixed step. */
#define FIRST_PAUSE_SECONDS 0.25
#define MAX_PAUSE_SECONDS 15
#define BRIEF_PAUSE_SECONDS 0.5

disk_wait disk_wait_for_room(const checkpoint_policy *policy) {
    return (disk_wait){
        .kind = WAIT_FOR_ROOM, .policy = policy, .stop_requests = stop_request_count(policy->run)};
}

disk_wait disk_wait_briefly(const checkpoint_policy *policy, int tries) {
    return (disk_wait){.kind = WAIT_BRIEFLY, .policy = policy, .tries = tries};
}

bool disk_wait_may_help(const disk_wait *wait, const olk_error *error) {
    bool lacks_room = error->code == ENOSPC || error->code == EDQUOT || error->code == EFBIG;
    return wait->kind == WAIT_BRIEFLY || (error->kind == OLK_ERROR_IO && lacks_room);
}

static bool pause_briefly(disk_wait *wait) {
    wait->pauses++;
    if (wait->pauses >= wait->tries)
        return false;
    double next_try = clock_seconds() + wait->pauses * BRIEF_PAUSE_SECONDS;
    while (pause_until(next_try, wait->policy->session->job))
        continue;
    return true;
}

static void begin_waiting_for_room(disk_wait *wait, const char *what, const olk_error *error) {
    double now = clock_seconds();
    wait->until = fmin(now + TIMEOUTS_TO_WAIT_FOR_ROOM * wait->policy->run->config.timeout,
                       policy_last_moment_to_save(wait->policy));
    if (wait->until <= now)
        return;
    long_text limit = {"without limit"};
    if (isfinite(wait->until))
        snprintf(limit.text, sizeof limit.text, "up to %s", format_duration(wait->until - now).text);
    /* Any other trainer catches no signal, and one would end the process with its results unsaved. */
    bool catches_signals = wait->policy->run->trainer->setup.owns_process;
    log_warning("waiting %s for room to write the %s: %.*s. Free some space, or raise the quota or the "
                "limit on file sizes; %s ends the wait",
                limit.text, what, (int)strcspn(error->message, "\n"), error->message,
                catches_signals ? "a signal such as SIGTERM" : "olk_trainer_stop");
}

static bool pause_for_room(disk_wait *wait, const char *what, const olk_error *error) {
    olk_job *job = wait->policy->session->job;
    if (wait->has_run_out)
        return false;
    if (wait->pauses == 0)
        begin_waiting_for_room(wait, what, error);
    double next_try = clock_seconds() + fmin(ldexp(FIRST_PAUSE_SECONDS, wait->pauses), MAX_PAUSE_SECONDS);
    wait->pauses++;
    struct {
        int32_t pause_is_over, wait_is_over;
    } any_rank = {0};
    while (!any_rank.pause_is_over && !any_rank.wait_is_over) {
        any_rank.pause_is_over = !pause_until(next_try, job);
        any_rank.wait_is_over =
            clock_seconds() > wait->until || stop_request_count(wait->policy->run) > wait->stop_requests;
        if (olk_all_reduce_host(job, &any_rank, OLK_I32, 2, OLK_AXIS_WORLD, OLK_MAX) != OLK_OK)
            return true; /* The next try reports the error. */
    }
    wait->has_run_out = any_rank.wait_is_over;
    return true;
}

bool disk_wait_pause(disk_wait *wait, const char *what, const olk_error *error) {
    return wait->kind == WAIT_BRIEFLY ? pause_briefly(wait) : pause_for_room(wait, what, error);
}
