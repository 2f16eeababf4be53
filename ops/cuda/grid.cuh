/* Launching kernels. Grids are one-dimensional and capped in size, and kernels use grid-stride loops, so that
 * no problem is too large for one launch. */
#ifndef OLK_OPS_CUDA_GRID_CUH
#define OLK_OPS_CUDA_GRID_CUH

#include <algorithm>

#include "ops/cuda/gpu.cuh"
#include "ops/cuda/launchers.h"
#include "runtime/tensor/scalar.h"

constexpr int WARP = 32;
constexpr unsigned FULL_WARP = 0xffffffffu;
constexpr int BLOCK = 256;
constexpr int64_t MAX_BLOCKS = 8192; /* fills the largest GPU several times over */

struct grid_shape {
    int64_t blocks;                     /* as many as the work needs; at most MAX_BLOCKS are launched */
    int threads;                        /* whole warps */
    size_t max_shared_bytes = SIZE_MAX; /* for a block that needs less than the kernel's largest */
};

/* Rounds `count` threads up to whole warps, up to `limit` threads. */
static inline int threads_for(int64_t count, int limit) {
    return (int)olk_clamp(olk_divide_up(count, WARP) * WARP, WARP, limit);
}

static inline grid_shape thread_each(int64_t count) {
    return {olk_divide_up(count, BLOCK), threads_for(count, BLOCK)};
}

static inline grid_shape warp_each(int64_t count) {
    return thread_each(count * WARP);
}

static inline __device__ int64_t thread_index() {
    return (int64_t)blockIdx.x * blockDim.x + threadIdx.x;
}

static inline __device__ int64_t thread_count() {
    return (int64_t)gridDim.x * blockDim.x;
}

static inline __device__ int64_t warp_index() {
    return thread_index() / WARP;
}

static inline __device__ int64_t warp_count() {
    return thread_count() / WARP;
}

static inline __device__ int lane_index() {
    return (int)(threadIdx.x % WARP);
}

/* Since naming a kernel in `run` instantiates one of these, the list of kernels that is loaded at start-up
 * cannot miss any. A variable template would be shorter, but crashes nvcc 12.1. */
template <auto kernel, size_t shared_bytes>
struct kernel_registration {
    static kernel_registration entry;
    olk_cuda_function function;

    kernel_registration() noexcept : function{reinterpret_cast<const void *>(kernel), shared_bytes, nullptr} {
        olk_cuda_list_function(&function);
    }
};

template <auto kernel, size_t shared_bytes>
kernel_registration<kernel, shared_bytes> kernel_registration<kernel, shared_bytes>::entry;

/* Launches a kernel on the compute stream. */
template <auto kernel, size_t shared_bytes = 0, class... Arguments>
static olk_result run(olk_device *device, grid_shape shape, Arguments... arguments) {
    dim3 grid((unsigned)olk_clamp(shape.blocks, 1, MAX_BLOCKS)), block((unsigned)shape.threads);
    size_t listed_bytes = kernel_registration<kernel, shared_bytes>::entry.function.shared_bytes;
    cudaError_t code = launch(kernel, grid, block, std::min(listed_bytes, shape.max_shared_bytes),
                              olk_cuda_stream(device, OLK_STREAM_COMPUTE), arguments...);
    return olk_cuda_check(device, OLK_STAGE_LAUNCH, "cudaLaunchKernel", code);
}

#endif
