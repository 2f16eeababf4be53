#include "tools/cli/common/startup.h"

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tools/cli/common/console.h"
#include "tools/cli/common/json_output.h"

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
        /* Each rank may have these in places of its own, and opening them compares their content. */
        if (strcmp(name, "model") == 0 || strcmp(name, "data") == 0 || strcmp(name, "val_data") == 0)
            continue;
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

/* Makes an empty file in `out`, or in the nearest folder above it that exists, so that `out` is not created.
 */
static olk_status create_probe(const char *out, char probe[PATH_MAX], olk_error *error) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s", out);
    char *folder = path;
    struct stat file;
    while (lstat(folder, &file) != 0 && errno == ENOENT && strcmp(folder, ".") != 0)
        folder = dirname(folder);

    snprintf(probe, PATH_MAX, "%.*s/.oarlock-probe-XXXXXX", PATH_MAX - 32, folder);
    int descriptor = mkstemp(probe);
    if (descriptor < 0)
        return olk_error_set(error, OLK_ERROR_IO, "--out %.500s: cannot write in %.500s: %s", out, folder,
                             strerror(errno));
    close(descriptor);
    return OLK_OK;
}

static void check_out(olk_job *job, const char *out) {
    olk_error error;
    char probe[PATH_MAX] = "";
    bool creates = olk_job_rank(job, OLK_AXIS_WORLD) == 0;
    if (creates && create_probe(out, probe, &error) != OLK_OK) {
        olk_raise(job, &error);
        return;
    }
    if (olk_broadcast_host(job, probe, sizeof probe, OLK_AXIS_WORLD, 0) == OLK_OK &&
        access(probe, F_OK) != 0) {
        olk_error_set(
            &error, OLK_ERROR_IO,
            "--out %.900s is not the folder that rank 0 sees; put it on a file system that all ranks share",
            out);
        olk_raise(job, &error);
    }
    olk_barrier(job, OLK_AXIS_WORLD);
    if (creates)
        unlink(probe);
}

olk_job *startup_begin(double timeout, olk_error *error) {
    return startup_begin_with_threads(timeout, 1, error);
}

olk_job *startup_begin_with_threads(double timeout, int64_t threads, olk_error *error) {
    olk_job_options options = OLK_JOB_OPTIONS_INIT;
    options.device = OLK_DEVICE_CPU;
    options.threads = (int)threads;
    options.keep_binding = true;
    options.timeout = timeout;
    return olk_job_create(&options, error);
}

olk_status startup_failed_elsewhere(olk_job *meeting, olk_error *error) {
    return olk_error_set(error, olk_job_status(meeting), "start-up has failed on some rank");
}

olk_status startup_compare(olk_job *meeting, json_t *settings, olk_error *error) {
    if (!settings)
        raise_no_memory(meeting);
    else if (olk_barrier(meeting, OLK_AXIS_WORLD) == OLK_OK)
        compare_settings(meeting, settings);
    return olk_barrier(meeting, OLK_AXIS_WORLD) == OLK_OK ? OLK_OK : startup_failed_elsewhere(meeting, error);
}

exit_status startup_agree(olk_job *meeting, const startup_findings *findings, olk_error *error) {
    if (findings->failure)
        olk_raise(meeting, findings->failure);
    else if (olk_barrier(meeting, OLK_AXIS_WORLD) == OLK_OK)
        compare_settings(meeting, findings->settings);
    if (olk_barrier(meeting, OLK_AXIS_WORLD) == OLK_OK && findings->out)
        check_out(meeting, findings->out);
    if (olk_job_destroy(meeting, error) == OLK_OK)
        return STATUS_DONE;
    if (error->fatal || error->kind == OLK_ERROR_OUT_OF_MEMORY || error->kind == OLK_ERROR_BACKEND)
        return STATUS_JOB_FAILED;

    /* A rank is named only if it met something that the printing rank did not. */
    if (error->rank == 0 || (findings->failure && strcmp(findings->failure->message, error->message) == 0))
        console_note("oarlock: %s", error->message);
    else
        console_note("oarlock: rank %d (%s): %s", error->rank, error->host, error->message);
    return STATUS_BAD_INPUT;
}
