/* Storage: the reference-counted memory behind one or more values, like PyTorch's.
 *
 * A storage record says where its memory comes from, and what the host knows about the contents without
 * asking the device. runtime/memory/pool.c creates and releases the records. */
#ifndef OLK_RUNTIME_MEMORY_STORAGE_H
#define OLK_RUNTIME_MEMORY_STORAGE_H

#include "runtime/core/call.h"

/* Whose the memory is. */
typedef enum olk_storage_kind {
    OLK_STORAGE_POOLED,     /* the job's pool's, and counted against its limit */
    OLK_STORAGE_IMPORTED,   /* another library's, which is never written: see runtime/memory/external.h */
    OLK_STORAGE_SLICE,      /* a part of another storage's: see ops/nn/joined.h */
    OLK_STORAGE_PLACEHOLDER /* another value's while it is bound, else none: see olk_placeholder_create */
} olk_storage_kind;

/* The part of olk_memory_split that pooled memory counts toward. */
typedef enum olk_use {
    OLK_FOR_ACTIVATIONS,
    OLK_FOR_WEIGHTS,
    OLK_FOR_GRADIENTS,
    OLK_FOR_OPTIMIZER
} olk_use;

typedef struct olk_pooled_memory {
    struct olk_extent *extent; /* NULL if there are no bytes */
    int64_t bytes;             /* that it counts for, which are those of its size class */
    olk_use use;
    olk_origin origin; /* of the call that allocated it, if the pool is guarded */
} olk_pooled_memory;

/* How imported memory goes back to its owner, as DLPack's deleter does. */
typedef struct olk_deleter {
    void (*function)(void *context);
    void *context;
} olk_deleter;

/* Bounds on integers that came from the host, so that ids can be checked without waiting for the device. */
typedef struct olk_id_bounds {
    bool known;
    int64_t lowest, highest;
    struct olk_id_runs {
        int64_t rows, row_length, count;
    } runs; /* of equal integers, such as the documents of packed sequences */
} olk_id_bounds;

/* What the host knows about the elements. It is all zero for a new storage, except `made_in`. */
typedef struct olk_contents {
    /* The job's count of commits when they were computed. Recovery drops what is newer than the last commit.
     * What came from the host, or belongs to a model, is OLK_DURABLE. */
    int64_t made_in;
    struct olk_node *deferred; /* the tape's node that has yet to compute them, or NULL */
    olk_id_bounds ids;
    int64_t filled, room; /* of a result of olk_append: the elements that are in use, and that would fit */
    bool partly_spent;    /* a slice of them has been read for the last time, even by backward */
} olk_contents;

#define OLK_DURABLE (-1)

typedef struct olk_storage {
    int references;
    void *memory; /* NULL if there are no bytes */
    olk_storage_kind kind;
    union {
        olk_pooled_memory pooled;
        olk_deleter imported;
        struct olk_storage *parent; /* of a slice, which holds a reference to it */
    };
    olk_contents contents;
    struct olk_storage *next_unused; /* in a list of records that have no references */
} olk_storage;

#endif
