/* Causes real GPU failures, for the fault injection that OARLOCK_FAULT asks for. A trap is sticky and ends
 * the CUDA context. A block with too many threads fails only its own launch. */
#include "ops/cuda/grid.cuh"

static __global__ void trap_kernel(bool trap) {
    if (trap)
        __trap();
}

olk_result olk_cuda_inject_fault(olk_device *device, bool sticky) {
    constexpr int TOO_MANY_THREADS = 2048;
    OLK_CUDA_ENTER(device);
    return run<trap_kernel>(device, {1, sticky ? WARP : TOO_MANY_THREADS}, sticky);
}
