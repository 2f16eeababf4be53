#include "io/tokenizer/vocabulary.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>
#include <xxhash.h>

static int32_t *name_slot(const olk_vocabulary *vocabulary, olk_text_span name) {
    size_t mask = ((size_t)1 << vocabulary->name_bits) - 1;
    for (size_t i = XXH3_64bits(name.text, name.size);; i++) {
        int32_t *slot = &vocabulary->name_slots[i & mask];
        if (*slot < 0 || (vocabulary->names[*slot].size == name.size &&
                          olk_span_starts_with(vocabulary->names[*slot], name)))
            return slot;
    }
}

static olk_merge *merge_slot(const olk_vocabulary *vocabulary, int32_t left, int32_t right) {
    size_t mask = ((size_t)1 << vocabulary->merge_bits) - 1;
    for (size_t i = olk_pair_hash(left, right, vocabulary->merge_bits);; i++) {
        olk_merge *slot = &vocabulary->merges[i & mask];
        if (slot->left < 0 || (slot->left == left && slot->right == right))
            return slot;
    }
}

int32_t olk_vocabulary_find(const olk_vocabulary *vocabulary, olk_text_span name) {
    return *name_slot(vocabulary, name);
}

static int32_t look_up_character(const olk_vocabulary *vocabulary, int32_t code) {
    char text[4];
    size_t size = utf8proc_encode_char(code, (uint8_t *)text);
    return olk_vocabulary_find(vocabulary, (olk_text_span){text, size});
}

int32_t olk_vocabulary_find_character(const olk_vocabulary *vocabulary, int32_t code) {
    return code < OLK_SMALL_CHARACTERS ? vocabulary->character_ids[code]
                                       : look_up_character(vocabulary, code);
}

int32_t olk_vocabulary_rank(const olk_vocabulary *vocabulary, int32_t left, int32_t right) {
    return merge_slot(vocabulary, left, right)->rank;
}

/* A hash table that `count` entries leave at least half empty, with every field -1. */
static void *create_table(size_t count, size_t slot_size, int *bits) {
    *bits = 1;
    while ((size_t)1 << *bits <= 2 * count)
        *bits += 1;
    void *table = malloc(slot_size << *bits);
    return table ? memset(table, -1, slot_size << *bits) : NULL;
}

static bool measure_tokens(olk_json_reader *reader, json_t *tokens, olk_vocabulary *vocabulary,
                           size_t *bytes) {
    if (!json_is_object(tokens))
        return OLK_MALFORMED(reader, "the model needs a \"vocab\" that maps tokens to ids");
    const char *name;
    json_t *value;
    json_object_foreach(tokens, name, value) {
        json_int_t id = json_integer_value(value);
        if (!json_is_integer(value) || id < 0 || id >= OLK_MAX_IDS)
            return OLK_MALFORMED(reader, "the id of \"%.100s\" must be from 0 to %d", name, OLK_MAX_IDS - 1);
        if (strlen(name) > OLK_MAX_TOKEN_BYTES)
            return OLK_REFUSE(reader, "token %d has %zu bytes, and the limit is %d", (int)id, strlen(name),
                              OLK_MAX_TOKEN_BYTES);
        if (id >= vocabulary->id_end)
            vocabulary->id_end = id + 1;
        vocabulary->count++;
        *bytes += strlen(name);
    }
    return true;
}

static bool read_tokens(olk_json_reader *reader, json_t *tokens, olk_vocabulary *vocabulary) {
    size_t bytes = 0;
    if (!measure_tokens(reader, tokens, vocabulary, &bytes))
        return false;
    vocabulary->names = calloc(vocabulary->id_end + 1, sizeof *vocabulary->names);
    vocabulary->name_slots = create_table(vocabulary->count, sizeof(int32_t), &vocabulary->name_bits);
    vocabulary->name_text = malloc(bytes + 1);
    char *next = vocabulary->name_text;
    if (!vocabulary->names || !vocabulary->name_slots || !next)
        return false;

    const char *name;
    json_t *value;
    json_object_foreach(tokens, name, value) {
        int32_t id = json_integer_value(value);
        if (vocabulary->names[id].text)
            return OLK_MALFORMED(reader, "\"%.100s\" has the id %d, as another token does", name, id);
        vocabulary->names[id] = (olk_text_span){next, strlen(name)};
        next = stpcpy(next, name);
        *name_slot(vocabulary, vocabulary->names[id]) = id;
    }
    for (int32_t code = 0; code < OLK_SMALL_CHARACTERS; code++)
        vocabulary->character_ids[code] = look_up_character(vocabulary, code);
    return true;
}

/* A merge is "left right" or ["left", "right"]. */
static bool split_merge(const json_t *merge, olk_text_span *left, olk_text_span *right) {
    const char *text = json_string_value(merge), *space = text ? strchr(text, ' ') : NULL;
    const json_t *first = json_array_get(merge, 0), *second = json_array_get(merge, 1);
    if (space && !strchr(space + 1, ' ')) {
        *left = (olk_text_span){text, space - text};
        *right = olk_span_of(space + 1);
    } else if (json_array_size(merge) == 2 && json_is_string(first) && json_is_string(second)) {
        *left = olk_span_of(json_string_value(first));
        *right = olk_span_of(json_string_value(second));
    } else {
        return false;
    }
    return left->size > 0 && right->size > 0;
}

static bool find_for_merge(olk_json_reader *reader, const olk_vocabulary *vocabulary, olk_text_span name,
                           int32_t *id) {
    *id = olk_vocabulary_find(vocabulary, name);
    if (*id < 0)
        return OLK_MALFORMED(reader, "merge %d needs the token \"%.*s\", which the vocabulary lacks",
                             vocabulary->merge_count + 1, (int)olk_min_size(name.size, 100), name.text);
    return true;
}

static bool add_merge(olk_json_reader *reader, const json_t *node, olk_vocabulary *vocabulary) {
    olk_merge merge = {.rank = vocabulary->merge_count};
    olk_text_span left, right;
    if (!split_merge(node, &left, &right))
        return OLK_MALFORMED(reader, "merge %d is neither \"left right\" nor [\"left\", \"right\"]",
                             merge.rank + 1);
    if (!find_for_merge(reader, vocabulary, left, &merge.left) ||
        !find_for_merge(reader, vocabulary, right, &merge.right))
        return false;
    char joined[2 * OLK_MAX_TOKEN_BYTES];
    memcpy(joined, left.text, left.size);
    memcpy(joined + left.size, right.text, right.size);
    if (!find_for_merge(reader, vocabulary, (olk_text_span){joined, left.size + right.size},
                        &vocabulary->merged[merge.rank]))
        return false;
    /* A pair that is listed twice has its later rank. */
    *merge_slot(vocabulary, merge.left, merge.right) = merge;
    olk_pair_set_add(&vocabulary->joins, olk_utf8_last(left), olk_utf8_first(right));
    vocabulary->merge_count++;
    return true;
}

static bool read_merges(olk_json_reader *reader, const json_t *merges, olk_vocabulary *vocabulary) {
    if (!json_is_array(merges))
        return OLK_MALFORMED(reader, "the model needs a list of \"merges\"");
    size_t count = json_array_size(merges);
    vocabulary->merges = create_table(count, sizeof(olk_merge), &vocabulary->merge_bits);
    vocabulary->merged = calloc(count + 1, sizeof *vocabulary->merged);
    if (!vocabulary->merges || !vocabulary->merged)
        return false;
    for (size_t i = 0; i < count; i++) {
        const char *text = json_string_value(json_array_get(merges, i));
        bool is_heading = text && olk_span_starts_with(olk_span_of(text), olk_span_of("#version"));
        if (!is_heading && !add_merge(reader, json_array_get(merges, i), vocabulary))
            return false;
    }
    return true;
}

/* Old files leave the model's type out. */
static const char *implied_type(const json_t *model) {
    if (json_object_get(model, "merges"))
        return "BPE";
    if (json_is_array(json_object_get(model, "vocab")))
        return "Unigram";
    return json_object_get(model, "max_input_chars_per_word") ? "WordPiece" : "WordLevel";
}

static bool check_model(olk_json_reader *reader, const json_t *model) {
    if (!json_is_object(model))
        return OLK_MALFORMED(reader, "it has no \"model\", so it is not a tokenizer.json");
    const char *type = olk_read_string(reader, model, "type", implied_type(model));
    if (strcmp(type, "BPE") != 0)
        return OLK_REFUSE(reader, "the model %.100s is not supported, only BPE", type);
    if (json_number_value(json_object_get(model, "dropout")) != 0)
        return OLK_REFUSE(reader, "BPE with dropout is not supported");
    static const char *const affixes[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    for (int i = 0; i < COUNT_OF(affixes); i++)
        if (olk_read_string(reader, model, affixes[i], "")[0])
            return OLK_REFUSE(reader, "BPE with %s is not supported", affixes[i]);
    return olk_reader_ok(reader);
}

static bool read_fallbacks(olk_json_reader *reader, const json_t *model, olk_vocabulary *vocabulary) {
    bool byte_fallback = olk_read_flag(reader, model, "byte_fallback", false);
    for (int byte = 0; byte < 256; byte++) {
        char name[8];
        snprintf(name, sizeof name, "<0x%02X>", byte);
        vocabulary->byte_ids[byte] = byte_fallback ? olk_vocabulary_find(vocabulary, olk_span_of(name)) : -1;
    }
    const char *unknown = olk_read_string(reader, model, "unk_token", "");
    vocabulary->unknown = unknown[0] ? olk_vocabulary_find(vocabulary, olk_span_of(unknown)) : -1;
    vocabulary->fuse_unknown = olk_read_flag(reader, model, "fuse_unk", false);
    vocabulary->ignore_merges = olk_read_flag(reader, model, "ignore_merges", false);
    return olk_reader_ok(reader);
}

bool olk_vocabulary_read(olk_json_reader *reader, const json_t *model, olk_vocabulary *vocabulary) {
    if (!check_model(reader, model))
        return false;
    if (!read_tokens(reader, json_object_get(model, "vocab"), vocabulary))
        return false;
    if (!read_merges(reader, json_object_get(model, "merges"), vocabulary))
        return false;
    return read_fallbacks(reader, model, vocabulary);
}

void olk_vocabulary_free(olk_vocabulary *vocabulary) {
    free(vocabulary->names);
    free(vocabulary->name_text);
    free(vocabulary->name_slots);
    free(vocabulary->merges);
    free(vocabulary->merged);
}
