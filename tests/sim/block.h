// The threads of one block, and the ways they wait for each other.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>
#include <vector_types.h>

extern uint3 threadIdx, blockIdx;
extern dim3 blockDim, gridDim;

namespace sim {

// 0 to count - 1, in the order that this run gives to blocks and to warps.
void choose_order(std::vector<uint64_t> &indices, uint64_t count);

// Runs `kernel` once for each thread of blockDim. A fault sets the sticky error.
void run_block(const std::function<void()> &kernel);

// The rest are for a running kernel.

// Ends the block at once, with a sticky error.
[[noreturn]] void abandon_block(int error, const char *reason);

unsigned lane();

struct AsyncCopy {
    void *to;
    const void *from; // null for zeros
    size_t bytes;
};

// Those that this thread has started and not waited for.
std::vector<AsyncCopy> &unfinished_copies();

// Returns whether any thread's vote was true.
bool meet_block(int line, bool vote);

enum class WarpCall : uint8_t {
    sync,
    ballot,
    shuffle,
    shuffle_xor,
    shuffle_down,
    reduce_min,
    reduce_max,
    load_matrices,
    load_transposed_matrices,
    multiply_add
};

struct WarpValues {
    uint32_t present;
    uint64_t of_lane[32]; // garbage for a lane that is not present
};

// Waits for the lanes in `mask` that have not exited. The result is valid until this thread next waits.
const WarpValues &meet_warp(WarpCall call, uint32_t mask, uint64_t value);

} // namespace sim
