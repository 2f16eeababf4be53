/* Lists the files that make up a folder's model, in the order in which they are safe to move. */
#include "models/export/model_files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/core/error.h"

static const char *const weights_patterns[] = {OLK_WEIGHTS_FILE, OLK_INDEX_FILE,
                                               "model-[0-9]*-of-[0-9]*.safetensors", NULL};

/* transformers would load an adapter in place of the model. */
static bool is_model_file(const char *name) {
    static const char *const others[] = {OLK_CONFIG_FILE, OLK_TEMPLATES_FOLDER, "adapter_config.json", NULL};
    return strcmp(name, OLK_RECORD_FILE) == 0 || olk_matches_any(name, others) ||
           olk_matches_any(name, weights_patterns) || olk_matches_any(name, olk_sidecar_patterns);
}

static olk_status append(olk_model_files *files, const olk_model_file *file, olk_error *error) {
    olk_model_file *all = reallocarray(files->all, (size_t)files->count + 1, sizeof *all);
    if (!all)
        return olk_error_no_host_memory(error);
    files->all = all;
    all[files->count++] = *file;
    return OLK_OK;
}

/* `inner` is "", or the templates' folder and a slash. */
static olk_status list_inside(olk_model_files *files, const char *folder, const char *inner,
                              olk_error *error) {
    char path[PATH_MAX];
    olk_status status = olk_folder_path(path, folder, inner, error);
    DIR *listing = status == OLK_OK ? opendir(path) : NULL;
    if (!listing)
        return errno == ENOENT ? OLK_OK : olk_error_from_errno(error, "list", folder);
    for (const struct dirent *entry = readdir(listing); entry && status == OLK_OK; entry = readdir(listing)) {
        olk_model_file file = {.state = OLK_FILE_OURS};
        bool belongs =
            inner[0] ? olk_matches_any(entry->d_name, olk_template_patterns) : is_model_file(entry->d_name);
        if (!belongs || fstatat(dirfd(listing), entry->d_name, &file.about, AT_SYMLINK_NOFOLLOW) != 0)
            continue;
        snprintf(file.name, sizeof file.name, "%s%s", inner, entry->d_name);
        if (S_ISDIR(file.about.st_mode) && strcmp(file.name, OLK_TEMPLATES_FOLDER) == 0)
            status = list_inside(files, folder, OLK_TEMPLATES_FOLDER "/", error);
        else
            status = append(files, &file, error);
    }
    closedir(listing);
    return status;
}

static int weights_last(const void *first, const void *second) {
    const olk_model_file *a = first, *b = second;
    bool a_is_weights = olk_matches_any(a->name, weights_patterns);
    if (a_is_weights != olk_matches_any(b->name, weights_patterns))
        return a_is_weights ? 1 : -1;
    return strcmp(a->name, b->name);
}

olk_status olk_model_files_list(olk_model_files *files, const char *folder, olk_error *error) {
    *files = (olk_model_files){0};
    olk_status status = list_inside(files, folder, "", error);
    if (files->all)
        qsort(files->all, (size_t)files->count, sizeof *files->all, weights_last);
    return status;
}

void olk_model_files_free(olk_model_files *files) {
    free(files->all);
    *files = (olk_model_files){0};
}

const olk_model_file *olk_model_files_named(const olk_model_files *files, const char *name) {
    for (int i = 0; files && i < files->count; i++)
        if (strcmp(files->all[i].name, name) == 0)
            return &files->all[i];
    return NULL;
}

olk_readers olk_model_readers(const char *folder) {
    char path[PATH_MAX];
    olk_readers readers = {0};
    olk_readers_limit(&readers, folder);
    olk_model_files files;
    olk_model_files_list(&files, folder, NULL);
    for (int i = 0; i < files.count; i++)
        if (olk_folder_path(path, folder, files.all[i].name, NULL) == OLK_OK)
            olk_readers_limit(&readers, path);
    olk_model_files_free(&files);
    return readers;
}
