#include "io/tokenizer/unicode.h"

#include <stdlib.h>
#include <utf8proc.h>

enum {
    MAX_DECOMPOSITION = 4, /* characters, in a canonical one */
    MAX_UTF8_SIZE = 4
};

static const olk_code_range *find_range(const olk_code_table *table, int32_t code) {
    const olk_code_range *range = table->ranges;
    if (code < range->first)
        return NULL;
    for (int count = table->count; count > 1; count -= count / 2)
        range += range[count / 2].first <= code ? count / 2 : 0;
    return code <= range->last ? range : NULL;
}

static bool is_within(int32_t code, int32_t first, int32_t last) {
    return code >= first && code <= last;
}

int32_t olk_stand_in(int32_t code) {
    const olk_code_range *range = find_range(&olk_stand_in_table, code);
    return range ? range->value : code;
}

char olk_major_category(int32_t code) {
    return utf8proc_category_string(olk_stand_in(code))[0];
}

bool olk_is_numeric(int32_t code) {
    return code < 0x80 ? is_within(code, '0', '9') : find_range(&olk_numeric_table, code) != NULL;
}

bool olk_is_punctuation(int32_t code) {
    return !is_within(code | 0x20, 'a', 'z') && find_range(&olk_punctuation_table, code);
}

bool olk_is_space(int32_t code) {
    return is_within(code, '\t', '\r') || code == 0x85 || olk_major_category(code) == 'Z';
}

bool olk_is_word(int32_t code) {
    utf8proc_category_t category = utf8proc_category(olk_stand_in(code));
    char major = olk_major_category(code);
    bool is_joiner = is_within(code, 0x200C, 0x200D);
    bool is_enclosed_letter = is_within(code, 0x24B6, 0x24E9) || is_within(code, 0x1F130, 0x1F149) ||
                              is_within(code, 0x1F150, 0x1F169) || is_within(code, 0x1F170, 0x1F189);
    return major == 'L' || major == 'M' || category == UTF8PROC_CATEGORY_ND ||
           category == UTF8PROC_CATEGORY_NL || category == UTF8PROC_CATEGORY_PC || is_joiner ||
           is_enclosed_letter;
}

bool olk_put_stand_ins(olk_text_span *span, olk_buffer *buffer) {
    buffer->size = 0;
    for (size_t next = 0; next < span->size;) {
        size_t start = next;
        int32_t code = olk_utf8_next(span->text, &next), stand_in = code < 0x80 ? code : olk_stand_in(code);
        if (stand_in == code)
            continue;
        if (buffer->size == 0 && !olk_buffer_append(buffer, span->text, span->size))
            return false;
        utf8proc_encode_char(stand_in, (uint8_t *)buffer->data + start);
    }
    if (buffer->size > 0)
        span->text = buffer->data;
    return true;
}

static int combining_class(int32_t code) {
    return utf8proc_get_property(code)->combining_class;
}

static size_t decompose(int32_t code, int32_t *parts) {
    return utf8proc_decompose_char(code, parts, MAX_DECOMPOSITION, UTF8PROC_DECOMPOSE, NULL);
}

bool olk_nfc_keeps(int32_t code) {
    int32_t parts[MAX_DECOMPOSITION];
    bool is_syllable = is_within(code, 0xAC00, 0xD7A3), is_jamo = is_within(code, 0x1100, 0x11FF);
    return is_syllable ||
           (!is_jamo && olk_major_category(code) != 'M' && decompose(code, parts) == 1 && parts[0] == code);
}

/* A stable counting sort by combining class. utf8proc's own takes quadratic time on a long run of marks. */
static bool sort_marks(int32_t *marks, size_t count) {
    size_t starts[257] = {0};
    int32_t *sorted = calloc(count, sizeof *sorted);
    if (!sorted)
        return false;
    for (size_t i = 0; i < count; i++)
        starts[combining_class(marks[i]) + 1]++;
    for (int i = 1; i < 257; i++)
        starts[i] += starts[i - 1];
    for (size_t i = 0; i < count; i++)
        sorted[starts[combining_class(marks[i])]++] = marks[i];
    for (size_t i = 0; i < count; i++)
        marks[i] = sorted[i];
    free(sorted);
    return true;
}

static bool order_canonically(int32_t *codes, size_t count) {
    for (size_t first = 0, end; first < count; first = end + 1) {
        bool ordered = true;
        for (end = first; end < count && combining_class(codes[end]) > 0; end++)
            if (end > first && combining_class(codes[end - 1]) > combining_class(codes[end]))
                ordered = false;
        if (!ordered && !sort_marks(codes + first, end - first))
            return false;
    }
    return true;
}

/* Composes the decomposed characters in `pending`, and moves them to `buffer`. */
static bool compose(olk_buffer *pending, olk_buffer *buffer) {
    int32_t *codes = (int32_t *)pending->data;
    utf8proc_ssize_t count = pending->size / sizeof *codes;
    if (count == 0)
        return true;
    if (!order_canonically(codes, count) || !olk_buffer_reserve(buffer, count * MAX_UTF8_SIZE))
        return false;
    count = utf8proc_normalize_utf32(codes, count, UTF8PROC_COMPOSE | UTF8PROC_STABLE);
    for (utf8proc_ssize_t i = 0; i < count; i++)
        buffer->size += utf8proc_encode_char(codes[i], (uint8_t *)buffer->data + buffer->size);
    pending->size = 0;
    return true;
}

bool olk_buffer_append_nfc(olk_buffer *buffer, olk_text_span span) {
    olk_buffer pending = {0};
    bool ok = true;
    for (size_t next = 0; ok && next < span.size;) {
        size_t start = next;
        /* Of a run of ASCII, only the last character can combine with anything. */
        while (next + 1 < span.size && ((span.text[next] | span.text[next + 1]) & 0x80) == 0)
            next++;
        if (next == start) {
            int32_t code = olk_utf8_next(span.text, &next), parts[MAX_DECOMPOSITION];
            if (!find_range(&olk_unknown_to_nfc_table, code)) {
                ok = olk_buffer_append(&pending, parts, decompose(code, parts) * sizeof *parts);
                continue;
            }
        }
        ok = compose(&pending, buffer) && olk_buffer_append(buffer, span.text + start, next - start);
    }
    ok = ok && compose(&pending, buffer);
    free(pending.data);
    return ok;
}
