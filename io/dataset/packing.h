/* Sequence packing: records, and the remainder that each stream has after its full sequences, share sequences
 * as separate documents. A document of n tokens takes n - 1 positions, since its last token is only a label.
 */
#ifndef OLK_IO_DATASET_PACKING_H
#define OLK_IO_DATASET_PACKING_H

#include "io/dataset/corpus.h"

/* A document, or as much of one as fits in a sequence. */
typedef struct olk_document {
    int64_t first; /* the index of its first token in the source */
    int32_t source;
    int32_t length; /* in positions; it reads one more token than this */
} olk_document;

typedef struct olk_packing {
    olk_document *documents; /* ordered by sequence */
    int64_t *sequence_ends;  /* for each sequence, one past the index of its last document */
    int64_t sequences;
} olk_packing;

/* Fills a zeroed packing, which the caller frees even after a failure, and adds the records' counts to
 * `info`. */
olk_status olk_pack_records(olk_packing *packing, const olk_corpus *corpus, olk_dataset_info *info,
                            olk_error *error);
/* Does the same for the streams' remainders. `other_sequences` is the size of the rest of the dataset. */
olk_status olk_pack_remainders(olk_packing *packing, const olk_corpus *corpus, int64_t other_sequences,
                               olk_dataset_info *info, olk_error *error);
void olk_packing_free(olk_packing *packing);

/* Returns a sequence's documents, and sets `count` to their number. */
const olk_document *olk_packing_sequence(const olk_packing *packing, int64_t sequence, int64_t *count);

#endif
