/* Opens, reads and finds the files of a Hugging Face folder. */
#include "models/hf/folder.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "runtime/core/error.h"
#include "runtime/core/json.h"

enum {
    MAX_JSON_BYTES = 32 << 20
};

bool olk_matches_any(const char *name, const char *const *patterns) {
    for (; *patterns; patterns++)
        if (fnmatch(*patterns, name, 0) == 0)
            return true;
    return false;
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

static olk_status read_whole(FILE *file, const char *path, size_t limit, olk_file_content *content,
                             olk_error *error) {
    struct stat about;
    if (fstat(fileno(file), &about) != 0)
        return olk_error_from_errno(error, "examine", path);
    if ((size_t)about.st_size > limit)
        return olk_error_set(error, OLK_ERROR_PARSE, "%s has %lld bytes; the limit is %zu", path,
                             (long long)about.st_size, limit);
    content->bytes = calloc(about.st_size + 1, 1);
    if (!content->bytes)
        return olk_error_no_host_memory(error);
    content->size = fread(content->bytes, 1, about.st_size, file);
    return ferror(file) ? olk_error_from_errno(error, "read", path) : OLK_OK;
}

olk_status olk_folder_read(char *path, const char *folder, const char *name, size_t limit,
                           olk_file_content *content, olk_error *error) {
    *content = (olk_file_content){0};
    FILE *file = olk_folder_open(path, folder, name, error);
    if (!file)
        return OLK_ERROR_IO;
    olk_status status = read_whole(file, path, limit, content, error);
    fclose(file);
    return status;
}

json_t *olk_parse_json_object(olk_file_content content, const char *path, olk_error *error) {
    json_error_t problem;
    json_t *root = olk_json_parse(content.bytes, content.size, &problem);
    if (json_is_object(root))
        return root;
    if (root)
        olk_error_set(error, OLK_ERROR_PARSE, "%s holds a JSON list, where an object is needed", path);
    else
        olk_error_set(error, OLK_ERROR_PARSE, "%s is not JSON in UTF-8: line %d, column %d: %s", path,
                      problem.line, problem.column, problem.text);
    json_decref(root);
    return NULL;
}

json_t *olk_folder_read_json(char *path, const char *folder, const char *name, olk_error *error) {
    olk_file_content content;
    json_t *root = NULL;
    if (olk_folder_read(path, folder, name, MAX_JSON_BYTES, &content, error) == OLK_OK)
        root = olk_parse_json_object(content, path, error);
    free(content.bytes);
    return root;
}

bool olk_folder_find(const char *folder, const char *const *patterns, char *name) {
    struct dirent **entries;
    int count = scandir(folder, &entries, NULL, alphasort);
    bool found = false;
    for (int i = 0; i < count; i++) {
        if (!found && olk_matches_any(entries[i]->d_name, patterns)) {
            snprintf(name, NAME_MAX + 1, "%s", entries[i]->d_name);
            found = true;
        }
        free(entries[i]);
    }
    if (count >= 0)
        free(entries);
    return found;
}
