/* The default allocator, which works like PyTorch's with expandable segments. It reserves a range of
 * addresses larger than the device's memory, and maps pages into it from the bottom up. A request takes the
 * smallest free extent that holds it and splits off the rest, and a freed extent merges with free neighbours,
 * so memory that served one size can serve any other.
 *
 * Free pages can be unmapped wherever they lie, and mapped again elsewhere. Fragmentation therefore costs
 * addresses, and never makes a request fail. */
#include <stdlib.h>

#include "runtime/core/arithmetic.h"
#include "runtime/memory/allocator.h"

/* The most extents that one call splits off. Their records are allocated first, so that a call cannot fail
 * half-way. */
#define SPLITS_IN_A_CALL 2

typedef struct range {
    olk_extent *lowest;
    int64_t bytes;
    struct range *next;
} range;

typedef struct arena {
    olk_allocator base;
    int64_t range_bytes;
    range *ranges; /* the newest first; there is a second only if the first is used up */
    olk_extent *unmapped;
    olk_extent *spare; /* records that describe nothing */
    int spare_count;
} arena;

static int64_t bytes_to_page_start(const arena *self, const char *address) {
    return (int64_t)(-(uintptr_t)address % (uintptr_t)self->base.page_bytes);
}

static int64_t whole_pages(const arena *self, int64_t bytes) {
    return bytes - bytes % self->base.page_bytes;
}

static int64_t pages_holding(const arena *self, int64_t bytes) {
    return whole_pages(self, bytes + self->base.page_bytes - 1);
}

static void keep_spare(arena *self, olk_extent *record) {
    record->next = self->spare;
    self->spare = record;
    self->spare_count++;
}

static bool stock_spares(arena *self) {
    while (self->spare_count < SPLITS_IN_A_CALL) {
        olk_extent *record = malloc(sizeof *record);
        if (!record)
            return false;
        keep_spare(self, record);
    }
    return true;
}

static olk_extent *describe(arena *self, olk_extent description) {
    olk_extent *record = self->spare;
    self->spare = record->next;
    self->spare_count--;
    *record = description;
    record->allocator = &self->base;
    return record;
}

static void list(arena *self, olk_extent *extent) {
    if (extent->state == OLK_EXTENT_FREE)
        olk_free_lists_add(&self->base.free, extent);
    else if (extent->state == OLK_EXTENT_UNMAPPED)
        olk_extent_push(&self->unmapped, extent);
}

static void unlist(arena *self, olk_extent *extent) {
    if (extent->state == OLK_EXTENT_FREE)
        olk_free_lists_remove(&self->base.free, extent);
    else if (extent->state == OLK_EXTENT_UNMAPPED)
        olk_extent_unlink(extent);
}

/* Splits an unlisted extent after its first `bytes`, and returns the upper part. */
static olk_extent *split(arena *self, olk_extent *extent, int64_t bytes) {
    olk_extent *upper = describe(self, (olk_extent){.start = extent->start + bytes,
                                                    .bytes = extent->bytes - bytes,
                                                    .state = extent->state,
                                                    .below = extent,
                                                    .above = extent->above});
    if (upper->above)
        upper->above->below = upper;
    extent->above = upper;
    extent->bytes = bytes;
    return upper;
}

static void absorb_above(arena *self, olk_extent *extent) {
    olk_extent *upper = extent->above;
    extent->bytes += upper->bytes;
    extent->above = upper->above;
    if (extent->above)
        extent->above->below = extent;
    keep_spare(self, upper);
}

/* Lists an extent in a new state, merged with its neighbours in that state. */
static void merge(arena *self, olk_extent *extent, olk_extent_state state) {
    extent->state = state;
    if (extent->above && extent->above->state == state) {
        unlist(self, extent->above);
        absorb_above(self, extent);
    }
    if (extent->below && extent->below->state == state) {
        extent = extent->below;
        unlist(self, extent);
        absorb_above(self, extent);
    }
    list(self, extent);
}

/* Unlists `bytes` of an extent from `offset`, and leaves what is on either side as it was. */
static olk_extent *carve(arena *self, olk_extent *extent, int64_t offset, int64_t bytes) {
    unlist(self, extent);
    if (offset > 0) {
        extent = split(self, extent, offset);
        list(self, extent->below);
    }
    if (extent->bytes > bytes)
        list(self, split(self, extent, bytes));
    return extent;
}

static bool is_top(const olk_extent *extent) {
    return extent->above && extent->above->state == OLK_EXTENT_UNMAPPED && !extent->above->above;
}

/* The top of the range comes last, since it alone can grow. A tensor there would separate it
 * from the rest. */
static olk_extent *best_fit(const olk_free_lists *lists, int64_t bytes) {
    olk_extent *first = olk_free_lists_find(lists, bytes);
    if (!first || !is_top(first))
        return first;
    if (first->next)
        return first->next;
    olk_extent *larger = olk_free_lists_find(lists, olk_round_to_class(first->bytes + 1));
    return larger ? larger : first;
}

static olk_extent *take(olk_allocator *base, int64_t bytes) {
    arena *self = (arena *)base;
    olk_extent *extent = best_fit(&base->free, bytes);
    if (!extent || !stock_spares(self))
        return NULL;
    extent = carve(self, extent, 0, bytes);
    extent->state = OLK_EXTENT_IN_USE;
    return extent;
}

static void put_back(olk_allocator *base, olk_extent *extent) {
    merge((arena *)base, extent, OLK_EXTENT_FREE);
}

/* Maps the first pages of a gap, as an unmapped extent is called here. */
static olk_result map(arena *self, olk_device *device, olk_extent *gap, int64_t bytes) {
    if (!stock_spares(self))
        return olk_device_lacks_host_memory(device);
    if (self->base.devices->paging->map(device, gap->start, (size_t)bytes) == OLK_FAILED)
        return OLK_FAILED;
    self->base.reserved += bytes;
    self->base.device_calls++;
    merge(self, carve(self, gap, 0, bytes), OLK_EXTENT_FREE);
    return OLK_DONE;
}

static int64_t free_bytes_below(const olk_extent *extent) {
    return extent->below && extent->below->state == OLK_EXTENT_FREE ? extent->below->bytes : 0;
}

/* The pages to map from a gap's start, for it to hold `bytes` with its free neighbours. */
static int64_t pages_to_map(const arena *self, const olk_extent *gap, int64_t bytes) {
    int64_t lacking = bytes - free_bytes_below(gap);
    if (lacking <= gap->bytes)
        return pages_holding(self, lacking);
    bool bridges = gap->above && gap->above->state == OLK_EXTENT_FREE;
    return bridges && lacking <= gap->bytes + gap->above->bytes ? gap->bytes : INT64_MAX;
}

/* The gap that takes the fewest pages, and of those the smallest; or NULL. */
static olk_extent *best_gap(const arena *self, int64_t bytes) {
    olk_extent *best = NULL;
    int64_t least = INT64_MAX;
    for (olk_extent *gap = self->unmapped; gap; gap = gap->next) {
        int64_t needed = pages_to_map(self, gap, bytes);
        if (needed < least || (best && needed == least && gap->bytes < best->bytes)) {
            best = gap;
            least = needed;
        }
    }
    return best;
}

static olk_result add_range(arena *self, olk_device *device, int64_t bytes) {
    range *added = malloc(sizeof *added);
    if (!added)
        return olk_device_lacks_host_memory(device);
    void *start;
    bytes = pages_holding(self, olk_max_i64(bytes, self->range_bytes));
    if (self->base.devices->paging->reserve(device, (size_t)bytes, &start) == OLK_FAILED) {
        free(added);
        return OLK_FAILED;
    }
    olk_extent *gap =
        describe(self, (olk_extent){.start = start, .bytes = bytes, .state = OLK_EXTENT_UNMAPPED});
    *added = (range){.lowest = gap, .bytes = bytes, .next = self->ranges};
    self->ranges = added;
    list(self, added->lowest);
    return OLK_DONE;
}

static olk_result grow(olk_allocator *base, olk_device *device, int64_t bytes, int64_t room) {
    arena *self = (arena *)base;
    if (!stock_spares(self))
        return olk_device_lacks_host_memory(device);
    if (!best_gap(self, bytes) && add_range(self, device, bytes) == OLK_FAILED)
        return OLK_FAILED;
    olk_extent *gap = best_gap(self, bytes);
    int64_t needed = pages_to_map(self, gap, bytes);
    if (needed > room)
        return OLK_PENDING;
    return map(self, device, gap, needed);
}

/* The largest gap is the top of the range, where memory merges with what the last step left free. */
static olk_result grow_ahead(olk_allocator *base, olk_device *device, int64_t bytes) {
    arena *self = (arena *)base;
    olk_extent *top = self->unmapped;
    for (olk_extent *gap = top; gap; gap = gap->next)
        if (gap->bytes > top->bytes)
            top = gap;
    bytes = top ? whole_pages(self, olk_min_i64(bytes, top->bytes)) : 0;
    if (bytes == 0)
        return OLK_DONE;
    return map(self, device, top, bytes);
}

/* Unmaps a free extent's last whole pages, enough of them to make `wanted` bytes if it has that many. */
static void unmap(arena *self, olk_device *device, olk_extent *extent, int64_t wanted) {
    int64_t first = bytes_to_page_start(self, extent->start);
    int64_t pages = whole_pages(self, extent->bytes - first);
    int64_t bytes = wanted < pages ? pages_holding(self, wanted) : pages;
    int64_t offset = first + pages - bytes;
    if (bytes <= 0 || !stock_spares(self))
        return;
    self->base.devices->paging->unmap(device, extent->start + offset, (size_t)bytes);
    self->base.reserved -= bytes;
    merge(self, carve(self, extent, offset, bytes), OLK_EXTENT_UNMAPPED);
}

/* The largest extents go first, for the fewest calls. What is left of one moves to a smaller class. */
static void shrink(olk_allocator *base, olk_device *device, int64_t target) {
    for (int size_class = OLK_SIZE_CLASSES - 1; size_class >= 0; size_class--) {
        olk_extent *next = base->free.of_class[size_class];
        while (next && base->reserved > target) {
            olk_extent *extent = next;
            next = extent->next;
            unmap((arena *)base, device, extent, base->reserved - target);
        }
    }
}

static void destroy(olk_allocator *base, olk_device *device) {
    arena *self = (arena *)base;
    while (self->ranges) {
        range *each = self->ranges;
        self->ranges = each->next;
        base->devices->paging->unreserve(device, each->lowest->start, (size_t)each->bytes);
        free(each->lowest);
        free(each);
    }
    while (self->spare) {
        olk_extent *record = self->spare;
        self->spare = record->next;
        free(record);
    }
    free(self);
}

olk_allocator *olk_arena_create(const olk_device_table *devices, olk_paging paging) {
    static const olk_allocator_table table = {.take = take,
                                              .put_back = put_back,
                                              .grow = grow,
                                              .grow_ahead = grow_ahead,
                                              .shrink = shrink,
                                              .destroy = destroy};
    arena *self = calloc(1, sizeof *self);
    if (!self)
        return NULL;
    self->base.table = &table;
    self->base.devices = devices;
    self->base.page_bytes = paging.page_bytes;
    self->range_bytes = paging.range_bytes;
    return &self->base;
}
