/* Shuffling in constant memory: any element of a permutation is computed directly, with no table. */
#ifndef OLK_IO_DATASET_PERMUTATION_H
#define OLK_IO_DATASET_PERMUTATION_H

#include <stdint.h>

/* Returns element `index` of the permutation of 0 to `count` - 1 that the seed and the epoch select. */
int64_t olk_permute(int64_t index, int64_t count, uint64_t seed, uint64_t epoch);

#endif
