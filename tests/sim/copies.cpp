// The runtime's copies and fills. They touch memory when the stream reaches them, not when they are called.
#include <cstring>

#include "tests/sim/gate.h"
#include "tests/sim/memory.h"
#include "tests/sim/streams.h"

using namespace sim;

namespace {

// CUDA takes pageable memory too, but may then block the host behind a collective.
bool check_side(const void *memory, size_t bytes, bool on_host, int device, const char *what) {
    if (!on_host)
        return check_device_range(memory, bytes, device, what);
    return is_pinned(memory, bytes) || SIM_REFUSE(false, "%s (%zu bytes) is not pinned", what, bytes);
}

} // namespace

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, cudaMemcpyKind kind,
                            cudaStream_t stream) {
    return stream_call(__func__, stream, [&](const StreamRef &queue) {
        bool from_host = kind == cudaMemcpyHostToDevice, to_host = kind == cudaMemcpyDeviceToHost;
        if (!from_host && !to_host && kind != cudaMemcpyDeviceToDevice)
            return SIM_REFUSE(cudaErrorInvalidValue, "copies of kind %d are not simulated", kind);
        if (!check_side(dst, count, to_host, queue->device, "the target") ||
            !check_side(src, count, from_host, queue->device, "the source"))
            return cudaErrorInvalidValue;
        if (uintptr_t(dst) < uintptr_t(src) + count && uintptr_t(src) < uintptr_t(dst) + count)
            return SIM_REFUSE(cudaErrorInvalidValue, "the source and the target overlap");
        counters.copied_bytes += from_host || to_host ? int64_t(count) : 0;
        enqueue_work(queue, OLK_SIM_COPY, [=] { memcpy(dst, src, count); });
        return cudaSuccess;
    });
}

cudaError_t cudaMemsetAsync(void *devPtr, int value, size_t count, cudaStream_t stream) {
    return stream_call(__func__, stream, [&](const StreamRef &queue) {
        if (!check_device_range(devPtr, count, queue->device, "the target"))
            return cudaErrorInvalidValue;
        enqueue_work(queue, OLK_SIM_MEMSET, [=] { memset(devPtr, value, count); });
        return cudaSuccess;
    });
}
