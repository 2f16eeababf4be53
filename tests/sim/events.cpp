// The runtime's events. Queries and waits bind to an event's latest record at the time of the call.
#include <set>

#include "tests/sim/streams.h"

using namespace sim;

struct CUevent_st {
    int device;
    Mark record{};
    int queries = 0; // of this record
    Resource resource{};
};

namespace {

std::set<cudaEvent_t> &events = *new std::set<cudaEvent_t>;

cudaError_t check_event(cudaEvent_t event) {
    return events.count(event) ? cudaSuccess : SIM_REFUSE(cudaErrorInvalidResourceHandle, "no such event");
}

bool nothing_to_do() {
    return true;
}

} // namespace

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned /* flags */) {
    return runtime_call(__func__, [&] {
        events.insert(*event = new CUevent_st{host_thread().device});
        return cudaSuccess;
    });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    return runtime_call(__func__, [&] {
        if (cudaError_t error = check_event(event))
            return error;
        events.erase(event);
        delete event;
        return cudaSuccess;
    });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    return stream_call(__func__, stream, [&](const StreamRef &queue) {
        if (cudaError_t error = check_event(event))
            return error;
        if (event->device != queue->device)
            return SIM_REFUSE(cudaErrorInvalidResourceHandle, "the event is on device %d, the stream on %d",
                              event->device, queue->device);
        log_work(OLK_SIM_EVENT_RECORD, queue->number);
        event->record = enqueue(queue, nothing_to_do);
        event->queries = 0;
        return cudaSuccess;
    });
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
    return runtime_call(__func__, [&] {
        cudaError_t error = check_event(event);
        return error ? error : ask_about(event->record, event->queries);
    });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /* flags */) {
    return stream_call(__func__, stream, [&](const StreamRef &queue) {
        if (cudaError_t error = check_event(event))
            return error;
        if (event->record.stream) {
            log_work(OLK_SIM_EVENT_WAIT, queue->number, event->record.stream->number);
            enqueue(queue, nothing_to_do, event->record);
        }
        return cudaSuccess;
    });
}
