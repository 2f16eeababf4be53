/* Preparing a corpus: the ranks divide its chunks among them, hash and tokenize those, and exchange the
 * results. */
#include <stdlib.h>
#include <unistd.h>

#include "io/dataset/checksums.h"
#include "io/dataset/collectives.h"
#include "io/dataset/encode.h"
#include "io/dataset/held_out.h"
#include "io/dataset/host_copies.h"
#include "oarlock/job.h"
#include "runtime/core/error.h"
#include "runtime/core/progress.h"

static uint64_t hash_combine(uint64_t hash, uint64_t value) {
    return XXH3_64bits_withSeed(&value, sizeof value, hash);
}

/* Chunks go round-robin, shifted so that the last goes to the last rank. Rank 0 then has less to do when they
 * do not divide evenly. */
static int64_t slot_of(const olk_corpus *corpus, int64_t chunk) {
    int64_t ranks = corpus->options.check_parts;
    return chunk + (ranks - corpus->chunk_count % ranks) % ranks;
}

static bool is_ours(const olk_corpus *corpus, int64_t chunk) {
    const olk_dataset_options *options = &corpus->options;
    return slot_of(corpus, chunk) % options->check_parts == options->check_part ||
           (corpus->chunks[chunk].source->is_encoded && !olk_opens_collectively(options));
}

typedef struct preparation {
    olk_corpus *corpus;
    olk_copy_readers readers;
    uint64_t *chunk_values; /* a value for each chunk that the ranks all-gather, usually its hash */
    uint64_t *own_hashes;   /* the chunks' hashes in this host's copy, where that is not rank 0's */
    olk_encoder *encoder;
    olk_copier copier;
} preparation;

/* A task is called for every chunk, and skips those of other ranks. */
typedef olk_status chunk_task(preparation *work, int64_t chunk, olk_error *error);

/* Each copy of a file is read once, by the ranks that have it. */
static bool is_ours_to_scan(const preparation *work, int64_t chunk) {
    if (work->corpus->chunks[chunk].source->is_shared)
        return is_ours(work->corpus, chunk);
    return chunk % work->readers.count == work->readers.index;
}

static bool is_other_copy(const preparation *work, int64_t chunk) {
    return !work->corpus->chunks[chunk].source->is_shared && !work->readers.include_rank_0;
}

static olk_status scan_chunk(preparation *work, int64_t index, olk_error *error) {
    olk_chunk *chunk = &work->corpus->chunks[index];
    const olk_dataset_options *options = &work->corpus->options;
    if (!is_ours_to_scan(work, index))
        return OLK_OK;
    if (is_other_copy(work, index))
        return olk_chunk_hash(&work->copier, chunk, options->progress, &work->own_hashes[index], error);
    if (chunk->source->is_encoded)
        return olk_chunk_hash(&work->copier, chunk, options->progress, &work->chunk_values[index], error);
    return olk_chunk_inspect(&work->copier, chunk, options, &work->chunk_values[index], error);
}

static olk_status require_same_content(const preparation *work, olk_error *error) {
    for (int64_t i = 0; i < work->corpus->chunk_count; i++)
        if (is_other_copy(work, i) && is_ours_to_scan(work, i) &&
            work->own_hashes[i] != work->chunk_values[i])
            return olk_report_other_copy(work->corpus->chunks[i].source->file.map.path, error);
    return OLK_OK;
}

/* Text that changed after it was hashed must not stay in the cache under the old text's key. */
static olk_status encode(preparation *work, int64_t index, olk_error *error) {
    olk_chunk *chunk = &work->corpus->chunks[index];
    const olk_dataset_options *options = &work->corpus->options;
    if (options->tokenizer && !work->encoder) {
        work->encoder = olk_encoder_create(options->tokenizer, options->progress, error);
        if (!work->encoder)
            return error->kind;
    }
    int ticket = olk_io_begin("read", chunk->source->file.map.path, -1);
    olk_status status = olk_chunk_encode(chunk, options, work->encoder, error);
    olk_io_end(ticket);
    uint64_t hash;
    if (olk_chunk_hash(&work->copier, chunk, options->progress, &hash, NULL) == OLK_OK &&
        hash == work->chunk_values[index])
        return status;
    if (options->cache && status == OLK_OK)
        unlink(chunk->shard.file.map.path);
    return olk_mapping_report_change(&chunk->source->file.map, error);
}

static bool open_cached(olk_chunk *chunk, const olk_dataset_options *options) {
    int ticket = olk_io_begin("read", options->cache, -1);
    bool is_intact = olk_shard_open(&chunk->shard, options->cache, chunk->key, NULL) == OLK_OK &&
                     olk_shard_is_intact(&chunk->shard, options->progress);
    olk_io_end(ticket);
    return is_intact;
}

/* Takes the shard from the cache, unless it is absent or damaged there. */
static olk_status make_shard(preparation *work, int64_t index, olk_error *error) {
    olk_chunk *chunk = &work->corpus->chunks[index];
    const olk_dataset_options *options = &work->corpus->options;
    if (!chunk->source->is_encoded || !is_ours(work->corpus, index))
        return OLK_OK;
    if (!options->cache || !open_cached(chunk, options)) {
        olk_mapping_close(&chunk->shard.file.map);
        if (encode(work, index, error) != OLK_OK)
            return error->kind;
    }
    return olk_chunk_inspect(&work->copier, chunk, options, NULL, error);
}

/* Runs a task on the chunks. The ranks agree on errors after 1, 2, 4... rounds, so that bad data is reported
 * early and yet they seldom wait. An I/O or memory error concerns one host, and is returned only there. */
static olk_status for_each_chunk(preparation *work, chunk_task *task, olk_error *error) {
    const olk_corpus *corpus = work->corpus;
    int64_t next_agreement = corpus->options.check_parts, failed = 0;
    olk_status status = OLK_OK;
    for (int64_t i = 0; i < corpus->chunk_count; i++) {
        if (status == OLK_OK) {
            status = task(work, i, error);
            failed = i;
        }
        if (status == OLK_ERROR_IO || status == OLK_ERROR_OUT_OF_MEMORY)
            return status;
        if (slot_of(corpus, i) + 1 == next_agreement || i + 1 == corpus->chunk_count) {
            status = olk_data_agree(&corpus->options, status, failed, error);
            if (status != OLK_OK)
                return status;
            next_agreement *= 2;
        }
    }
    return status;
}

static bool is_text_as_bytes(const olk_source *source) {
    return source->file.kind == OLK_DATA_TEXT && !source->is_encoded;
}

static olk_status look_for_carriage_return(preparation *work, int64_t index, olk_error *error) {
    (void)error;
    const olk_chunk *chunk = &work->corpus->chunks[index];
    const olk_dataset_options *options = &work->corpus->options;
    if (is_text_as_bytes(chunk->source) && !options->keep_line_ends &&
        (is_ours(work->corpus, index) || !olk_opens_collectively(options)))
        work->chunk_values[index] = olk_chunk_has_carriage_return(chunk, options->progress);
    return OLK_OK;
}

/* Text whose tokens are bytes is read straight from its file, unless its line ends must be converted. */
static olk_status choose_bytes_to_encode(preparation *work, olk_error *error) {
    olk_corpus *corpus = work->corpus;
    bool has_any = false;
    for (int i = 0; i < corpus->source_count; i++)
        if (is_text_as_bytes(&corpus->sources[i]))
            has_any = true;
    if (!has_any)
        return OLK_OK;
    if (for_each_chunk(work, look_for_carriage_return, error) != OLK_OK ||
        olk_data_all_reduce(&corpus->options, work->chunk_values, corpus->chunk_count, error) != OLK_OK)
        return error->kind;
    for (int64_t i = 0; i < corpus->chunk_count; i++) {
        if (work->chunk_values[i] != 0)
            corpus->chunks[i].source->is_encoded = true;
        work->chunk_values[i] = 0;
    }
    return OLK_OK;
}

/* A chunk's ids may depend on bytes outside it, so its key has the hash of the whole file. */
static void derive_keys(olk_corpus *corpus, const uint64_t *hashes) {
    const olk_dataset_options *options = &corpus->options;
    bool all_are_hashed = options->check_parts == 1 || olk_opens_collectively(options);
    for (int64_t i = 0; i < corpus->chunk_count; i++) {
        olk_source *source = corpus->chunks[i].source;
        if (all_are_hashed || source->is_encoded)
            source->hash = hash_combine(source->hash, hashes[i]);
    }
    for (int64_t i = 0; i < corpus->chunk_count; i++) {
        olk_chunk *chunk = &corpus->chunks[i];
        uint64_t encoding = olk_encoding_fingerprint(options, chunk->source->file.kind);
        chunk->key =
            hash_combine(hash_combine(hash_combine(chunk->source->hash, encoding), chunk->begin), chunk->end);
    }
}

static olk_status fetch_others_shards(preparation *work, olk_error *error) {
    olk_corpus *corpus = work->corpus;
    const olk_dataset_options *options = &corpus->options;
    if (!olk_opens_collectively(options))
        return OLK_OK;
    uint64_t *sizes = work->chunk_values;
    for (int64_t i = 0; i < corpus->chunk_count; i++)
        sizes[i] = corpus->chunks[i].shard.file.map.size;
    olk_status status = olk_data_all_reduce(options, sizes, corpus->chunk_count, error);
    for (int64_t i = 0; i < corpus->chunk_count && status == OLK_OK; i++) {
        olk_chunk *chunk = &corpus->chunks[i];
        if (!chunk->source->is_encoded)
            continue;
        if (!options->cache)
            status = olk_data_broadcast_file(options, &chunk->shard.file.map, (int64_t)sizes[i], error);
        if (status == OLK_OK && !is_ours(corpus, i)) {
            if (options->cache)
                status = olk_shard_open(&chunk->shard, options->cache, chunk->key, error);
            else
                status = olk_shard_parse(&chunk->shard, chunk->key, error);
        }
        olk_progress_report(options->progress);
    }
    return status;
}

static void count_tokens(olk_corpus *corpus) {
    for (int64_t i = 0; i < corpus->chunk_count; i++) {
        olk_chunk *chunk = &corpus->chunks[i];
        chunk->first_token = chunk->source->tokens;
        chunk->source->tokens += olk_chunk_tokens(chunk);
    }
}

/* A tokenized file's fingerprint comes from its ids, so an edit that leaves the ids the same does not change
 * it. */
static void compute_totals(olk_corpus *corpus) {
    for (int i = 0; i < corpus->source_count; i++) {
        olk_source *source = &corpus->sources[i];
        if (source->is_held_out)
            continue;
        uint64_t hash = source->is_encoded ? 0 : source->hash;
        for (int64_t j = 0; j < source->chunk_count && source->is_encoded; j++) {
            const olk_chunk *chunk = &source->chunks[j];
            corpus->dropped_bytes += chunk->shard.header.dropped_bytes;
            olk_read_stats_merge(&corpus->stats, &chunk->shard.header.stats, chunk->shard.unused_keys);
            hash = hash_combine(hash, chunk->shard.header.checksum);
        }
        source->fingerprint = hash_combine(hash, source->tokens);
        corpus->tokens += source->tokens;
        corpus->fingerprint = hash_combine(hash_combine(corpus->fingerprint, hash), source->tokens);
    }
    for (int64_t i = 0; i < corpus->stats.counts.unused_keys; i++)
        corpus->unused_keys[i] = corpus->stats.unused_keys[i].text;
}

/* Hashes every chunk, and checks that all hosts' copies of the files agree. */
static olk_status hash_chunks(preparation *work, olk_error *error) {
    const olk_corpus *corpus = work->corpus;
    olk_status status = for_each_chunk(work, scan_chunk, error);
    if (status == OLK_OK)
        status = olk_data_all_reduce(&corpus->options, work->chunk_values, corpus->chunk_count, error);
    if (status == OLK_OK)
        status = require_same_content(work, error);
    /* No rank writes to the cache until every rank has passed that check. */
    return status == OLK_OK ? olk_data_agree(&corpus->options, OLK_OK, 0, error) : status;
}

static olk_status tokenize_chunks(preparation *work, olk_error *error) {
    derive_keys(work->corpus, work->chunk_values);
    olk_status status = for_each_chunk(work, make_shard, error);
    if (status == OLK_OK)
        status = fetch_others_shards(work, error);
    return status == OLK_OK ? olk_corpus_share_checksums(work->corpus, error) : status;
}

static olk_status prepare(preparation *work, olk_error *error) {
    olk_corpus *corpus = work->corpus;
    olk_status status = olk_corpus_find_copies(corpus, &work->readers, error);
    if (status == OLK_OK)
        status = choose_bytes_to_encode(work, error);
    if (status == OLK_OK)
        status = hash_chunks(work, error);
    if (status == OLK_OK)
        status = tokenize_chunks(work, error);
    if (status != OLK_OK)
        return status;
    count_tokens(corpus);
    status = olk_corpus_hold_out(corpus, error);
    if (status == OLK_OK)
        compute_totals(corpus);
    return status;
}

olk_status olk_corpus_prepare(olk_corpus *corpus, olk_error *error) {
    preparation work = {.corpus = corpus,
                        .chunk_values = calloc(corpus->chunk_count + 1, sizeof *work.chunk_values),
                        .own_hashes = calloc(corpus->chunk_count + 1, sizeof *work.own_hashes)};
    olk_status status =
        work.chunk_values && work.own_hashes ? prepare(&work, error) : olk_error_no_host_memory(error);
    olk_encoder_destroy(work.encoder);
    olk_copier_close(&work.copier);
    free(work.own_hashes);
    free(work.chunk_values);
    return status;
}
