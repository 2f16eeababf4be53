/* The tests' CUDA helpers, which launch the kernels of kernels.h and choose the current GPU. */
#include "tests/job/embedded/gpu_tools.h"

static __global__ void loops_kernel(kernel_arguments arguments) {
    run_loops(&arguments);
}

static int launch_loops(const kernel_arguments *arguments, int threads, void *stream) {
    cudaLaunchConfig_t config = {};
    config.gridDim = dim3(1);
    config.blockDim = dim3(threads);
    config.stream = static_cast<cudaStream_t>(stream);
    return cudaLaunchKernelEx(&config, loops_kernel, *arguments);
}

static int current_gpu() {
    int gpu = -1;
    cudaGetDevice(&gpu);
    return gpu;
}

static void choose_gpu(int gpu) {
    cudaSetDevice(gpu);
}

OLK_API const gpu_tools gpu_tools_table = {launch_loops, current_gpu, choose_gpu};
