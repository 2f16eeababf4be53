/* Writing how a model was taught to read and to end text into the files where its readers look. transformers
 * stops at the eos_token_id of generation_config.json, or without that file of config.json. llama.cpp's
 * converter takes the eos_token of tokenizer_config.json, or else config.json's id if that is not a list. */
#include "models/hf/source.h"
#include "models/hf/templates.h"
#include "runtime/core/error.h"
#include "runtime/core/sized.h"

#define END_NAME_KEY "eos_token"

static bool is_special(const olk_tokenizer *tokenizer, int32_t id) {
    return tokenizer &&
           olk_decode(tokenizer, &id, 1, OLK_DECODE_SKIP_SPECIAL | OLK_DECODE_CONTINUES, NULL, 0) == 0;
}

static void add_end(olk_lm_end_tokens *ends, int32_t id, const olk_lm_source *source) {
    if (id >= 0 && id < source->config.vocabulary && !olk_lm_is_end_token(ends, id) &&
        ends->count < OLK_LM_MAX_END_TOKENS)
        ends->ids[ends->count++] = id;
}

/* A config that lacks the taught token may be for another tokenizer, and name an ordinary one, such
 * as "#". */
static olk_status choose_ends(const olk_lm_source *source, const olk_lm_text_format *format,
                              olk_lm_end_tokens *ends, olk_error *error) {
    olk_lm_end_tokens old = {0};
    olk_status status = olk_lm_source_end_tokens(source, &old, error);
    add_end(ends, format->end_of_text, source);
    add_end(ends, format->end_of_turn, source);
    if (ends->count == 0)
        return status;
    bool trusted = olk_lm_is_end_token(&old, ends->ids[0]);
    for (int i = 0; i < old.count; i++)
        if (trusted || is_special(format->tokenizer, old.ids[i]))
            add_end(ends, old.ids[i], source);
    return status;
}

static json_t *ends_to_json(const olk_lm_end_tokens *ends) {
    if (ends->count == 1)
        return json_integer(ends->ids[0]);
    json_t *list = json_array();
    for (int i = 0; i < ends->count; i++) {
        if (json_array_append_new(list, json_integer(ends->ids[i])) != 0) {
            json_decref(list);
            return NULL;
        }
    }
    return list;
}

/* For transformers, a new generation_config.json takes the place of config.json, so it starts with the
 * config's other ids. */
static bool inherit_ids(json_t *generation, const olk_lm_source *source) {
    if (olk_sidecars_find(&source->sidecars, OLK_GENERATION_FILE))
        return true;
    json_t *ids = json_pack("{sO* sO*}", "bos_token_id", json_object_get(source->json, "bos_token_id"),
                            "pad_token_id", json_object_get(source->json, "pad_token_id"));
    return json_object_update_new(generation, ids) == 0;
}

static olk_status set_ends(olk_lm_source *source, const olk_lm_end_tokens *ends, const char *stop_text,
                           olk_error *error) {
    olk_sidecars *sidecars = &source->sidecars;
    json_t *generation = olk_sidecars_read_json(sidecars, source->folder, OLK_GENERATION_FILE, error);
    if (!generation)
        return OLK_ERROR_PARSE;
    bool ok = inherit_ids(generation, source);
    if (ok && ends->count > 0)
        ok = json_object_set_new(generation, OLK_END_TOKENS_KEY, ends_to_json(ends)) == 0;
    if (ok && ends->count > 0)
        ok = json_object_set_new(source->json, OLK_END_TOKENS_KEY, ends_to_json(ends)) == 0;
    if (ok && stop_text)
        ok = json_object_set_new(generation, "stop_strings", json_pack("[s]", stop_text)) == 0;
    olk_status status = ok ? olk_sidecars_set_json(sidecars, OLK_GENERATION_FILE, generation, error)
                           : olk_error_no_host_memory(error);
    json_decref(generation);
    return status;
}

/* Makes special_tokens_map.json, if there is one, name the config's tokens and no others. */
static olk_status update_map(olk_lm_source *source, const json_t *config, olk_error *error) {
    json_t *map = olk_sidecars_read_json(&source->sidecars, source->folder, OLK_SPECIAL_TOKENS_FILE, NULL);
    bool has_names = json_object_size(map) > 0, ok = true;
    const char *role;
    json_t *token;
    void *next;
    json_object_foreach_safe(map, next, role, token) {
        json_t *name = json_object_get(config, role);
        if (!name)
            json_object_del(map, role);
        else if (!json_equal(json_object_get(token, "content"), name))
            ok = ok && json_object_set(map, role, name) == 0;
    }
    olk_status status = ok ? OLK_OK : olk_error_no_host_memory(error);
    if (ok && has_names)
        status = olk_sidecars_set_json(&source->sidecars, OLK_SPECIAL_TOKENS_FILE, map, error);
    json_decref(map);
    return status;
}

static olk_status set_tokenizer_files(olk_lm_source *source, const olk_tokenizer *tokenizer, int32_t end_id,
                                      olk_error *error) {
    olk_sidecars *sidecars = &source->sidecars;
    olk_tokenizer_info info = OLK_TOKENIZER_INFO_INIT;
    olk_tokenizer_describe(tokenizer, &info);
    json_t *config = json_loads(info.config, 0, NULL);
    if (!config)
        return olk_error_no_host_memory(error);
    char id[16];
    snprintf(id, sizeof id, "%d", end_id);
    json_t *end =
        json_object_get(json_object_get(json_object_get(config, "added_tokens_decoder"), id), "content");
    olk_status status = OLK_OK;
    if (end && json_object_set(config, END_NAME_KEY, end) != 0)
        status = olk_error_no_host_memory(error);
    if (status == OLK_OK)
        status = olk_sidecars_set_json(sidecars, OLK_TOKENIZER_CONFIG_FILE, config, error);
    if (status == OLK_OK)
        status = update_map(source, config, error);
    json_decref(config);
    /* The tokenizer's config has the folder's template, which may since have been replaced. */
    return status == OLK_OK ? olk_templates_unify(sidecars, error) : status;
}

olk_status olk_lm_source_set_text_format(olk_lm_source *source, const olk_lm_text_format *format,
                                         olk_error *error) {
    olk_lm_text_format ours = OLK_LM_TEXT_FORMAT_INIT;
    if (!source || !format)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "%s is NULL", source ? "format" : "source");
    olk_lm_end_tokens ends = {0};
    olk_status status = olk_sized_read(&ours, format, error);
    if (status == OLK_OK && (ours.end_of_text >= 0 || ours.end_of_turn >= 0))
        status = choose_ends(source, &ours, &ends, error);
    if (status == OLK_OK && (ends.count > 0 || ours.stop_text))
        status = set_ends(source, &ends, ours.stop_text, error);
    if (status == OLK_OK && ours.tokenizer)
        status = set_tokenizer_files(source, ours.tokenizer, ends.count > 0 ? ends.ids[0] : -1, error);
    return status;
}
