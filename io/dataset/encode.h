/* Tokenizing one chunk of text or records into its shard. */
#ifndef OLK_IO_DATASET_ENCODE_H
#define OLK_IO_DATASET_ENCODE_H

#include "io/dataset/corpus.h"

/* Fills the chunk's zeroed shard. With a NULL `encoder`, each byte is a token. */
olk_status olk_chunk_encode(olk_chunk *chunk, const olk_dataset_options *options, olk_encoder *encoder,
                            olk_error *error);

/* The chunk must be text. */
bool olk_chunk_has_carriage_return(const olk_chunk *chunk, olk_progress progress);

/* A hash of everything, besides the input, that decides what a shard holds. */
uint64_t olk_encoding_fingerprint(const olk_dataset_options *options, olk_data_kind kind);

/* The bytes that an id of this vocabulary needs. */
static inline int olk_id_width(int64_t vocabulary) {
    return vocabulary <= UINT16_MAX + 1 ? 2 : 4;
}

#endif
