#include "io/chat/template.h"

#include <inttypes.h>
#include <jansson.h>
#include <string.h>

#include "io/fs/mapping.h"
#include "runtime/fs/folder.h"

#define JINJA_FILE "chat_template.jinja"
#define CONFIG_FILE "tokenizer_config.json"
#define MAX_FILE_BYTES (32 << 20)

/* Leaves `file` without a path if the folder has no entry of that name. */
static olk_status map_if_there(olk_mapping *file, const char *folder, const char *name, olk_error *error) {
    char path[PATH_MAX];
    if (olk_folder_path(path, folder, name, NULL) != OLK_OK || !olk_path_exists(path))
        return OLK_OK;
    olk_status status = olk_mapping_open(file, path, error);
    if (status == OLK_OK && file->size > MAX_FILE_BYTES)
        return olk_error_set(error, OLK_ERROR_PARSE, "%s has %" PRId64 " bytes; the limit is %d", path,
                             file->size, MAX_FILE_BYTES);
    return status;
}

/* A config has one template, or a list of named ones. */
static json_t *default_template(json_t *templates) {
    size_t i;
    json_t *entry;
    json_array_foreach(templates, i, entry) {
        const char *name = json_string_value(json_object_get(entry, "name"));
        if (name && strcmp(name, "default") == 0)
            return json_object_get(entry, "template");
    }
    return templates;
}

static olk_status recognise_in_config(const olk_mapping *file, olk_chat_variant *variant, const char **name,
                                      olk_error *error) {
    int bom_size = olk_mapping_bom_size(file, 0);
    json_error_t problem;
    /* model_max_length is often 10^30. */
    json_t *config = json_loadb(file->bytes ? (const char *)file->bytes + bom_size : "",
                                file->size - bom_size, JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, &problem);
    if (!config)
        return olk_error_set(error, OLK_ERROR_PARSE, "%s is not JSON in UTF-8: line %d, column %d: %s",
                             file->path, problem.line, problem.column, problem.text);
    json_t *template = default_template(json_object_get(config, "chat_template"));
    if (template && !json_is_null(template))
        *name = CONFIG_FILE;
    if (json_is_string(template))
        *variant = olk_chat_variant_of_template(json_string_value(template), json_string_length(template));
    json_decref(config);
    return OLK_OK;
}

olk_status olk_chat_recognise(const char *folder, olk_chat_variant *variant, const char **file,
                              olk_error *error) {
    *variant = (olk_chat_variant){0};
    *file = NULL;
    olk_mapping found = {0};
    olk_status status = map_if_there(&found, folder, JINJA_FILE, error);
    if (status == OLK_OK && found.path) {
        *file = JINJA_FILE;
        int bom_size = olk_mapping_bom_size(&found, 0);
        *variant = olk_chat_variant_of_template(found.bytes ? (const char *)found.bytes + bom_size : "",
                                                found.size - bom_size);
    } else if (status == OLK_OK) {
        status = map_if_there(&found, folder, CONFIG_FILE, error);
        if (status == OLK_OK && found.path)
            status = recognise_in_config(&found, variant, file, error);
    }
    olk_mapping_close(&found);
    return status;
}
