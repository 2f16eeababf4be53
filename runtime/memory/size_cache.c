/* The allocator for memory checkers, which see the bounds of each allocation, and for GPUs that cannot map
 * pages. It serves a step from its cache only if the step before asked for the same sizes. */
#include <stdlib.h>

#include "runtime/memory/allocator.h"

static olk_extent *take(olk_allocator *cache, int64_t bytes) {
    olk_extent *extent = olk_free_lists_find(&cache->free, bytes);
    while (extent && extent->bytes != bytes)
        extent = extent->next;
    if (extent)
        olk_free_lists_remove(&cache->free, extent);
    return extent;
}

static void put_back(olk_allocator *cache, olk_extent *extent) {
    olk_free_lists_add(&cache->free, extent);
}

static olk_result grow(olk_allocator *cache, olk_device *device, int64_t bytes, int64_t room) {
    if (bytes > room)
        return OLK_PENDING;
    olk_extent *extent = malloc(sizeof *extent);
    if (!extent)
        return olk_device_lacks_host_memory(device);
    void *memory;
    if (cache->devices->allocate(device, (size_t)bytes, &memory) == OLK_FAILED) {
        free(extent);
        return OLK_FAILED;
    }
    *extent = (olk_extent){.start = memory, .bytes = bytes, .allocator = cache};
    cache->reserved += bytes;
    cache->device_calls++;
    put_back(cache, extent);
    return OLK_DONE;
}

static void shrink(olk_allocator *cache, olk_device *device, int64_t target) {
    while (cache->reserved > target) {
        olk_extent *extent = olk_free_lists_find(&cache->free, 0);
        if (!extent)
            return;
        olk_free_lists_remove(&cache->free, extent);
        cache->devices->release(device, extent->start, (size_t)extent->bytes);
        cache->reserved -= extent->bytes;
        free(extent);
    }
}

static void destroy(olk_allocator *cache, olk_device *device) {
    (void)device;
    free(cache);
}

olk_allocator *olk_size_cache_create(const olk_device_table *devices) {
    static const olk_allocator_table table = {
        .take = take, .put_back = put_back, .grow = grow, .shrink = shrink, .destroy = destroy};
    olk_allocator *cache = calloc(1, sizeof *cache);
    if (cache) {
        cache->table = &table;
        cache->devices = devices;
    }
    return cache;
}
