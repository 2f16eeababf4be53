/* Finding a model's folder from what a user gives, which may be its entry in the hub's cache. There,
 * snapshots/ has a folder of links for each revision, and refs/main names one of them. */
#include <dirent.h>
#include <stdlib.h>
#include <string.h>

#include "models/hf/folder.h"
#include "oarlock/language_model.h"
#include "runtime/core/error.h"

#define SNAPSHOTS "snapshots"

static int is_visible(const struct dirent *entry) {
    return entry->d_name[0] != '.';
}

/* The snapshot that refs/main names, or NULL. */
static const char *main_snapshot(const char *cache, struct dirent *const *entries, int count) {
    char path[PATH_MAX], name[NAME_MAX + 1] = "";
    FILE *file = olk_folder_open(path, cache, "refs/main", NULL);
    if (!file)
        return NULL;
    bool named = fgets(name, sizeof name, file);
    fclose(file);
    name[strcspn(name, " \t\r\n")] = '\0';
    for (int i = 0; named && i < count; i++)
        if (strcmp(entries[i]->d_name, name) == 0)
            return entries[i]->d_name;
    return NULL;
}

/* If there are several snapshots, none is chosen. Even refs/main can change with a download, perhaps between
 * a run and its resumption. */
static olk_status choose_snapshot(const char *cache, const char *snapshots, struct dirent *const *entries,
                                  int count, char *folder, olk_error *error) {
    if (count == 1)
        return olk_folder_path(folder, snapshots, entries[0]->d_name, error);
    if (count == 0)
        return olk_error_set(error, OLK_ERROR_IO, "%s is empty: download the model again", snapshots);
    const char *of_main = main_snapshot(cache, entries, count);
    return olk_error_set(error, OLK_ERROR_ARGUMENT,
                         "%s holds %d revisions: give the folder of one, such as %s/%s%s", cache, count,
                         snapshots, of_main ? of_main : entries[0]->d_name,
                         of_main ? ", which is the main branch" : "");
}

static olk_status find_snapshot(const char *cache, char *folder, olk_error *error) {
    char snapshots[PATH_MAX];
    olk_status status = olk_folder_path(snapshots, cache, SNAPSHOTS, error);
    if (status != OLK_OK)
        return status;
    struct dirent **entries;
    int count = scandir(snapshots, &entries, is_visible, alphasort);
    if (count < 0)
        return olk_error_from_errno(error, "list", snapshots);
    status = choose_snapshot(cache, snapshots, entries, count, folder, error);
    for (int i = 0; i < count; i++)
        free(entries[i]);
    free(entries);
    return status;
}

olk_status olk_lm_find_folder(const char *given, char *folder, size_t capacity, olk_error *error) {
    if (!given || !folder)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "%s is NULL", given ? "folder" : "the given folder");
    char snapshot[PATH_MAX];
    bool is_cache = !olk_folder_has(given, OLK_CONFIG_FILE) && olk_folder_has(given, SNAPSHOTS);
    olk_status status = is_cache ? find_snapshot(given, snapshot, error) : OLK_OK;
    if (status == OLK_OK && (size_t)snprintf(folder, capacity, "%s", is_cache ? snapshot : given) >= capacity)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "the path of %.500s is longer than %zu bytes", given,
                             capacity);
    return status;
}
