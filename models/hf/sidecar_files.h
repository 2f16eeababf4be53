/* Sidecar files: those for the tokenizer, chat templates and generation, which travel with a model. They are
 * held in memory, so what is exported is what the run started with, whatever becomes of the folder. */
#ifndef OLK_MODELS_HF_SIDECAR_FILES_H
#define OLK_MODELS_HF_SIDECAR_FILES_H

#include "models/hf/folder.h"

#define OLK_TOKENIZER_FILE "tokenizer.json"
#define OLK_TOKENIZER_CONFIG_FILE "tokenizer_config.json"
#define OLK_SPECIAL_TOKENS_FILE "special_tokens_map.json"
#define OLK_ADDED_TOKENS_FILE "added_tokens.json"
#define OLK_TEMPLATE_FILE "chat_template.jinja"
#define OLK_JSON_TEMPLATE_FILE "chat_template.json"
#define OLK_GENERATION_FILE "generation_config.json"
/* Where transformers keeps every chat template but the default. */
#define OLK_TEMPLATES_FOLDER "additional_chat_templates"

enum {
    OLK_MAX_SIDECARS = 64
};

typedef struct olk_sidecar {
    char name[sizeof OLK_TEMPLATES_FOLDER + NAME_MAX + 1]; /* from the model's folder */
    olk_file_content content;                              /* text has no byte-order mark and no CRLF */
} olk_sidecar;

typedef struct olk_sidecars {
    olk_sidecar all[OLK_MAX_SIDECARS];
    int count;
} olk_sidecars;

/* The names that sidecars have in a model's folder, as patterns that end in NULL. */
extern const char *const olk_sidecar_patterns[];
/* The same in the templates' folder. */
extern const char *const olk_template_patterns[];

/* `sidecars` starts zeroed, and the caller closes it even after a failure. */
olk_status olk_sidecars_open(olk_sidecars *sidecars, const char *folder, olk_progress progress,
                             olk_error *error);
void olk_sidecars_close(olk_sidecars *sidecars);

/* The first whose name matches a shell's pattern, or NULL. */
const olk_sidecar *olk_sidecars_find(const olk_sidecars *sidecars, const char *pattern);
void olk_sidecars_remove(olk_sidecars *sidecars, const char *pattern);

/* The object in a sidecar, or an empty one if there is none of this name. The caller releases it; NULL on
 * failure. `folder` is for messages. */
json_t *olk_sidecars_read_json(const olk_sidecars *sidecars, const char *folder, const char *name,
                               olk_error *error);

/* Each adds a copy, in place of any sidecar of that name. */
olk_status olk_sidecars_set(olk_sidecars *sidecars, const char *name, const char *text, olk_error *error);
olk_status olk_sidecars_set_json(olk_sidecars *sidecars, const char *name, const json_t *object,
                                 olk_error *error);

#endif
