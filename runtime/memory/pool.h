/* The pool, from which all tensors get their device memory, as from PyTorch's caching allocator. It enforces
 * the job's memory limit, and counts what the bytes are used for.
 *
 * Freed memory is reused at once, which is safe for work on the compute stream because that runs in order.
 * Work on the communication stream holds a reference until the compute stream has waited for it. */
#ifndef OLK_RUNTIME_MEMORY_POOL_H
#define OLK_RUNTIME_MEMORY_POOL_H

#include "runtime/memory/allocator.h"
#include "runtime/memory/storage.h"

#define OLK_MAX_BYTES ((int64_t)1 << 56)

typedef struct olk_pool {
    olk_memory_info usage;
    olk_allocator *allocator;
    int64_t most_reserved;      /* beyond which free pages are moved, and no more are added */
    int64_t given_back;         /* bytes, so far, for lack of room */
    bool guarded;               /* see runtime/memory/guards.h */
    olk_extent *between_guards; /* those in use */
    olk_storage *unused;        /* records to use again */
} olk_pool;

#define OLK_POOL_INIT                                                                                        \
    ((olk_pool){.usage = {sizeof(olk_memory_info), .limit = OLK_MAX_BYTES}, .most_reserved = OLK_MAX_BYTES})

/* The share of the limit that holes usually take. */
#define OLK_HOLES_SHARE 64

/* Chooses the allocator of an open device. */
bool olk_pool_open(const olk_call *call);
/* Memory that is still exported to another library stays, and the allocator with it, until
 * olk_orphan_release. */
void olk_pool_close(olk_job *job);

/* Uninitialised memory with one reference, or NULL with the job's error. `bytes` is at most OLK_MAX_BYTES. */
olk_storage *olk_storage_create(const olk_call *call, int64_t bytes);

/* Says what new storage is for. It does nothing if the storage is NULL, is not pooled, or has
 * a use already. */
void olk_storage_count_as(olk_job *job, olk_storage *storage, olk_use use);

/* Whether there is one reference to the storage, whose holder may overwrite it. */
bool olk_storage_is_private(const olk_storage *storage);

/* Both allow NULL. */
void olk_storage_retain(olk_storage *storage);
void olk_storage_release(olk_job *job, olk_storage *storage);

/* The default limit, which leaves room for what the libraries allocate as they run. */
int64_t olk_memory_less_margin(int64_t free_bytes);

/* Gives all free memory back to the device. */
bool olk_pool_trim(const olk_call *call);

/* Frees the extent of storage whose job is gone, from any thread. */
void olk_orphan_release(olk_extent *extent, int device_index);

#endif
