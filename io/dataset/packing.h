/* Records packed into rows. A record of n tokens takes n - 1 places, since its last is only a label. */
#ifndef OLK_IO_DATASET_PACKING_H
#define OLK_IO_DATASET_PACKING_H

#include "io/dataset/corpus.h"

/* A record, or as much of one as a row holds. */
typedef struct olk_piece {
    const uint32_t *words; /* in a shard; one more than `places` */
    int32_t places;
} olk_piece;

typedef struct olk_packing {
    olk_piece *pieces; /* by row */
    int64_t *row_ends; /* each row's last piece, plus one */
    int64_t rows;
} olk_packing;

/* Fills a zeroed packing, which the caller frees even after a failure, and adds to `info` what concerns
 * records. */
olk_status olk_pack_records(olk_packing *packing, const olk_corpus *corpus, olk_dataset_info *info,
                            olk_error *error);
void olk_packing_free(olk_packing *packing);

/* One row's fields, each of seq_len entries. */
typedef struct olk_row {
    int32_t *tokens, *labels, *positions, *documents;
} olk_row;

void olk_packing_read(const olk_packing *packing, int64_t row, int64_t seq_len, olk_row to);

#endif
