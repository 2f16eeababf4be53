/* Decoding ids to text. The supported decoders treat each token on its own, except that the first token of a
 * text may differ, so both forms of every token are worked out when the tokenizer is loaded. */
#include <stdlib.h>
#include <string.h>

#include "io/tokenizer/tokenizer.h"
#include "runtime/memory/pool.h"

/* The two forms of an olk_decoded_token. */
enum {
    AT_START,
    ELSEWHERE
};

typedef enum token_spelling {
    SPELLING_PLAIN,
    SPELLING_BYTE_LEVEL,
    SPELLING_BYTE_FALLBACK
} token_spelling;

/* What the decoder's stages do to a token, in this order. */
typedef struct decode_rules {
    olk_phrase sought, inserted;
    bool first_inserts_nothing;
    token_spelling spelling;
    bool fused;          /* tokens have become one string */
    olk_phrase stripped; /* once, from the start of the text */
    bool spaced;         /* there is no decoder, so spaces go between tokens */
} decode_rules;

static bool read_strip(olk_json_reader *reader, const json_t *node, decode_rules *rules) {
    json_int_t start = json_integer_value(json_object_get(node, "start"));
    olk_phrase content = olk_read_character(reader, node, "content");
    if (start < 0 || start > 1 || json_integer_value(json_object_get(node, "stop")) != 0 || content.size != 1)
        return OLK_REFUSE(reader, "the decoder Strip is supported only for one ASCII character at the start");
    if (start == 1)
        rules->stripped = content;
    return true;
}

static bool read_stage(olk_json_reader *reader, const json_t *node, const char *type, void *context) {
    decode_rules *rules = context;
    bool is_spelled = rules->fused || rules->spelling != SPELLING_PLAIN;
    bool is_untouched = !is_spelled && rules->sought.size == 0;
    if (strcmp(type, "Replace") == 0 && is_untouched) {
        rules->sought = olk_read_literal(reader, node);
        rules->inserted = olk_read_phrase(reader, node, "content");
    } else if (strcmp(type, "Metaspace") == 0 && is_untouched) {
        rules->sought = olk_read_character(reader, node, "replacement");
        rules->inserted = (olk_phrase){" ", 1};
        rules->first_inserts_nothing = olk_read_prepend_scheme(reader, node) != OLK_PREPEND_NEVER;
    } else if (strcmp(type, "ByteFallback") == 0 && !is_spelled) {
        rules->spelling = SPELLING_BYTE_FALLBACK;
    } else if (strcmp(type, "ByteLevel") == 0 && !is_spelled) {
        rules->spelling = SPELLING_BYTE_LEVEL;
        rules->fused = true;
    } else if (strcmp(type, "Fuse") == 0) {
        rules->fused = true;
    } else if (strcmp(type, "Strip") == 0 && rules->fused && rules->stripped.size == 0) {
        return read_strip(reader, node, rules);
    } else {
        return OLK_REFUSE(reader,
                          "the decoder %.100s is not supported there; what is, in this order, is Replace or "
                          "Metaspace, ByteLevel or ByteFallback, Fuse, and Strip",
                          type);
    }
    return true;
}

/* These two rewrite a token in place, and return its new size. A token that does not spell bytes is
 * unchanged. */

static size_t undo_byte_level(char *text, size_t size) {
    for (size_t offset = 0; offset < size;)
        if (olk_character_to_byte(olk_utf8_next(text, &offset)) < 0)
            return size;
    size_t count = 0;
    for (size_t offset = 0; offset < size; count++)
        text[count] = (char)olk_character_to_byte(olk_utf8_next(text, &offset));
    return count;
}

static size_t undo_byte_fallback(char *text, size_t size) {
    if (size != 6 || memcmp(text, "<0x", 3) != 0 || text[5] != '>')
        return size;
    char digits[] = {text[3], text[4], '\0'};
    if (strspn(digits, "0123456789ABCDEFabcdef") != 2)
        return size;
    text[0] = (char)strtol(digits, NULL, 16);
    return 1;
}

static bool append_decoded(const decode_rules *rules, olk_text_span name, bool is_first, olk_buffer *buffer) {
    olk_text_span inserted =
        is_first && rules->first_inserts_nothing ? olk_span_of("") : olk_phrase_span(&rules->inserted);
    size_t start = buffer->size;
    if (rules->spaced && !is_first && !olk_buffer_append(buffer, " ", 1))
        return false;
    bool appended;
    if (rules->sought.size > 0)
        appended = olk_buffer_append_replacing(buffer, name, olk_phrase_span(&rules->sought), inserted);
    else
        appended = olk_buffer_append(buffer, name.text, name.size);
    if (!appended)
        return false;
    char *text = buffer->data + start;
    size_t size = buffer->size - start;
    if (rules->spelling == SPELLING_BYTE_LEVEL)
        size = undo_byte_level(text, size);
    else if (rules->spelling == SPELLING_BYTE_FALLBACK)
        size = undo_byte_fallback(text, size);
    if (is_first && rules->stripped.size > 0 && size > 0 && text[0] == rules->stripped.text[0]) {
        size--;
        memmove(text, text + 1, size);
    }
    buffer->size = start + size;
    return true;
}

static bool decode_token(const decode_rules *rules, olk_text_span name, int32_t id,
                         olk_tokenizer *tokenizer) {
    olk_decoded_token *token = &tokenizer->decoded[id];
    token->exists = true;
    for (int form = AT_START; form <= ELSEWHERE; form++) {
        token->offset[form] = tokenizer->decoded_text.size;
        if (!append_decoded(rules, name, form == AT_START, &tokenizer->decoded_text))
            return false;
        token->size[form] = tokenizer->decoded_text.size - token->offset[form];
        if (token->size[form] > tokenizer->info.longest_token)
            tokenizer->info.longest_token = token->size[form];
    }
    return true;
}

bool olk_decoder_read(olk_json_reader *reader, const json_t *decoder, olk_tokenizer *tokenizer) {
    decode_rules rules = {.spaced = !decoder || json_is_null(decoder)};
    if (!olk_read_stages(reader, decoder, "decoders", read_stage, &rules))
        return false;
    tokenizer->decoded = calloc(tokenizer->info.vocabulary + 1, sizeof *tokenizer->decoded);
    if (!tokenizer->decoded)
        return false;
    const olk_vocabulary *vocabulary = &tokenizer->vocabulary;
    for (int32_t id = 0; id < vocabulary->id_end; id++)
        if (vocabulary->names[id].text && !decode_token(&rules, vocabulary->names[id], id, tokenizer))
            return false;
    for (const olk_added_token *token = tokenizer->added; token < tokenizer->added + tokenizer->added_count;
         token++) {
        tokenizer->decoded[token->id].special = token->special;
        if (!decode_token(&rules, (olk_text_span){token->pattern.data, token->pattern.size}, token->id,
                          tokenizer))
            return false;
    }
    return true;
}

int64_t olk_decode(const olk_tokenizer *tokenizer, const int32_t *ids, int64_t count, unsigned flags,
                   char *bytes, int64_t capacity) {
    int64_t size = 0, room = capacity > 0 ? capacity - 1 : 0;
    int form = flags & OLK_DECODE_CONTINUES ? ELSEWHERE : AT_START;
    bool has_ids = tokenizer && ids && count <= OLK_MAX_BYTES / (int64_t)sizeof *ids;
    for (int64_t i = 0; has_ids && i < count; i++) {
        const olk_decoded_token *token =
            ids[i] >= 0 && ids[i] < tokenizer->info.vocabulary ? &tokenizer->decoded[ids[i]] : NULL;
        if (!token || !token->exists || (token->special && flags & OLK_DECODE_SKIP_SPECIAL))
            continue;
        int64_t more = token->size[form];
        if (bytes && size < room)
            memcpy(bytes + size, tokenizer->decoded_text.data + token->offset[form],
                   olk_min_i64(more, room - size));
        size += more;
        form = ELSEWHERE;
    }
    if (bytes && capacity > 0)
        bytes[olk_min_i64(size, room)] = '\0';
    return size;
}
