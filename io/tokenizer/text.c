#include "io/tokenizer/text.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

olk_text_span olk_span_of(const char *text) {
    return (olk_text_span){text, strlen(text)};
}

bool olk_span_starts_with(olk_text_span span, olk_text_span start) {
    return span.size >= start.size && memcmp(span.text, start.text, start.size) == 0;
}

bool olk_buffer_reserve(olk_buffer *buffer, size_t more) {
    if (buffer->data && more <= buffer->capacity - buffer->size)
        return true;
    size_t capacity = buffer->size + buffer->size / 2 + more + 256;
    char *data = realloc(buffer->data, capacity);
    if (!data)
        return false;
    buffer->data = data;
    buffer->capacity = capacity;
    return true;
}

bool olk_buffer_append(olk_buffer *buffer, const void *data, size_t size) {
    if (!olk_buffer_reserve(buffer, size))
        return false;
    memcpy(buffer->data + buffer->size, data, size);
    buffer->size += size;
    return true;
}

bool olk_buffer_append_replacing(olk_buffer *buffer, olk_text_span span, olk_text_span from,
                                 olk_text_span to) {
    const char *next = span.text, *end = span.text + span.size;
    for (;;) {
        const char *found = memmem(next, end - next, from.text, from.size);
        if (!found)
            break;
        if (!olk_buffer_append(buffer, next, found - next) || !olk_buffer_append(buffer, to.text, to.size))
            return false;
        next = found + from.size;
    }
    return olk_buffer_append(buffer, next, end - next);
}

size_t olk_utf8_valid_size(olk_text_span span) {
    const uint8_t *bytes = (const uint8_t *)span.text;
    size_t offset = 0;
    while (offset < span.size) {
        int32_t code;
        utf8proc_ssize_t size =
            bytes[offset] < 0x80 ? 1 : utf8proc_iterate(bytes + offset, span.size - offset, &code);
        if (size < 0)
            break;
        offset += size;
    }
    return offset;
}

int32_t olk_utf8_previous(const char *text, size_t *offset) {
    do
        *offset -= 1;
    while (olk_utf8_is_continuation(text[*offset]));
    return olk_utf8_next(text, &(size_t){*offset});
}

int32_t olk_utf8_first(olk_text_span span) {
    return olk_utf8_next(span.text, &(size_t){0});
}

int32_t olk_utf8_last(olk_text_span span) {
    return olk_utf8_previous(span.text, &span.size);
}

bool olk_utf8_is_one_character(olk_text_span span) {
    size_t offset = 0;
    if (span.size > 0)
        olk_utf8_next(span.text, &offset);
    return offset > 0 && offset == span.size;
}

int olk_character_to_byte(int32_t code) {
    int byte = code;
    if (code >= 0x143)
        byte = 0xAD;
    else if (code > 0x120)
        byte = code - 0xA2;
    else if (code >= 0x100)
        byte = code - 0x100;
    return olk_byte_to_character(byte) == code ? byte : -1;
}

bool olk_buffer_append_as_characters(olk_buffer *buffer, olk_text_span bytes) {
    if (!olk_buffer_reserve(buffer, 2 * bytes.size))
        return false;
    char *next = buffer->data + buffer->size;
    for (size_t i = 0; i < bytes.size; i++) {
        int32_t code = olk_byte_to_character(bytes.text[i]);
        if (code >= 0x80) {
            *next++ = (char)(0xC0 | code >> 6);
            code = 0x80 | (code & 0x3F);
        }
        *next++ = (char)code;
    }
    buffer->size = next - buffer->data;
    return true;
}

void olk_pair_set_add(olk_pair_set *set, int32_t left, int32_t right) {
    uint64_t bit = olk_pair_hash(left, right, OLK_PAIR_SET_BITS);
    set->bits[bit / 8] |= 1 << bit % 8;
}
