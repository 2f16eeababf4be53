/* A corpus is a dataset's files as token ids, before they are split into sequences.
 *
 * Each file is split into chunks, at offsets that depend only on the files' sizes, and the ranks take the
 * chunks round-robin. First every chunk is hashed. Then a chunk of ids is checked against the vocabulary, and
 * a chunk of text or records is tokenized into a shard of the token cache. */
#ifndef OLK_IO_DATASET_CORPUS_H
#define OLK_IO_DATASET_CORPUS_H

#include "io/dataset/shard.h"
#include "oarlock/dataset.h"

/* One input file. It is a stream, of ids or text, unless it holds JSON-lines records. */
typedef struct olk_source {
    olk_token_file file;
    bool is_encoded; /* It was tokenized, and its ids are in its chunks' shards. */
    struct olk_chunk *chunks;
    int64_t chunk_count;
    uint64_t hash;
    uint64_t fingerprint; /* of its ids */
    int64_t tokens;
    int64_t block_bytes; /* Each checksum covers this many bytes of ids. */
    bool is_shared;      /* All ranks read one file, and none reads a copy of its own. */
    bool is_held_out;    /* It is validation data, and is left out of the totals and the sequences. */
} olk_source;

/* The number of labels in a stream, which is every token but the first. It is 0 for records. */
static inline int64_t olk_stream_labels(const olk_source *source) {
    bool has_any = source->file.kind != OLK_DATA_RECORDS && !source->is_held_out && source->tokens > 0;
    return has_any ? source->tokens - 1 : 0;
}

typedef struct olk_chunk {
    olk_source *source;
    int64_t begin, end; /* among the file's ids or bytes */
    uint64_t key;       /* its name in the token cache, if the source is encoded */
    olk_shard shard;
    int64_t first_token;
    /* One for each block of ids. It is NULL if another rank read them and there is no sum to share them. */
    uint64_t *checksums;
} olk_chunk;

static inline int64_t olk_chunk_tokens(const olk_chunk *chunk) {
    return chunk->source->is_encoded ? chunk->shard.header.tokens : chunk->end - chunk->begin;
}

typedef struct olk_corpus {
    olk_dataset_options options;
    olk_source *sources;
    int source_count;
    int *source_of_path; /* for each of the caller's paths */
    int path_count;
    olk_chunk *chunks;
    int64_t chunk_count;
    uint64_t fingerprint;
    int64_t tokens, dropped_bytes;
    olk_read_stats stats;
    const char *unused_keys[OLK_MAX_UNUSED_KEYS]; /* pointers into `stats` */
    const struct olk_corpus *held_out;            /* the validation data while opening, or NULL */
    bool is_all_held_out;
} olk_corpus;

/* Copies the caller's options into a zeroed corpus, and checks all but the sequence length. */
olk_status olk_corpus_configure(olk_corpus *corpus, const olk_dataset_options *options, olk_error *error);

/* Maps the files, detects their formats, and splits them into chunks. */
olk_status olk_corpus_map(olk_corpus *corpus, const char *const *paths, int count, olk_error *error);

/* Collective. Hashes, checks and tokenizes the chunks. `error` must not be NULL. */
olk_status olk_corpus_prepare(olk_corpus *corpus, olk_error *error);

/* Fills in those fields of the info that do not depend on the sequence length. */
olk_dataset_info olk_corpus_describe(const olk_corpus *corpus);

/* May be called at any stage, and after a failure. */
void olk_corpus_close(olk_corpus *corpus);

/* Copies ids as they were when the corpus was opened, or fails. The ids of records keep OLK_LOSS_MASK_BIT.
 * `copier` may be NULL. */
olk_status olk_source_read(olk_copier *copier, const olk_source *source, int64_t first, int64_t count,
                           int64_t vocabulary, int32_t *ids, olk_error *error);

#endif
