/* Added tokens, such as <|im_start|>, which are found in a text before anything else splits it. */
#include <stdlib.h>
#include <string.h>

#include "io/tokenizer/tokenizer.h"

const olk_added_token *olk_added_named(const olk_tokenizer *tokenizer, const char *content) {
    const json_t *index = json_object_get(tokenizer->added_indexes, content);
    return index ? &tokenizer->added[json_integer_value(index)] : NULL;
}

static bool make_pattern(const olk_tokenizer *tokenizer, olk_added_token *token) {
    olk_piece piece = {.span = olk_span_of(token->content)};
    olk_buffer buffers[OLK_MAX_STEPS] = {0};
    bool ok = true;
    /* The normalizers lie between the two steps that find added tokens. */
    for (int i = 1; ok && token->normalized && tokenizer->steps[i].kind != OLK_STEP_ADDED; i++)
        ok = olk_step_rewrite(tokenizer, i, &piece, &buffers[i]);
    ok = ok && olk_buffer_append(&token->pattern, piece.span.text, piece.span.size);
    for (int i = 0; i < OLK_MAX_STEPS; i++)
        free(buffers[i].data);
    return ok;
}

/* Like `tokenizers`, this numbers new tokens from the size of the vocabulary, whatever ids the file gives. */
static olk_added_token *find_or_add(olk_tokenizer *tokenizer, const char *content, int32_t *next_id) {
    const olk_added_token *known = olk_added_named(tokenizer, content);
    if (known)
        return &tokenizer->added[known - tokenizer->added];
    olk_added_token *token = &tokenizer->added[tokenizer->added_count++];
    token->id = olk_vocabulary_find(&tokenizer->vocabulary, olk_span_of(content));
    if (token->id < 0)
        token->id = (*next_id)++;
    if (token->id >= tokenizer->info.vocabulary)
        tokenizer->info.vocabulary = token->id + 1;
    token->content = strdup(content);
    bool indexed =
        json_object_set_new(tokenizer->added_indexes, content, json_integer(token - tokenizer->added)) == 0;
    return token->content && indexed ? token : NULL;
}

static bool read_token(olk_json_reader *reader, const json_t *node, olk_tokenizer *tokenizer,
                       int32_t *next_id) {
    const char *content = olk_read_string(reader, node, "content", NULL);
    if (!content[0])
        return olk_reader_ok(reader);
    if (strlen(content) > OLK_MAX_TOKEN_BYTES)
        return OLK_REFUSE(reader, "an added token has %zu bytes, and the limit is %d", strlen(content),
                          OLK_MAX_TOKEN_BYTES);
    olk_added_token *token = find_or_add(tokenizer, content, next_id);
    if (!token)
        return false;
    if (olk_read_flag(reader, node, "special", false))
        token->special = true;
    token->normalized = olk_read_flag(reader, node, "normalized", !token->special);
    token->single_word = olk_read_flag(reader, node, "single_word", false);
    token->lstrip = olk_read_flag(reader, node, "lstrip", false);
    token->rstrip = olk_read_flag(reader, node, "rstrip", false);
    return olk_reader_ok(reader);
}

static int compare_patterns(const void *first, const void *second) {
    const olk_added_token *left = *(const olk_added_token *const *)first,
                          *right = *(const olk_added_token *const *)second;
    size_t left_size = left->pattern.size, right_size = right->pattern.size;
    int order = memcmp(left->pattern.data, right->pattern.data, olk_min_size(left_size, right_size));
    if (order != 0)
        return order;
    if (left_size != right_size)
        return left_size < right_size ? -1 : 1;
    return left->id - right->id;
}

static void add_to_set(olk_added_set *set, const olk_added_token *token) {
    set->tokens[set->count++] = token;
    set->first_bytes[(uint8_t)token->pattern.data[0]] = true;
    size_t offset = 0;
    int32_t before = olk_utf8_next(token->pattern.data, &offset);
    if (token->single_word)
        olk_pair_set_add(&set->touched, OLK_ANY_CHARACTER, before);
    while (offset < token->pattern.size) {
        int32_t after = olk_utf8_next(token->pattern.data, &offset);
        olk_pair_set_add(&set->touched, before, after);
        before = after;
    }
    olk_pair_set_add(&set->touched, before, OLK_ANY_CHARACTER);
}

static bool make_set(olk_json_reader *reader, olk_tokenizer *tokenizer, olk_added_set *set) {
    bool normalized = set == &tokenizer->normalized_added;
    set->tokens = calloc(tokenizer->added_count + 1, sizeof *set->tokens);
    if (!set->tokens)
        return false;
    for (olk_added_token *token = tokenizer->added; token < tokenizer->added + tokenizer->added_count;
         token++) {
        if (token->normalized != normalized)
            continue;
        if (!make_pattern(tokenizer, token))
            return false;
        if (token->pattern.size == 0)
            return OLK_REFUSE(reader, "the normalizer leaves nothing of the added token \"%.100s\"",
                              token->content);
        add_to_set(set, token);
    }
    qsort(set->tokens, set->count, sizeof *set->tokens, compare_patterns);
    return true;
}

bool olk_added_read(olk_json_reader *reader, const json_t *list, olk_tokenizer *tokenizer) {
    if (list && !json_is_array(list) && !json_is_null(list))
        return OLK_MALFORMED(reader, "\"added_tokens\" must be a list");
    size_t count = json_array_size(list);
    if (count > OLK_MAX_IDS)
        return OLK_REFUSE(reader, "it has %zu added tokens, and the limit is %d", count, OLK_MAX_IDS);
    tokenizer->added = calloc(count + 1, sizeof *tokenizer->added);
    tokenizer->added_indexes = json_object();
    if (!tokenizer->added || !tokenizer->added_indexes)
        return false;
    tokenizer->info.vocabulary = tokenizer->vocabulary.id_end;
    int32_t next_id = tokenizer->vocabulary.count;
    for (size_t i = 0; i < count; i++)
        if (!read_token(reader, json_array_get(list, i), tokenizer, &next_id))
            return false;
    return make_set(reader, tokenizer, &tokenizer->raw_added) &&
           make_set(reader, tokenizer, &tokenizer->normalized_added);
}

void olk_added_free(olk_tokenizer *tokenizer) {
    for (int32_t i = 0; i < tokenizer->added_count; i++) {
        free(tokenizer->added[i].content);
        free(tokenizer->added[i].pattern.data);
    }
    free(tokenizer->added);
    free(tokenizer->raw_added.tokens);
    free(tokenizer->normalized_added.tokens);
    json_decref(tokenizer->added_indexes);
}

/* Among tokens whose first `depth` bytes agree, finds the first whose next byte is at least `byte`. */
static int32_t first_from(const olk_added_set *set, int32_t low, int32_t high, size_t depth, int byte) {
    while (low < high) {
        int32_t middle = low + (high - low) / 2;
        const olk_buffer *pattern = &set->tokens[middle]->pattern;
        if (pattern->size <= depth || (uint8_t)pattern->data[depth] < byte)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static const olk_added_token *longest_at_start(const olk_added_set *set, olk_text_span span) {
    const olk_added_token *longest = NULL;
    int32_t low = 0, high = set->count;
    for (size_t depth = 0; depth < span.size && low < high; depth++) {
        low = first_from(set, low, high, depth, (uint8_t)span.text[depth]);
        high = first_from(set, low, high, depth, (uint8_t)span.text[depth] + 1);
        if (low < high && set->tokens[low]->pattern.size == depth + 1)
            longest = set->tokens[low];
    }
    return longest;
}

const olk_added_token *olk_added_search(const olk_added_set *set, olk_text_span span, size_t *offset) {
    for (size_t start = *offset; set->count > 0 && start < span.size; start++) {
        if (!set->first_bytes[(uint8_t)span.text[start]])
            continue;
        const olk_added_token *token =
            longest_at_start(set, (olk_text_span){span.text + start, span.size - start});
        if (token) {
            *offset = start;
            return token;
        }
    }
    return NULL;
}
