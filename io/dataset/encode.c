#include "io/dataset/encode.h"

#include <inttypes.h>
#include <string.h>

#include "io/content/content.h"
#include "io/dataset/line_ends.h"
#include "io/dataset/record.h"
#include "runtime/core/arithmetic.h"
#include "runtime/core/progress.h"

/* This much of the input is in memory at once, with its ids. */
enum {
    SLICE_BYTES = 1 << 20
};

typedef struct encoding {
    const olk_dataset_options *options;
    const olk_mapping *map;
    const char *text; /* It starts after any byte-order mark, and the chunk's offsets count from here. */
    int64_t size;
    olk_record_reader reader;
    olk_shard_writer *writer;
    int64_t conversations;
    bool is_misnamed;
} encoding;

uint64_t olk_encoding_fingerprint(const olk_dataset_options *options, olk_data_kind kind) {
    olk_tokenizer_info tokenizer = OLK_TOKENIZER_INFO_INIT;
    olk_chat_info chat = OLK_CHAT_INFO_INIT;
    bool has_records = kind == OLK_DATA_RECORDS;
    if (options->tokenizer)
        olk_tokenizer_describe(options->tokenizer, &tokenizer);
    if (options->chat && has_records)
        olk_chat_describe(options->chat, &chat);
    const uint64_t deciding[] = {OLK_SHARD_VERSION,
                                 kind,
                                 options->vocabulary,
                                 tokenizer.fingerprint,
                                 chat.fingerprint,
                                 has_records ? olk_end_of_text(options) : 0,
                                 has_records ? options->lenient : options->keep_line_ends};
    uint64_t hash = XXH3_64bits(deciding, sizeof deciding);
    for (int i = 0; has_records && i < options->end_token_count; i++)
        hash = XXH3_64bits_withSeed(&options->end_tokens[i], sizeof *options->end_tokens, hash);
    return hash;
}

static void release_and_report(const encoding *work) {
    olk_mapping_release(work->map);
    olk_progress_report(work->options->progress);
}

static olk_status check_ids(const encoding *work, olk_error *error) {
    const olk_ids *ids = &work->reader.ids;
    for (int64_t i = 0; i < ids->count; i++)
        if (ids->data[i] >= work->options->vocabulary)
            return olk_error_set(error, OLK_ERROR_INDEX,
                                 "it gives token id %d, outside the model's vocabulary of %" PRId64 "; %s",
                                 ids->data[i], work->options->vocabulary,
                                 work->options->tokenizer ? "the tokenizer must be this model's"
                                                          : "text read as bytes needs a vocabulary of 256");
    return OLK_OK;
}

static olk_status encode_slice(encoding *work, int64_t begin, int64_t end, olk_error *error) {
    olk_record_reader *reader = &work->reader;
    reader->ids.count = 0;
    if (work->options->keep_line_ends)
        return olk_encode_part(reader->encoder, work->text, work->size, begin, end, 0, &reader->ids, error);
    olk_text_part part = {work->text, work->size, begin, end};
    reader->stats.counts.changed_line_ends += olk_count_carriage_returns(part);
    return olk_encode_with_line_feeds(work->options, reader->encoder, part, &reader->ids, error);
}

static olk_status encode_text(encoding *work, int64_t begin, int64_t end, olk_error *error) {
    olk_ids *ids = &work->reader.ids;
    olk_status status = OLK_OK;
    for (; begin < end && status == OLK_OK; begin += SLICE_BYTES) {
        olk_error cause;
        status = encode_slice(work, begin, olk_min_i64(begin + SLICE_BYTES, end), &cause);
        if (status == OLK_OK)
            status = check_ids(work, &cause);
        if (status != OLK_OK)
            return olk_error_set(error, status, "%s: %s", work->map->path, cause.message);
        status = olk_shard_add_ids(work->writer, ids->data, ids->count, error);
        release_and_report(work);
    }
    return status;
}

static int64_t line_number(const encoding *work, int64_t offset) {
    int64_t number = 1;
    for (int64_t i = 0; i < offset; i++) {
        if (work->text[i] == '\n' || (work->text[i] == '\r' && work->text[i + 1] != '\n'))
            number++;
        if ((i + 1) % SLICE_BYTES == 0)
            release_and_report(work);
    }
    return number;
}

/* The first line end from `offset` on, or `limit` if there is none before it. */
static int64_t find_line_end(const encoding *work, int64_t offset, int64_t limit) {
    while (offset < limit && !olk_ends_line(work->text[offset]))
        offset++;
    return offset;
}

static olk_status encode_line(encoding *work, int64_t begin, int64_t end, olk_error *error) {
    olk_record_reader *reader = &work->reader;
    if (end - begin <= OLK_MAX_RECORD_BYTES) {
        /* Files that were concatenated have a byte-order mark at the start of each. */
        begin += olk_mapping_bom_size(work->map, work->map->size - work->size + begin);
        while (begin < end && (work->text[begin] == ' ' || work->text[begin] == '\t'))
            begin++;
    }
    if (begin == end)
        return OLK_OK;
    olk_error cause;
    olk_status status = olk_record_read(reader, work->text + begin, end - begin, &cause);
    if (status == OLK_ERROR_PARSE)
        olk_record_explain_document(work->text + begin, end - begin, work->size - begin, &cause);
    if (status == OLK_OK)
        status = check_ids(work, &cause);
    if (status != OLK_OK)
        return olk_error_set(error, status, "%s, line %" PRId64 ": %s%s", work->map->path,
                             line_number(work, begin), cause.message,
                             work->is_misnamed ? " (the file is read as records, since its content is JSON)"
                                               : "");
    if (reader->kind == OLK_RECORD_CONVERSATION)
        work->conversations++;
    return olk_shard_add_record(work->writer, reader->ids.data, reader->labels.data, reader->ids.count,
                                reader->kind == OLK_RECORD_TEXT, error);
}

/* A chunk has the lines that start in it. */
static olk_status encode_records(encoding *work, int64_t begin, int64_t end, olk_error *error) {
    olk_status status = OLK_OK;
    int64_t line = begin == 0 ? 0 : find_line_end(work, begin - 1, end) + 1;
    while (line < end && status == OLK_OK) {
        int64_t line_end =
            find_line_end(work, line, olk_min_i64(line + OLK_MAX_RECORD_BYTES + 1, work->size));
        status = encode_line(work, line, line_end, error);
        if (line / SLICE_BYTES != (line_end + 1) / SLICE_BYTES)
            release_and_report(work);
        line = line_end + 1;
    }
    return status;
}

bool olk_chunk_has_carriage_return(const olk_chunk *chunk, olk_progress progress) {
    const olk_token_file *file = &chunk->source->file;
    bool found = false;
    for (int64_t begin = chunk->begin; begin < chunk->end && !found; begin += SLICE_BYTES) {
        found = memchr(file->map.bytes + file->ids.offset + begin, '\r',
                       olk_min_i64(chunk->end - begin, SLICE_BYTES)) != NULL;
        olk_mapping_release(&file->map);
        olk_progress_report(progress);
    }
    return found;
}

olk_status olk_chunk_encode(olk_chunk *chunk, const olk_dataset_options *options, olk_encoder *encoder,
                            olk_error *error) {
    const olk_token_file *file = &chunk->source->file;
    bool has_records = file->kind == OLK_DATA_RECORDS;
    encoding work = {.options = options,
                     .map = &file->map,
                     .text = (const char *)file->map.bytes + file->ids.offset,
                     .size = file->ids.count,
                     .reader = {.options = options, .encoder = encoder},
                     .is_misnamed = file->is_misnamed};
    work.writer = olk_shard_writer_create(options->cache, chunk->key,
                                          has_records ? 4 : olk_id_width(options->vocabulary), error);
    if (!work.writer)
        return OLK_ERROR_OUT_OF_MEMORY;
    olk_status status;
    if (has_records)
        status = encode_records(&work, chunk->begin, chunk->end, error);
    else
        status = encode_text(&work, chunk->begin, chunk->end, error);
    if (status == OLK_OK)
        status = olk_shard_writer_finish(work.writer, work.conversations, work.reader.ids.dropped_bytes,
                                         &work.reader.stats, &chunk->shard, error);
    olk_shard_writer_destroy(work.writer);
    olk_record_reader_free(&work.reader);
    return status;
}
