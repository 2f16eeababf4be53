// Runs the blocks of a host-compiled kernel one after another, each with garbage in its shared memory.
#include "tests/sim/grid.h"

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <link.h>
#include <pthread.h>

#include "tests/sim/block.h"
#include "tests/sim/gate.h"
#include "tests/sim/limits.h"
#include "tests/sim/memory.h"

namespace sim {
namespace {

char *dynamic_shared;

// While it lives, a bad address in a kernel ends the block and not the process.
class FaultCatcher {
  public:
    FaultCatcher() {
        kernel_thread = pthread_self();
        struct sigaction action = {};
        action.sa_sigaction = on_fault;
        action.sa_flags = SA_SIGINFO | SA_NODEFER;
        sigaction(SIGSEGV, &action, &previous);
    }
    FaultCatcher(const FaultCatcher &) = delete;
    ~FaultCatcher() {
        sigaction(SIGSEGV, &previous, nullptr);
    }

  private:
    static void on_fault(int, siginfo_t *info, void *) {
        if (!pthread_equal(pthread_self(), kernel_thread)) {
            sigaction(SIGSEGV, &previous, nullptr); // the access repeats, and meets that handler
            return;
        }
        char reason[64];
        snprintf(reason, sizeof reason, "out-of-bounds access at %p", info->si_addr);
        abandon_block(cudaErrorIllegalAddress, reason);
    }

    static inline pthread_t kernel_thread;
    static inline struct sigaction previous;
};

struct Span {
    char *start = nullptr;
    size_t bytes = 0;
};

// Static __shared__ variables are thread_local, which puts them all in the segment that holds this one.
Span static_shared_memory() {
    static thread_local char anchor;
    Span span{&anchor};
    dl_iterate_phdr(
        [](dl_phdr_info *module, size_t, void *data) {
            Span &found = *static_cast<Span *>(data);
            for (int i = 0; i < module->dlpi_phnum; i++) {
                const ElfW(Phdr) &segment = module->dlpi_phdr[i];
                if (segment.p_type == PT_TLS &&
                    uintptr_t(found.start) - uintptr_t(module->dlpi_tls_data) < segment.p_memsz) {
                    found = {static_cast<char *>(module->dlpi_tls_data), segment.p_memsz};
                    return 1;
                }
            }
            return 0;
        },
        &span);
    return span;
}

void run_grid(const Launch &launch, const std::function<void()> &kernel) {
    constexpr size_t mapped_bytes = round_up(largest_shared_bytes, page_bytes);
    static char *const guard = map_guarded(mapped_bytes) + mapped_bytes;
    dynamic_shared = guard - round_up(launch.shared_bytes, 16);
    Span static_shared = static_shared_memory();

    std::for_each(launch.pointers.begin(), launch.pointers.end(), watch_guards);
    std::for_each(launch.words.begin(), launch.words.end(), watch_guards);
    gridDim = launch.grid;
    blockDim = launch.block;
    std::vector<uint64_t> blocks;
    choose_order(blocks, uint64_t(gridDim.x) * gridDim.y * gridDim.z);
    FaultCatcher catcher;
    for (uint64_t i : blocks) {
        blockIdx = {unsigned(i % gridDim.x), unsigned(i / gridDim.x % gridDim.y),
                    unsigned(i / gridDim.x / gridDim.y)};
        fill_with_garbage(dynamic_shared, launch.shared_bytes);
        fill_with_garbage(static_shared.start, static_shared.bytes);
        run_block(kernel);
        if (sticky_error)
            return name_kernel(launch.kernel);
    }
}

} // namespace

GridRunner on_fibers(std::function<void()> kernel) {
    return [call = std::move(kernel)](const Launch &launch) { run_grid(launch, call); };
}

void *dynamic_shared_memory() {
    return dynamic_shared;
}

} // namespace sim
