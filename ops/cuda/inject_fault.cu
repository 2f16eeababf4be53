/* Real failures of the GPU, for the drills that OARLOCK_FAULT asks for. */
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
