/* The work of opening a corpus, shared among its parts. */
#include <stdlib.h>
#include <unistd.h>

#include "io/dataset/checksums.h"
#include "io/dataset/host_copies.h"
#include "io/dataset/encode.h"
#include "io/dataset/held_out.h"
#include "io/dataset/collectives.h"
#include "oarlock/job.h"
#include "runtime/core/error.h"
#include "runtime/core/progress.h"

static uint64_t hash_on(uint64_t hash, uint64_t value) {
    return XXH3_64bits_withSeed(&value, sizeof value, hash);
}

/* The turns end with the last part, which spares part 0 when the chunks do not divide. */
static int64_t turn_of(const olk_corpus *corpus, int64_t chunk) {
    int64_t parts = corpus->options.check_parts;
    return chunk + (parts - corpus->chunk_count % parts) % parts;
}

static bool is_ours(const olk_corpus *corpus, int64_t chunk) {
    const olk_dataset_options *options = &corpus->options;
    return turn_of(corpus, chunk) % options->check_parts == options->check_part ||
           (corpus->chunks[chunk].source->is_encoded && !olk_team_exists(options));
}

typedef struct preparation {
    olk_corpus *corpus;
    olk_copy_readers readers;
    uint64_t *pooled;     /* one for each chunk */
    uint64_t *own_hashes; /* the same, of this part's copy where that is not part 0's */
    olk_encoder *encoder;
    olk_copier copier;
} preparation;

/* It passes over the chunks that are other parts'. */
typedef olk_status chunk_task(preparation *work, int64_t chunk, olk_error *error);

/* Each copy of a file is read once, by the parts that have it. */
static bool scans(const preparation *work, int64_t chunk) {
    if (work->corpus->chunks[chunk].source->is_common)
        return is_ours(work->corpus, chunk);
    return chunk % work->readers.count == work->readers.place;
}

static bool is_other_copy(const preparation *work, int64_t chunk) {
    return !work->corpus->chunks[chunk].source->is_common && !work->readers.include_first;
}

static olk_status scan_chunk(preparation *work, int64_t index, olk_error *error) {
    olk_chunk *chunk = &work->corpus->chunks[index];
    const olk_dataset_options *options = &work->corpus->options;
    if (!scans(work, index))
        return OLK_OK;
    if (is_other_copy(work, index))
        return olk_chunk_hash(&work->copier, chunk, options->progress, &work->own_hashes[index], error);
    if (chunk->source->is_encoded)
        return olk_chunk_hash(&work->copier, chunk, options->progress, &work->pooled[index], error);
    return olk_chunk_inspect(&work->copier, chunk, options, &work->pooled[index], error);
}

static olk_status require_same_content(const preparation *work, olk_error *error) {
    for (int64_t i = 0; i < work->corpus->chunk_count; i++)
        if (is_other_copy(work, i) && scans(work, i) && work->own_hashes[i] != work->pooled[i])
            return olk_report_other_copy(work->corpus->chunks[i].source->file.map.path, error);
    return OLK_OK;
}

/* Text that changed after it was hashed must not stay in the cache under the old text's key. */
static olk_status encode(preparation *work, int64_t index, olk_error *error) {
    olk_chunk *chunk = &work->corpus->chunks[index];
    const olk_dataset_options *options = &work->corpus->options;
    if (options->tokenizer && !work->encoder &&
        !(work->encoder = olk_encoder_create(options->tokenizer, options->progress, error)))
        return error->kind;
    int ticket = olk_io_begin("read", chunk->source->file.map.path, -1);
    olk_status status = olk_chunk_encode(chunk, options, work->encoder, error);
    olk_io_end(ticket);
    uint64_t hash;
    if (olk_chunk_hash(&work->copier, chunk, options->progress, &hash, NULL) == OLK_OK &&
        hash == work->pooled[index])
        return status;
    if (options->cache && status == OLK_OK)
        unlink(chunk->shard.file.map.path);
    return olk_mapping_report_change(&chunk->source->file.map, error);
}

static bool open_cached(olk_chunk *chunk, const olk_dataset_options *options) {
    int ticket = olk_io_begin("read", options->cache, -1);
    bool is_whole = olk_shard_open(&chunk->shard, options->cache, chunk->key, NULL) == OLK_OK &&
                    olk_shard_is_intact(&chunk->shard, options->progress);
    olk_io_end(ticket);
    return is_whole;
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

/* Does this part's chunks. The parts meet after 1, 2, 4... rounds, so that an early fault is reported early
 * and they seldom wait. A fault of the data is agreed on; one of this host stays this part's own. */
static olk_status share_out(preparation *work, chunk_task *task, olk_error *error) {
    const olk_corpus *corpus = work->corpus;
    int64_t meeting = corpus->options.check_parts, failed = 0;
    olk_status status = OLK_OK;
    for (int64_t i = 0; i < corpus->chunk_count; i++) {
        if (status == OLK_OK) {
            status = task(work, i, error);
            failed = i;
        }
        if (status == OLK_ERROR_IO || status == OLK_ERROR_OUT_OF_MEMORY)
            return status;
        if (turn_of(corpus, i) + 1 == meeting || i + 1 == corpus->chunk_count) {
            status = olk_team_agree(&corpus->options, status, failed, error);
            if (status != OLK_OK)
                return status;
            meeting *= 2;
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
        (is_ours(work->corpus, index) || !olk_team_exists(options)))
        work->pooled[index] = olk_chunk_has_carriage_return(chunk, options->progress);
    return OLK_OK;
}

/* Text whose tokens are bytes is read where it lies, unless its line ends must change. */
static olk_status choose_bytes_to_encode(preparation *work, olk_error *error) {
    olk_corpus *corpus = work->corpus;
    bool has_any = false;
    for (int i = 0; i < corpus->source_count; i++)
        has_any |= is_text_as_bytes(&corpus->sources[i]);
    if (!has_any)
        return OLK_OK;
    if (share_out(work, look_for_carriage_return, error) != OLK_OK ||
        olk_team_pool(&corpus->options, work->pooled, corpus->chunk_count, error) != OLK_OK)
        return error->kind;
    for (int64_t i = 0; i < corpus->chunk_count; i++) {
        corpus->chunks[i].source->is_encoded |= work->pooled[i] != 0;
        work->pooled[i] = 0;
    }
    return OLK_OK;
}

/* A chunk's ids may depend on bytes outside it, so its key has the hash of the whole file. */
static void derive_keys(olk_corpus *corpus, const uint64_t *hashes) {
    const olk_dataset_options *options = &corpus->options;
    bool all_are_hashed = options->check_parts == 1 || olk_team_exists(options);
    for (int64_t i = 0; i < corpus->chunk_count; i++) {
        olk_source *source = corpus->chunks[i].source;
        if (all_are_hashed || source->is_encoded)
            source->hash = hash_on(source->hash, hashes[i]);
    }
    for (int64_t i = 0; i < corpus->chunk_count; i++) {
        olk_chunk *chunk = &corpus->chunks[i];
        uint64_t encoding = olk_encoding_fingerprint(options, chunk->source->file.kind);
        chunk->key = hash_on(hash_on(hash_on(chunk->source->hash, encoding), chunk->begin), chunk->end);
    }
}

static olk_status fetch_others_shards(preparation *work, olk_error *error) {
    olk_corpus *corpus = work->corpus;
    const olk_dataset_options *options = &corpus->options;
    if (!olk_team_exists(options))
        return OLK_OK;
    uint64_t *sizes = work->pooled;
    for (int64_t i = 0; i < corpus->chunk_count; i++)
        sizes[i] = corpus->chunks[i].shard.file.map.size;
    olk_status status = olk_team_pool(options, sizes, corpus->chunk_count, error);
    for (int64_t i = 0; i < corpus->chunk_count && status == OLK_OK; i++) {
        olk_chunk *chunk = &corpus->chunks[i];
        if (!chunk->source->is_encoded)
            continue;
        if (!options->cache)
            status = olk_team_copy(options, &chunk->shard.file.map, (int64_t)sizes[i], error);
        if (status == OLK_OK && !is_ours(corpus, i))
            status = options->cache ? olk_shard_open(&chunk->shard, options->cache, chunk->key, error)
                                    : olk_shard_parse(&chunk->shard, chunk->key, error);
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

/* Encoded files count by their ids, so that a change which leaves those as they were is not one. */
static void add_up(olk_corpus *corpus) {
    for (int i = 0; i < corpus->source_count; i++) {
        olk_source *source = &corpus->sources[i];
        if (source->is_held_out)
            continue;
        uint64_t hash = source->is_encoded ? 0 : source->hash;
        for (int64_t j = 0; j < source->chunk_count && source->is_encoded; j++) {
            const olk_chunk *chunk = &source->chunks[j];
            corpus->dropped_bytes += chunk->shard.header.dropped_bytes;
            olk_tally_add(&corpus->tally, &chunk->shard.header.tally, chunk->shard.unused_keys);
            hash = hash_on(hash, chunk->shard.header.checksum);
        }
        source->fingerprint = hash_on(hash, source->tokens);
        corpus->tokens += source->tokens;
        corpus->fingerprint = hash_on(hash_on(corpus->fingerprint, hash), source->tokens);
    }
    for (int64_t i = 0; i < corpus->tally.counts.unused_keys; i++)
        corpus->unused_keys[i] = corpus->tally.unused_keys[i].text;
}

static olk_status prepare(preparation *work, olk_error *error) {
    olk_corpus *corpus = work->corpus;
    if (olk_corpus_find_copies(corpus, &work->readers, error) != OLK_OK ||
        choose_bytes_to_encode(work, error) != OLK_OK || share_out(work, scan_chunk, error) != OLK_OK ||
        olk_team_pool(&corpus->options, work->pooled, corpus->chunk_count, error) != OLK_OK ||
        require_same_content(work, error) != OLK_OK ||
        /* All wait for that verdict, before they fill the cache. */
        olk_team_agree(&corpus->options, OLK_OK, 0, error) != OLK_OK)
        return error->kind;
    derive_keys(corpus, work->pooled);
    if (share_out(work, make_shard, error) != OLK_OK || fetch_others_shards(work, error) != OLK_OK ||
        olk_corpus_pool_checksums(corpus, error) != OLK_OK)
        return error->kind;
    count_tokens(corpus);
    if (olk_corpus_hold_out(corpus, error) != OLK_OK)
        return error->kind;
    add_up(corpus);
    return OLK_OK;
}

olk_status olk_corpus_prepare(olk_corpus *corpus, olk_error *error) {
    preparation work = {corpus, .pooled = calloc(corpus->chunk_count + 1, sizeof *work.pooled),
                        .own_hashes = calloc(corpus->chunk_count + 1, sizeof *work.own_hashes)};
    olk_status status =
        work.pooled && work.own_hashes ? prepare(&work, error) : olk_error_no_host_memory(error);
    olk_encoder_destroy(work.encoder);
    olk_copier_close(&work.copier);
    free(work.own_hashes);
    free(work.pooled);
    return status;
}
