#include "io/dataset/special_tokens.h"

#include <string.h>

#define WHITE_SPACE " \t\n\v\f\r"

static bool is_blank(const olk_tokenizer *tokenizer, int32_t id, unsigned flags) {
    char text[256] = {(char)id};
    int64_t size = 1;
    if (tokenizer)
        size = olk_decode(tokenizer, &id, 1, flags | OLK_DECODE_CONTINUES, text, sizeof text);
    return (int64_t)strspn(text, WHITE_SPACE) == size;
}

int64_t olk_drop_doubled_start(const olk_dataset_options *options, olk_ids *ids) {
    olk_tokenizer_info info = OLK_TOKENIZER_INFO_INIT;
    if (options->tokenizer)
        olk_tokenizer_describe(options->tokenizer, &info);
    int64_t added = info.added_before;
    for (int64_t i = added; added > 0 && i < ids->count; i++) {
        if (ids->data[i] == ids->data[0]) {
            ids->count -= added;
            memmove(ids->data, ids->data + added, ids->count * sizeof *ids->data);
            return added;
        }
        if (!is_blank(options->tokenizer, ids->data[i], 0))
            break;
    }
    return 0;
}

static bool is_end_token(const olk_dataset_options *options, int32_t end_of_text, int32_t id) {
    for (int i = 0; i < options->end_token_count; i++)
        if (options->end_tokens[i] == id)
            return true;
    return id == end_of_text;
}

bool olk_has_end_token(const olk_dataset_options *options, int32_t end_of_text, const olk_ids *ids,
                       int64_t first) {
    for (int64_t i = ids->count - 1; i >= first; i--) {
        if (is_end_token(options, end_of_text, ids->data[i]))
            return true;
        if (!is_blank(options->tokenizer, ids->data[i], OLK_DECODE_SKIP_SPECIAL))
            break;
    }
    return false;
}

bool olk_has_no_words(const olk_dataset_options *options, const olk_ids *ids, int64_t first) {
    while (first < ids->count && is_blank(options->tokenizer, ids->data[first], OLK_DECODE_SKIP_SPECIAL))
        first++;
    return first == ids->count;
}

bool olk_has_inner_end(const olk_dataset_options *options, int32_t end_of_text, const olk_ids *ids,
                       int64_t first) {
    while (first < ids->count && !is_end_token(options, end_of_text, ids->data[first]))
        first++;
    return first < ids->count && !olk_has_no_words(options, ids, first + 1);
}
