/* Counts of what reading the data changed or left out, which start-up reports. Each shard stores its own, so
 * that a run from the token cache reports the same. */
#ifndef OLK_IO_DATASET_READ_STATS_H
#define OLK_IO_DATASET_READ_STATS_H

#include "oarlock/dataset.h"

/* These are the fields of the same names in olk_dataset_info. */
typedef struct olk_read_counts {
    int64_t changed_line_ends, masked_answers, rejected_records, adjusted_records;
    int64_t empty_answers, inner_ends;
    int64_t unused_keys;
} olk_read_counts;

typedef struct olk_key_name {
    char text[80];
} olk_key_name;

typedef struct olk_read_stats {
    olk_read_counts counts;
    olk_key_name unused_keys[OLK_MAX_UNUSED_KEYS]; /* in the order in which they were found */
} olk_read_stats;

/* Lists a key, unless it is listed already or the list is full. A long key is truncated. */
void olk_read_stats_add_unused_key(olk_read_stats *stats, const char *prefix, const char *key);

/* Adds the counts and the unused keys of one shard. */
void olk_read_stats_merge(olk_read_stats *stats, const olk_read_counts *counts,
                          const olk_key_name *unused_keys);

#endif
