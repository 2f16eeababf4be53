#include "io/tokenizer/settings.h"
#include "runtime/fs/path.h"

#include <stdlib.h>
#include <string.h>

#define CONFIG_FILE "tokenizer_config.json"
#define MAP_FILE "special_tokens_map.json"
#define ADDED_FILE "added_tokens.json"

/* Gives NULL for a file that is not there. A broken link is there, and is an error. */
static bool load_if_there(olk_json_reader *reader, const char *folder, const char *name, json_t **root) {
    char *path;
    if (!folder)
        return true;
    if (asprintf(&path, "%s/%s", folder, name) < 0)
        return false;
    olk_json_reader beside = {.path = path};
    if (olk_path_exists(path)) {
        *root = olk_reader_load(&beside);
        if (!*root)
            reader->error = beside.error;
    }
    free(path);
    return olk_reader_ok(reader);
}

const char *olk_token_content(const json_t *token) {
    return json_string_value(json_is_object(token) ? json_object_get(token, "content") : token);
}

static bool refuse_other_tokenizers(olk_json_reader *reader, const olk_settings *settings) {
    static const struct {
        const char *key, *effect;
    } keys[] = {
        {"split_special_tokens", "spell special tokens out"},
        {"fix_mistral_regex", "split text by another pattern"},
        {"fast_tokenizer_files", "read another file"},
        {"auto_map", "run the folder's own code"},
    };
    for (int i = 0; i < COUNT_OF(keys); i++) {
        if (settings->only_names)
            json_object_del(settings->config, keys[i].key);
        const json_t *value = json_object_get(settings->config, keys[i].key);
        if (json_is_true(value) || json_array_size(value) > 0 || json_object_get(value, "AutoTokenizer"))
            return OLK_REFUSE(reader,
                              CONFIG_FILE " has %s, which makes transformers %s: remove that key if "
                                          "tokenizer.json alone is the model's tokenizer",
                              keys[i].key, keys[i].effect);
    }
    return true;
}

/* special_tokens_map.json supplies the names that the config lacks. Its lists count only if the config has no
 * added tokens. */
static bool merge_map(json_t *config, json_t *map, bool lists_tokens) {
    const char *key;
    json_t *value;
    json_object_foreach(map, key, value) {
        json_t *present = json_object_get(config, key);
        if (lists_tokens && json_is_array(value))
            continue;
        int result = 0;
        if (!present || json_is_null(present))
            result = json_object_set(config, key, value);
        else if (json_is_array(present) && json_is_array(value))
            result = json_array_extend(present, value);
        if (result != 0)
            return false;
    }
    return true;
}

static json_int_t id_of(const json_t *token) {
    return json_integer_value(json_object_get(token, "id"));
}

/* Inserts `token` in order of id, and takes ownership of it. The files are nearly sorted, so the search
 * starts at the end. */
static bool declare(olk_settings *settings, json_t *token, json_int_t id) {
    if (json_object_set_new(token, "id", json_integer(id)) != 0) {
        json_decref(token);
        return false;
    }
    size_t index = json_array_size(settings->declared);
    while (index > 0 && id_of(json_array_get(settings->declared, index - 1)) > id)
        index--;
    return json_array_insert_new(settings->declared, index, token) == 0;
}

static bool declare_from_config(olk_json_reader *reader, olk_settings *settings, json_t *tokens) {
    settings->declaring_file = CONFIG_FILE;
    const char *key;
    json_t *token;
    json_object_foreach(tokens, key, token) {
        char *end;
        json_int_t id = strtoll(key, &end, 10);
        if (end == key || *end || !json_is_object(token) || !olk_token_content(token))
            return OLK_MALFORMED(reader,
                                 "added_tokens_decoder in " CONFIG_FILE
                                 " must map ids to tokens, and \"%.40s\" does not",
                                 key);
        if (!declare(settings, json_copy(token), id))
            return false;
    }
    return true;
}

static bool declare_from_file(olk_json_reader *reader, olk_settings *settings, json_t *ids) {
    settings->declaring_file = ADDED_FILE;
    const char *content;
    json_t *id;
    json_object_foreach(ids, content, id) {
        if (!json_is_integer(id))
            return OLK_MALFORMED(reader, ADDED_FILE " gives \"%.100s\" no id", content);
        if (!declare(settings, json_pack("{ss}", "content", content), json_integer_value(id)))
            return false;
    }
    return true;
}

bool olk_settings_read(olk_json_reader *reader, olk_settings *settings) {
    const char *folder = settings->folder;
    if (!load_if_there(reader, folder, CONFIG_FILE, &settings->config) ||
        !refuse_other_tokenizers(reader, settings))
        return false;
    if (!settings->config)
        settings->config = json_object();
    settings->declared = json_array();
    json_t *listed = json_object_get(settings->config, "added_tokens_decoder"), *map = NULL, *ids = NULL;
    bool ok = settings->config && settings->declared;
    if (ok)
        ok =
            load_if_there(reader, folder, MAP_FILE, &map) && merge_map(settings->config, map, listed != NULL);
    if (ok && listed)
        ok = declare_from_config(reader, settings, listed);
    else if (ok)
        ok = load_if_there(reader, folder, ADDED_FILE, &ids) && declare_from_file(reader, settings, ids);
    json_decref(map);
    json_decref(ids);
    return ok;
}

void olk_settings_free(olk_settings *settings) {
    json_decref(settings->config);
    json_decref(settings->declared);
}

/* Adds a token to `named`, which maps contents to entries of "added_tokens", unless it is there. */
static bool name_token(json_t *named, json_t *token) {
    const char *content = olk_token_content(token);
    if (!content || json_object_get(named, content))
        return true;
    json_t *entry = json_is_object(token) ? json_copy(token) : json_pack("{ss}", "content", content);
    return json_object_set_new(named, content, entry) == 0 &&
           json_object_set_new(entry, "special", json_true()) == 0;
}

static bool name_tokens(json_t *named, json_t *tokens) {
    const char *role;
    json_t *token;
    json_object_foreach(tokens, role, token) {
        if (!name_token(named, token))
            return false;
    }
    for (size_t i = 0; i < json_array_size(tokens); i++)
        if (!name_token(named, json_array_get(tokens, i)))
            return false;
    return true;
}

/* The tokens that the config gives a role, in the order in which transformers would number new ones. */
static bool find_named_tokens(json_t *config, json_t *named) {
    static const char *const roles[] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                        "pad_token", "cls_token", "mask_token"};
    for (int i = 0; i < COUNT_OF(roles); i++)
        if (!name_token(named, json_object_get(config, roles[i])))
            return false;
    const char *key;
    json_t *value;
    json_object_foreach(config, key, value) {
        const char *ending = strrchr(key, '_');
        if (ending && strcmp(ending, "_token") == 0 && !name_token(named, value))
            return false;
    }
    return name_tokens(named, json_object_get(config, "additional_special_tokens")) &&
           name_tokens(named, json_object_get(config, "extra_special_tokens"));
}

static bool append_token(json_t *list, json_t *contents, json_t *token) {
    return json_array_append(list, token) == 0 &&
           json_object_set_new(contents, olk_token_content(token), json_true()) == 0;
}

static bool append_missing(const olk_settings *settings, json_t *list, json_t *named, json_t *contents) {
    bool ok = true, has_flags = strcmp(settings->declaring_file, CONFIG_FILE) == 0;
    size_t i;
    json_t *token;
    json_array_foreach(list, i, token) {
        if (olk_token_content(token))
            ok = ok && json_object_set_new(contents, olk_token_content(token), json_true()) == 0;
    }
    json_array_foreach(settings->declared, i, token) {
        json_t *with_role = json_object_get(named, olk_token_content(token));
        /* A later entry's flags replace an earlier one's. */
        if (has_flags)
            ok = ok && append_token(list, contents, token);
        else if (!json_object_get(contents, olk_token_content(token)))
            ok = ok && append_token(list, contents, with_role ? with_role : token);
    }
    const char *content;
    json_object_foreach(named, content, token) {
        if (!json_object_get(contents, content))
            ok = ok && append_token(list, contents, token);
    }
    return ok;
}

bool olk_settings_add_tokens(const olk_settings *settings, json_t *root) {
    json_t *list = json_object_get(root, "added_tokens");
    if (!list || json_is_null(list)) {
        list = json_array();
        if (json_object_set_new(root, "added_tokens", list) != 0)
            return false;
    }
    if (settings->only_names || !json_is_array(list)) /* olk_added_read refuses anything but a list. */
        return true;
    json_t *named = json_object(), *contents = json_object();
    bool ok = named && contents && find_named_tokens(settings->config, named) &&
              append_missing(settings, list, named, contents);
    json_decref(named);
    json_decref(contents);
    return ok;
}

static bool check_ids(olk_json_reader *reader, const olk_settings *settings, const olk_tokenizer *tokenizer) {
    size_t i;
    json_t *token;
    json_array_foreach(settings->declared, i, token) {
        const char *content = olk_token_content(token);
        int32_t id = olk_tokenizer_find(tokenizer, content);
        if (content[0] && id != id_of(token))
            return OLK_REFUSE(reader,
                              "%s gives \"%.100s\" the id %lld, but with this file it gets %d: make the two "
                              "agree, or copy both from the model again",
                              settings->declaring_file, content, id_of(token), id);
    }
    return true;
}

static bool has_prefix(const json_t *object, const char *key, const char *prefix) {
    const char *text = json_string_value(json_object_get(object, key));
    return text && olk_span_starts_with(olk_span_of(text), olk_span_of(prefix));
}

/* transformers applies add_prefix_space to a lone ByteLevel, and in Llama's class to SentencePiece's word
 * marker. */
static bool check_prefix_space(olk_json_reader *reader, const json_t *config, const json_t *root,
                               const olk_tokenizer *tokenizer) {
    const json_t *asked = json_object_get(config, "add_prefix_space");
    bool applies = has_prefix(json_object_get(root, "pre_tokenizer"), "type", "ByteLevel") ||
                   (has_prefix(config, "tokenizer_class", "Llama") && !tokenizer->spells_bytes);
    if (!applies || !json_is_boolean(asked) || json_is_true(asked) == olk_steps_prepend(tokenizer))
        return true;
    return OLK_REFUSE(reader,
                      "it puts %s space before a text, but add_prefix_space in " CONFIG_FILE
                      " is %s: make the two agree",
                      json_is_true(asked) ? "no" : "a", json_is_true(asked) ? "true" : "false");
}

bool olk_settings_check(olk_json_reader *reader, const olk_settings *settings, const json_t *root,
                        const olk_tokenizer *tokenizer) {
    if (settings->only_names)
        return true;
    return check_ids(reader, settings, tokenizer) &&
           check_prefix_space(reader, settings->config, root, tokenizer);
}
