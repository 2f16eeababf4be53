/* The device table, the first of a back end's three tables: memory, streams and events. The other two are
 * channels (comm/channel.h) and kernels (ops/kernels/kernels.h).
 *
 * No call in any table waits for the device or for another rank, and none allocates tensor memory. The core,
 * meaning the rest of the library, does both, and keeps a GPU's queues from filling. Only mapping or freeing
 * memory, and a kernel on an `idle` device, may wait. A call that fails returns OLK_FAILED, and describes the
 * failure in the device's `error`. */
#ifndef OLK_RUNTIME_DEVICE_DEVICE_H
#define OLK_RUNTIME_DEVICE_DEVICE_H

#include "oarlock/job.h"
#include "runtime/core/arithmetic.h"

typedef enum olk_result {
    OLK_DONE,
    OLK_PENDING,
    OLK_FAILED
} olk_result;

typedef enum olk_stream {
    OLK_STREAM_COMPUTE,
    OLK_STREAM_COMM
} olk_stream;

typedef struct olk_device_error {
    olk_status kind; /* OLK_ERROR_BACKEND, OLK_ERROR_OUT_OF_MEMORY or OLK_ERROR_UNSUPPORTED */
    olk_stage stage;
    int code;
    bool sticky;    /* only a new process can use the device again */
    char text[256]; /* names the vendor's function, and quotes its message */
} olk_device_error;

typedef struct olk_device_info {
    char name[128];
    char pci[32];  /* "0000:3b:00.0", or "" */
    char uuid[16]; /* tells GPUs, and MIG instances of one, apart; zeros if there is none */
    bool fast_bf16;
    bool host_memory;           /* the host can read and write its memory, and copies finish at once */
    int64_t logits_chunk_bytes; /* how many logits to compute at a time */
    bool gathers_spare_own;     /* an in-place all-gather never writes this rank's shard, even if aborted */
    bool shapes_only;           /* as on meta: tensors have shapes and count as memory, but have no values */
} olk_device_info;

/* Each chunk of logits costs one pass over the output weight's gradient, so chunks on a GPU are large. */
static inline int64_t olk_gpu_logits_chunk_bytes(int64_t gpu_bytes) {
    const int64_t most = (int64_t)4 << 30;
    return olk_min_i64(gpu_bytes / 16, most);
}

#define OLK_MAX_DEVICE_WARNINGS 8

/* The core owns this, and sets the first four members before `open`. */
typedef struct olk_device {
    int index;
    int threads;
    bool deterministic;
    bool always_restores; /* restore the thread's current GPU after each call, even if nobody chose it */
    olk_device_error error;
    void *state;        /* belongs to the device table */
    void *kernel_state; /* belongs to the kernel table */
    uint64_t advances;  /* counts the finished chunks of transfers, to show that a long one is moving */
    bool idle;          /* set by the core for a kernel that asked, as ops/kernels/kernels.h describes */
    int warning_count;  /* a back end adds to these, for olk_job_warning */
    char warnings[OLK_MAX_DEVICE_WARNINGS][384];
} olk_device;

typedef struct olk_device_event olk_device_event;

#define OLK_ALIGNMENT 256

/* A caller's function that puts work on the vendor's stream. It returns the vendor's error code, or 0. */
typedef int olk_foreign_work(void *context, void *stream);

typedef struct olk_paging {
    int64_t page_bytes;  /* 0 if this device cannot map pages after all */
    int64_t range_bytes; /* how many addresses to reserve at a time */
} olk_paging;

/* Virtual memory for the arena. Addresses and sizes are multiples of the page size. */
typedef struct olk_paging_table {
    olk_result (*measure)(olk_device *device, olk_paging *paging);
    olk_result (*reserve)(olk_device *device, size_t bytes, void **start);
    void (*unreserve)(olk_device *device, void *start, size_t bytes);
    /* If `map` fails, it has mapped nothing. Both may wait for the device, as `release` may. */
    olk_result (*map)(olk_device *device, void *start, size_t bytes);
    void (*unmap)(olk_device *device, void *start, size_t bytes);
} olk_paging_table;

typedef struct olk_device_table {
    /* These two may be called before `open`. With no driver or no visible device, the count is 0 and
     * `error.text` says why. A driver that is present but unusable is a failure. */
    olk_result (*count)(olk_device *device, int *count);
    olk_result (*describe)(olk_device *device, int index, olk_device_info *info);

    /* `close` also follows a failed `open`. */
    olk_result (*open)(olk_device *device);
    void (*close)(olk_device *device);
    olk_result (*free_memory)(olk_device *device, int64_t *bytes);

    /* Sizes are above zero, and memory is aligned to OLK_ALIGNMENT. `release` may wait for the device,
     * as queued work can still be using the memory. */
    olk_result (*allocate)(olk_device *device, size_t bytes, void **memory);
    void (*release)(olk_device *device, void *memory, size_t bytes);
    const olk_paging_table *paging;
    olk_result (*allocate_pinned)(olk_device *device, size_t bytes, void **memory);
    void (*release_pinned)(olk_device *device, void *memory);

    /* These run on the compute stream. The host's side must be pinned, unless the device has
     * `host_memory`. */
    olk_result (*copy_in)(olk_device *device, void *to, const void *from, size_t bytes);
    olk_result (*copy_out)(olk_device *device, void *to, const void *from, size_t bytes);
    olk_result (*fill)(olk_device *device, void *memory, int byte, size_t bytes);

    olk_result (*event_create)(olk_device *device, olk_device_event **event);
    void (*event_destroy)(olk_device *device, olk_device_event *event);
    olk_result (*event_record)(olk_device *device, olk_device_event *event, olk_stream stream);
    olk_result (*event_query)(olk_device *device,
                              olk_device_event *event); /* OLK_PENDING until it has happened */
    olk_result (*stream_wait)(olk_device *device, olk_stream stream, olk_device_event *event);
    /* Records on another library's stream. Devices with `host_memory` lack it. */
    olk_result (*event_record_foreign)(olk_device *device, olk_device_event *event, void *stream);

    /* Only a GPU has these two. `current` may be called before `open`, and gives the calling thread's current
     * device. `run_foreign` runs `work` with this device current, and fails if that returns an error or
     * leaves one behind. */
    olk_result (*current)(olk_device *device, int *index);
    olk_result (*run_foreign)(olk_device *device, olk_foreign_work *work, void *context);
    const struct olk_profiling_table *profiling; /* NULL for a device that works on the host's thread */
} olk_device_table;

/* For fault injection: makes a launch that fails. With `sticky` the launch ruins the device, which may only
 * show later. */
typedef olk_result olk_inject_fault_function(olk_device *device, bool sticky);

#endif
