/* A shard is one file of the token cache. It holds one tokenized chunk of text or records: a header, the ids,
 * a table of the records if there are any, and the keys that those leave unused. */
#ifndef OLK_IO_DATASET_SHARD_H
#define OLK_IO_DATASET_SHARD_H

#include <xxhash.h>

#include "io/dataset/read_stats.h"
#include "io/formats/token_file.h"
#include "io/fs/anonymous_file.h"

/* This is part of every cache key. Raise it whenever the same input would give a different shard. */
#define OLK_SHARD_VERSION 3

/* The loss mask. The ids of records are 4 bytes wide, and have this bit set if the loss counts them as
 * labels. */
#define OLK_LOSS_MASK_BIT 0x80000000u

typedef struct olk_shard_header {
    char signature[8];
    uint64_t key; /* of the input, the tokenizer and the format */
    olk_read_counts stats;
    uint64_t stats_checksum; /* of `stats` and the unused keys, which fingerprints must not depend on */
    uint64_t checksum;       /* of the rest of the header, the ids and the records */
    int64_t width, tokens, records, conversations, dropped_bytes;
} olk_shard_header;

typedef struct olk_shard_record {
    uint32_t tokens, labels;
    uint32_t divisible; /* 1 for plain text, which may continue in another sequence */
} olk_shard_record;

typedef struct olk_shard {
    olk_token_file file;
    olk_shard_header header;
    const olk_shard_record *records;
    const olk_key_name *unused_keys;
} olk_shard;

/* Fills in a shard whose file has been mapped, and checks its structure. */
olk_status olk_shard_parse(olk_shard *shard, uint64_t key, olk_error *error);

/* Maps and parses a shard of the cache. The caller closes its mapping even after a failure. */
olk_status olk_shard_open(olk_shard *shard, const char *cache, uint64_t key, olk_error *error);

/* Reads the whole shard, and compares its checksum. */
bool olk_shard_is_intact(const olk_shard *shard, olk_progress progress);

typedef struct olk_shard_writer olk_shard_writer;

/* With a NULL `cache`, the file is anonymous. It is created only when the buffer first fills, or at the end.
 */
olk_shard_writer *olk_shard_writer_create(const char *cache, uint64_t key, int width, olk_error *error);
/* Removes the file unless it was finished. */
void olk_shard_writer_destroy(olk_shard_writer *writer);

olk_status olk_shard_add_ids(olk_shard_writer *writer, const int32_t *ids, int64_t count, olk_error *error);
/* An id gets OLK_LOSS_MASK_BIT if its label is not OLK_IGNORE. The first id never does, as nothing predicts
 * it. */
olk_status olk_shard_add_record(olk_shard_writer *writer, const int32_t *ids, const int32_t *labels,
                                int64_t count, bool divisible, olk_error *error);

/* Gives the file its name in the cache, and fills a zeroed `shard` as olk_shard_open does. */
olk_status olk_shard_writer_finish(olk_shard_writer *writer, int64_t conversations, int64_t dropped_bytes,
                                   const olk_read_stats *stats, olk_shard *shard, olk_error *error);

#endif
