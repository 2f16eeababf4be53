#include "io/tokenizer/encoder.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/core/error.h"
#include "runtime/memory/pool.h"

enum {
    SEGMENT_BYTES = 1 << 16 /* Text is encoded about this much at a time, which keeps working memory small. */
};

bool olk_ids_reserve(olk_ids *ids, int64_t more) {
    if (ids->data && more <= ids->capacity - ids->count)
        return true;
    int64_t capacity = ids->count + ids->count / 2 + more + 64;
    int32_t *data = reallocarray(ids->data, capacity, sizeof *data);
    if (!data)
        return false;
    ids->data = data;
    ids->capacity = capacity;
    return true;
}

olk_status olk_ids_append(olk_ids *ids, const int32_t *more, int64_t count, olk_error *error) {
    if (!ids || count < 0 || count > INT64_MAX / 8 || (!more && count > 0))
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "cannot append %" PRId64 " ids from %p to %p", count,
                             (const void *)more, (void *)ids);
    if (count == 0)
        return OLK_OK;
    if (!olk_ids_reserve(ids, count))
        return olk_error_no_host_memory(error);
    memcpy(ids->data + ids->count, more, count * sizeof *more);
    ids->count += count;
    return OLK_OK;
}

void olk_ids_free(olk_ids *ids) {
    if (ids) {
        free(ids->data);
        *ids = (olk_ids){0};
    }
}

static bool allocate_workspace(olk_encoder *encoder) {
    encoder->match = pcre2_match_data_create(1, NULL);
    encoder->match_limits = pcre2_match_context_create(NULL);
    return encoder->match && encoder->match_limits && olk_word_cache_create(&encoder->cache);
}

olk_encoder *olk_encoder_create(const olk_tokenizer *tokenizer, olk_progress progress, olk_error *error) {
    if (!tokenizer) {
        olk_error_set(error, OLK_ERROR_ARGUMENT, "an encoder needs a tokenizer, and got NULL");
        return NULL;
    }
    olk_encoder *encoder = calloc(1, sizeof *encoder);
    if (!encoder || !allocate_workspace(encoder)) {
        olk_encoder_destroy(encoder);
        olk_error_no_host_memory(error);
        return NULL;
    }
    encoder->tokenizer = tokenizer;
    encoder->progress = progress;
    return encoder;
}

void olk_encoder_destroy(olk_encoder *encoder) {
    if (!encoder)
        return;
    for (int i = 0; i < OLK_MAX_STEPS; i++)
        free(encoder->step_texts[i].data);
    pcre2_match_data_free(encoder->match);
    pcre2_match_context_free(encoder->match_limits);
    free(encoder->symbols.data);
    free(encoder->queue.data);
    olk_word_cache_free(&encoder->cache);
    free(encoder);
}

typedef struct split_point {
    size_t offset;
    int joined_steps;
} split_point;

/* The first split point from `offset` on, or `limit` if there is none before that. */
static split_point next_split_point(olk_encoder *encoder, olk_text_span text, size_t offset, size_t limit) {
    split_point next = {.offset = offset};
    for (; next.offset < limit &&
           !olk_is_split_point(encoder->tokenizer, text, next.offset, &next.joined_steps);
         next.offset++)
        olk_encoder_count_work(encoder, 1);
    return next;
}

static bool encode_segment(olk_encoder *encoder, olk_text_span text, split_point first, size_t end) {
    olk_text_span span = {text.text + first.offset, end - first.offset};
    size_t valid = olk_utf8_valid_size(span);
    if (valid < span.size) {
        olk_error_set(&encoder->error, OLK_ERROR_PARSE,
                      "the text is not UTF-8: the byte 0x%02X at offset %zu begins no valid character",
                      (uint8_t)span.text[valid], first.offset + valid);
        return false;
    }
    return olk_encode_piece(
        encoder, 0,
        (olk_piece){.span = span, .starts_text = first.offset == 0, .joined_steps = first.joined_steps});
}

static bool encode_between(olk_encoder *encoder, olk_text_span text, size_t begin, size_t end) {
    split_point first = next_split_point(encoder, text, begin, end);
    while (first.offset < end) {
        split_point next =
            next_split_point(encoder, text, olk_min_size(first.offset + SEGMENT_BYTES, end), text.size);
        if (!encode_segment(encoder, text, first, next.offset))
            return false;
        first = next;
    }
    return true;
}

static bool append_template(olk_ids *ids, const olk_template_ids *list) {
    return olk_ids_append(ids, list->ids, list->count, NULL) == OLK_OK;
}

static bool encode_with_special_tokens(olk_encoder *encoder, olk_text_span text, size_t begin, size_t end,
                                       unsigned flags) {
    if (flags & OLK_ENCODE_ADD_BEFORE && begin == 0 &&
        !append_template(encoder->ids, &encoder->tokenizer->before))
        return false;
    if (!encode_between(encoder, text, begin, end))
        return false;
    if (flags & OLK_ENCODE_ADD_AFTER && end == text.size)
        return append_template(encoder->ids, &encoder->tokenizer->after);
    return true;
}

olk_status olk_encode_part(olk_encoder *encoder, const char *text, int64_t size, int64_t begin, int64_t end,
                           unsigned flags, olk_ids *ids, olk_error *error) {
    if (!encoder || !ids)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "encoding needs %s, and got NULL",
                             encoder ? "an array for the ids" : "an encoder");
    if (!text && size != 0)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "encoding needs a text, and got NULL");
    if (begin < 0 || begin > end || end > size)
        return olk_error_set(error, OLK_ERROR_ARGUMENT,
                             "bytes %" PRId64 " to %" PRId64 " are not within a text of %" PRId64, begin, end,
                             size);
    if (size > OLK_MAX_BYTES)
        return olk_error_set(error, OLK_ERROR_OVERFLOW,
                             "a text of %" PRId64 " bytes is beyond the limit of 2^56", size);
    if (flags & ~(unsigned)OLK_ENCODE_ADD_SPECIAL)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "0x%X is not made of OLK_ENCODE flags", flags);
    if (begin == end && size > 0)
        return OLK_OK;

    olk_ids before = *ids;
    encoder->ids = ids;
    encoder->error.kind = OLK_OK;
    if (encode_with_special_tokens(encoder, (olk_text_span){text, size}, begin, end, flags))
        return OLK_OK;

    ids->count = before.count;
    ids->dropped_bytes = before.dropped_bytes;
    if (encoder->error.kind == OLK_OK)
        return olk_error_no_host_memory(error);
    if (error)
        *error = encoder->error;
    return encoder->error.kind;
}

olk_status olk_encode(olk_encoder *encoder, const char *text, int64_t size, unsigned flags, olk_ids *ids,
                      olk_error *error) {
    return olk_encode_part(encoder, text, size, 0, size, flags, ids, error);
}
