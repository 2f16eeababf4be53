/* Counts the calls queued on each stream, with a ring of events to learn how many have run. */
#include "runtime/device/run_ahead.h"

#include "runtime/core/job.h"
#include "runtime/core/wait.h"

bool olk_run_ahead_open(const olk_call *call) {
    for (int stream = 0; stream < 2; stream++)
        for (int i = 0; i < OLK_MARKERS; i++)
            OLK_DEVICE(call, event_create, &call->job->run_ahead[stream].markers[i]);
    return olk_ok(call);
}

static bool is_full(const olk_run_ahead *queued) {
    return queued->calls >= OLK_CALLS_BETWEEN_MARKERS && queued->recorded - queued->passed == OLK_MARKERS;
}

static olk_device_event *oldest_marker(const olk_run_ahead *queued) {
    return queued->markers[queued->passed % OLK_MARKERS];
}

static bool count_calls(const olk_call *call, olk_stream stream, int calls) {
    olk_run_ahead *queued = &call->job->run_ahead[stream];
    if (queued->calls >= OLK_CALLS_BETWEEN_MARKERS) {
        if (!OLK_DEVICE(call, event_record, queued->markers[queued->recorded % OLK_MARKERS], stream))
            return false;
        queued->recorded++;
        queued->calls = 0;
    }
    queued->calls += calls;
    return true;
}

bool olk_run_ahead_wait(const olk_call *call) {
    if (!olk_ok(call) || call->job->device_info.host_memory)
        return olk_ok(call);
    olk_run_ahead *queued = &call->job->run_ahead[OLK_STREAM_COMPUTE];
    if (is_full(queued)) {
        if (!olk_wait_for_event(call, oldest_marker(queued)))
            return false;
        queued->passed++;
    }
    return count_calls(call, OLK_STREAM_COMPUTE, 1);
}

bool olk_run_ahead_try(const olk_call *call, olk_stream stream, int calls) {
    olk_job *job = call->job;
    if (job->device_info.host_memory)
        return true;
    olk_run_ahead *queued = &job->run_ahead[stream];
    if (is_full(queued)) {
        olk_result result = job->devices->event_query(&job->device, oldest_marker(queued));
        if (!olk_check(call, result) || result == OLK_PENDING)
            return false;
        queued->passed++;
    }
    return count_calls(call, stream, calls);
}

void olk_run_ahead_count(olk_job *job, olk_stream stream) {
    job->run_ahead[stream].calls++;
}

void olk_run_ahead_reset(olk_job *job, olk_stream stream) {
    olk_run_ahead *queued = &job->run_ahead[stream];
    queued->recorded = queued->passed = queued->calls = 0;
}

void olk_run_ahead_close(olk_job *job) {
    for (int stream = 0; stream < 2; stream++)
        for (int i = 0; i < OLK_MARKERS; i++)
            if (job->run_ahead[stream].markers[i])
                job->devices->event_destroy(&job->device, job->run_ahead[stream].markers[i]);
}
