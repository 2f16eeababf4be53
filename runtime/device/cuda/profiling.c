/* The profiling table for CUDA: timed events and NVTX ranges. NVTX is a header-only library, which does
 * nothing unless a profiler has injected itself. */
#include <stdlib.h>

#include <nvtx3/nvToolsExt.h>

#include "runtime/device/cuda/context.h"
#include "runtime/device/profiling.h"

static olk_result create_timer(olk_device *device, olk_device_event **timer) {
    OLK_CUDA_ENTER(device);
    cudaEvent_t created;
    OLK_CUDA_TRY(
        OLK_CUDA_CALL(device, OLK_STAGE_ALLOCATE, cudaEventCreateWithFlags, &created, cudaEventDefault));
    *timer = (olk_device_event *)created;
    return OLK_DONE;
}

static olk_result timer_elapsed(olk_device *device, olk_device_event *from, olk_device_event *to,
                                double *seconds) {
    OLK_CUDA_ENTER(device);
    float milliseconds = 0;
    cudaError_t code = cudaEventElapsedTime(&milliseconds, (cudaEvent_t)from, (cudaEvent_t)to);
    *seconds = 1e-3 * milliseconds;
    if (code == cudaErrorNotReady)
        return OLK_PENDING;
    return olk_cuda_check(device, OLK_STAGE_QUERY, "cudaEventElapsedTime", code);
}

/* NVTX itself finds a profiler through this variable. */
static bool profiler_is_attached(void) {
    return getenv("NVTX_INJECTION64_PATH") != NULL;
}

static void range_push(const char *name) {
    nvtxRangePushA(name);
}

static void range_pop(void) {
    nvtxRangePop();
}

const olk_profiling_table olk_cuda_profiling_table = {
    .timer_create = create_timer,
    .timer_elapsed = timer_elapsed,
    .profiler_is_attached = profiler_is_attached,
    .range_push = range_push,
    .range_pop = range_pop,
    .range_start = nvtxRangeStartA,
    .range_end = nvtxRangeEnd,
};
