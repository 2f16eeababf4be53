/* The files of a Hugging Face folder. */
#ifndef OLK_MODELS_FOLDER_H
#define OLK_MODELS_FOLDER_H

#include <jansson.h>
#include <limits.h>
#include <stdio.h>

#include "oarlock/error.h"

#define OLK_CONFIG_FILE "config.json"
#define OLK_WEIGHTS_FILE "model.safetensors"
#define OLK_INDEX_FILE "model.safetensors.index.json"

/* The tokenizer's and generation's files, which travel with a model. */
enum {
    OLK_COMPANION_TOKENIZER = 0,
    OLK_COMPANION_COUNT = 10
};
extern const char *const olk_companion_files[OLK_COMPANION_COUNT];

/* Sets `path`, of PATH_MAX bytes, to <folder>/<name>. */
olk_status olk_folder_path(char *path, const char *folder, const char *name, olk_error *error);

/* Whether the folder has an entry of this name, be it a link that leads nowhere. */
bool olk_folder_has(const char *folder, const char *name);

/* Opens a regular file for reading, and sets `path` as above. The caller closes it; NULL on failure. */
FILE *olk_folder_open(char *path, const char *folder, const char *name, olk_error *error);

/* The same for a JSON object, which the caller releases. */
json_t *olk_folder_read_json(char *path, const char *folder, const char *name, olk_error *error);

/* For a folder with no weights: anything beside its config suggests that they should have been there. */
olk_status olk_folder_require_only_config(const char *folder, olk_error *error);

/* Whether a file is part of the model, so that an export over it supersedes it. */
bool olk_is_model_file(const char *name);

#endif
