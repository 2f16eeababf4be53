#include "models/folder.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/error.h"

enum {
    MAX_JSON_BYTES = 32 << 20
};

bool olk_matches_any(const char *name, const char *const *patterns) {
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

typedef struct json_input {
    int descriptor;
    off_t offset;
    bool failed;
} json_input;

static size_t read_more(void *buffer, size_t capacity, void *context) {
    json_input *input = context;
    ssize_t bytes = pread(input->descriptor, buffer, capacity, input->offset);
    input->failed = bytes < 0;
    input->offset += bytes;
    return (size_t)bytes;
}

json_t *olk_read_json_object(FILE *file, const char *path, olk_error *error) {
    json_input input = {.descriptor = fileno(file)};
    struct stat about;
    if (fstat(input.descriptor, &about) == 0 && about.st_size > MAX_JSON_BYTES) {
        olk_error_set(error, OLK_ERROR_PARSE, "%s has %lld bytes; the limit is %d", path,
                      (long long)about.st_size, MAX_JSON_BYTES);
        return NULL;
    }
    unsigned char mark[3] = {0};
    if (read_more(mark, sizeof mark, &input) != sizeof mark || memcmp(mark, "\xef\xbb\xbf", sizeof mark) != 0)
        input.offset = 0;
    json_error_t problem;
    json_t *root = json_load_callback(read_more, &input, 0, &problem);
    if (json_is_object(root))
        return root;
    if (root)
        olk_error_set(error, OLK_ERROR_PARSE, "%s holds a JSON list, where an object is needed", path);
    else if (input.failed)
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
    json_t *root = olk_read_json_object(file, path, error);
    fclose(file);
    return root;
}

/* Leaves out the config, and what editors and file managers drop beside it. */
static int is_other_file(const struct dirent *entry) {
    static const char *const harmless[] = {
        ".",   "..",        OLK_CONFIG_FILE, "config.json~", ".config.json.sw?",
        "._*", ".DS_Store", "Thumbs.db",     "desktop.ini",  ".ipynb_checkpoints",
        NULL};
    return !olk_matches_any(entry->d_name, harmless);
}

static olk_status explain_missing_weights(const char *folder, struct dirent *const *entries, int count,
                                          olk_error *error) {
    static const char *const other_formats[] = {"pytorch_model*.bin*", "*.pt",      "*.pth",  "*.ckpt",
                                                "tf_model*.h5*",       "*.msgpack", "*.gguf", NULL};
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        if (olk_matches_any(name, other_formats))
            return olk_error_set(error, OLK_ERROR_UNSUPPORTED,
                                 "%s has its weights in %s, and only safetensors is read, never a pickle: "
                                 "load the model in transformers and call save_pretrained",
                                 folder, name);
        if (strcmp(name, OLK_CHECKPOINT_MARK) == 0)
            return olk_error_set(error, OLK_ERROR_ARGUMENT,
                                 "%s is a checkpoint: `oarlock export` makes a model of it", folder);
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
