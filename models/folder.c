#include "models/folder.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "runtime/error.h"

enum {
    MAX_JSON_BYTES = 32 << 20
};

const char *const olk_companion_files[OLK_COMPANION_COUNT] = {
    [OLK_COMPANION_TOKENIZER] = "tokenizer.json",
    "tokenizer_config.json",
    "tokenizer.model",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.json",
    "merges.txt",
    "chat_template.jinja",
    "chat_template.json",
    "generation_config.json",
};

static bool matches_any(const char *name, const char *const *patterns) {
    for (; *patterns; patterns++)
        if (fnmatch(*patterns, name, 0) == 0)
            return true;
    return false;
}

olk_status olk_folder_path(char *path, const char *folder, const char *name, olk_error *error) {
    size_t length = strlen(folder);
    const char *separator = length > 0 && folder[length - 1] == '/' ? "" : "/";
    if (snprintf(path, PATH_MAX, "%s%s%s", folder, separator, name) < PATH_MAX)
        return OLK_OK;
    errno = ENAMETOOLONG;
    return olk_error_from_errno(error, "use", path);
}

bool olk_folder_has(const char *folder, const char *name) {
    char path[PATH_MAX];
    struct stat about;
    return olk_folder_path(path, folder, name, NULL) == OLK_OK && lstat(path, &about) == 0;
}

FILE *olk_folder_open(char *path, const char *folder, const char *name, olk_error *error) {
    if (olk_folder_path(path, folder, name, error) != OLK_OK)
        return NULL;
    struct stat about;
    if (stat(path, &about) == 0 && !S_ISREG(about.st_mode)) {
        olk_error_set(error, OLK_ERROR_IO, "%s is not a regular file", path);
        return NULL;
    }
    FILE *file = fopen(path, "rbe");
    if (!file) {
        bool absent = errno == ENOENT;
        olk_error_from_errno(error, "open", path);
        if (absent && olk_folder_has(folder, name))
            olk_error_set(
                error, OLK_ERROR_IO,
                "%s is a link to a file that is not there: download the model again, or copy it with "
                "`cp -L`",
                path);
    }
    return file;
}

static json_t *parse_object(FILE *file, const char *path, olk_error *error) {
    struct stat about;
    if (fstat(fileno(file), &about) == 0 && about.st_size > MAX_JSON_BYTES) {
        olk_error_set(error, OLK_ERROR_PARSE, "%s has %lld bytes; the limit is %d", path,
                      (long long)about.st_size, MAX_JSON_BYTES);
        return NULL;
    }
    unsigned char mark[3] = {0};
    if (fread(mark, 1, sizeof mark, file) != sizeof mark || memcmp(mark, "\xef\xbb\xbf", sizeof mark) != 0)
        rewind(file);
    json_error_t problem;
    json_t *root = json_loadf(file, 0, &problem);
    if (json_is_object(root))
        return root;
    if (root)
        olk_error_set(error, OLK_ERROR_PARSE, "%s holds a JSON list, where an object is needed", path);
    else if (ferror(file))
        olk_error_from_errno(error, "read", path);
    else
        olk_error_set(error, OLK_ERROR_PARSE, "%s is not JSON in UTF-8: line %d, column %d: %s", path,
                      problem.line, problem.column, problem.text);
    json_decref(root);
    return NULL;
}

json_t *olk_folder_read_json(char *path, const char *folder, const char *name, olk_error *error) {
    FILE *file = olk_folder_open(path, folder, name, error);
    if (!file)
        return NULL;
    json_t *root = parse_object(file, path, error);
    fclose(file);
    return root;
}

/* Leaves out the config, and what editors and file managers drop beside it. */
static int is_other_file(const struct dirent *entry) {
    static const char *const harmless[] = {
        ".",   "..",        OLK_CONFIG_FILE, "config.json~", ".config.json.sw?",
        "._*", ".DS_Store", "Thumbs.db",     "desktop.ini",  ".ipynb_checkpoints",
        NULL};
    return !matches_any(entry->d_name, harmless);
}

static olk_status explain_missing_weights(const char *folder, struct dirent *const *entries, int count,
                                          olk_error *error) {
    static const char *const other_formats[] = {"pytorch_model*.bin*", "*.pt",      "*.pth",  "*.ckpt",
                                                "tf_model*.h5*",       "*.msgpack", "*.gguf", NULL};
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        if (matches_any(name, other_formats))
            return olk_error_set(error, OLK_ERROR_UNSUPPORTED,
                                 "%s has its weights in %s, and only safetensors is read, never a pickle: "
                                 "load the model in transformers and call save_pretrained",
                                 folder, name);
        if (fnmatch("*.safetensors*", name, 0) == 0)
            return olk_error_set(error, OLK_ERROR_IO,
                                 "%s has %s, but neither " OLK_WEIGHTS_FILE " nor " OLK_INDEX_FILE
                                 ": download the whole model again",
                                 folder, name);
    }
    return olk_error_set(error, OLK_ERROR_IO,
                         "%s has no " OLK_WEIGHTS_FILE ", yet has %s beside its config, as a broken download "
                         "would: download the model again, or give --from-scratch for random weights",
                         folder, entries[count - 1]->d_name);
}

olk_status olk_folder_require_only_config(const char *folder, olk_error *error) {
    struct dirent **entries;
    int count = scandir(folder, &entries, is_other_file, alphasort);
    if (count < 0)
        return olk_error_from_errno(error, "list", folder);
    olk_status status = count > 0 ? explain_missing_weights(folder, entries, count, error) : OLK_OK;
    for (int i = 0; i < count; i++)
        free(entries[i]);
    free(entries);
    return status;
}

bool olk_is_model_file(const char *name) {
    static const char *const patterns[] = {OLK_CONFIG_FILE, OLK_WEIGHTS_FILE, OLK_INDEX_FILE,
                                           "model-[0-9]*-of-[0-9]*.safetensors", NULL};
    for (int i = 0; i < OLK_COMPANION_COUNT; i++)
        if (strcmp(name, olk_companion_files[i]) == 0)
            return true;
    return matches_any(name, patterns);
}
