/* The files of a Hugging Face folder. */
#ifndef OLK_MODELS_FOLDER_H
#define OLK_MODELS_FOLDER_H

#include <jansson.h>
#include <limits.h>
#include <stdio.h>

#include "oarlock/error.h"

#define OLK_CHECKPOINT_MARK "manifest.xxh3"
#define OLK_CONFIG_FILE "config.json"
#define OLK_WEIGHTS_FILE "model.safetensors"
#define OLK_INDEX_FILE "model.safetensors.index.json"

/* `patterns` are the shell's, and end in NULL. */
bool olk_matches_any(const char *name, const char *const *patterns);

/* Sets `path`, of PATH_MAX bytes, to <folder>/<name>. */
olk_status olk_folder_path(char *path, const char *folder, const char *name, olk_error *error);

/* Whether the folder has an entry of this name, be it a link that leads nowhere. */
bool olk_folder_has(const char *folder, const char *name);

/* Opens a regular file for reading, and sets `path` as above. The caller closes it; NULL on failure. */
FILE *olk_folder_open(char *path, const char *folder, const char *name, olk_error *error);

/* The same for a JSON object, which the caller releases. */
json_t *olk_folder_read_json(char *path, const char *folder, const char *name, olk_error *error);

/* The same from the start of an open file, whose position is left alone. `path` is for messages. */
json_t *olk_read_json_object(FILE *file, const char *path, olk_error *error);

/* For a folder with no weights: anything beside its config suggests that they should have been there. */
olk_status olk_folder_require_only_config(const char *folder, olk_error *error);

#endif
