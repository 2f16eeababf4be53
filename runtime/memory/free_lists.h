/* Extents, which are contiguous ranges of device memory, and lists of the free ones by size class. Every
 * operation takes constant time. */
#ifndef OLK_RUNTIME_MEMORY_FREE_LISTS_H
#define OLK_RUNTIME_MEMORY_FREE_LISTS_H

#include "runtime/device/device.h"

typedef enum olk_extent_state {
    OLK_EXTENT_FREE,
    OLK_EXTENT_IN_USE,
    OLK_EXTENT_UNMAPPED /* whole pages of addresses, with no memory behind them */
} olk_extent_state;

typedef struct olk_extent {
    char *start;
    int64_t bytes;
    olk_extent_state state;
    struct olk_allocator *allocator;
    struct olk_extent *below, *above; /* its neighbours in an arena's range of addresses */
    struct olk_extent *next, **link;  /* in a list: the one after it, and the pointer to it */
} olk_extent;

void olk_extent_push(olk_extent **list, olk_extent *extent);
void olk_extent_unlink(olk_extent *extent);

#define OLK_SIZE_CLASSES (64 * 52)

/* Rounds a size above zero up to that of a class: a multiple of OLK_ALIGNMENT with seven significant bits,
 * which wastes under 1/64. */
int64_t olk_round_to_class(int64_t bytes);

typedef struct olk_free_lists {
    olk_extent *of_class[OLK_SIZE_CLASSES];   /* each extent is in the largest class that it can hold */
    uint64_t occupied[OLK_SIZE_CLASSES / 64]; /* a bit for each list that is not empty */
    uint64_t occupied_words;                  /* and for each of those words that is not 0 */
} olk_free_lists;

void olk_free_lists_add(olk_free_lists *lists, olk_extent *extent);
void olk_free_lists_remove(olk_free_lists *lists, olk_extent *extent);

/* The first list that is not empty, from the class that an extent of this size would be in; or NULL. For the
 * size of a class, that is the best fit. */
olk_extent *olk_free_lists_find(const olk_free_lists *lists, int64_t bytes);

#endif
