#include "io/dataset/checksums.h"

#include <stdlib.h>
#include <string.h>

#include "io/dataset/collectives.h"
#include "runtime/core/arithmetic.h"
#include "runtime/core/error.h"
#include "runtime/core/progress.h"

/* Stored fingerprints depend on this size, which is a multiple of every block size. */
enum {
    SLICE_BYTES = 1 << 20
};

/* Consecutive ids or bytes of a file. */
typedef struct id_range {
    const olk_token_file *file;
    int64_t first, count;
} id_range;

static id_range input_of(const olk_chunk *chunk) {
    return (id_range){&chunk->source->file, chunk->begin, chunk->end - chunk->begin};
}

static id_range ids_of(const olk_chunk *chunk) {
    if (chunk->source->is_encoded)
        return (id_range){&chunk->shard.file, 0, olk_chunk_tokens(chunk)};
    return input_of(chunk);
}

static int64_t size_of(id_range range) {
    return range.count * range.file->ids.width;
}

/* Up to `count` ids from index `first` of the range. */
static id_range slice_of(id_range range, int64_t first, int64_t count) {
    return (id_range){range.file, range.first + first, olk_clamp(range.count - first, 0, count)};
}

static olk_status copy_range(olk_copier *copier, id_range range, unsigned char *to, olk_error *error) {
    const olk_token_file *file = range.file;
    return olk_mapping_copy(copier, &file->map, file->ids.offset + range.first * file->ids.width,
                            size_of(range), to, error);
}

/* Converts a copy of the range's bytes to `ids`, or only checks it if that is NULL. */
static olk_status decode(id_range range, unsigned char *bytes, int64_t vocabulary, int32_t *ids,
                         olk_error *error) {
    olk_token_file copy = *range.file;
    copy.map.bytes = bytes;
    copy.ids.offset = 0;
    olk_status status;
    if (ids)
        status = olk_token_file_read(&copy, 0, range.count, vocabulary, ids, error);
    else
        status = olk_token_file_check(&copy, 0, range.count, vocabulary, error);
    /* Checking the file itself gives a message with the bad id's true offset. */
    if (status != OLK_OK)
        olk_token_file_check(range.file, range.first, range.count, vocabulary, error);
    return status;
}

static int64_t count_blocks(const olk_chunk *chunk) {
    return olk_divide_up(size_of(ids_of(chunk)), chunk->source->block_bytes);
}

static uint64_t block_checksum(const olk_chunk *chunk, const unsigned char *bytes, int64_t size,
                               int64_t offset) {
    return XXH3_64bits(bytes + offset, olk_min_i64(size - offset, chunk->source->block_bytes));
}

/* What to compute while a range is read once. A member that is NULL or 0 is skipped. */
typedef struct scan_request {
    uint64_t *hash;
    uint64_t *checksums;
    int64_t vocabulary;
} scan_request;

static olk_status scan_range(olk_copier *copier, const olk_chunk *chunk, id_range range, scan_request wanted,
                             olk_progress progress, olk_error *error) {
    unsigned char *bytes = malloc(olk_clamp(size_of(range), 1, SLICE_BYTES));
    if (!bytes)
        return olk_error_no_host_memory(error);
    int64_t step = SLICE_BYTES / range.file->ids.width;
    olk_status status = OLK_OK;
    if (wanted.hash)
        *wanted.hash = 0;
    for (int64_t first = 0; first < range.count && status == OLK_OK; first += step) {
        id_range slice = slice_of(range, first, step);
        int64_t size = size_of(slice);
        status = copy_range(copier, slice, bytes, error);
        if (status != OLK_OK)
            break;
        if (wanted.hash)
            *wanted.hash = XXH3_64bits_withSeed(bytes, size, *wanted.hash);
        for (int64_t offset = 0; wanted.checksums && offset < size; offset += chunk->source->block_bytes)
            *wanted.checksums++ = block_checksum(chunk, bytes, size, offset);
        if (wanted.vocabulary > 0)
            status = decode(slice, bytes, wanted.vocabulary, NULL, error);
        olk_mapping_release(&range.file->map);
        olk_progress_report(progress);
    }
    free(bytes);
    return status;
}

olk_status olk_chunk_hash(olk_copier *copier, const olk_chunk *chunk, olk_progress progress, uint64_t *hash,
                          olk_error *error) {
    return scan_range(copier, chunk, input_of(chunk), (scan_request){.hash = hash}, progress, error);
}

static olk_status allocate_checksums(olk_chunk *chunk, olk_error *error) {
    if (!chunk->checksums)
        chunk->checksums = calloc(count_blocks(chunk) + 1, sizeof *chunk->checksums);
    return chunk->checksums ? OLK_OK : olk_error_no_host_memory(error);
}

olk_status olk_chunk_inspect(olk_copier *copier, olk_chunk *chunk, const olk_dataset_options *options,
                             uint64_t *hash, olk_error *error) {
    olk_status status = allocate_checksums(chunk, error);
    if (status != OLK_OK)
        return status;
    scan_request wanted = {.hash = hash,
                           .checksums = chunk->checksums,
                           .vocabulary = chunk->source->is_encoded ? 0 : options->vocabulary};
    return scan_range(copier, chunk, ids_of(chunk), wanted, options->progress, error);
}

olk_status olk_corpus_share_checksums(olk_corpus *corpus, olk_error *error) {
    if (!olk_opens_collectively(&corpus->options))
        return OLK_OK;
    int64_t total = 0;
    for (int64_t i = 0; i < corpus->chunk_count; i++)
        total += count_blocks(&corpus->chunks[i]);
    uint64_t *all = calloc(total + 1, sizeof *all);
    if (!all)
        return olk_error_no_host_memory(error);
    olk_status status = OLK_OK;
    for (int64_t i = 0, first = 0; i < corpus->chunk_count && status == OLK_OK; i++) {
        olk_chunk *chunk = &corpus->chunks[i];
        status = allocate_checksums(chunk, error);
        if (status == OLK_OK)
            memcpy(all + first, chunk->checksums, count_blocks(chunk) * sizeof *all);
        first += count_blocks(chunk);
    }
    if (status == OLK_OK)
        status = olk_data_all_reduce(&corpus->options, all, total, error);
    for (int64_t i = 0, first = 0; i < corpus->chunk_count && status == OLK_OK; i++) {
        olk_chunk *chunk = &corpus->chunks[i];
        memcpy(chunk->checksums, all + first, count_blocks(chunk) * sizeof *all);
        first += count_blocks(chunk);
    }
    free(all);
    return status;
}

olk_status olk_chunk_read(olk_copier *copier, const olk_chunk *chunk, int64_t first, int64_t count,
                          int64_t vocabulary, int32_t *ids, olk_error *error) {
    id_range all = ids_of(chunk);
    int64_t width = all.file->ids.width, block_bytes = chunk->source->block_bytes,
            block_ids = block_bytes / width;
    int64_t block = first / block_ids, before = first % block_ids;
    id_range blocks = slice_of(all, first - before, olk_round_up(before + count, block_ids));
    int64_t size = size_of(blocks);
    unsigned char *bytes = malloc(size + 1);
    if (!bytes)
        return olk_error_no_host_memory(error);
    olk_status status = copy_range(copier, blocks, bytes, error);
    for (int64_t offset = 0; chunk->checksums && offset < size && status == OLK_OK; offset += block_bytes)
        if (block_checksum(chunk, bytes, size, offset) != chunk->checksums[block++])
            status = olk_mapping_report_change(&all.file->map, error);
    if (status == OLK_OK && chunk->source->file.kind == OLK_DATA_RECORDS)
        memcpy(ids, bytes + before * width, count * sizeof *ids);
    else if (status == OLK_OK)
        status = decode(slice_of(all, first, count), bytes + before * width, vocabulary, ids, error);
    free(bytes);
    return status;
}
