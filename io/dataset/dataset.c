/* A dataset is a corpus split into sequences, which the public API calls rows. They are numbered in this
 * order: the full sequences of each stream, the sequences into which records are packed, and then the
 * streams' remainders. */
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

#define MAX_PERCENT_LOST 5

struct olk_dataset {
    olk_corpus corpus;
    int64_t *first_sequences; /* of each source */
    int64_t stream_sequences;
    olk_packing records, remainders;
    int short_files;
    olk_dataset_info info;
};

static olk_status count_stream_sequences(olk_dataset *dataset, olk_error *error) {
    const olk_corpus *corpus = &dataset->corpus;
    int64_t seq_len = corpus->options.seq_len;
    dataset->first_sequences = calloc(corpus->source_count, sizeof *dataset->first_sequences);
    if (!dataset->first_sequences)
        return olk_error_no_host_memory(error);
    for (int i = 0; i < corpus->source_count; i++) {
        const olk_source *source = &corpus->sources[i];
        dataset->first_sequences[i] = dataset->stream_sequences;
        dataset->stream_sequences += olk_stream_labels(source) / seq_len;
        if (source->tokens < 2 && !source->is_held_out)
            dataset->short_files++;
    }
    dataset->info.inputs = dataset->stream_sequences * seq_len;
    dataset->info.targets = dataset->info.inputs;
    return OLK_OK;
}

static olk_status explain_no_sequences(const olk_dataset *dataset, olk_error *error) {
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
                             longest->tokens > 0 ? " with a token to train on, such as an assistant's message"
                                                 : "");
    return olk_error_set(error, OLK_ERROR_ARGUMENT,
                         "%s%s has %s, and it takes two to predict one from the other: give more data",
                         corpus->source_count > 1 ? "even the longest file is too short: " : "", path,
                         longest->tokens > 0 ? "one token" : "no tokens");
}

static olk_status check_sequences(const olk_dataset *dataset, olk_error *error) {
    const olk_dataset_info *info = &dataset->info;
    const olk_corpus *corpus = &dataset->corpus;
    int64_t all_targets = info->targets + info->lost_targets;
    if (!corpus->options.truncate && 100 * info->lost_targets > MAX_PERCENT_LOST * all_targets)
        return olk_error_set(
            error, OLK_ERROR_ARGUMENT,
            "%s%s: a sequence length of %" PRId64 " truncates %" PRId64 " of the %" PRId64
            " records, which loses %" PRId64 " of the %" PRId64
            " targets (%.1f%%, over %d%%): raise `seq_len` (all fit in %" PRId64 "), or give `truncate`",
            corpus->sources[0].file.map.path, corpus->source_count > 1 ? " and the rest" : "",
            corpus->options.seq_len, info->cut_records, info->records, info->lost_targets, all_targets,
            100.0 * (double)info->lost_targets / (double)all_targets, MAX_PERCENT_LOST, info->longest_cut);
    return olk_dataset_rows(dataset) > 0 ? OLK_OK : explain_no_sequences(dataset, error);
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
        return olk_list_unreadable_files(&corpus->options, paths, count, error);
    dataset->info = olk_corpus_describe(corpus);
    dataset->info.all_held_out = corpus->is_all_held_out;
    olk_status status = count_stream_sequences(dataset, error);
    if (status == OLK_OK)
        status = olk_pack_records(&dataset->records, corpus, &dataset->info, error);
    if (status == OLK_OK)
        status = olk_pack_remainders(&dataset->remainders, corpus, olk_dataset_rows(dataset), &dataset->info,
                                     error);
    return status == OLK_OK ? check_sequences(dataset, error) : status;
}

olk_dataset *olk_dataset_open(const char *const *paths, int count, const olk_dataset_options *options,
                              olk_error *error) {
    olk_error ignored;
    olk_dataset *dataset = calloc(1, sizeof *dataset);
    if (!dataset)
        olk_error_no_host_memory(error);
    else if (open_dataset(dataset, paths, count, options, error ? error : &ignored) == OLK_OK)
        return dataset;
    olk_dataset_close(dataset);
    return NULL;
}

void olk_dataset_close(olk_dataset *dataset) {
    if (!dataset)
        return;
    olk_packing_free(&dataset->records);
    olk_packing_free(&dataset->remainders);
    free(dataset->first_sequences);
    olk_corpus_close(&dataset->corpus);
    free(dataset);
}

int64_t olk_dataset_tokens(const olk_dataset *dataset) {
    return dataset ? dataset->info.tokens : 0;
}

int64_t olk_dataset_rows(const olk_dataset *dataset) {
    return dataset ? dataset->stream_sequences + dataset->records.sequences + dataset->remainders.sequences
                   : 0;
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
    if (!dataset || dataset->corpus.options.tokenizer)
        return false;
    for (int i = 0; i < dataset->corpus.source_count; i++)
        if (dataset->corpus.sources[i].file.kind != OLK_DATA_IDS)
            return true;
    return false;
}

olk_status olk_dataset_describe(const olk_dataset *dataset, olk_dataset_info *info) {
    return dataset ? olk_sized_write(info, &dataset->info) : OLK_ERROR_ARGUMENT;
}

/* Finds the last source that starts at or before the sequence, and thereby skips sources that have none. */
static int source_of_sequence(const olk_dataset *dataset, int64_t sequence) {
    int low = 0, high = dataset->corpus.source_count;
    while (high - low > 1) {
        int middle = low + (high - low) / 2;
        if (dataset->first_sequences[middle] <= sequence)
            low = middle;
        else
            high = middle;
    }
    return low;
}

/* Returns the sequence at a position in a shuffled epoch. The remainders are shuffled separately and spread
 * evenly over the epoch, so that the order of all other sequences does not depend on them. */
static int64_t shuffled_sequence(const olk_dataset *dataset, int64_t position, int64_t epoch) {
    int64_t sequences = olk_dataset_rows(dataset), remainders = dataset->remainders.sequences,
            others = sequences - remainders;
    uint64_t seed = dataset->corpus.options.seed;
    int64_t earlier_remainders = (int64_t)((__int128_t)position * remainders / sequences);
    if ((__int128_t)(position + 1) * remainders / sequences > earlier_remainders)
        return others + olk_permute(earlier_remainders, remainders, ~seed, epoch);
    return olk_permute(position - earlier_remainders, others, seed, epoch);
}

/* Where sequences are read to, with seq_len entries for each. `positions` and `documents` may be NULL. */
typedef struct batch_fields {
    int32_t *tokens, *labels, *positions, *documents;
} batch_fields;

static void mark_document(batch_fields to, int64_t position, int64_t length, int64_t index) {
    for (int32_t i = 0; to.positions && i < length; i++) {
        to.positions[position + i] = i;
        to.documents[position + i] = (int32_t)index;
    }
}

/* What the sequences of one call share. */
typedef struct sequence_reader {
    olk_copier copier;
    int32_t *ids; /* with room for seq_len + 1 */
} sequence_reader;

static olk_status read_documents(const olk_corpus *corpus, const olk_document *contents, int64_t count,
                                 sequence_reader *reader, batch_fields to, olk_error *error) {
    int32_t *ids = reader->ids;
    int64_t position = 0;
    for (int64_t index = 0; index < count; index++) {
        olk_document document = contents[index];
        const olk_source *source = &corpus->sources[document.source];
        olk_status status =
            olk_source_read(&reader->copier, source, document.first, document.length + INT64_C(1),
                            corpus->options.vocabulary, ids, error);
        if (status != OLK_OK)
            return status;
        mark_document(to, position, document.length, index);
        bool is_stream = source->file.kind != OLK_DATA_RECORDS;
        for (int32_t i = 0; i < document.length; i++, position++) {
            uint32_t token = ids[i], next = ids[i + 1];
            to.tokens[position] = (int32_t)(token & ~OLK_LOSS_MASK_BIT);
            bool has_label = is_stream || (next & OLK_LOSS_MASK_BIT) != 0;
            to.labels[position] = has_label ? (int32_t)(next & ~OLK_LOSS_MASK_BIT) : OLK_IGNORE;
        }
    }
    /* The padding is one more document. */
    mark_document(to, position, corpus->options.seq_len - position, count);
    for (; position < corpus->options.seq_len; position++) {
        to.tokens[position] = 0;
        to.labels[position] = OLK_IGNORE;
    }
    return OLK_OK;
}

static olk_status read_sequence(const olk_dataset *dataset, int64_t sequence, sequence_reader *reader,
                                batch_fields to, olk_error *error) {
    const olk_corpus *corpus = &dataset->corpus;
    if (sequence < dataset->stream_sequences) {
        int source = source_of_sequence(dataset, sequence);
        int64_t seq_len = corpus->options.seq_len;
        olk_document full = {.first = (sequence - dataset->first_sequences[source]) * seq_len,
                             .source = source,
                             .length = (int32_t)seq_len};
        return read_documents(corpus, &full, 1, reader, to, error);
    }
    sequence -= dataset->stream_sequences;
    const olk_packing *packing = &dataset->records;
    if (sequence >= packing->sequences) {
        sequence -= packing->sequences;
        packing = &dataset->remainders;
    }
    int64_t count;
    const olk_document *contents = olk_packing_sequence(packing, sequence, &count);
    return read_documents(corpus, contents, count, reader, to, error);
}

static int32_t *offset_or_null(int32_t *field, int64_t offset) {
    return field ? field + offset : NULL;
}

static olk_status read_sequences(const olk_dataset *dataset, int64_t first, int64_t count, batch_fields to,
                                 olk_error *error) {
    if (!dataset || (count > 0 && (!to.tokens || !to.labels)))
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "dataset, tokens or labels is NULL");
    if (count > 0 && dataset->info.packed && !to.positions)
        return olk_error_set(error, OLK_ERROR_ARGUMENT,
                             "the dataset has %s, which need their positions and documents: use "
                             "olk_dataset_read_packed",
                             dataset->info.records > 0 ? "records" : "packed remainders");
    if (first < 0 || count < 0 || count > INT64_MAX - first)
        return olk_error_set(error, OLK_ERROR_INDEX, "cannot read %" PRId64 " sequences from index %" PRId64,
                             count, first);
    const olk_dataset_options *options = &dataset->corpus.options;
    if (count > OLK_MAX_BYTES / (int64_t)sizeof *to.tokens / options->seq_len)
        return olk_error_set(error, OLK_ERROR_OVERFLOW,
                             "%" PRId64 " sequences of %" PRId64 " tokens are beyond the limit of 2^56 bytes",
                             count, options->seq_len);
    int64_t sequences = olk_dataset_rows(dataset);
    sequence_reader reader = {.ids = malloc((options->seq_len + 1) * sizeof *reader.ids)};
    if (!reader.ids)
        return olk_error_no_host_memory(error);
    olk_status status = OLK_OK;
    for (int64_t i = 0; i < count && status == OLK_OK; i++) {
        int64_t epoch = (first + i) / sequences, sequence = (first + i) % sequences,
                offset = i * options->seq_len;
        if (options->shuffle)
            sequence = shuffled_sequence(dataset, sequence, epoch);
        batch_fields one = {to.tokens + offset, to.labels + offset, offset_or_null(to.positions, offset),
                            offset_or_null(to.documents, offset)};
        status = read_sequence(dataset, sequence, &reader, one, error);
    }
    olk_copier_close(&reader.copier);
    free(reader.ids);
    return status;
}

olk_status olk_dataset_read(const olk_dataset *dataset, int64_t first, int64_t count, int32_t *tokens,
                            int32_t *labels, olk_error *error) {
    return read_sequences(dataset, first, count, (batch_fields){tokens, labels, NULL, NULL}, error);
}

olk_status olk_dataset_read_packed(const olk_dataset *dataset, int64_t first, int64_t count, int32_t *tokens,
                                   int32_t *labels, int32_t *positions, int32_t *documents,
                                   olk_error *error) {
    if (count > 0 && (!positions || !documents))
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "positions or documents is NULL");
    return read_sequences(dataset, first, count, (batch_fields){tokens, labels, positions, documents}, error);
}
