/* The tokens that go around a text, and those that begin and end one. */
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "io/tokenizer/tokenizer.h"

static bool append_id(olk_reader *reader, olk_template_ids *list, int32_t id) {
    if (list->count == OLK_MAX_TEMPLATE_IDS)
        return OLK_REFUSE(reader, "the post-processor adds over %d tokens on one side, which is the limit",
                          OLK_MAX_TEMPLATE_IDS);
    list->ids[list->count++] = id;
    return true;
}

static bool append_special(olk_reader *reader, const json_t *node, const json_t *item, int32_t vocabulary,
                           olk_template_ids *list) {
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

static bool read_processor(olk_reader *reader, const json_t *node, const char *type, void *context) {
    olk_tokenizer *tokenizer = context;
    if (strcmp(type, "ByteLevel") == 0) /* it only trims offsets */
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
    return texts == 1 ||
           OLK_REFUSE(reader,
                      "the post-processor's \"single\" has the text %d times, and only once is supported",
                      texts);
}

bool olk_template_read(olk_reader *reader, const json_t *processor, olk_tokenizer *tokenizer) {
    if (!olk_read_stages(reader, processor, "processors", read_processor, tokenizer))
        return false;
    tokenizer->info.added_before = tokenizer->before.count;
    tokenizer->info.added_after = tokenizer->after.count;
    return true;
}

/* Gives NULL for a file that is not there. A broken link is there, and is an error. */
static bool load_if_there(olk_reader *reader, const char *folder, const char *name, json_t **root) {
    char *path;
    if (asprintf(&path, "%s/%s", folder, name) < 0)
        return false;
    olk_reader beside = {.path = path};
    struct stat about;
    if (lstat(path, &about) == 0 && !(*root = olk_reader_load(&beside)))
        reader->error = beside.error;
    free(path);
    return olk_reader_ok(reader);
}

/* A token is given as a string, or as an object with its flags. */
static int32_t named_token(const olk_tokenizer *tokenizer, json_t *const files[2], const char *key,
                           int32_t otherwise) {
    for (int i = 0; i < 2; i++) {
        const json_t *value = json_object_get(files[i], key);
        const char *name =
            json_string_value(json_is_object(value) ? json_object_get(value, "content") : value);
        if (name)
            return olk_tokenizer_find(tokenizer, name);
    }
    return otherwise;
}

/* GPT-2's files name no token at all, and transformers takes it from the model's class. */
static int32_t customary_end(const olk_tokenizer *tokenizer) {
    static const char *const names[] = {"<|endoftext|>", "<|end_of_text|>", "</s>"};
    if (tokenizer->after.count > 0)
        return tokenizer->after.ids[tokenizer->after.count - 1];
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        const olk_added_token *token = olk_added_named(tokenizer, names[i]);
        if (token)
            return token->id;
    }
    return -1;
}

bool olk_special_tokens_read(olk_reader *reader, const char *folder, olk_tokenizer *tokenizer) {
    json_t *files[2] = {NULL, NULL};
    bool ok = !folder || (load_if_there(reader, folder, "tokenizer_config.json", &files[0]) &&
                          load_if_there(reader, folder, "special_tokens_map.json", &files[1]));
    int32_t first = tokenizer->before.count > 0 ? tokenizer->before.ids[0] : -1;
    tokenizer->info.bos = named_token(tokenizer, files, "bos_token", first);
    tokenizer->info.end_of_text = named_token(tokenizer, files, "eos_token", customary_end(tokenizer));
    json_decref(files[0]);
    json_decref(files[1]);
    return ok;
}
