/* The work of opening a corpus, shared among its parts. */
#include <inttypes.h>
#include <stdlib.h>

#include "io/dataset/encode.h"
#include "io/dataset/team.h"
#include "runtime/error.h"
#include "runtime/progress.h"
#include "runtime/scalar.h"

#define SAME_INPUT "all ranks need the same options and files"

/* Fingerprints depend on the first. */
enum {
    BLOCK_BYTES = 1 << 20,
    SAMPLE_BYTES = 4096
};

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

typedef struct likeness {
    int64_t size;
    uint64_t hash;
} likeness;

static olk_status require_same(const olk_corpus *corpus, const char *what, likeness ours, const char *unit,
                               olk_error *error) {
    likeness firsts = ours;
    olk_status status = olk_team_take_firsts(&corpus->options, &firsts, 2, error);
    if (status == OLK_OK && ours.size != firsts.size)
        return olk_error_set(error, OLK_ERROR_ARGUMENT,
                             "%s has %" PRId64 " %s here, but %" PRId64 " on rank 0; " SAME_INPUT, what,
                             ours.size, unit, firsts.size);
    if (status == OLK_OK && ours.hash != firsts.hash)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "%s is not the same here as on rank 0; " SAME_INPUT,
                             what);
    return status;
}

/* A stale copy of a file on one host would spoil the shared work, with no sign of it. */
static olk_status require_same_input(const olk_corpus *corpus, olk_error *error) {
    const olk_dataset_options *options = &corpus->options;
    if (!olk_team_exists(options))
        return OLK_OK;
    olk_status status = require_same(corpus, "the data", (likeness){corpus->source_count, 0}, "files", error);
    for (int i = 0; i < corpus->source_count && status == OLK_OK; i++) {
        const olk_source *source = &corpus->sources[i];
        const olk_mapping *map = &source->file.map;
        int64_t sample = olk_clamp(map->size, 0, SAMPLE_BYTES);
        likeness ends = {map->size, XXH3_64bits_withSeed(map->bytes, sample, source->is_encoded)};
        if (sample > 0)
            ends.hash = XXH3_64bits_withSeed(map->bytes + map->size - sample, sample, ends.hash);
        status = require_same(corpus, map->path, ends, "bytes", error);
        if (status == OLK_OK && source->is_encoded)
            status =
                require_same(corpus, "the vocabulary, the tokenizer or the chat format",
                             (likeness){0, olk_encoding_fingerprint(options, source->file.kind)}, "", error);
        olk_progress_report(options->progress);
    }
    return status;
}

/* Hashes a chunk, and checks its ids while they are in memory. */
static olk_status scan(const olk_chunk *chunk, const olk_dataset_options *options, uint64_t *hash,
                       olk_error *error) {
    const olk_token_file *file = &chunk->source->file;
    int64_t width = file->ids.width, step = BLOCK_BYTES / width;
    olk_status status = OLK_OK;
    for (int64_t first = chunk->begin; first < chunk->end && status == OLK_OK; first += step) {
        int64_t count = olk_clamp(chunk->end - first, 0, step);
        *hash =
            XXH3_64bits_withSeed(file->map.bytes + file->ids.offset + first * width, count * width, *hash);
        if (!chunk->source->is_encoded)
            status = olk_token_file_check(file, first, count, options->vocabulary, error);
        olk_mapping_release(&file->map);
        olk_progress_report(options->progress);
    }
    return status;
}

typedef struct preparation {
    olk_corpus *corpus;
    uint64_t *pooled; /* one for each chunk */
    olk_encoder *encoder;
} preparation;

typedef olk_status chunk_task(preparation *work, int64_t chunk, olk_error *error);

static olk_status scan_chunk(preparation *work, int64_t index, olk_error *error) {
    return scan(&work->corpus->chunks[index], &work->corpus->options, &work->pooled[index], error);
}

/* Takes the shard from the cache, unless it is absent or damaged there. */
static olk_status make_shard(preparation *work, int64_t index, olk_error *error) {
    olk_chunk *chunk = &work->corpus->chunks[index];
    const olk_dataset_options *options = &work->corpus->options;
    if (!chunk->source->is_encoded ||
        (options->cache && olk_shard_open(&chunk->shard, options->cache, chunk->key, NULL) == OLK_OK &&
         olk_shard_is_intact(&chunk->shard, options->progress)))
        return OLK_OK;
    olk_mapping_close(&chunk->shard.file.map);
    if (options->tokenizer && !work->encoder &&
        !(work->encoder = olk_encoder_create(options->tokenizer, options->progress, error)))
        return error->kind;
    olk_status status = olk_chunk_encode(chunk, options, work->encoder, error);
    olk_progress_report(options->progress);
    return status;
}

/* Does this part's chunks. The parts meet after 1, 2, 4... rounds, so that an early fault is reported early
 * and they seldom wait. A fault of the data is agreed on; one of this host stays this part's own. */
static olk_status share_out(preparation *work, chunk_task *task, olk_error *error) {
    const olk_corpus *corpus = work->corpus;
    int64_t meeting = corpus->options.check_parts, failed = 0;
    olk_status status = OLK_OK;
    for (int64_t i = 0; i < corpus->chunk_count; i++) {
        if (status == OLK_OK && is_ours(corpus, i)) {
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

/* Encoded files count by their ids, so that a change which leaves those as they were is not one. */
static void add_up(olk_corpus *corpus) {
    for (int i = 0; i < corpus->source_count; i++) {
        olk_source *source = &corpus->sources[i];
        uint64_t hash = source->is_encoded ? 0 : source->hash;
        source->tokens = source->is_encoded ? 0 : source->file.ids.count;
        for (int64_t j = 0; j < source->chunk_count && source->is_encoded; j++) {
            olk_chunk *chunk = &source->chunks[j];
            chunk->first_token = source->tokens;
            source->tokens += chunk->shard.header.tokens;
            corpus->dropped_bytes += chunk->shard.header.dropped_bytes;
            hash = hash_on(hash, chunk->shard.header.checksum);
        }
        corpus->tokens += source->tokens;
        corpus->fingerprint = hash_on(hash_on(corpus->fingerprint, hash), source->tokens);
    }
}

olk_status olk_corpus_prepare(olk_corpus *corpus, olk_error *error) {
    preparation work = {corpus, calloc(corpus->chunk_count + 1, sizeof *work.pooled), NULL};
    if (!work.pooled)
        return olk_error_no_host_memory(error);
    olk_status status = require_same_input(corpus, error);
    if (status == OLK_OK)
        status = share_out(&work, scan_chunk, error);
    if (status == OLK_OK)
        status = olk_team_pool(&corpus->options, work.pooled, corpus->chunk_count, error);
    if (status == OLK_OK) {
        derive_keys(corpus, work.pooled);
        status = share_out(&work, make_shard, error);
    }
    if (status == OLK_OK)
        status = fetch_others_shards(&work, error);
    if (status == OLK_OK)
        add_up(corpus);
    olk_encoder_destroy(work.encoder);
    free(work.pooled);
    return status;
}
