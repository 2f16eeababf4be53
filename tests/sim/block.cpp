// Runs the threads of one block. Each thread is a fiber that runs until it must wait. A warp goes all the way
// to the block's next barrier before another starts: if warps were interleaved, every shuffle would hide a
// missing __syncthreads.
#include "tests/sim/block.h"

#include <algorithm>
#include <cstdio>
#include <numeric>
#include <utility>

#include "tests/sim/fiber.h"
#include "tests/sim/gate.h"
#include "tests/sim/limits.h"
#include "tests/sim/settings.h"

uint3 threadIdx, blockIdx;
dim3 blockDim, gridDim;

namespace sim {
namespace {

struct Thread {
    Fiber fiber;
    uint3 index;
    uint64_t meeting; // the warp call and its mask
    uint64_t value;
    std::vector<AsyncCopy> copies;
};

// Sets of lanes. A live lane that is in neither of the others is running, or at the block's barrier.
struct Warp {
    uint32_t live, ready, meeting;
};

Thread threads[max_block_threads];
Warp warps[max_block_threads / warp_lanes];
Fiber host;
dim3 indexed_shape(0, 0, 0);

struct Block {
    const std::function<void()> *kernel;
    std::vector<uint64_t> warp_order;
    size_t turn;          // in warp_order
    uint32_t first_lanes; // these go before the others
    bool descending;
    unsigned running;
    int barrier_line;
    bool votes, outcome;
    WarpValues values;
} block;

unsigned lowest(uint32_t lanes) {
    return __builtin_ctz(lanes);
}

unsigned choose_lane(uint32_t ready) {
    uint32_t lanes = ready & block.first_lanes ? ready & block.first_lanes : ready;
    return block.descending ? warp_lanes - 1 - __builtin_clz(lanes) : lowest(lanes);
}

// Makes ready one group of lanes that have all come to the same warp call.
void release_meeting(Warp &warp, const Thread *lanes) {
    for (uint32_t leaders = warp.meeting; leaders; leaders &= leaders - 1) {
        uint64_t meeting = lanes[lowest(leaders)].meeting;
        uint32_t present = 0;
        for (unsigned i = 0; i < warp_lanes; i++) {
            bool here = warp.meeting >> i & 1 && lanes[i].meeting == meeting;
            present |= uint32_t(here) << i;
            block.values.of_lane[i] = here ? lanes[i].value : UINT64_MAX;
        }
        if (present == (uint32_t(meeting) & warp.live)) {
            warp.meeting &= ~present;
            warp.ready = block.values.present = present;
            return;
        }
    }
    abandon_block(cudaErrorLaunchFailure, "lanes wait at a warp call for others that never come");
}

// Returns false if no thread is left.
bool release_barrier() {
    uint32_t any_live = 0;
    for (uint64_t i : block.warp_order)
        any_live |= warps[i].ready = warps[i].live;
    block.outcome = std::exchange(block.votes, false);
    block.barrier_line = 0;
    block.turn = 0;
    return any_live;
}

Fiber &choose_next() {
    while (block.turn < block.warp_order.size() || release_barrier()) {
        unsigned number = block.warp_order[block.turn];
        Warp &warp = warps[number];
        if (!warp.ready && warp.meeting)
            release_meeting(warp, &threads[number * warp_lanes]);
        if (warp.ready) {
            unsigned chosen = choose_lane(warp.ready);
            warp.ready &= ~(1u << chosen);
            block.running = number * warp_lanes + chosen;
            threadIdx = threads[block.running].index;
            return threads[block.running].fiber;
        }
        block.turn++;
    }
    return host;
}

void yield() {
    Fiber &self = threads[block.running].fiber, &next = choose_next();
    if (&next != &self)
        switch_fiber(self, next);
}

// A fiber serves the same thread of every block.
void thread_main() {
    for (;;) {
        (*block.kernel)();
        unfinished_copies().clear();
        warps[block.running / warp_lanes].live &= ~(1u << lane());
        yield();
    }
}

void prepare_threads(unsigned count) {
    if (blockDim.x == indexed_shape.x && blockDim.y == indexed_shape.y && blockDim.z == indexed_shape.z)
        return;
    indexed_shape = blockDim;
    for (unsigned i = 0; i < count; i++) {
        if (!threads[i].fiber.saved)
            threads[i].fiber = make_fiber(thread_main);
        threads[i].index = {i % blockDim.x, i / blockDim.x % blockDim.y, i / blockDim.x / blockDim.y};
    }
}

bool is_shuffled() {
    return order() == Order::late || order() == Order::random;
}

} // namespace

void choose_order(std::vector<uint64_t> &indices, uint64_t count) {
    indices.resize(count);
    std::iota(indices.begin(), indices.end(), 0);
    if (order() == Order::newest)
        std::reverse(indices.begin(), indices.end());
    if (is_shuffled())
        for (uint64_t left = count; left > 1; left--)
            std::swap(indices[left - 1], indices[random_number() % left]);
}

void run_block(const std::function<void()> &kernel) {
    unsigned count = blockDim.x * blockDim.y * blockDim.z;
    prepare_threads(count);
    choose_order(block.warp_order, (count + warp_lanes - 1) / warp_lanes);
    for (uint64_t i : block.warp_order) {
        uint32_t lanes = UINT32_MAX >> (warp_lanes - std::min<uint64_t>(warp_lanes, count - i * warp_lanes));
        warps[i] = {lanes, lanes, 0};
    }
    uint64_t dice = is_shuffled() ? random_number() : 0;
    block.first_lanes = uint32_t(dice);
    block.descending = order() == Order::newest || dice >> 63;
    block.kernel = &kernel;
    block.turn = 0;
    switch_fiber(host, choose_next());
}

// The fibers are left where they stand, since nothing runs after a sticky error.
void abandon_block(int error, const char *reason) {
    complain("block (%u, %u, %u), thread (%u, %u, %u): %s", blockIdx.x, blockIdx.y, blockIdx.z, threadIdx.x,
             threadIdx.y, threadIdx.z, reason);
    sticky_error = cudaError_t(error);
    switch_fiber(threads[block.running].fiber, host);
    __builtin_unreachable();
}

unsigned lane() {
    return block.running % warp_lanes;
}

std::vector<AsyncCopy> &unfinished_copies() {
    return threads[block.running].copies;
}

bool meet_block(int line, bool vote) {
    if (block.barrier_line && block.barrier_line != line) {
        char reason[96];
        snprintf(reason, sizeof reason, "threads wait at different barriers, on lines %d and %d",
                 block.barrier_line, line);
        abandon_block(cudaErrorLaunchFailure, reason);
    }
    block.barrier_line = line;
    block.votes |= vote;
    yield();
    return block.outcome;
}

const WarpValues &meet_warp(WarpCall call, uint32_t mask, uint64_t value) {
    if (!(mask >> lane() & 1))
        abandon_block(cudaErrorLaunchFailure, "a lane is missing from its own mask");
    threads[block.running].meeting = uint64_t(call) << 32 | mask;
    threads[block.running].value = value;
    warps[block.running / warp_lanes].meeting |= 1u << lane();
    yield();
    return block.values;
}

} // namespace sim
