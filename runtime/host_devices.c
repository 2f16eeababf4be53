#include "runtime/host_devices.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "runtime/quota.h"

#define HUGE_PAGE_BYTES ((size_t)2 << 20)
#define UNUSED __attribute__((unused))

static olk_result describe(olk_device *device UNUSED, int index UNUSED, olk_device_info *info) {
    *info = (olk_device_info){.host_memory = true, .logits_chunk_bytes = 32 << 20, .gathers_spare_own = true};
    return OLK_DONE;
}

static olk_result open_device(olk_device *device UNUSED) {
    return OLK_DONE;
}

static void close_device(olk_device *device UNUSED) {}

static olk_result create_event(olk_device *device, olk_event **event) {
    *event = (olk_event *)device;
    return OLK_DONE;
}

static void destroy_event(olk_device *device UNUSED, olk_event *event UNUSED) {}

static olk_result record_event(olk_device *device UNUSED, olk_event *event UNUSED, olk_stream stream UNUSED) {
    return OLK_DONE;
}

static olk_result query_event(olk_device *device UNUSED, olk_event *event UNUSED) {
    return OLK_DONE;
}

static olk_result wait_in_stream(olk_device *device UNUSED, olk_stream stream UNUSED,
                                 olk_event *event UNUSED) {
    return OLK_DONE;
}

olk_result olk_cpu_provoke(olk_device *device, bool sticky) {
    device->error =
        (olk_device_error){.kind = OLK_ERROR_BACKEND, .stage = OLK_STAGE_LAUNCH, .sticky = sticky};
    snprintf(device->error.text, sizeof device->error.text, "the cpu %s, as OARLOCK_FAULT asked",
             sticky ? "is out of service" : "refused a kernel");
    return OLK_FAILED;
}

#define SHARED_ENTRIES                                                                                       \
    .describe = describe, .open = open_device, .close = close_device, .event_create = create_event,          \
    .event_destroy = destroy_event, .event_record = record_event, .event_query = query_event,                \
    .stream_wait = wait_in_stream

static olk_result cpu_free_memory(olk_device *device UNUSED, int64_t *bytes) {
    *bytes = olk_host_memory_available();
    return OLK_DONE;
}

static olk_result cpu_allocate(olk_device *device, size_t bytes, void **memory) {
    bool huge = bytes >= HUGE_PAGE_BYTES;
    int code = posix_memalign(memory, huge ? HUGE_PAGE_BYTES : OLK_ALIGNMENT, bytes);
    if (code != 0) {
        device->error =
            (olk_device_error){.kind = OLK_ERROR_OUT_OF_MEMORY, .stage = OLK_STAGE_ALLOCATE, .code = code};
        snprintf(device->error.text, sizeof device->error.text, "posix_memalign: %s", strerror(code));
        return OLK_FAILED;
    }
    /* Only advice: matmuls walk across rows, and miss the TLB far less on large pages. */
    if (huge)
        madvise(*memory, bytes / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES, MADV_HUGEPAGE);
    return OLK_DONE;
}

static void cpu_release(olk_device *device UNUSED, void *memory, size_t bytes UNUSED) {
    free(memory);
}

static olk_result cpu_copy(olk_device *device UNUSED, void *to, const void *from, size_t bytes) {
    memcpy(to, from, bytes);
    return OLK_DONE;
}

static olk_result cpu_zero(olk_device *device UNUSED, void *memory, size_t bytes) {
    memset(memory, 0, bytes);
    return OLK_DONE;
}

const olk_device_table olk_cpu_device = {
    SHARED_ENTRIES,      .free_memory = cpu_free_memory, .allocate = cpu_allocate, .release = cpu_release,
    .copy_in = cpu_copy, .copy_out = cpu_copy,           .zero = cpu_zero,
};

static olk_result meta_free_memory(olk_device *device UNUSED, int64_t *bytes) {
    *bytes = INT64_MAX / 4;
    return OLK_DONE;
}

static olk_result meta_allocate(olk_device *device UNUSED, size_t bytes UNUSED, void **memory) {
    *memory = (void *)(uintptr_t)OLK_ALIGNMENT; // NOLINT(performance-no-int-to-ptr)
    return OLK_DONE;
}

static void meta_release(olk_device *device UNUSED, void *memory UNUSED, size_t bytes UNUSED) {}

static olk_result meta_copy_in(olk_device *device UNUSED, void *to UNUSED, const void *from UNUSED,
                               size_t bytes UNUSED) {
    return OLK_DONE;
}

static olk_result meta_copy_out(olk_device *device, void *to, const void *from UNUSED, size_t bytes) {
    return cpu_zero(device, to, bytes);
}

static olk_result meta_zero(olk_device *device UNUSED, void *memory UNUSED, size_t bytes UNUSED) {
    return OLK_DONE;
}

const olk_device_table olk_meta_device = {
    SHARED_ENTRIES,          .free_memory = meta_free_memory, .allocate = meta_allocate,
    .release = meta_release, .copy_in = meta_copy_in,         .copy_out = meta_copy_out,
    .zero = meta_zero,
};
