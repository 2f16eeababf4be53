/* What reading some data changed or left out, for start-up to report. Shards keep theirs, so a rerun from the
 * cache reports the same. */
#ifndef OLK_IO_DATASET_READ_STATS_H
#define OLK_IO_DATASET_READ_STATS_H

#include "oarlock/dataset.h"

/* As in olk_dataset_info. */
typedef struct olk_tally_counts {
    int64_t changed_line_ends, masked_answers, rejected_records, adjusted_records;
    int64_t empty_answers, inner_ends;
    int64_t unused_keys;
} olk_tally_counts;

typedef struct olk_key_name {
    char text[80];
} olk_key_name;

typedef struct olk_tally {
    olk_tally_counts counts;
    olk_key_name unused_keys[OLK_MAX_UNUSED_KEYS]; /* in the order met */
} olk_tally;

/* Lists the key unless it is there already or the list is full. A long one is shortened. */
void olk_tally_unused_key(olk_tally *tally, const char *prefix, const char *key);

/* Adds another tally, which is given as its two halves. */
void olk_tally_add(olk_tally *tally, const olk_tally_counts *counts, const olk_key_name *unused_keys);

#endif
