/* Keeps the copies of a model's chat template the same. */
#include "models/hf/templates.h"

#include <string.h>

#include "models/hf/source.h"
#include "runtime/core/error.h"

#define TEMPLATE_KEY "chat_template"
#define NAMED_TEMPLATES OLK_TEMPLATES_FOLDER "/*"

/* A config has one template, or a list of named ones. */
static const char *default_in(const json_t *config) {
    const json_t *templates = json_object_get(config, TEMPLATE_KEY);
    for (size_t i = 0; i < json_array_size(templates); i++) {
        const json_t *entry = json_array_get(templates, i);
        const char *name = json_string_value(json_object_get(entry, "name"));
        if (name && strcmp(name, "default") == 0)
            return json_string_value(json_object_get(entry, "template"));
    }
    return json_string_value(templates);
}

/* Sets the template in a JSON sidecar that has one, or with NULL removes it. A file that is not JSON is left
 * for its reader to refuse. */
static olk_status replace_in(olk_sidecars *sidecars, const char *name, const char *jinja, olk_error *error) {
    json_t *object = olk_sidecars_read_json(sidecars, "", name, NULL);
    const json_t *old = json_object_get(object, TEMPLATE_KEY);
    olk_status status = OLK_OK;
    if (old && !(jinja && json_is_string(old) && strcmp(json_string_value(old), jinja) == 0)) {
        if (!jinja || json_object_set_new(object, TEMPLATE_KEY, json_string(jinja)) != 0)
            json_object_del(object, TEMPLATE_KEY);
        status = olk_sidecars_set_json(sidecars, name, object, error);
    }
    json_decref(object);
    return status;
}

/* Puts the default template wherever a reader may look for it. */
static olk_status update_copies(olk_sidecars *sidecars, const char *jinja, olk_error *error) {
    olk_sidecars_remove(sidecars, OLK_TEMPLATES_FOLDER "/default.jinja");
    bool has_named = olk_sidecars_find(sidecars, NAMED_TEMPLATES);
    olk_status status = replace_in(sidecars, OLK_JSON_TEMPLATE_FILE, jinja, error);
    if (status != OLK_OK || (!has_named && !olk_sidecars_find(sidecars, OLK_TEMPLATE_FILE)))
        return status;
    /* Beside named templates, transformers looks for the default only in its file, and the converter finds
     * them only if the config has none. */
    status = replace_in(sidecars, OLK_TOKENIZER_CONFIG_FILE, has_named ? NULL : jinja, error);
    if (status == OLK_OK && !olk_sidecars_find(sidecars, OLK_TEMPLATE_FILE))
        return olk_sidecars_set(sidecars, OLK_TEMPLATE_FILE, jinja, error);
    return status;
}

olk_status olk_templates_unify(olk_sidecars *sidecars, olk_error *error) {
    const olk_sidecar *file = olk_sidecars_find(sidecars, OLK_TEMPLATE_FILE);
    json_t *config = file ? NULL : olk_sidecars_read_json(sidecars, "", OLK_TOKENIZER_CONFIG_FILE, NULL);
    const char *jinja = file ? file->content.bytes : default_in(config);
    olk_status status = jinja ? update_copies(sidecars, jinja, error) : OLK_OK;
    json_decref(config);
    return status;
}

olk_status olk_lm_source_set_chat_template(olk_lm_source *source, const char *jinja, olk_error *error) {
    if (!source || !jinja)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "%s is NULL", source ? "jinja" : "source");
    /* The named templates, for tools and documents, write the format that this one replaces. */
    olk_sidecars_remove(&source->sidecars, NAMED_TEMPLATES);
    olk_status status = olk_sidecars_set(&source->sidecars, OLK_TEMPLATE_FILE, jinja, error);
    return status == OLK_OK ? olk_templates_unify(&source->sidecars, error) : status;
}
