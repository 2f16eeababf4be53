/* The files of a Hugging Face folder. */
#ifndef OLK_MODELS_HF_FOLDER_H
#define OLK_MODELS_HF_FOLDER_H

#include <jansson.h>
#include <limits.h>
#include <stdio.h>

#include "runtime/fs/folder.h"

#define OLK_CHECKPOINT_MARK "manifest.xxh3"
#define OLK_CONFIG_FILE "config.json"
#define OLK_WEIGHTS_FILE "model.safetensors"
#define OLK_INDEX_FILE "model.safetensors.index.json"

/* `patterns` are the shell's, and end in NULL. */
bool olk_matches_any(const char *name, const char *const *patterns);

/* Opens a regular file for reading, and sets `path` as olk_folder_path does. The caller closes it; NULL on
 * failure. */
FILE *olk_folder_open(char *path, const char *folder, const char *name, olk_error *error);

typedef struct olk_file_content {
    char *bytes; /* with a NUL after them */
    size_t size;
} olk_file_content;

/* Reads a whole file of at most `limit` bytes, and sets `path` as above. The caller frees the bytes. */
olk_status olk_folder_read(char *path, const char *folder, const char *name, size_t limit,
                           olk_file_content *content, olk_error *error);

/* These return a JSON object that the caller releases, or NULL. The first sets `path`, and the second only
 * uses it in messages. */
json_t *olk_folder_read_json(char *path, const char *folder, const char *name, olk_error *error);
json_t *olk_parse_json_object(olk_file_content content, const char *path, olk_error *error);

/* Sets `name`, of NAME_MAX + 1 bytes, to the first entry that matches a pattern, if the folder has one. */
bool olk_folder_find(const char *folder, const char *const *patterns, char *name);

#endif
