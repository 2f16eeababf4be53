#include "runtime/memory/pinned.h"

#include <string.h>

#include "runtime/core/arithmetic.h"
#include "runtime/core/job.h"
#include "runtime/core/wait.h"

#define BUFFER_BYTES ((size_t)8 << 20)

bool olk_pinned_buffers_open(const olk_call *call) {
    olk_pinned_buffers *buffers = &call->job->pinned;
    if (!OLK_DEVICE(call, event_create, &buffers->finished) || call->job->device_info.host_memory)
        return olk_ok(call);
    OLK_DEVICE(call, allocate_pinned, BUFFER_BYTES, &buffers->download);
    for (int i = 0; i < COUNT_OF(buffers->uploads); i++) {
        OLK_DEVICE(call, allocate_pinned, BUFFER_BYTES, &buffers->uploads[i]);
        OLK_DEVICE(call, event_create, &buffers->emptied[i]);
    }
    return olk_ok(call);
}

void olk_pinned_buffers_close(olk_job *job) {
    olk_pinned_buffers *buffers = &job->pinned;
    void *allocations[] = {buffers->download, buffers->uploads[0], buffers->uploads[1]};
    olk_device_event *events[] = {buffers->finished, buffers->emptied[0], buffers->emptied[1]};
    for (int i = 0; i < COUNT_OF(allocations); i++) {
        if (allocations[i])
            job->devices->release_pinned(&job->device, allocations[i]);
        if (events[i])
            job->devices->event_destroy(&job->device, events[i]);
    }
}

static bool switch_buffers(const olk_call *call, olk_pinned_buffers *buffers) {
    if (!OLK_DEVICE(call, event_record, buffers->emptied[buffers->current], OLK_STREAM_COMPUTE))
        return false;
    buffers->in_flight[buffers->current] = true;
    int next = 1 - buffers->current;
    if (buffers->in_flight[next] && !olk_wait_for_event(call, buffers->emptied[next]))
        return false;
    buffers->current = next;
    buffers->used = 0;
    return true;
}

bool olk_upload(const olk_call *call, void *to, const void *from, size_t bytes) {
    if (!olk_ok(call) || bytes == 0)
        return olk_ok(call);
    olk_watch_call(call, OLK_WORKING);
    if (call->job->device_info.host_memory)
        return OLK_DEVICE(call, copy_in, to, from, bytes);

    olk_pinned_buffers *buffers = &call->job->pinned;
    for (size_t done = 0, chunk; done < bytes; done += chunk) {
        if (buffers->used == BUFFER_BYTES && !switch_buffers(call, buffers))
            return false;
        chunk = olk_min_size(bytes - done, BUFFER_BYTES - buffers->used);
        char *pinned = (char *)buffers->uploads[buffers->current] + buffers->used;
        memcpy(pinned, (const char *)from + done, chunk);
        buffers->used += (size_t)olk_round_up((int64_t)chunk, OLK_ALIGNMENT);
        if (!OLK_ENQUEUE(call, copy_in, (char *)to + done, pinned, chunk))
            return false;
    }
    return true;
}

bool olk_synchronise(const olk_call *call) {
    if (!olk_ok(call))
        return false;
    olk_watch_call(call, OLK_WORKING);
    olk_pinned_buffers *buffers = &call->job->pinned;
    const olk_storage *unused = call->job->external.unused;
    if (!OLK_DEVICE(call, event_record, buffers->finished, OLK_STREAM_COMPUTE))
        return false;
    if (!olk_wait(call, call->job->peers->calls_match, NULL) || !olk_wait_for_event(call, buffers->finished))
        return false;
    buffers->in_flight[0] = buffers->in_flight[1] = false;
    buffers->used = 0;
    olk_run_ahead_reset(call->job, OLK_STREAM_COMPUTE);
    olk_imported_return(call->job, unused);
    return true;
}

bool olk_download(const olk_call *call, void *to, const void *from, size_t bytes) {
    if (!olk_ok(call) || bytes == 0)
        return olk_ok(call);
    if (call->job->device_info.host_memory)
        return olk_synchronise(call) && OLK_DEVICE(call, copy_out, to, from, bytes);

    void *pinned = call->job->pinned.download;
    for (size_t done = 0, chunk; done < bytes; done += chunk) {
        chunk = olk_min_size(bytes - done, BUFFER_BYTES);
        if (!OLK_DEVICE(call, copy_out, pinned, (const char *)from + done, chunk) || !olk_synchronise(call))
            return false;
        memcpy((char *)to + done, pinned, chunk);
    }
    return true;
}
