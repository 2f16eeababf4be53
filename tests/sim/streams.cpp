// Queues each stream's work, and runs it in the order that OARLOCK_SIM_ORDER asks for.
#include "tests/sim/streams.h"

#include <algorithm>
#include <unistd.h>

#include "tests/sim/memory.h"
#include "tests/sim/settings.h"

struct CUstream_st {
    sim::StreamRef stream;
    sim::Resource resource{};
};

namespace sim {
namespace {

std::vector<cudaStream_t> &handles = *new std::vector<cudaStream_t>;
std::vector<StreamRef> &streams = *new std::vector<StreamRef>; // a destroyed one stays until it is empty
int streams_created;
uint64_t operations_created;

void add_needed(const Mark &goal, std::vector<StreamRef> &needed) {
    if (goal.passed() || std::count(needed.begin(), needed.end(), goal.stream))
        return;
    needed.push_back(goal.stream);
    add_needed(goal.stream->queue.front().after, needed);
}

// The streams whose next operation may run now, first choice first.
std::vector<StreamRef> candidates(const std::vector<Mark> &goals, bool unasked) {
    std::vector<StreamRef> chosen;
    for (const Mark &goal : goals)
        add_needed(goal, chosen);
    if (unasked || (order() != Order::late && !chosen.empty()))
        chosen = streams;
    auto is_stuck = [](const StreamRef &stream) {
        return stream->queue.empty() || !stream->queue.front().after.passed();
    };
    chosen.erase(std::remove_if(chosen.begin(), chosen.end(), is_stuck), chosen.end());

    std::sort(chosen.begin(), chosen.end(), [](const StreamRef &left, const StreamRef &right) {
        return left->queue.front().serial > right->queue.front().serial;
    });
    if (order() == Order::random && !chosen.empty())
        std::swap(chosen[0], chosen[random_number() % chosen.size()]);
    return chosen;
}

// Returns whether an operation finished. After a fault, all of them do so without running.
bool run_one(const std::vector<Mark> &goals, bool unasked) {
    DeviceAccess access;
    for (const StreamRef &stream : candidates(goals, unasked)) {
        if (!sticky_error && !stream->queue.front().step())
            continue;
        stream->queue.pop_front();
        stream->finished++;
        return true;
    }
    return false;
}

} // namespace

bool Mark::passed() const {
    return !stream || stream->finished >= position;
}

StreamRef find_stream(cudaStream_t handle) {
    if (std::count(handles.begin(), handles.end(), handle))
        return handle->stream;
    return SIM_REFUSE(nullptr, "%s", handle ? "no such stream" : "the default stream is not simulated");
}

Mark end_of(const StreamRef &stream) {
    return {stream, stream->finished + stream->queue.size()};
}

Mark enqueue(const StreamRef &stream, Step step, const Mark &after) {
    if (stream->queue.size() >= queue_depth()) {
        counters.blocked_calls++;
        wait_for({stream, stream->finished + 1});
    }
    stream->queue.push_back({std::move(step), after, operations_created++});
    stream->queries = 0;
    Mark end = end_of(stream);
    bool more = true;
    while (more && (order() == Order::eager || (order() == Order::random && random_number() % 3 == 0)))
        more = run_one({}, true);
    return end;
}

void enqueue_work(const StreamRef &stream, olk_sim_work kind, std::function<void()> work) {
    log_work(kind, stream->number);
    enqueue(stream, [work = std::move(work)] {
        work();
        return true;
    });
}

void advance(const Mark &goal) {
    std::vector<Mark> goals;
    do {
        goals = {goal};
        add_goals_of_peers(goals);
    } while (run_one(goals, order() == Order::eager));
}

cudaError_t ask_about(const Mark &goal, int &queries) {
    // This makes a caller that asks only once meet cudaErrorNotReady.
    constexpr int queries_without_progress = 2;
    if (!goal.stream || goal.position <= goal.stream->seen_by_host)
        return cudaSuccess;
    // With this much queued behind the goal, the device is still busy when the host goes on.
    constexpr uint64_t ample_work = 64;
    bool drains = end_of(goal.stream).position - goal.position < ample_work;
    counters.host_waits += queries == 0 && drains;
    if (queries < queries_without_progress)
        queries++;
    else
        advance(goal);
    if (!goal.passed())
        return cudaErrorNotReady;
    goal.stream->seen_by_host = goal.position;
    if (drains)
        check_guards();
    return cudaSuccess;
}

void wait_for(const Mark &goal) {
    constexpr int pause_microseconds = 200, turns_before_complaint = 50000;
    advance(goal);
    for (int64_t turn = 1; !goal.passed(); turn++) {
        if (turn == turns_before_complaint)
            complain("the host is blocked behind a collective that waits for another rank");
        usleep(pause_microseconds);
        advance(goal);
    }
}

bool has_busy_neighbour(const StreamRef &stream) {
    return std::any_of(streams.begin(), streams.end(), [&](const StreamRef &other) {
        return other != stream && other->device == stream->device && !other->queue.empty();
    });
}

void wait_for_device() {
    counters.host_waits++;
    for (const StreamRef &stream : streams) {
        wait_for(end_of(stream));
        stream->seen_by_host = stream->finished;
    }
}

} // namespace sim

using namespace sim;

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *pStream, unsigned flags, int /* priority */) {
    return runtime_call(__func__, [&] {
        if (flags != cudaStreamNonBlocking)
            return SIM_REFUSE(cudaErrorInvalidValue, "only non-blocking streams are simulated");
        auto is_gone = [](const StreamRef &stream) { return stream->destroyed && stream->queue.empty(); };
        streams.erase(std::remove_if(streams.begin(), streams.end(), is_gone), streams.end());
        streams.push_back(std::make_shared<Stream>(Stream{streams_created++, host_thread().device}));
        handles.push_back(*pStream = new CUstream_st{streams.back()});
        return cudaSuccess;
    });
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *leastPriority, int *greatestPriority) {
    return runtime_call(__func__, [&] {
        if (leastPriority)
            *leastPriority = 0;
        if (greatestPriority)
            *greatestPriority = -5;
        return cudaSuccess;
    });
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
    return stream_call(__func__, stream,
                       [](const StreamRef &queue) { return ask_about(end_of(queue), queue->queries); });
}

cudaError_t cudaDeviceSynchronize() {
    return runtime_call(__func__, [] {
        wait_for_device();
        return cudaSuccess;
    });
}

// Returns at once. The stream's work still runs.
cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    return stream_call(__func__, stream, [&](const StreamRef &queue) {
        queue->destroyed = true;
        handles.erase(std::find(handles.begin(), handles.end(), stream));
        delete stream;
        return cudaSuccess;
    });
}
