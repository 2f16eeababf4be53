/* The first of a back end's three tables: memory, streams and events.
 *
 * No call in any table waits for the device or for another rank, and none allocates tensor memory. The core
 * does both, and keeps a GPU's queues from filling. The exceptions are mapping memory or giving it back, and
 * a kernel on an `idle` device. A call that fails returns OLK_FAILED and describes the failure in the
 * device's `error`. */
#ifndef OLK_RUNTIME_DEVICE_DEVICE_H
#define OLK_RUNTIME_DEVICE_DEVICE_H

#include "oarlock/job.h"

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
    char text[256]; /* the vendor's function and the vendor's words */
} olk_device_error;

typedef struct olk_device_info {
    char name[128];
    char pci[32];  /* "0000:3b:00.0", or "" */
    char uuid[16]; /* tells GPUs, and MIG instances of one, apart; zeros if there is none */
    bool fast_bf16;
    bool host_memory;           /* the host can read and write its memory, and copies finish at once */
    int64_t logits_chunk_bytes; /* how many logits to compute at a time */
    bool gathers_spare_own; /* an all-gather in place never writes this rank's piece, even if it is aborted */
} olk_device_info;

/* Each chunk of logits costs a pass over the output weight's gradient, so on a GPU chunks are large. */
static inline int64_t olk_gpu_logits_chunk_bytes(int64_t gpu_bytes) {
    const int64_t most = (int64_t)4 << 30;
    return gpu_bytes / 16 < most ? gpu_bytes / 16 : most;
}

#define OLK_MAX_DEVICE_WARNINGS 8

/* The core owns this, and sets the first four members before `open`. */
typedef struct olk_device {
    int index;
    int threads;
    bool deterministic;
    bool always_restores; /* the thread's current GPU, even one that nobody chose */
    olk_device_error error;
    void *state;        /* the device table's */
    void *kernel_state; /* the kernel table's */
    uint64_t advances;  /* counts the pieces of transfers that have finished, to show that a long one moves */
    bool idle;          /* set by the core for a kernel that asked, as ops/kernels/kernels.h describes */
    int warning_count;  /* a back end adds to these, for olk_job_warning */
    char warnings[OLK_MAX_DEVICE_WARNINGS][384];
} olk_device;

typedef struct olk_event olk_event;

#define OLK_ALIGNMENT 256

/* A caller's code, which puts work on the vendor's stream. Returns the vendor's code for a failure, or 0. */
typedef int olk_foreign_work(void *context, void *stream);

typedef struct olk_paging {
    int64_t page_bytes;  /* 0 if this device cannot map pages after all */
    int64_t range_bytes; /* how many addresses to reserve at a time */
} olk_paging;

/* Virtual memory, for the arena. Addresses and sizes are those of whole pages. */
typedef struct olk_paging_table {
    olk_result (*measure)(olk_device *device, olk_paging *paging);
    olk_result (*reserve)(olk_device *device, size_t bytes, void **start);
    void (*unreserve)(olk_device *device, void *start, size_t bytes);
    /* If `map` fails, it has mapped nothing. Both may wait for the device, as `release` may. */
    olk_result (*map)(olk_device *device, void *start, size_t bytes);
    void (*unmap)(olk_device *device, void *start, size_t bytes);
} olk_paging_table;

typedef struct olk_device_table {
    /* These two come before `open`. With no driver or no visible device, the count is 0 and `error.text` says
     * why; a driver that is there but unusable is a failure. */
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

    /* On the compute stream. The host's side is pinned unless the device has `host_memory`. */
    olk_result (*copy_in)(olk_device *device, void *to, const void *from, size_t bytes);
    olk_result (*copy_out)(olk_device *device, void *to, const void *from, size_t bytes);
    olk_result (*fill)(olk_device *device, void *memory, int byte, size_t bytes);

    olk_result (*event_create)(olk_device *device, olk_event **event);
    void (*event_destroy)(olk_device *device, olk_event *event);
    olk_result (*event_record)(olk_device *device, olk_event *event, olk_stream stream);
    olk_result (*event_query)(olk_device *device, olk_event *event); /* OLK_PENDING until it has happened */
    olk_result (*stream_wait)(olk_device *device, olk_stream stream, olk_event *event);
    /* Records on another library's stream. Devices with `host_memory` lack it. */
    olk_result (*event_record_foreign)(olk_device *device, olk_event *event, void *stream);

    /* A GPU's alone. The first may come before `open`, and gives the calling thread's current device. The
     * second runs `work` with this one current, and fails if that reports a failure or leaves one behind. */
    olk_result (*current)(olk_device *device, int *index);
    olk_result (*run_foreign)(olk_device *device, olk_foreign_work *work, void *context);
    const struct olk_profiling_table *profiling; /* NULL for a device that works on the host's thread */
} olk_device_table;

/* For drills: makes a launch that fails, or with `sticky` one that ruins the device, perhaps only later. */
typedef olk_result olk_inject_fault_function(olk_device *device, bool sticky);

#endif
