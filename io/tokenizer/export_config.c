/* Making the tokenizer_config.json of an exported model, with which every reader tokenizes as Oarlock does.
 * The model's own file may not achieve that: transformers 5 rebuilds the stages from tokenizer_class, and
 * transformers 4 and llama.cpp follow flags such as add_bos_token where transformers 5 follows
 * tokenizer.json. */
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#include "io/tokenizer/settings.h"

static json_t *list_added_tokens(const olk_tokenizer *tokenizer) {
    json_t *tokens = json_object();
    for (int32_t i = 0; i < tokenizer->added_count; i++) {
        const olk_added_token *token = &tokenizer->added[i];
        char id[16];
        snprintf(id, sizeof id, "%d", token->id);
        json_t *entry = json_pack("{ss sb sb sb sb sb}", "content", token->content, "lstrip", token->lstrip,
                                  "normalized", token->normalized, "rstrip", token->rstrip, "single_word",
                                  token->single_word, "special", token->special);
        if (json_object_set_new(tokens, id, entry) != 0) {
            json_decref(tokens);
            return NULL;
        }
    }
    return tokens;
}

static const char *added_content(const olk_tokenizer *tokenizer, int32_t id) {
    for (int32_t i = 0; i < tokenizer->added_count; i++)
        if (tokenizer->added[i].id == id)
            return tokenizer->added[i].content;
    return NULL;
}

/* special_tokens_map.json has objects where a config has strings. Their flags are in the added tokens. */
static bool reduce_to_names(json_t *config) {
    const char *key;
    json_t *value;
    json_object_foreach(config, key, value) {
        for (size_t i = 0; i < json_array_size(value); i++) {
            const char *content = olk_token_content(json_array_get(value, i));
            if (content && json_array_set_new(value, i, json_string(content)) != 0)
                return false;
        }
        const char *content = json_is_object(value) ? olk_token_content(value) : NULL;
        if (content && json_object_set_new(config, key, json_string(content)) != 0)
            return false;
    }
    return true;
}

static bool is_unknown(const json_t *name, const olk_tokenizer *tokenizer) {
    return json_string_length(name) > 0 && !olk_added_named(tokenizer, json_string_value(name));
}

static void drop_unknown_from(json_t *names, const olk_tokenizer *tokenizer) {
    const char *role;
    json_t *name;
    void *next;
    json_object_foreach_safe(names, next, role, name) {
        if (is_unknown(name, tokenizer))
            json_object_del(names, role);
    }
    for (size_t i = json_array_size(names); i-- > 0;)
        if (is_unknown(json_array_get(names, i), tokenizer))
            json_array_remove(names, i);
}

/* Readers add every token that the config names, which a tokenizer that was opened leniently has not done. */
static void drop_unknown_names(json_t *config, const olk_tokenizer *tokenizer) {
    const char *key;
    json_t *value;
    void *next;
    json_object_foreach_safe(config, next, key, value) {
        if (fnmatch("*_special_tokens", key, 0) == 0)
            drop_unknown_from(value, tokenizer);
        else if (fnmatch("*_token", key, 0) == 0 && is_unknown(value, tokenizer))
            json_object_del(config, key);
    }
}

/* Version 5 has renamed the list, and version 4 fails on the new name. */
static bool use_old_list_name(json_t *config) {
    json_t *tokens = json_object_get(config, "extra_special_tokens");
    if (!json_is_array(tokens))
        return true;
    if (json_object_set(config, "additional_special_tokens", tokens) != 0)
        return false;
    return json_object_del(config, "extra_special_tokens") == 0;
}

/* Adds what the original tokenizer_class would have supplied. */
static bool add_defaults(json_t *config, const olk_tokenizer *tokenizer) {
    const char *class = json_string_value(json_object_get(config, "tokenizer_class"));
    bool pads_left = class && strncmp(class, "Llama", strlen("Llama")) == 0;
    json_t *defaults =
        json_pack("{s[ss] ss* ss* ss*}", "model_input_names", "input_ids", "attention_mask", "padding_side",
                  pads_left ? "left" : NULL, "bos_token", added_content(tokenizer, tokenizer->info.bos),
                  "eos_token", added_content(tokenizer, tokenizer->info.end_of_text));
    return json_object_update_missing_new(config, defaults) == 0;
}

static bool rewrite_config(json_t *config, const olk_tokenizer *tokenizer) {
    if (!reduce_to_names(config) || !use_old_list_name(config))
        return false;
    drop_unknown_names(config, tokenizer);
    if (!add_defaults(config, tokenizer))
        return false;
    json_t *overrides = json_pack(
        "{ss sb sb sb so}", "tokenizer_class", "PreTrainedTokenizerFast", "add_bos_token",
        tokenizer->before.count > 0, "add_eos_token", tokenizer->after.count > 0, "add_prefix_space",
        olk_steps_prepend(tokenizer), "added_tokens_decoder", list_added_tokens(tokenizer));
    return json_object_update_new(config, overrides) == 0;
}

char *olk_export_config(const olk_settings *settings, const olk_tokenizer *tokenizer) {
    json_t *config = json_deep_copy(settings->config);
    char *text = NULL;
    if (config && rewrite_config(config, tokenizer))
        text = json_dumps(config, JSON_INDENT(2));
    json_decref(config);
    return text;
}
