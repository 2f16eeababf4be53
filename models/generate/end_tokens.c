/* The tokens at which a model stops generating. */
#include "models/hf/source.h"
#include "runtime/core/error.h"

static void add_end_token(const olk_config_reader *reader, int64_t id, olk_lm_end_tokens *ends) {
    if (id < 0 || olk_lm_is_end_token(ends, (int32_t)id))
        return;
    if (ends->count == OLK_LM_MAX_END_TOKENS)
        olk_config_refuse(reader, OLK_ERROR_UNSUPPORTED, "there are over %d end tokens",
                          OLK_LM_MAX_END_TOKENS);
    else
        ends->ids[ends->count++] = (int32_t)id;
}

static void read_end_tokens(const olk_config_reader *reader, int64_t default_id, olk_lm_end_tokens *ends) {
    const char *key = OLK_END_TOKENS_KEY;
    const json_t *value = json_object_get(reader->object, key);
    if (!value)
        add_end_token(reader, default_id, ends);
    if (!olk_config_has(reader, key))
        return;
    size_t count = json_is_array(value) ? json_array_size(value) : 1;
    for (size_t i = 0; i < count && reader->error->kind == OLK_OK; i++) {
        const json_t *id = json_is_array(value) ? json_array_get(value, i) : value;
        if (json_is_integer(id) && json_integer_value(id) <= INT32_MAX)
            add_end_token(reader, json_integer_value(id), ends);
        else
            olk_config_refuse_key(reader, OLK_ERROR_PARSE, key, "it must be an id, a list of ids, or null");
    }
}

olk_status olk_lm_source_end_tokens(const olk_lm_source *source, olk_lm_end_tokens *ends, olk_error *error) {
    if (!source || !ends)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "%s is NULL", source ? "ends" : "source");
    ends->count = 0;
    char path[PATH_MAX];
    olk_error problem = {.kind = OLK_OK};
    olk_config_reader reader = {source->json, path, &problem};
    olk_folder_path(path, source->folder, OLK_CONFIG_FILE, &problem);
    /* A family's default is a token of its tokenizer, which means nothing to a model of bytes. */
    read_end_tokens(&reader, source->trained_on_bytes ? -1 : source->config.default_end_id, ends);

    if (problem.kind == OLK_OK) {
        olk_folder_path(path, source->folder, OLK_GENERATION_FILE, &problem);
        reader.object =
            olk_sidecars_read_json(&source->sidecars, source->folder, OLK_GENERATION_FILE, &problem);
        read_end_tokens(&reader, -1, ends);
        json_decref(reader.object);
    }
    if (error && problem.kind != OLK_OK)
        *error = problem;
    return problem.kind;
}

bool olk_lm_is_end_token(const olk_lm_end_tokens *ends, int32_t token) {
    for (int i = 0; ends && i < ends->count; i++)
        if (ends->ids[i] == token)
            return true;
    return false;
}
