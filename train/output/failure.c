#include "train/output/failure.h"

#include <stdio.h>
#include <string.h>

#include "runtime/core/arithmetic.h"
#include "train/events.h"
#include "train/output/output.h"
#include "util/failure.h"

static olk_run_outcome end_with(train_run *run, const olk_error *error, olk_run_outcome outcome) {
    run->trainer->error = *error;
    events_send((olk_event){.kind = OLK_EVENT_FAILURE, .step = error->step, .error = error});
    return outcome;
}

/* Returns false if another rank has written it. */
static bool write_error_file(const train_run *run, const olk_error *error) {
    return !run->failure_output || output_fail(run->failure_output, error);
}

static void report(train_run *run, const olk_error *error) {
    int place = failure_reporter_place(error, run->trainer->rank, run->trainer->ranks);
    if (place == 0) {
        /* The message comes first, since the file system may be what has hung. */
        log_from_this_rank(OLK_LEVEL_ERROR, "%s", failure_describe(error).text);
        write_error_file(run, error);
        run->has_reported_failure = true;
    } else if (error->fatal) {
        failure_wait_for_reporters(place);
        if (write_error_file(run, error))
            log_from_this_rank(OLK_LEVEL_ERROR, "%s", failure_describe(error).text);
    }
}

olk_run_outcome fail_run(train_run *run, const olk_error *error) {
    if (!run->has_reported_failure)
        report(run, error);
    return end_with(run, error, OLK_RUN_FAILED);
}

static void log_error(const train_run *run, const char *text) {
    if (run_is_rank_0(run))
        log_from_this_rank(OLK_LEVEL_ERROR, "%s", text);
}

olk_run_outcome refuse_run(train_run *run, const olk_error *error) {
    log_error(run, error->message);
    return end_with(run, error, OLK_RUN_REFUSED);
}

olk_run_outcome fail_without_job(train_run *run, const olk_error *error) {
    log_error(run, error->message);
    return end_with(run, error, OLK_RUN_FAILED);
}

olk_run_outcome fail_silently(train_run *run, const olk_error *error) {
    return end_with(run, error, OLK_RUN_FAILED);
}

static olk_run_outcome refuse_in_job(train_run *run, const olk_error *error) {
    log_error(run, failure_describe(error).text);
    return end_with(run, error, OLK_RUN_REFUSED);
}

olk_run_outcome fail_to_start(train_run *run, const olk_error *error) {
    return failure_blames_options(error) ? refuse_in_job(run, error) : fail_run(run, error);
}

olk_run_outcome fail_to_load(train_run *run, const olk_error *error) {
    return failure_blames_options_or_files(error) ? refuse_in_job(run, error) : fail_run(run, error);
}

olk_error job_error_by_step(olk_job *job, int64_t step) {
    olk_error error = *olk_job_error(job);
    error.step = olk_min_i64(error.step, step);
    return error;
}

void error_add_advice(olk_error *error, const char *advice) {
    size_t length = strlen(error->message);
    snprintf(error->message + length, sizeof error->message - length, "\n  %s", advice);
}
