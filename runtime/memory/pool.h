/* Device memory, counted by reference, and held to a limit.
 *
 * Freed memory is reused at once, which is safe for work on the compute stream because that runs in order.
 * Work on the communication stream holds a reference until the compute stream has waited for it. */
#ifndef OLK_RUNTIME_MEMORY_POOL_H
#define OLK_RUNTIME_MEMORY_POOL_H

#include "runtime/core/call.h"
#include "runtime/memory/allocator.h"

typedef enum olk_use {
    OLK_FOR_ACTIVATIONS,
    OLK_FOR_WEIGHTS,
    OLK_FOR_GRADIENTS,
    OLK_FOR_OPTIMIZER
} olk_use;

typedef struct olk_storage {
    int references;
    void *memory;  /* NULL if there are no bytes */
    int64_t bytes; /* that it counts for: those of its size class */
    olk_extent *extent;
    olk_origin origin; /* of the call that made it, if the pool is guarded */
    struct olk_storage *next_unused;
    olk_use use;
    bool window; /* it owns no bytes, and `memory` is another's or NULL: see olk_window_create */

    /* If `memory` is another library's, which is never written: how it goes back. It then owns no bytes. */
    void (*give_back)(void *lender);
    void *lender;

    /* If `memory` is a slice of another storage's: that one, which this holds. It then owns no bytes. */
    struct olk_storage *joined;
    bool partly_spent; /* of that other: a slice has been read for the last time, even by backward */

    /* Bounds on integers that came from the host, so that ids can be checked without waiting for the device.
     */
    bool has_bounds;
    int64_t lowest, highest;
    struct olk_id_runs {
        int64_t rows, row_length, count;
    } runs; /* of equal integers, if it `has_bounds` */

    /* The job's `commits` when the contents were computed. Recovery drops what is newer than the last commit.
     * What came from the host, or belongs to a model, is OLK_DURABLE. */
    int64_t made_in;

    /* Of what olk_append made: the elements that are in use, and that it has room for. Else both are 0. */
    int64_t filled, room;

    /* The tape's node that has yet to compute the contents, if any. */
    struct olk_node *deferred;
} olk_storage;

#define OLK_DURABLE (-1)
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
/* Memory that is still lent stays, and the allocator with it, until olk_orphan_release. */
void olk_pool_close(olk_job *job);

/* Uninitialised memory with one reference, or NULL with the job's error. `bytes` is at most OLK_MAX_BYTES. */
olk_storage *olk_storage_create(const olk_call *call, int64_t bytes);

/* Says what new storage is for, unless it is NULL or that has been said. */
void olk_storage_count_as(olk_job *job, olk_storage *storage, olk_use use);

/* Whether its one holder may write over it. */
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
