#include "io/dataset/host_copies.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "io/dataset/encode.h"
#include "io/dataset/collectives.h"
#include "runtime/core/error.h"
#include "runtime/core/progress.h"
#include "runtime/tensor/scalar.h"

#define SAME_INPUT "all ranks need the same options and files"

enum {
    SAMPLE_BYTES = 4096
};

/* A file as one part sees it. */
typedef struct file_view {
    int64_t size;
    uint64_t outline, encoding, stamp;
} file_view;

olk_status olk_report_other_copy(const char *what, olk_error *error) {
    return olk_error_set(error, OLK_ERROR_ARGUMENT, "%s is not the same here as on rank 0; " SAME_INPUT,
                         what);
}

static olk_status report_size(const char *what, int64_t ours, int64_t firsts, const char *unit,
                              olk_error *error) {
    return olk_error_set(error, OLK_ERROR_ARGUMENT,
                         "%s has %" PRId64 " %s here, but %" PRId64 " on rank 0; " SAME_INPUT, what, ours,
                         unit, firsts);
}

/* The file's ends are compared too, since the copies in two images of a container may have equal stamps. */
static olk_status view(const olk_source *source, const olk_dataset_options *options, file_view *result,
                       olk_error *error) {
    const olk_token_file *file = &source->file;
    const int64_t layout[] = {file->kind,      source->is_encoded,  file->ids.offset,    file->ids.count,
                              file->ids.width, file->ids.is_signed, file->ids.big_endian};
    unsigned char ends[2 * SAMPLE_BYTES];
    int64_t size = file->map.size, sample = olk_clamp(size, 0, SAMPLE_BYTES);
    olk_progress_report(options->progress);
    if (olk_mapping_copy(NULL, &file->map, 0, sample, ends, error) != OLK_OK ||
        olk_mapping_copy(NULL, &file->map, size - sample, sample, ends + sample, error) != OLK_OK)
        return error->kind;
    *result =
        (file_view){size, XXH3_64bits_withSeed(ends, 2 * sample, XXH3_64bits(layout, sizeof layout)),
                    source->is_encoded ? olk_encoding_fingerprint(options, file->kind) : 0, file->map.stamp};
    return OLK_OK;
}

static olk_status require_alike(const char *path, file_view ours, file_view firsts, olk_error *error) {
    if (ours.size != firsts.size)
        return report_size(path, ours.size, firsts.size, "bytes", error);
    if (ours.outline != firsts.outline)
        return olk_report_other_copy(path, error);
    if (ours.encoding != firsts.encoding)
        return olk_report_other_copy("the vocabulary, the tokenizer or the chat format", error);
    return OLK_OK;
}

/* `views` has room for two of each source. `tallies` is zeroed. It counts, for each source, the parts that
 * have another copy than part 0; and then has, for each part, a hash of its stamps. */
static olk_status compare_views(olk_corpus *corpus, file_view *views, uint64_t *tallies, olk_error *error) {
    const olk_dataset_options *options = &corpus->options;
    int count = corpus->source_count;
    for (int i = 0; i < count; i++)
        if (view(&corpus->sources[i], options, &views[i], error) != OLK_OK)
            return error->kind;
    file_view *firsts = memcpy(views + count, views, count * sizeof *views);
    if (olk_team_take_firsts(options, firsts, count * (int64_t)(sizeof *firsts / sizeof(int64_t)), error) !=
        OLK_OK)
        return error->kind;
    uint64_t *stamps = &tallies[count + options->check_part];
    for (int i = 0; i < count; i++) {
        file_view ours = views[i];
        if (require_alike(corpus->sources[i].file.map.path, ours, firsts[i], error) != OLK_OK)
            return error->kind;
        tallies[i] = ours.stamp != firsts[i].stamp;
        *stamps = XXH3_64bits_withSeed(&ours.stamp, sizeof ours.stamp, *stamps);
    }
    return olk_team_pool(options, tallies, (int64_t)count + options->check_parts, error);
}

static olk_copy_readers find_readers(const uint64_t *stamps, const olk_dataset_options *options) {
    uint64_t ours = stamps[options->check_part];
    olk_copy_readers readers = {.include_first = stamps[0] == ours};
    for (int part = 0; part < options->check_parts; part++) {
        readers.count += stamps[part] == ours;
        readers.place += stamps[part] == ours && part < options->check_part;
    }
    return readers;
}

olk_status olk_corpus_find_copies(olk_corpus *corpus, olk_copy_readers *readers, olk_error *error) {
    const olk_dataset_options *options = &corpus->options;
    int count = corpus->source_count;
    for (int i = 0; i < count; i++)
        corpus->sources[i].is_common = true;
    if (!olk_team_exists(options))
        return OLK_OK;
    int64_t firsts_count = count;
    if (olk_team_take_firsts(options, &firsts_count, 1, error) != OLK_OK)
        return error->kind;
    if (firsts_count != count)
        return report_size("the data", count, firsts_count, "files", error);

    file_view *views = calloc(count + 1, 2 * sizeof *views);
    uint64_t *tallies = calloc((size_t)count + options->check_parts, sizeof *tallies);
    olk_status status = OLK_ERROR_OUT_OF_MEMORY;
    if (!views || !tallies) {
        olk_error_no_host_memory(error);
    } else if ((status = compare_views(corpus, views, tallies, error)) == OLK_OK) {
        for (int i = 0; i < count; i++)
            corpus->sources[i].is_common = tallies[i] == 0;
        *readers = find_readers(tallies + count, options);
    }
    free(tallies);
    free(views);
    return status;
}
