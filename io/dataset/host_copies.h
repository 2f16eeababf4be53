/* Parts on different hosts may read one file on a shared disk, or each host's own copy, which may be stale.
 * One file needs to be hashed only once. Copies must each be hashed whole, and compared. */
#ifndef OLK_IO_DATASET_HOST_COPIES_H
#define OLK_IO_DATASET_HOST_COPIES_H

#include "io/dataset/corpus.h"

/* The parts that have the same copies of all files as this one. */
typedef struct olk_copy_readers {
    int count, place;
    bool include_first; /* part 0 is among them */
} olk_copy_readers;

/* Sets each source's is_common, and `readers`. It fails on a part whose files differ from part 0's in what
 * can be told without reading them whole. */
olk_status olk_corpus_find_copies(olk_corpus *corpus, olk_copy_readers *readers, olk_error *error);

/* The error of a part whose `what` is not part 0's. */
olk_status olk_report_other_copy(const char *what, olk_error *error);

#endif
