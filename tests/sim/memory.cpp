// Simulates device and pinned memory. Each allocation ends at a guard page, and none reuses the address of an
// earlier one. All device allocations carry one protection key, which lets a single instruction open them to
// a kernel or close them to the host.
#include "tests/sim/memory.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <map>
#include <sanitizer/asan_interface.h>
#include <set>
#include <string>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/sim/gate.h"
#include "tests/sim/limits.h"
#include "tests/sim/streams.h"

namespace sim {
namespace {

constexpr size_t arena_bytes = size_t(1) << 40;
constexpr size_t guard_bytes = 256 << 10;
constexpr size_t alignment = 256;

struct Allocation {
    size_t bytes;
    int device;
    bool paged = false; // a run of the driver's mapped pages
    Resource resource{};
};
using Allocations = std::map<uintptr_t, Allocation>;

// Never destroyed: what the caller has not freed is counted, not leaked.
Allocations &device_allocations = *new Allocations, &pinned_allocations = *new Allocations;
auto &watched = *new std::set<uintptr_t>;
std::map<int, size_t> bytes_in_use;
size_t arena_used;
auto &freed_ranges = *new std::multimap<size_t, char *>;

char *reserve(void *at, size_t bytes) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (at ? MAP_FIXED : 0);
    void *pages = mmap(at, bytes, PROT_NONE, flags, -1, 0);
    if (pages == MAP_FAILED)
        give_up("cannot reserve %zu bytes of addresses: %m", bytes);
    return static_cast<char *>(pages);
}

constexpr size_t garbage_file_bytes = 1 << 20;

int make_garbage_file() {
    int file = memfd_create("garbage", MFD_CLOEXEC);
    std::string garbage(garbage_file_bytes, char(0xff));
    if (file < 0 || write(file, garbage.data(), garbage.size()) != ssize_t(garbage.size()))
        give_up("cannot make a file of garbage: %m");
    return file;
}

// Fills reserved pages with garbage. Most of a large buffer is never touched. Its pages are therefore
// copy-on-write mappings of one file, which cost nothing until they are.
void map_garbage(char *start, size_t bytes) {
    static const int file = make_garbage_file();
    for (size_t done = 0; done < bytes; done += garbage_file_bytes)
        if (mmap(start + done, std::min(bytes - done, garbage_file_bytes), PROT_READ | PROT_WRITE,
                 MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, file, 0) == MAP_FAILED)
            give_up("cannot map %zu bytes: %m", bytes);
}

char *arena() {
    static char *const start = reserve(nullptr, arena_bytes);
    return start;
}

// -1 if the processor has no protection keys. The host's own accesses then go unnoticed.
int protection_key() {
    static const int key = pkey_alloc(0, PKEY_DISABLE_ACCESS);
    return key;
}

const Allocation *find(const Allocations &allocations, const void *memory, size_t bytes) {
    auto after = allocations.upper_bound(uintptr_t(memory));
    if (after == allocations.begin())
        return nullptr;
    const auto &[start, allocation] = *std::prev(after);
    size_t offset = uintptr_t(memory) - start;
    return offset <= allocation.bytes && bytes <= allocation.bytes - offset ? &allocation : nullptr;
}

// The pages around an allocation, which lies as near their end as its alignment allows.
struct Pages {
    size_t bytes, before, after;

    explicit Pages(size_t allocation_bytes)
        : bytes(round_up(allocation_bytes, page_bytes)),
          before(bytes - round_up(allocation_bytes, alignment)), after(bytes - before - allocation_bytes) {}
};

void open_pages(char *start, size_t bytes) {
    map_garbage(start, bytes);
    if (pkey_mprotect(start, bytes, PROT_READ | PROT_WRITE, protection_key()))
        give_up("cannot protect %zu bytes: %m", bytes);
}

// With a guard on either side.
char *take_addresses(size_t bytes, size_t boundary) {
    size_t offset = round_up(uintptr_t(arena()) + arena_used + guard_bytes, boundary) - uintptr_t(arena());
    if (offset + bytes + guard_bytes > arena_bytes)
        give_up("the %zu bytes of device addresses are used up", arena_bytes);
    arena_used = offset + bytes;
    return arena() + offset;
}

void *allocate_on_device(size_t bytes, int device) {
    if (!charge_device_bytes(bytes, device))
        return nullptr;
    Pages pages(bytes);
    char *start = take_addresses(pages.bytes, page_bytes), *memory = start + pages.before;
    open_pages(start, pages.bytes);
    device_allocations.emplace(uintptr_t(memory), Allocation{bytes, device});

    ASAN_POISON_MEMORY_REGION(start, pages.before);
    ASAN_POISON_MEMORY_REGION(memory + bytes, pages.after);
    return memory;
}

// AddressSanitizer is told to keep kernels out of what this reads.
__attribute__((no_sanitize("address"))) bool is_garbage(const char *memory, size_t bytes) {
    unsigned char all = 0xff;
    for (size_t i = 0; i < bytes; i++)
        all &= memory[i];
    return all == 0xff;
}

// For writes that missed the allocation but not its pages, as far as `reach` from it.
void check_slack(const char *memory, size_t bytes, size_t reach) {
    Pages pages(bytes);
    size_t before = std::min(pages.before, reach);
    if (!is_garbage(memory - before, before) || !is_garbage(memory + bytes, pages.after))
        sticky_error =
            SIM_REFUSE(cudaErrorIllegalAddress, "something wrote just outside these %zu bytes", bytes);
}

void free_on_device(char *memory, const Allocation &allocation) {
    Pages pages(allocation.bytes);
    char *start = memory - pages.before;
    DeviceAccess access;
    check_slack(memory, allocation.bytes, page_bytes);
    ASAN_UNPOISON_MEMORY_REGION(start, pages.before);
    ASAN_UNPOISON_MEMORY_REGION(memory + allocation.bytes, pages.after);
    reserve(start, pages.bytes);
    refund_device_bytes(allocation.bytes, allocation.device);
}

void free_pinned(char *memory, const Allocation &allocation) {
    munmap(memory - page_bytes, round_up(allocation.bytes, page_bytes) + 2 * page_bytes);
}

template <class Release>
cudaError_t free_call(const char *call, Allocations &allocations, void *memory, Release release) {
    return runtime_call(call, [&] {
        if (!memory)
            return cudaSuccess;
        auto found = allocations.find(uintptr_t(memory));
        if (found == allocations.end() || found->second.paged)
            return SIM_REFUSE(cudaErrorInvalidValue, "%p is not the start of such an allocation", memory);
        wait_for_device();
        release(static_cast<char *>(memory), found->second);
        allocations.erase(found);
        return cudaSuccess;
    });
}

} // namespace

void fill_with_garbage(void *memory, size_t bytes) {
    if (bytes)
        memset(memory, 0xff, bytes);
}

char *map_guarded(size_t bytes) {
    char *memory = reserve(nullptr, bytes + 2 * page_bytes) + page_bytes;
    if (mprotect(memory, bytes, PROT_READ | PROT_WRITE))
        give_up("cannot map %zu bytes: %m", bytes);
    return memory;
}

bool check_device_range(const void *memory, size_t bytes, int device, const char *what) {
    const Allocation *allocation = find(device_allocations, memory, bytes);
    if (!allocation)
        return SIM_REFUSE(false, "%s (%zu bytes at %p) is not inside a device allocation", what, bytes,
                          memory);
    if (allocation->device != device)
        return SIM_REFUSE(false, "%s is on device %d, not %d", what, allocation->device, device);
    return true;
}

std::pair<char *, size_t> allocation_before(const void *memory, int device) {
    auto after = device_allocations.upper_bound(uintptr_t(memory));
    if (after == device_allocations.begin() || std::prev(after)->second.device != device)
        return {};
    const auto &[start, allocation] = *std::prev(after);
    return {arena() + (start - uintptr_t(arena())), allocation.bytes};
}

bool is_pinned(const void *memory, size_t bytes) {
    return find(pinned_allocations, memory, bytes);
}

// Linux keeps heaps, stacks and libraries in the upper half of a process's addresses, where hardly a size, a
// float or a seed falls on a mapped page.
bool is_pageable_address(const void *word) {
    uintptr_t address = uintptr_t(word);
    if (address >> 46 != 1 || address - uintptr_t(arena()) < arena_bytes || is_pinned(word, 0))
        return false;
    char *page = const_cast<char *>(static_cast<const char *>(word)) - address % page_bytes;
    return msync(page, page_bytes, MS_ASYNC) == 0;
}

bool charge_device_bytes(size_t bytes, int device) {
    if (bytes > device_bytes - bytes_in_use[device])
        return false;
    bytes_in_use[device] += bytes;
    return true;
}

void refund_device_bytes(size_t bytes, int device) {
    bytes_in_use[device] -= bytes;
}

// Ranges are too large for each to have addresses that were never used.
char *reserve_device_addresses(size_t bytes, size_t boundary) {
    auto freed = freed_ranges.extract(bytes);
    return freed ? freed.mapped() : take_addresses(bytes, boundary);
}

void free_device_addresses(char *start, size_t bytes) {
    freed_ranges.emplace(bytes, start);
}

void open_device_pages(char *start, size_t bytes, int device) {
    open_pages(start, bytes);
    auto run = device_allocations.emplace(uintptr_t(start), Allocation{bytes, device, true}).first;
    auto join_next = [](Allocations::iterator lower) {
        auto upper = std::next(lower);
        if (upper != device_allocations.end() && lower->first + lower->second.bytes == upper->first) {
            lower->second.bytes += upper->second.bytes;
            device_allocations.erase(upper);
        }
    };
    join_next(run);
    if (run != device_allocations.begin())
        join_next(std::prev(run));
}

void close_device_pages(char *start, size_t bytes) {
    auto run = std::prev(device_allocations.upper_bound(uintptr_t(start)));
    uintptr_t end = uintptr_t(start) + bytes, run_end = run->first + run->second.bytes;
    if (end < run_end)
        device_allocations.emplace(end, Allocation{run_end - end, run->second.device, true});
    run->second.bytes = uintptr_t(start) - run->first;
    if (run->second.bytes == 0)
        device_allocations.erase(run);
    reserve(start, bytes);
}

void watch_guards(const void *argument) {
    if (const Allocation *allocation = find(device_allocations, argument, 0);
        allocation && !allocation->paged)
        watched.insert(std::prev(device_allocations.upper_bound(uintptr_t(argument)))->first);
}

void check_guards() {
    DeviceAccess access;
    for (uintptr_t start : std::exchange(watched, {}))
        if (auto live = device_allocations.find(start); live != device_allocations.end() && !sticky_error)
            check_slack(arena() + (start - uintptr_t(arena())), live->second.bytes, alignment);
}

DeviceAccess::DeviceAccess() {
    if (protection_key() >= 0)
        pkey_set(protection_key(), 0);
}

DeviceAccess::~DeviceAccess() {
    if (protection_key() >= 0)
        pkey_set(protection_key(), PKEY_DISABLE_ACCESS);
}

} // namespace sim

using namespace sim;

cudaError_t cudaMalloc(void **devPtr, size_t size) {
    return runtime_call(__func__, [&] {
        counters.allocations++;
        *devPtr = size ? allocate_on_device(size, host_thread().device) : nullptr;
        return *devPtr || !size ? cudaSuccess : cudaErrorMemoryAllocation;
    });
}

cudaError_t cudaFree(void *devPtr) {
    return free_call(__func__, device_allocations, devPtr, free_on_device);
}

cudaError_t cudaMallocHost(void **ptr, size_t size) {
    return runtime_call(__func__, [&] {
        counters.allocations++;
        if (size > device_bytes)
            return cudaErrorMemoryAllocation;
        *ptr = map_guarded(round_up(size, page_bytes));
        map_garbage(static_cast<char *>(*ptr), size);
        pinned_allocations.emplace(uintptr_t(*ptr), Allocation{size, host_thread().device});
        return cudaSuccess;
    });
}

cudaError_t cudaFreeHost(void *ptr) {
    return free_call(__func__, pinned_allocations, ptr, free_pinned);
}

cudaError_t cudaMemGetInfo(size_t *free, size_t *total) {
    return runtime_call(__func__, [&] {
        *free = device_bytes - bytes_in_use[host_thread().device];
        *total = device_bytes;
        return cudaSuccess;
    });
}
