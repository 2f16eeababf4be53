#include "tools/cli/train/patience.h"

#include <errno.h>
#include <math.h>
#include <string.h>

#include "tools/cli/common/console.h"
#include "tools/cli/common/progress.h"
#include "tools/cli/train/defaults.h"
#include "util/values.h"

patience patience_start(const saver *saving) {
    return (patience){saving, .signals = stop_signal_count()};
}

bool patience_helps(const olk_error *error) {
    return error->kind == OLK_ERROR_IO &&
           (error->code == ENOSPC || error->code == EDQUOT || error->code == EFBIG);
}

static void begin_waiting(patience *waiting, const char *what, const olk_error *error) {
    const saver *saving = waiting->saving;
    double now = clock_seconds();
    waiting->until = fmin(now + TIMEOUTS_TO_WAIT_FOR_ROOM * saving->plan->options.timeout,
                          saving->deadline - SAVE_TIME_MARGIN * saving->seconds_to_save - SECONDS_TO_END);
    if (waiting->until <= now)
        return;
    console_note(
        "warning: waiting %s%s for room to write the %s: %.*s. Free some space, or raise the quota or the "
        "limit on file sizes; a signal such as SIGTERM ends the wait",
        isfinite(waiting->until) ? "up to " : "",
        isfinite(waiting->until) ? format_duration(waiting->until - now).text : "without limit", what,
        (int)strcspn(error->message, "\n"), error->message);
}

bool patience_wait(patience *waiting, const char *what, const olk_error *error) {
    olk_job *job = waiting->saving->session->job;
    if (waiting->has_run_out)
        return false;
    if (waiting->pause == 0)
        begin_waiting(waiting, what, error);
    waiting->pause = fmin(fmax(2 * waiting->pause, FIRST_SECONDS_BETWEEN_TRIES), MOST_SECONDS_BETWEEN_TRIES);
    double next_try = clock_seconds() + waiting->pause;
    for (bool pauses = true; pauses && !waiting->has_run_out;) {
        int32_t pooled[] = {!pause_until(next_try, job),
                            clock_seconds() > waiting->until || stop_signal_count() > waiting->signals};
        if (olk_all_reduce_host(job, pooled, OLK_I32, COUNT_OF(pooled), OLK_AXIS_WORLD, OLK_MAX) != OLK_OK)
            return true; /* the next try reports it */
        pauses = !pooled[0];
        waiting->has_run_out = pooled[1];
    }
    return true;
}
