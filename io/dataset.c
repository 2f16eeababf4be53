#include "oarlock/dataset.h"

#include <inttypes.h>
#include <stdlib.h>
#include <xxhash.h>

#include "io/permutation.h"
#include "io/token_file.h"
#include "runtime/error.h"
#include "runtime/progress.h"
#include "runtime/scalar.h"
#include "runtime/sized.h"

typedef struct dataset_file {
    olk_token_file tokens;
    int64_t first_row;
} dataset_file;

struct olk_dataset {
    olk_dataset_options options;
    int64_t tokens, rows;
    int count, short_files;
    dataset_file files[];
};

static olk_status check_arguments(const char *const *paths, int count, const olk_dataset_options *options,
                                  olk_error *error) {
    if (!paths || count < 1)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "a dataset needs at least one file");
    for (int i = 0; i < count; i++)
        if (!paths[i])
            return olk_error_set(error, OLK_ERROR_ARGUMENT, "paths[%d] is NULL", i);
    if (options->seq_len < 1 || options->seq_len > INT32_MAX || options->vocabulary < 1 ||
        options->vocabulary > INT32_MAX)
        return olk_error_set(error, OLK_ERROR_ARGUMENT,
                             "seq_len is %" PRId64 " and vocabulary is %" PRId64
                             "; each must be from 1 to %d",
                             options->seq_len, options->vocabulary, INT32_MAX);
    if (options->check_part < 0 || options->check_part >= options->check_parts)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "check_part is %d, outside the %d of check_parts",
                             options->check_part, options->check_parts);
    return OLK_OK;
}

static olk_status open_files(olk_dataset *dataset, const char *const *paths, olk_error *error) {
    int64_t seq_len = dataset->options.seq_len;
    const olk_token_file *longest = &dataset->files[0].tokens;
    for (int i = 0; i < dataset->count; i++) {
        olk_token_file *file = &dataset->files[i].tokens;
        olk_status status = olk_token_file_open(file, paths[i], dataset->options.text_as_bytes, error);
        if (status != OLK_OK)
            return status;
        olk_progress_report(dataset->options.progress);
        dataset->files[i].first_row = dataset->rows;
        dataset->tokens += file->ids.count;
        if (file->ids.count > seq_len)
            dataset->rows += (file->ids.count - 1) / seq_len;
        else
            dataset->short_files++;
        if (file->ids.count > longest->ids.count)
            longest = file;
    }
    if (dataset->rows == 0)
        return olk_error_set(error, OLK_ERROR_ARGUMENT,
                             "%s%s has %" PRId64 " tokens, and one row needs %" PRId64
                             " (the sequence length of %" PRId64
                             ", and one more): give more data or a shorter sequence length",
                             dataset->count > 1 ? "even the longest file is too short: " : "", longest->path,
                             longest->ids.count, seq_len + 1, seq_len);
    return OLK_OK;
}

static olk_status check_ids(const olk_dataset *dataset, olk_error *error) {
    const olk_dataset_options *options = &dataset->options;
    olk_status status = OLK_OK;
    for (int i = 0; i < dataset->count && status == OLK_OK; i++) {
        const olk_token_file *file = &dataset->files[i].tokens;
        int64_t share = file->ids.count / options->check_parts + 1, first = share * options->check_part;
        status = olk_token_file_check(file, first, olk_clamp(file->ids.count - first, 0, share),
                                      options->vocabulary, options->progress, error);
    }
    return status;
}

olk_dataset *olk_dataset_open(const char *const *paths, int count, const olk_dataset_options *options,
                              olk_error *error) {
    olk_dataset_options ours = OLK_DATASET_OPTIONS_INIT;
    if (olk_sized_read(&ours, options, error) != OLK_OK)
        return NULL;
    if (ours.check_parts == 0)
        ours.check_parts = 1;
    if (check_arguments(paths, count, &ours, error) != OLK_OK)
        return NULL;
    olk_dataset *dataset = calloc(1, sizeof *dataset + count * sizeof *dataset->files);
    if (!dataset) {
        olk_error_no_host_memory(error);
        return NULL;
    }
    dataset->options = ours;
    dataset->count = count;
    if (open_files(dataset, paths, error) == OLK_OK && check_ids(dataset, error) == OLK_OK)
        return dataset;
    olk_dataset_close(dataset);
    return NULL;
}

void olk_dataset_close(olk_dataset *dataset) {
    for (int i = 0; dataset && i < dataset->count; i++)
        olk_token_file_close(&dataset->files[i].tokens);
    free(dataset);
}

int64_t olk_dataset_tokens(const olk_dataset *dataset) {
    return dataset ? dataset->tokens : 0;
}

int64_t olk_dataset_rows(const olk_dataset *dataset) {
    return dataset ? dataset->rows : 0;
}

uint64_t olk_dataset_fingerprint(const olk_dataset *dataset) {
    uint64_t hash = 0;
    for (int i = 0; dataset && i < dataset->count; i++)
        hash = XXH3_64bits_withSeed(dataset->files[i].tokens.bytes, dataset->files[i].tokens.size, hash);
    return hash;
}

int olk_dataset_short_files(const olk_dataset *dataset) {
    return dataset ? dataset->short_files : 0;
}

bool olk_dataset_has_text(const olk_dataset *dataset) {
    for (int i = 0; dataset && i < dataset->count; i++)
        if (dataset->files[i].tokens.is_text)
            return true;
    return false;
}

/* The last file that starts at or before the row, which passes over files with no rows. */
static const dataset_file *file_of_row(const olk_dataset *dataset, int64_t row) {
    int low = 0, high = dataset->count;
    while (high - low > 1) {
        int middle = low + (high - low) / 2;
        if (dataset->files[middle].first_row <= row)
            low = middle;
        else
            high = middle;
    }
    return &dataset->files[low];
}

olk_status olk_dataset_read(const olk_dataset *dataset, int64_t first, int64_t count, int32_t *tokens,
                            int32_t *labels, olk_error *error) {
    if (!dataset || (count > 0 && (!tokens || !labels)))
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "dataset, tokens or labels is NULL");
    if (first < 0 || count < 0 || count > INT64_MAX - first)
        return olk_error_set(error, OLK_ERROR_INDEX, "there are no %" PRId64 " rows from row %" PRId64, count,
                             first);
    const olk_dataset_options *options = &dataset->options;
    int64_t seq_len = options->seq_len;
    olk_status status = OLK_OK;
    for (int64_t i = 0; i < count && status == OLK_OK; i++) {
        int64_t pass = (first + i) / dataset->rows, row = (first + i) % dataset->rows;
        if (options->shuffle)
            row = olk_permute(row, dataset->rows, options->seed, pass);
        const dataset_file *file = file_of_row(dataset, row);
        int64_t start = (row - file->first_row) * seq_len;
        status = olk_token_file_read(&file->tokens, start, seq_len, options->vocabulary, tokens + i * seq_len,
                                     error);
        if (status == OLK_OK)
            status = olk_token_file_read(&file->tokens, start + 1, seq_len, options->vocabulary,
                                         labels + i * seq_len, error);
    }
    return status;
}
