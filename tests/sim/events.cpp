// The runtime's events. Queries and waits bind to an event's latest record at the time of the call.
#include <chrono>
#include <set>

#include "tests/sim/streams.h"

using namespace sim;

using Clock = std::chrono::steady_clock;

struct CUevent_st {
    int device;
    bool keeps_time;
    std::shared_ptr<Clock::time_point> time{}; // at which the stream reached this record
    Mark record{};
    int queries = 0; // of this record
    int64_t log_entry = -1;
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

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
    return runtime_call(__func__, [&] {
        events.insert(*event = new CUevent_st{host_thread().device, !(flags & cudaEventDisableTiming)});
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
        event->log_entry = next_log_entry();
        log_work(OLK_SIM_EVENT_RECORD, queue->number);
        event->time = std::make_shared<Clock::time_point>();
        event->record = enqueue(queue, [time = event->time, charged = &queue->charged] {
            *time = Clock::now() + *charged;
            return true;
        });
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

// This runs no work. A caller that asks for a time too soon never gets it.
cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end) {
    return runtime_call(__func__, [&] {
        for (cudaEvent_t event : {start, end}) {
            if (cudaError_t error = check_event(event))
                return error;
            if (!event->keeps_time || !event->time)
                return SIM_REFUSE(cudaErrorInvalidResourceHandle,
                                  "the event keeps no time, or was never recorded");
        }
        if (!start->record.passed() || !end->record.passed())
            return cudaErrorNotReady;
        *ms = std::chrono::duration<float, std::milli>(*end->time - *start->time).count();
        return cudaSuccess;
    });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /* flags */) {
    return stream_call(__func__, stream, [&](const StreamRef &queue) {
        if (cudaError_t error = check_event(event))
            return error;
        if (event->record.stream) {
            log_waiter(event->log_entry, queue->number);
            log_work(OLK_SIM_EVENT_WAIT, queue->number, event->record.stream->number);
            enqueue(queue, nothing_to_do, event->record);
        }
        return cudaSuccess;
    });
}
