#include "models/companions.h"

#include <dirent.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "runtime/error.h"

static const char *const companion_patterns[] = {OLK_TOKENIZER_FILE,
                                                 "tokenizer_config.json",
                                                 "tokenizer.model",
                                                 "tokenizer.model.v[0-9]*",
                                                 "tekken.json",
                                                 "special_tokens_map.json",
                                                 "added_tokens.json",
                                                 "vocab.json",
                                                 "merges.txt",
                                                 OLK_TEMPLATE_FILE,
                                                 "chat_template.json",
                                                 OLK_GENERATION_FILE,
                                                 NULL};
static const char *const template_patterns[] = {"*.jinja", NULL};

static olk_status refuse_one_more(const char *owner, olk_error *error) {
    return olk_error_set(error, OLK_ERROR_UNSUPPORTED, "%s has over %d tokenizer files and chat templates",
                         owner, OLK_MAX_COMPANIONS);
}

static olk_status open_one(olk_companions *companions, const char *folder, const char *prefix,
                           const char *name, olk_error *error) {
    if (companions->count == OLK_MAX_COMPANIONS)
        return refuse_one_more(folder, error);
    olk_companion *companion = &companions->all[companions->count];
    snprintf(companion->name, sizeof companion->name, "%s%s", prefix, name);
    char path[PATH_MAX];
    companion->file = olk_folder_open(path, folder, companion->name, error);
    companions->count += companion->file != NULL;
    return companion->file ? OLK_OK : OLK_ERROR_IO;
}

/* `prefix` is empty, or a folder's name and a slash. */
static olk_status open_matches(olk_companions *companions, const char *folder, const char *prefix,
                               const char *const *patterns, olk_error *error) {
    char path[PATH_MAX];
    olk_status status = olk_folder_path(path, folder, prefix, error);
    if (status != OLK_OK)
        return status;
    DIR *listing = opendir(path);
    if (!listing)
        return olk_error_from_errno(error, "list", path);
    for (const struct dirent *entry; status == OLK_OK && (entry = readdir(listing));)
        if (olk_matches_any(entry->d_name, patterns))
            status = open_one(companions, folder, prefix, entry->d_name, error);
    closedir(listing);
    return status;
}

olk_status olk_companions_open(olk_companions *companions, const char *folder, olk_error *error) {
    olk_status status = open_matches(companions, folder, "", companion_patterns, error);
    companions->has_templates_folder = olk_folder_has(folder, OLK_TEMPLATES_FOLDER);
    if (status != OLK_OK || !companions->has_templates_folder)
        return status;
    return open_matches(companions, folder, OLK_TEMPLATES_FOLDER "/", template_patterns, error);
}

void olk_companions_close(olk_companions *companions) {
    for (int i = 0; i < companions->count; i++)
        fclose(companions->all[i].file);
}

/* The count, if there is none of this name. */
static int index_of(const olk_companions *companions, const char *name) {
    int index = 0;
    while (index < companions->count && strcmp(companions->all[index].name, name) != 0)
        index++;
    return index;
}

FILE *olk_companions_find(const olk_companions *companions, const char *name) {
    int index = index_of(companions, name);
    return index < companions->count ? companions->all[index].file : NULL;
}

olk_status olk_companions_set(olk_companions *companions, const char *name, const char *text,
                              olk_error *error) {
    int index = index_of(companions, name);
    if (index == OLK_MAX_COMPANIONS)
        return refuse_one_more("the model", error);
    int descriptor = memfd_create(name, MFD_CLOEXEC);
    FILE *file = descriptor >= 0 && dprintf(descriptor, "%s", text) >= 0 ? fdopen(descriptor, "rb") : NULL;
    if (!file) {
        olk_status status = olk_error_from_errno(error, "hold", name);
        if (descriptor >= 0)
            close(descriptor);
        return status;
    }
    olk_companion *companion = &companions->all[index];
    if (index < companions->count)
        fclose(companion->file);
    else
        companions->count++;
    companion->file = file;
    snprintf(companion->name, sizeof companion->name, "%s", name);
    return OLK_OK;
}

/* A link goes itself, and leaves what it leads to. A folder stays if it holds anything else. */
static bool remove_templates(int folder) {
    int inner = openat(folder, OLK_TEMPLATES_FOLDER, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (inner < 0)
        return unlinkat(folder, OLK_TEMPLATES_FOLDER, 0) == 0;
    DIR *listing = fdopendir(inner);
    if (!listing) {
        close(inner);
        return false;
    }
    for (const struct dirent *entry; (entry = readdir(listing));)
        if (olk_matches_any(entry->d_name, template_patterns))
            unlinkat(inner, entry->d_name, 0);
    closedir(listing);
    return unlinkat(folder, OLK_TEMPLATES_FOLDER, AT_REMOVEDIR) == 0;
}

bool olk_remove_if_model_file(int folder, const char *name) {
    static const char *const model_patterns[] = {OLK_CONFIG_FILE, OLK_WEIGHTS_FILE, OLK_INDEX_FILE,
                                                 "model-[0-9]*-of-[0-9]*.safetensors", NULL};
    if (strcmp(name, OLK_TEMPLATES_FOLDER) == 0)
        return remove_templates(folder);
    if (!olk_matches_any(name, model_patterns) && !olk_matches_any(name, companion_patterns))
        return false;
    unlinkat(folder, name, 0);
    return true;
}
