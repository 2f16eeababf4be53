/* The parts of CUDA C++ that a host compiler cannot parse. The simulator has its own. */
#ifndef OLK_OPS_CUDA_GPU_CUH
#define OLK_OPS_CUDA_GPU_CUH

#ifdef __CUDACC__

#include <cuda_runtime.h>

/* Converts the arguments to the kernel's parameter types. Unlike <<<>>> with cudaGetLastError, it returns
 * this launch's error alone, and never one that the program around the library left behind. */
template <class... P, class... A>
cudaError_t launch(void (*kernel)(P...), dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t stream,
                   A... args) {
    return [&](P... parameters) {
        void *addresses[] = {&parameters...};
        return cudaLaunchKernel(reinterpret_cast<const void *>(kernel), grid, block, addresses, shared_bytes,
                                stream);
    }(args...);
}

/* The block's dynamic shared memory, aligned to 16 bytes. */
template <class T>
__device__ T *dynamic_shared() {
    extern __shared__ __align__(16) unsigned char dynamic_shared_bytes[];
    return reinterpret_cast<T *>(dynamic_shared_bytes);
}

#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")

#else

#include "tests/sim/device_language.h"

#define UNROLL
#define NO_UNROLL

#endif

#endif
