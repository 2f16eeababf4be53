#include "util/preflight.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/json.h"

static void raise_no_memory(olk_job *job) {
    olk_error error;
    olk_error_set(&error, OLK_ERROR_OUT_OF_MEMORY,
                  "the host has no memory left to compare the ranks' options");
    olk_raise(job, &error);
}

/* Rank 0's `text`, which the caller frees, or NULL with the job's error. */
static char *first_ranks_text(olk_job *job, const char *text) {
    int64_t size = (int64_t)strlen(text) + 1;
    if (olk_broadcast_host(job, &size, sizeof size, OLK_AXIS_WORLD, 0) != OLK_OK)
        return NULL;
    char *copy = calloc(size, 1);
    if (!copy) {
        raise_no_memory(job);
        return NULL;
    }
    snprintf(copy, size, "%s", text);
    if (olk_broadcast_host(job, copy, size, OLK_AXIS_WORLD, 0) == OLK_OK)
        return copy;
    free(copy);
    return NULL;
}

/* Ranks that differ here, through a stale copy of a file or a pattern that matches more on one host, would
 * train on without a sign of it. */
static void compare_settings(olk_job *job, json_t *settings) {
    const char *name;
    json_t *value;
    json_object_foreach(settings, name, value) {
        char *ours = json_dumps(value, JSON_STYLE | JSON_ENCODE_ANY);
        if (!ours) {
            raise_no_memory(job);
            return;
        }
        char *theirs = first_ranks_text(job, ours);
        if (theirs && strcmp(ours, theirs) != 0) {
            olk_error error;
            olk_error_set(
                &error, OLK_ERROR_ARGUMENT,
                "%s is %.400s here, but %.400s on rank 0; all ranks need the same options and files", name,
                ours, theirs);
            olk_raise(job, &error);
        }
        free(theirs);
        free(ours);
    }
}

olk_job_options preflight_job_options(double timeout, int64_t threads) {
    olk_job_options options = OLK_JOB_OPTIONS_INIT;
    options.device = OLK_DEVICE_CPU;
    options.threads = (int)threads;
    options.keep_binding = true;
    options.timeout = timeout;
    return options;
}

olk_status preflight_failed_elsewhere(olk_job *preflight, olk_error *error) {
    return olk_error_set(error, olk_job_status(preflight), "start-up has failed on some rank");
}

olk_status preflight_compare(olk_job *preflight, json_t *settings, olk_error *error) {
    if (!settings)
        raise_no_memory(preflight);
    else if (olk_barrier(preflight, OLK_AXIS_WORLD) == OLK_OK)
        compare_settings(preflight, settings);
    return olk_barrier(preflight, OLK_AXIS_WORLD) == OLK_OK ? OLK_OK
                                                            : preflight_failed_elsewhere(preflight, error);
}

preflight_verdict preflight_end(olk_job *preflight, const olk_error *failure, olk_error *error) {
    if (failure)
        olk_raise(preflight, failure);
    olk_barrier(preflight, OLK_AXIS_WORLD);
    if (olk_job_destroy(preflight, error) == OLK_OK)
        return PREFLIGHT_AGREED;
    if (error->fatal || error->kind == OLK_ERROR_OUT_OF_MEMORY || error->kind == OLK_ERROR_BACKEND)
        return PREFLIGHT_FAILED;

    /* The message names a rank only if that rank met something that this one did not. */
    if (error->rank != 0 && (!failure || strcmp(failure->message, error->message) != 0)) {
        olk_error located;
        olk_error_set(&located, error->kind, "rank %d (%s): %s", error->rank, error->host, error->message);
        memcpy(error->message, located.message, sizeof error->message);
    }
    return PREFLIGHT_REFUSED;
}
