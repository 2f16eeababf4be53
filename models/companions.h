/* The tokenizer's and generation's files, which travel with a model. */
#ifndef OLK_MODELS_COMPANIONS_H
#define OLK_MODELS_COMPANIONS_H

#include "models/folder.h"

#define OLK_TOKENIZER_FILE "tokenizer.json"
#define OLK_TEMPLATE_FILE "chat_template.jinja"
#define OLK_GENERATION_FILE "generation_config.json"
/* Where transformers keeps every chat template but the default. */
#define OLK_TEMPLATES_FOLDER "additional_chat_templates"

enum {
    OLK_MAX_COMPANIONS = 64
};

typedef struct olk_companion {
    char name[sizeof OLK_TEMPLATES_FOLDER + NAME_MAX + 1]; /* from the model's folder */
    FILE *file;
} olk_companion;

typedef struct olk_companions {
    olk_companion all[OLK_MAX_COMPANIONS];
    int count;
    bool has_templates_folder;
} olk_companions;

/* `companions` starts zeroed, and the caller closes it even after a failure. */
olk_status olk_companions_open(olk_companions *companions, const char *folder, olk_error *error);
void olk_companions_close(olk_companions *companions);

/* NULL if there is none of this name. */
FILE *olk_companions_find(const olk_companions *companions, const char *name);

/* Adds a companion that is only in memory, in place of any of that name. */
olk_status olk_companions_set(olk_companions *companions, const char *name, const char *text,
                              olk_error *error);

/* Deletes an entry of an open folder if it is part of a model, which an export over it supersedes. */
bool olk_remove_if_model_file(int folder, const char *name);

#endif
