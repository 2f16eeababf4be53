#include "io/dataset/host_copies.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "io/dataset/collectives.h"
#include "io/dataset/encode.h"
#include "runtime/core/arithmetic.h"
#include "runtime/core/error.h"
#include "runtime/core/progress.h"

#define SAME_INPUT "all ranks need the same options and files"

enum {
    SAMPLE_BYTES = 4096
};

/* A file as one rank sees it. */
typedef struct file_view {
    int64_t size;
    uint64_t sample_hash, encoding, stamp;
} file_view;

olk_status olk_report_other_copy(const char *what, olk_error *error) {
    return olk_error_set(error, OLK_ERROR_ARGUMENT, "%s is not the same here as on rank 0; " SAME_INPUT,
                         what);
}

static olk_status report_size(const char *what, int64_t ours, int64_t rank_0s, const char *unit,
                              olk_error *error) {
    return olk_error_set(error, OLK_ERROR_ARGUMENT,
                         "%s has %" PRId64 " %s here, but %" PRId64 " on rank 0; " SAME_INPUT, what, ours,
                         unit, rank_0s);
}

/* The file's first and last bytes are hashed too, since the copies in two container images may have equal
 * stamps. */
static olk_status describe_file(const olk_source *source, const olk_dataset_options *options,
                                file_view *result, olk_error *error) {
    const olk_token_file *file = &source->file;
    const int64_t format[] = {file->kind,      source->is_encoded,  file->ids.offset,    file->ids.count,
                              file->ids.width, file->ids.is_signed, file->ids.big_endian};
    unsigned char ends[2 * SAMPLE_BYTES];
    int64_t size = file->map.size, sample = olk_min_i64(size, SAMPLE_BYTES);
    olk_progress_report(options->progress);
    if (olk_mapping_copy(NULL, &file->map, 0, sample, ends, error) != OLK_OK ||
        olk_mapping_copy(NULL, &file->map, size - sample, sample, ends + sample, error) != OLK_OK)
        return error->kind;
    *result =
        (file_view){.size = size,
                    .sample_hash = XXH3_64bits_withSeed(ends, 2 * sample, XXH3_64bits(format, sizeof format)),
                    .encoding = source->is_encoded ? olk_encoding_fingerprint(options, file->kind) : 0,
                    .stamp = file->map.stamp};
    return OLK_OK;
}

static olk_status require_same(const char *path, file_view ours, file_view rank_0s, olk_error *error) {
    if (ours.size != rank_0s.size)
        return report_size(path, ours.size, rank_0s.size, "bytes", error);
    if (ours.sample_hash != rank_0s.sample_hash)
        return olk_report_other_copy(path, error);
    if (ours.encoding != rank_0s.encoding)
        return olk_report_other_copy("the vocabulary, the tokenizer or the chat format", error);
    return OLK_OK;
}

/* `views` has room for two views of each source, and `sums` is zeroed. Afterwards `sums` holds, for each
 * source, the number of ranks whose copy is not rank 0's, and then, for each rank, a hash of its files'
 * stamps. */
static olk_status compare_views(olk_corpus *corpus, file_view *views, uint64_t *sums, olk_error *error) {
    const olk_dataset_options *options = &corpus->options;
    int count = corpus->source_count;
    for (int i = 0; i < count; i++)
        if (describe_file(&corpus->sources[i], options, &views[i], error) != OLK_OK)
            return error->kind;
    file_view *rank_0s = memcpy(views + count, views, count * sizeof *views);
    if (olk_data_broadcast(options, rank_0s, count * (int64_t)(sizeof *rank_0s / sizeof(int64_t)), error) !=
        OLK_OK)
        return error->kind;
    uint64_t *stamps = &sums[count + options->check_part];
    for (int i = 0; i < count; i++) {
        file_view ours = views[i];
        if (require_same(corpus->sources[i].file.map.path, ours, rank_0s[i], error) != OLK_OK)
            return error->kind;
        sums[i] = ours.stamp != rank_0s[i].stamp;
        *stamps = XXH3_64bits_withSeed(&ours.stamp, sizeof ours.stamp, *stamps);
    }
    return olk_data_all_reduce(options, sums, (int64_t)count + options->check_parts, error);
}

static olk_copy_readers find_readers(const uint64_t *stamps, const olk_dataset_options *options) {
    uint64_t ours = stamps[options->check_part];
    olk_copy_readers readers = {.include_rank_0 = stamps[0] == ours};
    for (int rank = 0; rank < options->check_parts; rank++) {
        if (stamps[rank] != ours)
            continue;
        readers.count++;
        if (rank < options->check_part)
            readers.index++;
    }
    return readers;
}

olk_status olk_corpus_find_copies(olk_corpus *corpus, olk_copy_readers *readers, olk_error *error) {
    const olk_dataset_options *options = &corpus->options;
    int count = corpus->source_count;
    for (int i = 0; i < count; i++)
        corpus->sources[i].is_shared = true;
    if (!olk_opens_collectively(options))
        return OLK_OK;
    int64_t rank_0_count = count;
    if (olk_data_broadcast(options, &rank_0_count, 1, error) != OLK_OK)
        return error->kind;
    if (rank_0_count != count)
        return report_size("the data", count, rank_0_count, "files", error);

    file_view *views = calloc(count + 1, 2 * sizeof *views);
    uint64_t *sums = calloc((size_t)count + options->check_parts, sizeof *sums);
    olk_status status = OLK_ERROR_OUT_OF_MEMORY;
    if (views && sums)
        status = compare_views(corpus, views, sums, error);
    else
        olk_error_no_host_memory(error);
    if (status == OLK_OK) {
        for (int i = 0; i < count; i++)
            corpus->sources[i].is_shared = sums[i] == 0;
        *readers = find_readers(sums + count, options);
    }
    free(sums);
    free(views);
    return status;
}
