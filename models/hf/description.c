/* Writes a model's config.json and sidecar files, and compares two sources' configs. */
#include "models/hf/description.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "io/fs/file.h"
#include "runtime/core/error.h"
#include "runtime/core/progress.h"
#include "runtime/fs/atomic_write.h"
#include "runtime/fs/folder.h"

static json_t *make_config(const olk_lm_description *description) {
    const olk_lm_source *source = description->source;
    const olk_lm_family *family = source->config.family;
    json_t *config = json_deep_copy(source->json);
    json_object_del(config, OLK_TRAINED_ON_BYTES_KEY);
    json_object_del(config, OLK_WEIGHTS_KEY);
    /* transformers' KV cache obeys these while it generates, even in a family with no sliding-window
     * attention. */
    if (!source->config.reads_sliding_window) {
        json_object_del(config, "sliding_window");
        json_object_del(config, "layer_types");
    }
    /* transformers renamed torch_dtype to dtype in 4.56. */
    json_t *changes = json_pack("{s:[s], s:s*, s:s*, s:o*}", "architectures", family->architecture, "dtype",
                                description->dtype, "torch_dtype", description->dtype,
                                OLK_TRAINED_ON_BYTES_KEY, description->trained_on_bytes ? json_true() : NULL);
    bool ok = json_object_update_new(config, changes) == 0;
    if (ok && source->config.uses_rope)
        ok = olk_rope_settings_write(&source->config.rope, config);
    if (ok)
        return config;
    json_decref(config);
    return NULL;
}

static olk_status write_file(const olk_lm_description *description, const char *folder, const char *name,
                             olk_file_content content, olk_error *error) {
    char path[PATH_MAX];
    olk_status status = olk_folder_path(path, folder, name, error);
    if (status != OLK_OK)
        return status;
    return olk_file_create_for(description->source->readers, path, content.bytes, (int64_t)content.size,
                               error);
}

static olk_status write_config(const olk_lm_description *description, const char *folder, olk_error *error) {
    json_t *config = make_config(description);
    char *text = json_dumps(config, JSON_INDENT(2) | JSON_SORT_KEYS);
    json_decref(config);
    if (!text)
        return olk_error_no_host_memory(error);
    olk_progress_report(description->progress);
    /* The file's last newline takes the place of the string's NUL. */
    olk_file_content content = {.bytes = text, .size = strlen(text) + 1};
    text[content.size - 1] = '\n';
    olk_status status = write_file(description, folder, OLK_CONFIG_FILE, content, error);
    free(text);
    return status;
}

/* A model of bytes leaves behind the files of a tokenizer that it never used. */
static bool is_wanted(const olk_lm_description *description, const char *name) {
    return !description->trained_on_bytes ||
           olk_sidecars_find(&description->source->sidecars, OLK_TOKENIZER_FILE) ||
           olk_matches_any(name, (const char *const[]){OLK_GENERATION_FILE, "*chat_template*", NULL});
}

olk_status olk_lm_description_write(const olk_lm_description *description, const char *folder,
                                    olk_error *error) {
    const olk_sidecars *sidecars = &description->source->sidecars;
    bool has_templates = olk_sidecars_find(sidecars, OLK_TEMPLATES_FOLDER "/*");
    char templates[PATH_MAX];
    olk_status status = olk_folder_path(templates, folder, OLK_TEMPLATES_FOLDER, error);
    if (status == OLK_OK)
        status = write_config(description, folder, error);
    if (status == OLK_OK && has_templates && mkdir(templates, 0777) != 0)
        status = olk_error_from_errno(error, "create", templates);
    for (int i = 0; i < sidecars->count && status == OLK_OK; i++) {
        olk_progress_report(description->progress);
        if (is_wanted(description, sidecars->all[i].name))
            status = write_file(description, folder, sidecars->all[i].name, sidecars->all[i].content, error);
    }
    return status == OLK_OK && has_templates ? olk_folder_sync(templates, error) : status;
}

olk_status olk_lm_source_write(const olk_lm_source *source, const char *folder, bool trained_on_bytes,
                               olk_progress progress, olk_error *error) {
    if (!source || !folder)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "%s is NULL", source ? "folder" : "source");
    olk_lm_description description = {
        .source = source,
        .trained_on_bytes = trained_on_bytes || (source->trained_on_bytes && !source->random_weights),
        .progress = progress};
    return olk_lm_description_write(&description, folder, error);
}

json_t *olk_lm_essential_config(const olk_lm_source *source) {
    json_t *config = make_config(&(olk_lm_description){source, .dtype = ""});
    json_object_del(config, "transformers_version");
    json_object_del(config, "_name_or_path");
    return config;
}

static olk_status compare_key(const char *key, const json_t *before, const json_t *now, olk_error *error) {
    json_t *values[] = {json_object_get(before, key), json_object_get(now, key)};
    /* Training sets the end token. */
    if (json_equal(values[0], values[1]) || strcmp(key, OLK_END_TOKENS_KEY) == 0)
        return OLK_OK;
    char *texts[2];
    for (int i = 0; i < 2; i++)
        texts[i] = json_dumps(values[i], JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    olk_error_set(error, OLK_ERROR_ARGUMENT, "the config's %.100s was %.300s, and is now %.300s", key,
                  texts[0] ? texts[0] : "unset", texts[1] ? texts[1] : "unset");
    free(texts[0]);
    free(texts[1]);
    return OLK_ERROR_ARGUMENT;
}

olk_status olk_lm_source_compare(const olk_lm_source *before, const olk_lm_source *now, olk_error *error) {
    if (!before || !now)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "a source is NULL");
    json_t *configs[] = {olk_lm_essential_config(before), olk_lm_essential_config(now)};
    olk_status status = configs[0] && configs[1] ? OLK_OK : olk_error_no_host_memory(error);
    for (int i = 0; i < 2; i++) {
        const char *key;
        json_t *value;
        json_object_foreach(configs[i], key, value) {
            if (status == OLK_OK)
                status = compare_key(key, configs[0], configs[1], error);
        }
    }
    json_decref(configs[0]);
    json_decref(configs[1]);
    return status;
}
