/* Checking that all ranks have the same data. Ranks on different hosts may read one file on a shared file
 * system, or each host's own copy, which may be stale. A shared file is hashed only once. Copies are each
 * hashed in full, and compared. */
#ifndef OLK_IO_DATASET_HOST_COPIES_H
#define OLK_IO_DATASET_HOST_COPIES_H

#include "io/dataset/corpus.h"

/* The ranks that read the same copies of all files as this rank. */
typedef struct olk_copy_readers {
    int count, index; /* how many they are, and this rank's index among them */
    bool include_rank_0;
} olk_copy_readers;

/* Collective. Sets each source's `is_shared`, and `readers`. It fails on a rank whose files differ from rank
 * 0's in a way that shows without reading them in full. */
olk_status olk_corpus_find_copies(olk_corpus *corpus, olk_copy_readers *readers, olk_error *error);

/* Reports that `what` differs between this rank and rank 0. */
olk_status olk_report_other_copy(const char *what, olk_error *error);

#endif
