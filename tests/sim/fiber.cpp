// Creates the fibers' stacks, and switches between them in x86-64 assembly.
#include "tests/sim/fiber.h"

#include <sanitizer/common_interface_defs.h>

#include "tests/sim/memory.h"

// Pushes the registers that a callee must keep, changes stacks, and pops them.
extern "C" void sim_swap_stacks(void **save, void *load);
asm(R"(
    .pushsection .text
    .type sim_swap_stacks, @function
sim_swap_stacks:
    .irp register, rbx, rbp, r12, r13, r14, r15
    push %\register
    .endr
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    .irp register, r15, r14, r13, r12, rbp, rbx
    pop %\register
    .endr
    ret
    .popsection
)");

namespace sim {
namespace {

constexpr size_t stack_bytes = 256 << 10;
constexpr int saved_registers = 6;

#ifdef __SANITIZE_ADDRESS__
Fiber *departed;

void depart(Fiber &from, const Fiber &to, void **fake_stack) {
    departed = &from;
    __sanitizer_start_switch_fiber(fake_stack, to.stack, to.stack_bytes);
}

void arrive(void *fake_stack) {
    __sanitizer_finish_switch_fiber(fake_stack, &departed->stack, &departed->stack_bytes);
}
#else
void depart(Fiber &, const Fiber &, void **) {}
void arrive(void *) {}
#endif

void first_arrival() {
    arrive(nullptr);
}

} // namespace

Fiber make_fiber(void (*entry)()) {
    // Stacks start at different offsets in their pages, or all would compete for the same cache sets.
    static size_t made;
    char *stack = map_guarded(stack_bytes);
    auto top = reinterpret_cast<void (**)()>(stack + stack_bytes - made++ % 32 * 128);
    // Returns run these in turn. A function must start 8 bytes off a multiple of 16, hence the empty one.
    top[-4] = first_arrival;
    top[-3] = [] {};
    top[-2] = entry;
    return {top - 4 - saved_registers, stack, stack_bytes};
}

void switch_fiber(Fiber &from, Fiber &to) {
    void *fake_stack = nullptr;
    depart(from, to, &fake_stack);
    sim_swap_stacks(&from.saved, to.saved);
    arrive(fake_stack);
}

} // namespace sim
