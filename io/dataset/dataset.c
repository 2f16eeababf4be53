/* A corpus as rows: the whole rows of its streams, file by file; then those that its records are packed in;
 * and then those of the streams' remainders. */
#include "oarlock/dataset.h"

#include <inttypes.h>
#include <stdlib.h>

#include "io/dataset/packing.h"
#include "io/dataset/permutation.h"
#include "io/dataset/unreadable_files.h"
#include "oarlock/ops.h"
#include "runtime/core/error.h"
#include "runtime/core/sized.h"
#include "runtime/memory/pool.h"

#define MOST_PERCENT_LOST 5

struct olk_dataset {
    olk_corpus corpus;
    int64_t *first_rows; /* of each source */
    int64_t stream_rows;
    olk_packing records, remainders;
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
        dataset->stream_rows += olk_stream_targets(source) / seq_len;
        dataset->short_files += source->tokens < 2 && !source->is_held_out;
    }
    dataset->info.inputs = dataset->info.targets = dataset->stream_rows * seq_len;
    return OLK_OK;
}

static olk_status explain_no_rows(const olk_dataset *dataset, olk_error *error) {
    const olk_corpus *corpus = &dataset->corpus;
    int64_t seq_len = corpus->options.seq_len;
    const olk_source *longest = &corpus->sources[0];
    for (int i = 1; i < corpus->source_count; i++)
        if (longest->is_held_out ||
            (!corpus->sources[i].is_held_out && corpus->sources[i].tokens > longest->tokens))
            longest = &corpus->sources[i];
    const char *path = longest->file.map.path;
    if (dataset->info.cut_records > 0)
        return olk_error_set(error, OLK_ERROR_ARGUMENT,
                             "no record of %s has a target within the sequence length of %" PRId64
                             "; all would fit in %" PRId64,
                             path, seq_len, dataset->info.longest_cut);
    if (dataset->info.masked_answers + dataset->info.rejected_records > 0)
        return olk_error_set(
            error, OLK_ERROR_UNSUPPORTED,
            "every answer in %s is marked as not to be learned, by a key such as \"weight\": 0 or "
            "\"label\": false: give other data, or remove the key",
            corpus->source_count > 1 ? "the data" : path);
    if (longest->file.kind == OLK_DATA_RECORDS)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "%s has no records%s", path,
                             longest->tokens > 0 ? " with a target, such as an assistant's message" : "");
    return olk_error_set(error, OLK_ERROR_ARGUMENT,
                         "%s%s has %s, and it takes two to predict one from the other: give more data",
                         corpus->source_count > 1 ? "even the longest file is too short: " : "", path,
                         longest->tokens > 0 ? "one token" : "no tokens");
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
    if (corpus->options.held_out)
        corpus->held_out = &corpus->options.held_out->corpus;
    if (olk_corpus_map(corpus, paths, count, error) != OLK_OK || olk_corpus_prepare(corpus, error) != OLK_OK)
        return olk_list_refused_files(&corpus->options, paths, count, error);
    dataset->info = olk_corpus_describe(corpus);
    dataset->info.all_held_out = corpus->is_all_held_out;
    if (count_stream_rows(dataset, error) != OLK_OK ||
        olk_pack_records(&dataset->records, corpus, &dataset->info, error) != OLK_OK ||
        olk_pack_remainders(&dataset->remainders, corpus, olk_dataset_rows(dataset), &dataset->info, error) !=
            OLK_OK)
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
    olk_packing_free(&dataset->records);
    olk_packing_free(&dataset->remainders);
    free(dataset->first_rows);
    olk_corpus_close(&dataset->corpus);
    free(dataset);
}

int64_t olk_dataset_tokens(const olk_dataset *dataset) {
    return dataset ? dataset->info.tokens : 0;
}

int64_t olk_dataset_rows(const olk_dataset *dataset) {
    return dataset ? dataset->stream_rows + dataset->records.rows + dataset->remainders.rows : 0;
}

uint64_t olk_dataset_fingerprint(const olk_dataset *dataset) {
    return dataset ? dataset->corpus.fingerprint : 0;
}

static const olk_source *source_of_path(const olk_dataset *dataset, int index) {
    if (!dataset || index < 0 || index >= dataset->corpus.path_count)
        return NULL;
    return &dataset->corpus.sources[dataset->corpus.source_of_path[index]];
}

uint64_t olk_dataset_file_fingerprint(const olk_dataset *dataset, int index) {
    const olk_source *source = source_of_path(dataset, index);
    return source ? source->fingerprint : 0;
}

int olk_dataset_short_files(const olk_dataset *dataset) {
    return dataset ? dataset->short_files : 0;
}

bool olk_dataset_is_held_out(const olk_dataset *dataset, int index) {
    const olk_source *source = source_of_path(dataset, index);
    return source && source->is_held_out;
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

/* The remainders' rows are spread evenly over a pass, in an order of their own, so that the order of all
 * other rows does not depend on them. */
static int64_t shuffled_row(const olk_dataset *dataset, int64_t place, int64_t pass) {
    int64_t rows = olk_dataset_rows(dataset), remainders = dataset->remainders.rows,
            others = rows - remainders;
    uint64_t seed = dataset->corpus.options.seed;
    int64_t passed = (int64_t)((__int128_t)place * remainders / rows);
    if ((__int128_t)(place + 1) * remainders / rows > passed)
        return others + olk_permute(passed, remainders, ~seed, pass);
    return olk_permute(place - passed, others, seed, pass);
}

/* One row's fields, each of seq_len entries. The last two may be NULL. */
typedef struct row_fields {
    int32_t *tokens, *labels, *positions, *documents;
} row_fields;

static void mark_document(row_fields to, int64_t place, int64_t places, int64_t document) {
    for (int32_t i = 0; to.positions && i < places; i++) {
        to.positions[place + i] = i;
        to.documents[place + i] = (int32_t)document;
    }
}

/* What the rows of one call share. */
typedef struct row_reader {
    olk_copier copier;
    int32_t *ids; /* with room for one more than a row */
} row_reader;

static olk_status read_pieces(const olk_corpus *corpus, const olk_piece *pieces, int64_t count,
                              row_reader *reader, row_fields to, olk_error *error) {
    int32_t *ids = reader->ids;
    int64_t place = 0;
    for (int64_t document = 0; document < count; document++) {
        olk_piece piece = pieces[document];
        const olk_source *source = &corpus->sources[piece.source];
        olk_status status = olk_source_read(&reader->copier, source, piece.first, piece.places + INT64_C(1),
                                            corpus->options.vocabulary, ids, error);
        if (status != OLK_OK)
            return status;
        mark_document(to, place, piece.places, document);
        bool is_stream = source->file.kind != OLK_DATA_RECORDS;
        for (int32_t i = 0; i < piece.places; i++, place++) {
            uint32_t token = ids[i], next = ids[i + 1];
            to.tokens[place] = (int32_t)(token & ~OLK_TARGET_BIT);
            to.labels[place] =
                is_stream || next & OLK_TARGET_BIT ? (int32_t)(next & ~OLK_TARGET_BIT) : OLK_IGNORE;
        }
    }
    mark_document(to, place, corpus->options.seq_len - place, count);
    for (; place < corpus->options.seq_len; place++) {
        to.tokens[place] = 0;
        to.labels[place] = OLK_IGNORE;
    }
    return OLK_OK;
}

static olk_status read_row(const olk_dataset *dataset, int64_t row, row_reader *reader, row_fields to,
                           olk_error *error) {
    const olk_corpus *corpus = &dataset->corpus;
    if (row < dataset->stream_rows) {
        int source = source_of_row(dataset, row);
        int64_t seq_len = corpus->options.seq_len;
        olk_piece whole = {(row - dataset->first_rows[source]) * seq_len, source, (int32_t)seq_len};
        return read_pieces(corpus, &whole, 1, reader, to, error);
    }
    row -= dataset->stream_rows;
    int64_t count;
    const olk_piece *pieces =
        row < dataset->records.rows
            ? olk_packing_row(&dataset->records, row, &count)
            : olk_packing_row(&dataset->remainders, row - dataset->records.rows, &count);
    return read_pieces(corpus, pieces, count, reader, to, error);
}

static int32_t *row_in(int32_t *field, int64_t offset) {
    return field ? field + offset : NULL;
}

static olk_status read_rows(const olk_dataset *dataset, int64_t first, int64_t count, row_fields to,
                            olk_error *error) {
    if (!dataset || (count > 0 && (!to.tokens || !to.labels)))
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "dataset, tokens or labels is NULL");
    if (count > 0 && dataset->info.packed && !to.positions)
        return olk_error_set(error, OLK_ERROR_ARGUMENT,
                             "the dataset has %s, which need their positions and documents: use "
                             "olk_dataset_read_packed",
                             dataset->info.records > 0 ? "records" : "packed remainders");
    if (first < 0 || count < 0 || count > INT64_MAX - first)
        return olk_error_set(error, OLK_ERROR_INDEX, "there are no %" PRId64 " rows from row %" PRId64, count,
                             first);
    const olk_dataset_options *options = &dataset->corpus.options;
    if (count > OLK_MAX_BYTES / (int64_t)sizeof *to.tokens / options->seq_len)
        return olk_error_set(error, OLK_ERROR_OVERFLOW,
                             "%" PRId64 " rows of %" PRId64 " tokens are beyond the limit of 2^56 bytes",
                             count, options->seq_len);
    int64_t rows = olk_dataset_rows(dataset);
    row_reader reader = {.ids = malloc((options->seq_len + 1) * sizeof *reader.ids)};
    if (!reader.ids)
        return olk_error_no_host_memory(error);
    olk_status status = OLK_OK;
    for (int64_t i = 0; i < count && status == OLK_OK; i++) {
        int64_t pass = (first + i) / rows, row = (first + i) % rows, offset = i * options->seq_len;
        if (options->shuffle)
            row = shuffled_row(dataset, row, pass);
        row_fields one = {to.tokens + offset, to.labels + offset, row_in(to.positions, offset),
                          row_in(to.documents, offset)};
        status = read_row(dataset, row, &reader, one, error);
    }
    olk_copier_close(&reader.copier);
    free(reader.ids);
    return status;
}

olk_status olk_dataset_read(const olk_dataset *dataset, int64_t first, int64_t count, int32_t *tokens,
                            int32_t *labels, olk_error *error) {
    return read_rows(dataset, first, count, (row_fields){tokens, labels, NULL, NULL}, error);
}

olk_status olk_dataset_read_packed(const olk_dataset *dataset, int64_t first, int64_t count, int32_t *tokens,
                                   int32_t *labels, int32_t *positions, int32_t *documents,
                                   olk_error *error) {
    if (count > 0 && (!positions || !documents))
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "positions or documents is NULL");
    return read_rows(dataset, first, count, (row_fields){tokens, labels, positions, documents}, error);
}
