/* The post-processor, which adds tokens around a text, and finding the BOS and EOS tokens. */
#include <string.h>

#include "io/tokenizer/settings.h"

static bool append_id(olk_json_reader *reader, olk_template_ids *list, int32_t id) {
    if (list->count == OLK_MAX_TEMPLATE_IDS)
        return OLK_REFUSE(reader, "the post-processor adds over %d tokens on one side, which is the limit",
                          OLK_MAX_TEMPLATE_IDS);
    list->ids[list->count++] = id;
    return true;
}

static bool append_special(olk_json_reader *reader, const json_t *node, const json_t *item,
                           int32_t vocabulary, olk_template_ids *list) {
    const char *name = olk_read_string(reader, json_object_get(item, "SpecialToken"), "id", NULL);
    const json_t *ids =
        json_object_get(json_object_get(json_object_get(node, "special_tokens"), name), "ids");
    if (!json_is_array(ids))
        return OLK_MALFORMED(reader, "the post-processor gives no ids for \"%.100s\"", name);
    for (size_t i = 0; i < json_array_size(ids); i++) {
        json_int_t id = json_integer_value(json_array_get(ids, i));
        if (!json_is_integer(json_array_get(ids, i)) || id < 0 || id >= vocabulary)
            return OLK_MALFORMED(reader, "the post-processor's id for \"%.100s\" must be from 0 to %d", name,
                                 vocabulary - 1);
        if (!append_id(reader, list, id))
            return false;
    }
    return true;
}

static bool read_processor(olk_json_reader *reader, const json_t *node, const char *type, void *context) {
    olk_tokenizer *tokenizer = context;
    if (strcmp(type, "ByteLevel") == 0) /* It only trims offsets. */
        return true;
    if (strcmp(type, "TemplateProcessing") != 0)
        return OLK_REFUSE(
            reader,
            "the post-processor %.100s is not supported, only TemplateProcessing, ByteLevel and Sequence",
            type);
    if (tokenizer->before.count + tokenizer->after.count > 0)
        return OLK_REFUSE(reader, "a second TemplateProcessing is not supported");
    const json_t *items = json_object_get(node, "single");
    int texts = 0;
    for (size_t i = 0; i < json_array_size(items); i++) {
        const json_t *item = json_array_get(items, i);
        if (json_object_get(item, "Sequence"))
            texts++;
        else if (!append_special(reader, node, item, tokenizer->info.vocabulary,
                                 texts ? &tokenizer->after : &tokenizer->before))
            return false;
    }
    if (texts != 1)
        return OLK_REFUSE(reader,
                          "the post-processor's \"single\" has the text %d times, and only once is supported",
                          texts);
    return true;
}

bool olk_post_processor_read(olk_json_reader *reader, const json_t *processor, olk_tokenizer *tokenizer) {
    if (!olk_read_stages(reader, processor, "processors", read_processor, tokenizer))
        return false;
    tokenizer->info.added_before = tokenizer->before.count;
    tokenizer->info.added_after = tokenizer->after.count;
    return true;
}

static int32_t named_token(const olk_settings *settings, const olk_tokenizer *tokenizer, const char *key,
                           int32_t otherwise) {
    const char *name = olk_token_content(json_object_get(settings->config, key));
    return name ? olk_tokenizer_find(tokenizer, name) : otherwise;
}

/* GPT-2's files name no token at all, and transformers takes it from the model's class. */
static int32_t customary_end(const olk_tokenizer *tokenizer) {
    static const char *const names[] = {"<|endoftext|>", "<|end_of_text|>", "</s>"};
    if (tokenizer->after.count > 0)
        return tokenizer->after.ids[tokenizer->after.count - 1];
    for (int i = 0; i < COUNT_OF(names); i++) {
        const olk_added_token *token = olk_added_named(tokenizer, names[i]);
        if (token)
            return token->id;
    }
    return -1;
}

void olk_special_tokens_find(const olk_settings *settings, olk_tokenizer *tokenizer) {
    int32_t first = tokenizer->before.count > 0 ? tokenizer->before.ids[0] : -1;
    tokenizer->info.bos = named_token(settings, tokenizer, "bos_token", first);
    tokenizer->info.end_of_text = named_token(settings, tokenizer, "eos_token", customary_end(tokenizer));
}
