#include "tools/cli/train/recovery.h"

#include <inttypes.h>
#include <string.h>

#include "tools/cli/common/console.h"
#include "util/values.h"

/* An error that comes back this often is not a passing one. */
enum {
    MOST_RETRIES = 5
};

olk_error error_by_step(olk_job *job, int64_t step) {
    olk_error error = *olk_job_error(job);
    if (error.step > step)
        error.step = step;
    return error;
}

void error_add_advice(olk_error *error, const char *advice) {
    size_t length = strlen(error->message);
    snprintf(error->message + length, sizeof error->message - length, "\n  %s", advice);
}

/* Returns false. */
static bool give_up_with(olk_error *error, const char *advice) {
    error_add_advice(error, advice);
    return false;
}

/* Makes the change that gives another attempt a chance, or returns false if there is none. */
static bool prepare_retry(recovery *state, olk_error *error) {
    if (error->fatal)
        return false;
    if (error->kind == OLK_ERROR_OUT_OF_MEMORY && state->reader)
        return batch_halve_micro_rows(state->reader) || give_up_with(error, state->memory_advice);
    if (error->kind != OLK_ERROR_BACKEND)
        return false;
    if (state->retries++ < MOST_RETRIES)
        return true;
    char advice[96];
    snprintf(advice, sizeof advice, "It still fails after %d retries: check this rank's device and network",
             MOST_RETRIES);
    return give_up_with(error, advice);
}

static void record_recovery(const recovery *state, const olk_error *cause, int attempts, bool halved) {
    json_t *line = json_pack(
        "{ss sI ss si so so so si}", "event", "recovered", "step", (json_int_t)cause->step, "kind",
        olk_status_name(cause->kind), "rank", cause->rank, "host", json_from_bytes(cause->host), "op",
        json_from_bytes(cause->op), "message", json_from_bytes(cause->message), "attempts", attempts);
    char remedy[96] = "";
    if (halved) {
        json_object_set_new(line, "micro_batch", json_integer(state->reader->micro_rows));
        snprintf(remedy, sizeof remedy, "; the micro-batch is now %s",
                 format_counted(state->reader->micro_rows, "row").text);
    }
    console_note("warning: step %" PRId64 " recovered from %s on rank %d (%s), in %s: %.*s%s", cause->step,
                 cause->kind == OLK_ERROR_OUT_OF_MEMORY ? "a lack of memory" : "a back-end error",
                 cause->rank, cause->host, cause->op, (int)strcspn(cause->message, "\n"), cause->message,
                 remedy);
    output_add_metrics(state->output, line);
}

bool recovery_try(recovery *state, olk_error *error) {
    const olk_error cause = *error = error_by_step(state->job, state->step);
    bool halved = false;
    for (int attempts = 1; prepare_retry(state, error); attempts++) {
        halved |= error->kind == OLK_ERROR_OUT_OF_MEMORY;
        if (olk_recover(state->job, NULL) == OLK_OK) {
            record_recovery(state, &cause, attempts, halved);
            return true;
        }
        *error = error_by_step(state->job, state->step);
    }
    return false;
}
