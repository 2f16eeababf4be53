// Checking a launch, and running its grid.
#pragma once

#include <cuda_runtime_api.h>
#include <functional>
#include <vector>

namespace sim {

struct Launch {
    const void *kernel;
    dim3 grid, block;
    size_t shared_bytes;
    std::function<void()> call;           // the kernel with its arguments
    std::vector<const void *> pointers{}; // the arguments that are pointers
    std::vector<const void *> words{};    // the contents of those that are structs
};

cudaError_t enqueue_launch(Launch launch, cudaStream_t stream);

// Of the running block.
void *dynamic_shared_memory();

} // namespace sim
