// Fibers, which are stacks that share one host thread. They are written for x86-64 only, because the portable
// swapcontext costs a system call for each switch.
#pragma once

#include <cstddef>

namespace sim {

// As constructed, it stands for the stack of whichever thread switches away from it.
struct Fiber {
    void *saved = nullptr;
    const void *stack = nullptr;
    size_t stack_bytes = 0;
};

// The first switch to the fiber calls `entry`, which must not return.
Fiber make_fiber(void (*entry)());

void switch_fiber(Fiber &from, Fiber &to);

} // namespace sim
