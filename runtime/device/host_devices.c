/* The device tables of cpu and meta. */
#include "runtime/device/host_devices.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "runtime/core/arithmetic.h"
#include "runtime/hardware/cgroup.h"
#include "runtime/memory/guards.h"

#define META_PAGE_BYTES 4096
#define UNUSED __attribute__((unused))

static olk_result describe(olk_device *device UNUSED, int index UNUSED, olk_device_info *info) {
    *info = (olk_device_info){.host_memory = true, .logits_chunk_bytes = 32 << 20, .gathers_spare_own = true};
    return OLK_DONE;
}

static olk_result open_device(olk_device *device UNUSED) {
    return OLK_DONE;
}

static void close_device(olk_device *device UNUSED) {}

static olk_result create_event(olk_device *device, olk_device_event **event) {
    *event = (olk_device_event *)device;
    return OLK_DONE;
}

static void destroy_event(olk_device *device UNUSED, olk_device_event *event UNUSED) {}

static olk_result record_event(olk_device *device UNUSED, olk_device_event *event UNUSED,
                               olk_stream stream UNUSED) {
    return OLK_DONE;
}

static olk_result query_event(olk_device *device UNUSED, olk_device_event *event UNUSED) {
    return OLK_DONE;
}

static olk_result wait_in_stream(olk_device *device UNUSED, olk_stream stream UNUSED,
                                 olk_device_event *event UNUSED) {
    return OLK_DONE;
}

olk_result olk_cpu_inject_fault(olk_device *device, bool sticky) {
    device->error =
        (olk_device_error){.kind = OLK_ERROR_BACKEND, .stage = OLK_STAGE_LAUNCH, .sticky = sticky};
    snprintf(device->error.text, sizeof device->error.text, "the cpu %s, as OARLOCK_FAULT asked",
             sticky ? "is out of service" : "refused a kernel");
    return OLK_FAILED;
}

#define SHARED_ENTRIES                                                                                       \
    .open = open_device, .close = close_device, .event_create = create_event,                                \
    .event_destroy = destroy_event, .event_record = record_event, .event_query = query_event,                \
    .stream_wait = wait_in_stream

static olk_result cpu_free_memory(olk_device *device UNUSED, int64_t *bytes) {
    *bytes = olk_host_memory_available();
    return OLK_DONE;
}

static olk_result refuse_memory(olk_device *device, const char *function, int code) {
    device->error =
        (olk_device_error){.kind = OLK_ERROR_OUT_OF_MEMORY, .stage = OLK_STAGE_ALLOCATE, .code = code};
    snprintf(device->error.text, sizeof device->error.text, "%s: %s", function, strerror(code));
    return OLK_FAILED;
}

static olk_result cpu_allocate(olk_device *device, size_t bytes, void **memory) {
    int code = posix_memalign(memory, OLK_ALIGNMENT, bytes);
    return code == 0 ? OLK_DONE : refuse_memory(device, "posix_memalign", code);
}

static void cpu_release(olk_device *device UNUSED, void *memory, size_t bytes) {
    olk_guards_forget(memory, bytes);
    free(memory);
}

/* Under `ulimit -v` address space is scarce too, so it is reserved a little at a time. */
static olk_result cpu_measure(olk_device *device UNUSED, olk_paging *paging) {
    int64_t page_bytes = sysconf(_SC_PAGESIZE);
    struct rlimit addresses = {RLIM_INFINITY, RLIM_INFINITY};
    getrlimit(RLIMIT_AS, &addresses);
    rlim_t ample = 2 * (rlim_t)(sysconf(_SC_PHYS_PAGES) * page_bytes), allowed = addresses.rlim_cur / 16;
    *paging = (olk_paging){.page_bytes = page_bytes, .range_bytes = (int64_t)olk_min_size(ample, allowed)};
    return OLK_DONE;
}

static olk_result cpu_reserve(olk_device *device, size_t bytes, void **start) {
    *start = mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (*start == MAP_FAILED)
        return refuse_memory(device, "mmap", errno);
    /* This is only advice. Matmuls stride across rows, and miss the TLB far less often on huge pages. */
    madvise(*start, bytes, MADV_HUGEPAGE);
    return OLK_DONE;
}

static void cpu_unreserve(olk_device *device UNUSED, void *start, size_t bytes) {
    munmap(start, bytes);
}

static olk_result cpu_map(olk_device *device, void *start, size_t bytes) {
    if (mprotect(start, bytes, PROT_READ | PROT_WRITE) != 0)
        return refuse_memory(device, "mprotect", errno);
    return OLK_DONE;
}

static void cpu_unmap(olk_device *device UNUSED, void *start, size_t bytes) {
    madvise(start, bytes, MADV_DONTNEED);
    mprotect(start, bytes, PROT_NONE);
    olk_guards_forget(start, bytes);
}

static const olk_paging_table cpu_paging = {.measure = cpu_measure,
                                            .reserve = cpu_reserve,
                                            .unreserve = cpu_unreserve,
                                            .map = cpu_map,
                                            .unmap = cpu_unmap};

static olk_result cpu_copy(olk_device *device UNUSED, void *to, const void *from, size_t bytes) {
    memcpy(to, from, bytes);
    return OLK_DONE;
}

static olk_result cpu_fill(olk_device *device UNUSED, void *memory, int byte, size_t bytes) {
    memset(memory, byte, bytes);
    return OLK_DONE;
}

const olk_device_table olk_cpu_device = {
    SHARED_ENTRIES,           .describe = describe,   .free_memory = cpu_free_memory,
    .allocate = cpu_allocate, .release = cpu_release, .copy_in = cpu_copy,
    .copy_out = cpu_copy,     .fill = cpu_fill,       .paging = &cpu_paging,
};

static olk_result meta_describe(olk_device *device, int index, olk_device_info *info) {
    describe(device, index, info);
    info->shapes_only = true;
    return OLK_DONE;
}

static olk_result meta_free_memory(olk_device *device UNUSED, int64_t *bytes) {
    *bytes = INT64_MAX / 4;
    return OLK_DONE;
}

static olk_result meta_allocate(olk_device *device UNUSED, size_t bytes UNUSED, void **memory) {
    *memory = (void *)(uintptr_t)META_PAGE_BYTES; // NOLINT(performance-no-int-to-ptr)
    return OLK_DONE;
}

static void meta_release(olk_device *device UNUSED, void *memory UNUSED, size_t bytes UNUSED) {}

static olk_result meta_measure(olk_device *device UNUSED, olk_paging *paging) {
    *paging = (olk_paging){META_PAGE_BYTES, 2 * OLK_MAX_BYTES};
    return OLK_DONE;
}

static olk_result meta_map(olk_device *device UNUSED, void *start UNUSED, size_t bytes UNUSED) {
    return OLK_DONE;
}

static const olk_paging_table meta_paging = {.measure = meta_measure,
                                             .reserve = meta_allocate,
                                             .unreserve = meta_release,
                                             .map = meta_map,
                                             .unmap = meta_release};

static olk_result meta_copy_in(olk_device *device UNUSED, void *to UNUSED, const void *from UNUSED,
                               size_t bytes UNUSED) {
    return OLK_DONE;
}

static olk_result meta_copy_out(olk_device *device, void *to, const void *from UNUSED, size_t bytes) {
    return cpu_fill(device, to, 0, bytes);
}

static olk_result meta_fill(olk_device *device UNUSED, void *memory UNUSED, int byte UNUSED,
                            size_t bytes UNUSED) {
    return OLK_DONE;
}

const olk_device_table olk_meta_device = {
    SHARED_ENTRIES,
    .describe = meta_describe,
    .free_memory = meta_free_memory,
    .allocate = meta_allocate,
    .release = meta_release,
    .copy_in = meta_copy_in,
    .copy_out = meta_copy_out,
    .fill = meta_fill,
    .paging = &meta_paging,
};
