#include "io/dataset/corpus.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "io/dataset/checksums.h"
#include "oarlock/job.h"
#include "runtime/core/arithmetic.h"
#include "runtime/core/error.h"
#include "runtime/core/progress.h"
#include "runtime/core/sized.h"

/* The data's fingerprint depends on these, and checkpoints store that fingerprint. */
enum {
    MIN_CHUNK_BYTES = 256 << 10,
    MAX_CHUNKS = 1024 /* besides each file's last; enough for many ranks, and few enough to open quickly */
};

/* Small blocks make reading one sequence cheap. The limit on their number keeps the checksums within 32 MiB
 * for up to 4 TiB of data. */
enum {
    MIN_BLOCK_BYTES = 4 << 10,
    MAX_BLOCK_BYTES = 1 << 20,
    MAX_BLOCKS = 1 << 22
};

olk_status olk_corpus_configure(olk_corpus *corpus, const olk_dataset_options *options, olk_error *error) {
    olk_dataset_options *ours = &corpus->options;
    *ours = (olk_dataset_options)OLK_DATASET_OPTIONS_INIT;
    olk_status status = olk_sized_read(ours, options, error);
    if (status != OLK_OK)
        return status;
    if (ours->check_parts == 0)
        ours->check_parts = 1;
    if (ours->vocabulary < 1 || ours->vocabulary > INT32_MAX)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "vocabulary is %" PRId64 "; it must be from 1 to %d",
                             ours->vocabulary, INT32_MAX);
    if (ours->check_part < 0 || ours->check_part >= ours->check_parts)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "check_part is %d, outside the %d of check_parts",
                             ours->check_part, ours->check_parts);
    if (ours->cache && !ours->cache[0])
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "cache is empty, where a folder or NULL is needed");
    if (ours->end_token_count < 0 || (ours->end_token_count > 0 && !ours->end_tokens))
        return olk_error_set(error, OLK_ERROR_ARGUMENT,
                             "end_token_count is %d, and end_tokens must have that many ids",
                             ours->end_token_count);
    return OLK_OK;
}

static bool is_index(const char *path) {
    const char *dot = strrchr(path, '.');
    return dot && strcasecmp(dot, ".idx") == 0;
}

/* If paths[which] is the .bin of a Megatron pair whose .idx is listed too, returns the position of the .idx.
 * Otherwise it returns `which`. */
static int preferred_name(const olk_corpus *corpus, const char *const *paths, int which) {
    const olk_token_file *file = &corpus->sources[which].file;
    if (!file->has_index || is_index(paths[which]))
        return which;
    for (int i = 1; i < corpus->path_count; i++) {
        int other = (which + i) % corpus->path_count;
        if (olk_mapping_is_same_file(&corpus->sources[other].file.map, &file->map) && is_index(paths[other]))
            return other;
    }
    return which;
}

/* A pattern such as corpus.* names both files of a Megatron pair, which must count once. Until an entry of
 * `source_of` becomes a source's index, it holds the complement of the path that stands for it. */
static void merge_pairs(olk_corpus *corpus, const char *const *paths) {
    int *source_of = corpus->source_of_path;
    for (int i = 0; i < corpus->path_count; i++)
        source_of[i] = ~preferred_name(corpus, paths, i);
    corpus->source_count = 0;
    for (int i = 0; i < corpus->path_count; i++) {
        if (source_of[i] == ~i) {
            source_of[i] = corpus->source_count++;
            memmove(&corpus->sources[source_of[i]], &corpus->sources[i], sizeof *corpus->sources);
        } else {
            olk_mapping_close(&corpus->sources[i].file.map);
        }
    }
    for (int i = 0; i < corpus->path_count; i++)
        if (source_of[i] < 0)
            source_of[i] = source_of[~source_of[i]];
}

static olk_status open_source(olk_source *source, const char *path, const olk_dataset_options *options,
                              olk_error *error) {
    int ticket = olk_io_begin("read", path, -1);
    olk_status status = olk_token_file_open(&source->file, path, options->lenient, options->progress, error);
    olk_io_end(ticket);
    olk_data_kind kind = source->file.kind;
    if (status == OLK_OK && kind != OLK_DATA_IDS && !options->tokenizer && !options->text_as_bytes) {
        const char *reason = options->why_no_tokenizer;
        if (!reason)
            reason = "this model's tokens are not bytes: put its tokenizer.json in its folder, or give token "
                     "ids as a .npy file";
        return olk_error_set(error, OLK_ERROR_UNSUPPORTED, "%s is text, and %s", path, reason);
    }
    source->is_encoded = kind == OLK_DATA_RECORDS || (kind == OLK_DATA_TEXT && options->tokenizer);
    olk_progress_report(options->progress);
    return status;
}

static olk_status split_into_chunks(olk_corpus *corpus, olk_error *error) {
    int64_t bytes = 0, chunk_bytes = MIN_CHUNK_BYTES, block_bytes = MIN_BLOCK_BYTES;
    for (int i = 0; i < corpus->source_count; i++)
        bytes += corpus->sources[i].file.ids.count * corpus->sources[i].file.ids.width;
    while (bytes / chunk_bytes > MAX_CHUNKS)
        chunk_bytes *= 2;
    while (bytes / block_bytes > MAX_BLOCKS && block_bytes < MAX_BLOCK_BYTES)
        block_bytes *= 2;
    corpus->chunks = calloc(bytes / chunk_bytes + corpus->source_count + 1, sizeof *corpus->chunks);
    if (!corpus->chunks)
        return olk_error_no_host_memory(error);
    for (int i = 0; i < corpus->source_count; i++) {
        olk_source *source = &corpus->sources[i];
        int64_t count = source->file.ids.count, step = chunk_bytes / source->file.ids.width;
        source->block_bytes = block_bytes;
        source->chunks = corpus->chunks + corpus->chunk_count;
        for (int64_t begin = 0; begin < count; begin += step)
            source->chunks[source->chunk_count++] =
                (olk_chunk){.source = source, .begin = begin, .end = olk_min_i64(begin + step, count)};
        corpus->chunk_count += source->chunk_count;
    }
    return OLK_OK;
}

olk_status olk_corpus_map(olk_corpus *corpus, const char *const *paths, int count, olk_error *error) {
    if (!paths || count < 1)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "a dataset needs at least one file");
    for (int i = 0; i < count; i++)
        if (!paths[i])
            return olk_error_set(error, OLK_ERROR_ARGUMENT, "paths[%d] is NULL", i);
    corpus->sources = calloc(count, sizeof *corpus->sources);
    corpus->source_of_path = calloc(count, sizeof *corpus->source_of_path);
    corpus->path_count = count;
    if (!corpus->sources || !corpus->source_of_path)
        return olk_error_no_host_memory(error);
    for (int i = 0; i < count; i++) {
        olk_source *source = &corpus->sources[corpus->source_count++];
        olk_status status = open_source(source, paths[i], &corpus->options, error);
        if (status != OLK_OK)
            return status;
    }
    merge_pairs(corpus, paths);
    return split_into_chunks(corpus, error);
}

olk_dataset_info olk_corpus_describe(const olk_corpus *corpus) {
    const olk_read_counts *counts = &corpus->stats.counts;
    olk_dataset_info info = OLK_DATASET_INFO_INIT;
    info.tokens = corpus->tokens;
    info.dropped_bytes = corpus->dropped_bytes;
    info.changed_line_ends = counts->changed_line_ends;
    info.masked_answers = counts->masked_answers;
    info.rejected_records = counts->rejected_records;
    info.adjusted_records = counts->adjusted_records;
    info.empty_answers = counts->empty_answers;
    info.inner_ends = counts->inner_ends;
    info.unused_keys = counts->unused_keys > 0 ? corpus->unused_keys : NULL;
    info.unused_key_count = counts->unused_keys;
    return info;
}

void olk_corpus_close(olk_corpus *corpus) {
    for (int64_t i = 0; i < corpus->chunk_count; i++) {
        olk_mapping_close(&corpus->chunks[i].shard.file.map);
        free(corpus->chunks[i].checksums);
    }
    for (int i = 0; i < corpus->source_count; i++)
        olk_mapping_close(&corpus->sources[i].file.map);
    free(corpus->chunks);
    free(corpus->sources);
    free(corpus->source_of_path);
}

/* Finds the last chunk that starts at or before the token, and thereby skips empty chunks. */
static const olk_chunk *chunk_of_token(const olk_source *source, int64_t token) {
    int64_t low = 0, high = source->chunk_count;
    while (high - low > 1) {
        int64_t middle = low + (high - low) / 2;
        if (source->chunks[middle].first_token <= token)
            low = middle;
        else
            high = middle;
    }
    return &source->chunks[low];
}

olk_status olk_source_read(olk_copier *copier, const olk_source *source, int64_t first, int64_t count,
                           int64_t vocabulary, int32_t *ids, olk_error *error) {
    olk_status status = OLK_OK;
    for (int64_t done = 0; done < count && status == OLK_OK;) {
        const olk_chunk *chunk = chunk_of_token(source, first + done);
        int64_t start = first + done - chunk->first_token;
        int64_t taken = olk_min_i64(count - done, olk_chunk_tokens(chunk) - start);
        status = olk_chunk_read(copier, chunk, start, taken, vocabulary, ids + done, error);
        done += taken;
    }
    return status;
}
