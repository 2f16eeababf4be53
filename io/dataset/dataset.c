/* A corpus as rows: first those of its streams, file by file, and then those that its records are packed in.
 */
#include "oarlock/dataset.h"

#include <inttypes.h>
#include <stdlib.h>

#include "io/dataset/packing.h"
#include "io/permutation.h"
#include "runtime/error.h"
#include "runtime/pool.h"
#include "runtime/sized.h"

#define MOST_PERCENT_LOST 5

struct olk_dataset {
    olk_corpus corpus;
    int64_t *first_rows; /* of each source */
    int64_t stream_rows;
    olk_packing packing;
    int short_files;
    olk_dataset_info info;
};

static olk_status count_stream_rows(olk_dataset *dataset, olk_error *error) {
    const olk_corpus *corpus = &dataset->corpus;
    int64_t seq_len = corpus->options.seq_len;
    dataset->first_rows = calloc(corpus->source_count, sizeof *dataset->first_rows);
    if (!dataset->first_rows)
        return olk_error_no_host_memory(error);
    for (int i = 0; i < corpus->source_count; i++) {
        const olk_source *source = &corpus->sources[i];
        dataset->first_rows[i] = dataset->stream_rows;
        if (source->file.kind == OLK_DATA_RECORDS)
            dataset->short_files += source->tokens == 0;
        else if (source->tokens > seq_len)
            dataset->stream_rows += (source->tokens - 1) / seq_len;
        else
            dataset->short_files++;
    }
    dataset->info.inputs = dataset->info.targets = dataset->stream_rows * seq_len;
    return OLK_OK;
}

static olk_status explain_no_rows(const olk_dataset *dataset, olk_error *error) {
    const olk_corpus *corpus = &dataset->corpus;
    int64_t seq_len = corpus->options.seq_len;
    const olk_source *longest = &corpus->sources[0];
    for (int i = 1; i < corpus->source_count; i++)
        if (corpus->sources[i].tokens > longest->tokens)
            longest = &corpus->sources[i];
    const char *path = longest->file.map.path;
    if (dataset->info.cut_records > 0)
        return olk_error_set(error, OLK_ERROR_ARGUMENT,
                             "no record of %s has a target within the sequence length of %" PRId64
                             "; all would fit in %" PRId64,
                             path, seq_len, dataset->info.longest_cut);
    if (longest->file.kind == OLK_DATA_RECORDS)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "%s has no records%s", path,
                             longest->tokens > 0 ? " with a target, such as an assistant's message" : "");
    return olk_error_set(error, OLK_ERROR_ARGUMENT,
                         "%s%s has %" PRId64 " tokens, and one row needs %" PRId64
                         " (the sequence length of %" PRId64
                         ", and one more): give more data or a shorter sequence length",
                         corpus->source_count > 1 ? "even the longest file is too short: " : "", path,
                         longest->tokens, seq_len + 1, seq_len);
}

static olk_status check_rows(const olk_dataset *dataset, olk_error *error) {
    const olk_dataset_info *info = &dataset->info;
    const olk_corpus *corpus = &dataset->corpus;
    int64_t all_targets = info->targets + info->lost_targets;
    if (!corpus->options.truncate && 100 * info->lost_targets > MOST_PERCENT_LOST * all_targets)
        return olk_error_set(
            error, OLK_ERROR_ARGUMENT,
            "%s%s: a row of %" PRId64 " tokens cuts %" PRId64 " of the %" PRId64
            " records short, which loses %" PRId64 " of the %" PRId64
            " targets (%.1f%%, over %d%%): raise --seq-len (all fit in %" PRId64 "), or give --truncate",
            corpus->sources[0].file.map.path, corpus->source_count > 1 ? " and the rest" : "",
            corpus->options.seq_len, info->cut_records, info->records, info->lost_targets, all_targets,
            100.0 * (double)info->lost_targets / (double)all_targets, MOST_PERCENT_LOST, info->longest_cut);
    return olk_dataset_rows(dataset) > 0 ? OLK_OK : explain_no_rows(dataset, error);
}

static olk_status open_dataset(olk_dataset *dataset, const char *const *paths, int count,
                               const olk_dataset_options *options, olk_error *error) {
    olk_corpus *corpus = &dataset->corpus;
    if (olk_corpus_configure(corpus, options, error) != OLK_OK)
        return error->kind;
    if (corpus->options.seq_len < 1 || corpus->options.seq_len > INT32_MAX)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "seq_len is %" PRId64 "; it must be from 1 to %d",
                             corpus->options.seq_len, INT32_MAX);
    if (olk_corpus_map(corpus, paths, count, error) != OLK_OK || olk_corpus_prepare(corpus, error) != OLK_OK)
        return error->kind;
    dataset->info = (olk_dataset_info)OLK_DATASET_INFO_INIT;
    dataset->info.tokens = corpus->tokens;
    dataset->info.dropped_bytes = corpus->dropped_bytes;
    if (count_stream_rows(dataset, error) != OLK_OK ||
        olk_pack_records(&dataset->packing, corpus, &dataset->info, error) != OLK_OK)
        return error->kind;
    return check_rows(dataset, error);
}

olk_dataset *olk_dataset_open(const char *const *paths, int count, const olk_dataset_options *options,
                              olk_error *error) {
    olk_error unread;
    olk_dataset *dataset = calloc(1, sizeof *dataset);
    if (!dataset)
        olk_error_no_host_memory(error);
    else if (open_dataset(dataset, paths, count, options, error ? error : &unread) == OLK_OK)
        return dataset;
    olk_dataset_close(dataset);
    return NULL;
}

void olk_dataset_close(olk_dataset *dataset) {
    if (!dataset)
        return;
    olk_packing_free(&dataset->packing);
    free(dataset->first_rows);
    olk_corpus_close(&dataset->corpus);
    free(dataset);
}

int64_t olk_dataset_tokens(const olk_dataset *dataset) {
    return dataset ? dataset->info.tokens : 0;
}

int64_t olk_dataset_rows(const olk_dataset *dataset) {
    return dataset ? dataset->stream_rows + dataset->packing.rows : 0;
}

uint64_t olk_dataset_fingerprint(const olk_dataset *dataset) {
    return dataset ? dataset->corpus.fingerprint : 0;
}

int olk_dataset_short_files(const olk_dataset *dataset) {
    return dataset ? dataset->short_files : 0;
}

bool olk_dataset_has_text(const olk_dataset *dataset) {
    for (int i = 0; dataset && !dataset->corpus.options.tokenizer && i < dataset->corpus.source_count; i++)
        if (dataset->corpus.sources[i].file.kind != OLK_DATA_IDS)
            return true;
    return false;
}

olk_status olk_dataset_describe(const olk_dataset *dataset, olk_dataset_info *info) {
    return dataset ? olk_sized_write(info, &dataset->info) : OLK_ERROR_ARGUMENT;
}

/* The last source that starts at or before the row, which passes over those with no rows. */
static int source_of_row(const olk_dataset *dataset, int64_t row) {
    int low = 0, high = dataset->corpus.source_count;
    while (high - low > 1) {
        int middle = low + (high - low) / 2;
        if (dataset->first_rows[middle] <= row)
            low = middle;
        else
            high = middle;
    }
    return low;
}

static olk_status read_stream_row(const olk_dataset *dataset, int64_t row, olk_row to, olk_error *error) {
    int64_t seq_len = dataset->corpus.options.seq_len, vocabulary = dataset->corpus.options.vocabulary;
    int index = source_of_row(dataset, row);
    const olk_source *source = &dataset->corpus.sources[index];
    int64_t start = (row - dataset->first_rows[index]) * seq_len;
    for (int32_t i = 0; to.positions && i < seq_len; i++) {
        to.positions[i] = i;
        to.documents[i] = 0;
    }
    olk_status status = olk_source_read(source, start, seq_len, vocabulary, to.tokens, error);
    return status == OLK_OK ? olk_source_read(source, start + 1, seq_len, vocabulary, to.labels, error)
                            : status;
}

static int32_t *row_in(int32_t *field, int64_t offset) {
    return field ? field + offset : NULL;
}

static olk_status read_rows(const olk_dataset *dataset, int64_t first, int64_t count, olk_row to,
                            olk_error *error) {
    if (!dataset || (count > 0 && (!to.tokens || !to.labels)))
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "dataset, tokens or labels is NULL");
    if (count > 0 && dataset->info.records > 0 && !to.positions)
        return olk_error_set(error, OLK_ERROR_ARGUMENT,
                             "the dataset has records, which need their positions and documents: use "
                             "olk_dataset_read_packed");
    if (first < 0 || count < 0 || count > INT64_MAX - first)
        return olk_error_set(error, OLK_ERROR_INDEX, "there are no %" PRId64 " rows from row %" PRId64, count,
                             first);
    const olk_dataset_options *options = &dataset->corpus.options;
    if (count > OLK_MAX_BYTES / (int64_t)sizeof *to.tokens / options->seq_len)
        return olk_error_set(error, OLK_ERROR_OVERFLOW,
                             "%" PRId64 " rows of %" PRId64 " tokens are beyond the limit of 2^56 bytes",
                             count, options->seq_len);
    int64_t rows = olk_dataset_rows(dataset);
    olk_status status = OLK_OK;
    for (int64_t i = 0; i < count && status == OLK_OK; i++) {
        int64_t pass = (first + i) / rows, row = (first + i) % rows, offset = i * options->seq_len;
        if (options->shuffle)
            row = olk_permute(row, rows, options->seed, pass);
        olk_row one = {to.tokens + offset, to.labels + offset, row_in(to.positions, offset),
                       row_in(to.documents, offset)};
        if (row < dataset->stream_rows)
            status = read_stream_row(dataset, row, one, error);
        else
            olk_packing_read(&dataset->packing, row - dataset->stream_rows, options->seq_len, one);
    }
    return status;
}

olk_status olk_dataset_read(const olk_dataset *dataset, int64_t first, int64_t count, int32_t *tokens,
                            int32_t *labels, olk_error *error) {
    return read_rows(dataset, first, count, (olk_row){tokens, labels, NULL, NULL}, error);
}

olk_status olk_dataset_read_packed(const olk_dataset *dataset, int64_t first, int64_t count, int32_t *tokens,
                                   int32_t *labels, int32_t *positions, int32_t *documents,
                                   olk_error *error) {
    if (count > 0 && (!positions || !documents))
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "positions or documents is NULL");
    return read_rows(dataset, first, count, (olk_row){tokens, labels, positions, documents}, error);
}
