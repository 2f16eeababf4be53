/* Keeps a model's tokenizer, chat template and generation files in memory, where they can be edited. */
#include "models/hf/sidecar_files.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/core/error.h"
#include "runtime/core/progress.h"

enum {
    MAX_SIDECAR_BYTES = 128 << 20
};

const char *const olk_sidecar_patterns[] = {OLK_TOKENIZER_FILE,
                                            OLK_TOKENIZER_CONFIG_FILE,
                                            "tokenizer.model",
                                            "tokenizer.model.v[0-9]*",
                                            "tekken.json",
                                            OLK_SPECIAL_TOKENS_FILE,
                                            OLK_ADDED_TOKENS_FILE,
                                            "vocab.json",
                                            "merges.txt",
                                            OLK_TEMPLATE_FILE,
                                            OLK_JSON_TEMPLATE_FILE,
                                            OLK_GENERATION_FILE,
                                            NULL};
const char *const olk_template_patterns[] = {"*.jinja", NULL};

/* Python refuses JSON that starts with a byte-order mark, and would put a template's in every prompt. */
static void strip_bom_and_crlf(olk_file_content *text) {
    size_t size = 0;
    size_t start = strncmp(text->bytes, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    for (size_t i = start; i < text->size; i++)
        if (text->bytes[i] != '\r' || text->bytes[i + 1] != '\n')
            text->bytes[size++] = text->bytes[i];
    text->bytes[size] = '\0';
    text->size = size;
}

/* Adds or replaces a sidecar, and takes ownership of its content. */
static olk_status put(olk_sidecars *sidecars, const char *name, olk_file_content content, olk_error *error) {
    int index = 0;
    while (index < sidecars->count && strcmp(sidecars->all[index].name, name) != 0)
        index++;
    if (index == OLK_MAX_SIDECARS) {
        free(content.bytes);
        return olk_error_set(error, OLK_ERROR_UNSUPPORTED,
                             "the model has over %d tokenizer files and chat templates", OLK_MAX_SIDECARS);
    }
    olk_sidecar *sidecar = &sidecars->all[index];
    if (index < sidecars->count)
        free(sidecar->content.bytes);
    else
        sidecars->count++;
    snprintf(sidecar->name, sizeof sidecar->name, "%s", name);
    sidecar->content = content;
    return OLK_OK;
}

static olk_status read_one(olk_sidecars *sidecars, const char *folder, const char *prefix, const char *entry,
                           olk_error *error) {
    char path[PATH_MAX], name[sizeof sidecars->all->name];
    snprintf(name, sizeof name, "%s%s", prefix, entry);
    olk_file_content content;
    olk_status status = olk_folder_read(path, folder, name, MAX_SIDECAR_BYTES, &content, error);
    if (status != OLK_OK) {
        free(content.bytes);
        return status;
    }
    if (olk_matches_any(name, (const char *const[]){"*.json", "*.jinja", "*.txt", NULL}))
        strip_bom_and_crlf(&content);
    return put(sidecars, name, content, error);
}

/* `prefix` is empty, or a folder's name and a slash. */
static olk_status read_matches(olk_sidecars *sidecars, const char *folder, const char *prefix,
                               const char *const *patterns, olk_progress progress, olk_error *error) {
    char path[PATH_MAX];
    olk_status status = olk_folder_path(path, folder, prefix, error);
    if (status != OLK_OK)
        return status;
    DIR *listing = opendir(path);
    if (!listing)
        return olk_error_from_errno(error, "list", path);
    for (const struct dirent *entry = readdir(listing); entry && status == OLK_OK; entry = readdir(listing)) {
        if (olk_matches_any(entry->d_name, patterns)) {
            status = read_one(sidecars, folder, prefix, entry->d_name, error);
            olk_progress_report(progress);
        }
    }
    closedir(listing);
    return status;
}

olk_status olk_sidecars_open(olk_sidecars *sidecars, const char *folder, olk_progress progress,
                             olk_error *error) {
    olk_status status = read_matches(sidecars, folder, "", olk_sidecar_patterns, progress, error);
    if (status != OLK_OK || !olk_folder_has(folder, OLK_TEMPLATES_FOLDER))
        return status;
    return read_matches(sidecars, folder, OLK_TEMPLATES_FOLDER "/", olk_template_patterns, progress, error);
}

void olk_sidecars_close(olk_sidecars *sidecars) {
    olk_sidecars_remove(sidecars, "*");
}

const olk_sidecar *olk_sidecars_find(const olk_sidecars *sidecars, const char *pattern) {
    for (int i = 0; i < sidecars->count; i++)
        if (fnmatch(pattern, sidecars->all[i].name, 0) == 0)
            return &sidecars->all[i];
    return NULL;
}

void olk_sidecars_remove(olk_sidecars *sidecars, const char *pattern) {
    int kept = 0;
    for (int i = 0; i < sidecars->count; i++) {
        if (fnmatch(pattern, sidecars->all[i].name, 0) == 0)
            free(sidecars->all[i].content.bytes);
        else
            sidecars->all[kept++] = sidecars->all[i];
    }
    sidecars->count = kept;
}

json_t *olk_sidecars_read_json(const olk_sidecars *sidecars, const char *folder, const char *name,
                               olk_error *error) {
    const olk_sidecar *found = olk_sidecars_find(sidecars, name);
    char path[PATH_MAX], empty[] = "{}";
    if (olk_folder_path(path, folder, name, error) != OLK_OK)
        return NULL;
    return olk_parse_json_object(found ? found->content : (olk_file_content){empty, strlen(empty)}, path,
                                 error);
}

static olk_status put_text(olk_sidecars *sidecars, const char *name, const char *text, const char *ending,
                           olk_error *error) {
    char *copy;
    int size = text ? asprintf(&copy, "%s%s", text, ending) : -1;
    if (size < 0)
        return olk_error_no_host_memory(error);
    return put(sidecars, name, (olk_file_content){copy, size}, error);
}

olk_status olk_sidecars_set(olk_sidecars *sidecars, const char *name, const char *text, olk_error *error) {
    return put_text(sidecars, name, text, "", error);
}

olk_status olk_sidecars_set_json(olk_sidecars *sidecars, const char *name, const json_t *object,
                                 olk_error *error) {
    char *text = json_dumps(object, JSON_INDENT(2) | JSON_REAL_PRECISION(15));
    olk_status status = put_text(sidecars, name, text, "\n", error);
    free(text);
    return status;
}
