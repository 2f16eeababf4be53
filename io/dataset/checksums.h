/* Reading a corpus's ids safely while other programs may write to its files. Each block of ids gets a
 * checksum when the dataset is opened, and no id is returned before its block has been copied and checked
 * against it. */
#ifndef OLK_IO_DATASET_CHECKSUMS_H
#define OLK_IO_DATASET_CHECKSUMS_H

#include "io/dataset/corpus.h"

/* Hashes the bytes that a chunk covers in its input file. */
olk_status olk_chunk_hash(olk_copier *copier, const olk_chunk *chunk, olk_progress progress, uint64_t *hash,
                          olk_error *error);

/* Computes the checksums of a chunk's ids. If the input file holds the ids themselves, this also checks them
 * against the vocabulary, and sets `hash` as olk_chunk_hash would. */
olk_status olk_chunk_inspect(olk_copier *copier, olk_chunk *chunk, const olk_dataset_options *options,
                             uint64_t *hash, olk_error *error);

/* Collective. Each chunk's checksums were computed by one rank, and this gives them to all. */
olk_status olk_corpus_share_checksums(olk_corpus *corpus, olk_error *error);

/* Copies `count` ids from index `first` of the chunk. The ids of records keep OLK_LOSS_MASK_BIT. */
olk_status olk_chunk_read(olk_copier *copier, const olk_chunk *chunk, int64_t first, int64_t count,
                          int64_t vocabulary, int32_t *ids, olk_error *error);

#endif
