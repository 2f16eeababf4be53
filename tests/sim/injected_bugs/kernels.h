// What the kernels with injected bugs share, whichever compiler builds them.
#pragma once

#include "tests/sim/injected_bugs/programs.h"

namespace injected_bugs {

constexpr unsigned threads = 128, blocks = 16, count = threads * blocks;

// Each thread of a correct kernel writes `expected`.
template <void (*kernel)(float *, bool), int expected, size_t shared_bytes = 0>
Outcome run_kernel(const Run &run) {
    cudaStream_t stream = new_stream();
    float *out = device_array<float>(count);
    must(launch(kernel, blocks, threads, shared_bytes, stream, out, run.bug));
    return compare(out, std::vector<float>(count, expected), stream);
}

inline __device__ unsigned thread_index() {
    return blockIdx.x * blockDim.x + threadIdx.x;
}

} // namespace injected_bugs
