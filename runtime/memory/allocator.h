/* Where the pool's memory comes from. An allocator tracks free and used extents, and calls the device. It
 * never waits, and knows nothing of jobs or limits: runtime/memory/pool.c decides when it
 * grows and shrinks. */
#ifndef OLK_RUNTIME_MEMORY_ALLOCATOR_H
#define OLK_RUNTIME_MEMORY_ALLOCATOR_H

#include "runtime/memory/free_lists.h"

typedef struct olk_allocator olk_allocator;

typedef struct olk_allocator_table {
    /* An extent of `bytes` from the memory that it holds, or NULL. */
    olk_extent *(*take)(olk_allocator *allocator, int64_t bytes);
    void (*put_back)(olk_allocator *allocator, olk_extent *extent);

    /* Gets what `take` lacks from the device. OLK_PENDING, with nothing done, if that is more than `room`. */
    olk_result (*grow)(olk_allocator *allocator, olk_device *device, int64_t bytes, int64_t room);
    /* Gets up to `bytes` for requests to come. Only one that maps pages has it. */
    olk_result (*grow_ahead)(olk_allocator *allocator, olk_device *device, int64_t bytes);
    /* Gives free memory back to the device, until no more than `target` is reserved or none is left. */
    void (*shrink)(olk_allocator *allocator, olk_device *device, int64_t target);

    /* Once nothing is reserved. */
    void (*destroy)(olk_allocator *allocator, olk_device *device);
} olk_allocator_table;

struct olk_allocator {
    const olk_allocator_table *table;
    const olk_device_table *devices;
    int64_t page_bytes;   /* in which it grows; 0 if it maps no pages */
    int64_t reserved;     /* bytes of the device's memory, in use or free */
    int64_t device_calls; /* that added to them */
    bool closed;          /* its job is gone, and it lasts only for memory that was exported */
    olk_free_lists free;
};

/* Both return NULL if the host has no memory. */

/* Splits and merges extents of one range of addresses, and maps pages behind them. Its sizes are those of
 * classes. */
olk_allocator *olk_arena_create(const olk_device_table *devices, olk_paging paging);

/* Makes each extent an allocation of its own, and reuses it only for the same size. */
olk_allocator *olk_size_cache_create(const olk_device_table *devices);

/* Fills the device's error for an allocator that has no host memory for its records,
 * and returns OLK_FAILED. */
static inline olk_result olk_device_lacks_host_memory(olk_device *device) {
    device->error = (olk_device_error){
        .kind = OLK_ERROR_OUT_OF_MEMORY, .stage = OLK_STAGE_ALLOCATE, .text = "the host has no memory"};
    return OLK_FAILED;
}

#endif
