#include "runtime/core/call.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/core/job.h"
#include "runtime/core/sized.h"

olk_call olk_call_nested(const olk_call *call) {
    return (olk_call){.job = call->job, .origin = call->origin};
}

void olk_call_end(olk_call *call) {
    while (call->temporary_count > 0)
        olk_storage_release(call->job, call->temporaries[--call->temporary_count]);
}

olk_status olk_call_status(olk_call *call) {
    olk_call_end(call);
    return olk_job_status(call->job);
}

bool olk_ok(const olk_call *call) {
    return call->job && !call->job->failed;
}

#define TERMINATE(text) ((text)[sizeof(text) - 1] = '\0')

bool olk_fail_with(const olk_call *call, const olk_error *error) {
    olk_job *job = call->job;
    if (!job || (job->failed && (job->error.fatal || !error->fatal)))
        return false;
    job->error = *error;
    TERMINATE(job->error.op);
    TERMINATE(job->error.file);
    TERMINATE(job->error.message);
    olk_error_locate(&job->error, &call->origin, job->rank[OLK_AXIS_WORLD], job->host, olk_current_step(job));
    job->failed = true;
    job->error_agreed = false;
    job->peers->announce(job, &job->error);
    return false;
}

bool olk_fail(const olk_call *call, olk_status kind, const char *format, ...) {
    if (!olk_ok(call))
        return false;
    olk_error error;
    va_list arguments;
    va_start(arguments, format);
    olk_error_set_list(&error, kind, format, arguments);
    va_end(arguments);
    return olk_fail_with(call, &error);
}

void olk_watch_call(const olk_call *call, olk_activity activity) {
    call->job->peers->watch(call->job, &call->origin, activity);
}

void olk_watch_device(const olk_call *call, olk_activity activity) {
    if (call->job->info.device == OLK_DEVICE_CUDA)
        olk_watch_call(call, activity);
    else if (activity == OLK_WAITING)
        olk_watch_call(call, OLK_WORKING);
}

bool olk_check(const olk_call *call, olk_result result) {
    if (result != OLK_FAILED)
        return olk_ok(call);
    const olk_device_error *cause = &call->job->device.error;
    olk_error error;
    olk_error_set(&error, cause->kind, "%s", cause->text);
    error.stage = cause->stage;
    error.code = cause->code;
    error.fatal = cause->sticky;
    return olk_fail_with(call, &error);
}

olk_status olk_raise_at(OLK_SITE, olk_job *job, const olk_error *error) {
    olk_call call = OLK_CALL(job, "olk_raise");
    if (error && error->kind != OLK_OK)
        olk_fail_with(&call, error);
    else
        olk_fail(&call, OLK_ERROR_ARGUMENT, "the error to raise is NULL, or has the kind OLK_OK");
    return olk_call_status(&call);
}

static void fail_for_host_memory(const olk_call *call) {
    olk_error error;
    olk_error_no_host_memory(&error);
    olk_fail_with(call, &error);
}

void *olk_host_allocate(const olk_call *call, size_t count, size_t size) {
    if (!olk_ok(call))
        return NULL;
    void *memory = calloc(count ? count : 1, size);
    if (!memory)
        fail_for_host_memory(call);
    return memory;
}

bool olk_host_grow(const olk_call *call, void *array, int *capacity, int count, size_t size) {
    if (!olk_ok(call) || count < *capacity)
        return olk_ok(call);
    void *elements;
    memcpy(&elements, array, sizeof elements);
    int larger = count < INT_MAX / 4 ? 2 * count + 16 : 0;
    void *grown = larger ? reallocarray(elements, (size_t)larger, size) : NULL;
    if (!grown) {
        fail_for_host_memory(call);
        return false;
    }
    memcpy(array, &grown, sizeof grown);
    *capacity = larger;
    return true;
}

bool olk_read_options(const olk_call *call, void *ours, const void *callers) {
    olk_error error;
    if (olk_sized_read(ours, callers, &error) != OLK_OK)
        return olk_fail_with(call, &error);
    return olk_ok(call);
}
