/* Spans of UTF-8 text, and buffers that grow. Functions that return bool fail only if memory runs out. */
#ifndef OLK_IO_TOKENIZER_TEXT_H
#define OLK_IO_TOKENIZER_TEXT_H

#include "oarlock/base.h"
#include "runtime/core/arithmetic.h"

typedef struct olk_text_span {
    const char *text;
    size_t size;
} olk_text_span;

olk_text_span olk_span_of(const char *text);
bool olk_span_starts_with(olk_text_span span, olk_text_span start);

typedef struct olk_buffer {
    char *data;
    size_t size, capacity;
} olk_buffer;

/* Makes room for `more` bytes after those that it holds. */
bool olk_buffer_reserve(olk_buffer *buffer, size_t more);
bool olk_buffer_append(olk_buffer *buffer, const void *data, size_t size);
bool olk_buffer_append_replacing(olk_buffer *buffer, olk_text_span span, olk_text_span from,
                                 olk_text_span to);

/* The size of the longest prefix that is valid UTF-8. */
size_t olk_utf8_valid_size(olk_text_span span);

/* These need valid UTF-8. olk_utf8_next returns the character at `*offset` and moves past it, and
 * olk_utf8_previous moves back over the character before `*offset`. */
static inline int32_t olk_utf8_next(const char *text, size_t *offset) {
    int32_t code = (uint8_t)text[(*offset)++];
    if (code < 0x80)
        return code;
    int more = 1;
    if (code >= 0xE0)
        more = code >= 0xF0 ? 3 : 2;
    for (code &= 0x3F >> more; more > 0; more--)
        code = code << 6 | (text[(*offset)++] & 0x3F);
    return code;
}
int32_t olk_utf8_previous(const char *text, size_t *offset);
int32_t olk_utf8_first(olk_text_span span);
int32_t olk_utf8_last(olk_text_span span);
bool olk_utf8_is_one_character(olk_text_span span);

static inline bool olk_utf8_is_continuation(char byte) {
    return (byte & 0xC0) == 0x80;
}

/* Byte-level vocabularies spell each byte as a printable character, as GPT-2's bytes_to_unicode does.
 * olk_character_to_byte gives -1 for a character that spells no byte. */
static inline int32_t olk_byte_to_character(uint8_t byte) {
    if (byte <= 0x20)
        return 0x100 + byte;
    if (byte >= 0x7F && byte <= 0xA0)
        return 0xA2 + byte;
    return byte == 0xAD ? 0x143 : byte;
}
int olk_character_to_byte(int32_t code);
bool olk_buffer_append_as_characters(olk_buffer *buffer, olk_text_span bytes);

/* A Bloom filter of pairs of adjacent characters: it holds every pair that was added, and by chance a few
 * others. */
enum {
    OLK_PAIR_SET_BITS = 20,
    OLK_ANY_CHARACTER =
        0x110000 /* a wildcard by convention only: it is added and looked up like any character */
};
typedef struct olk_pair_set {
    uint8_t bits[1 << (OLK_PAIR_SET_BITS - 3)];
} olk_pair_set;

static inline uint64_t olk_pair_hash(int32_t left, int32_t right, int bits) {
    return ((uint64_t)left << 32 | (uint64_t)right) * 0x9E3779B97F4A7C15u >> (64 - bits);
}
static inline bool olk_pair_set_has(const olk_pair_set *set, int32_t left, int32_t right) {
    uint64_t bit = olk_pair_hash(left, right, OLK_PAIR_SET_BITS);
    return set->bits[bit / 8] >> bit % 8 & 1;
}
void olk_pair_set_add(olk_pair_set *set, int32_t left, int32_t right);

#endif
