#include "train/language_model/data_changes.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "runtime/fs/path.h"
#include "train/language_model/language_model.h"

#define HASHES_KEY "data_files"

enum {
    DIGITS = 8, /* enough to name a file, since the whole data's fingerprint decides */
    MAX_NAMES_SHOWN = 3
};

/* One hash after another, in the order of the run's files. */
static json_t *hashes_of(const train_run *run) {
    size_t count = run->config.data.count, done = 0;
    char *text = calloc(count * DIGITS + 1, 1);
    for (int index = 0; text && done < count; index++)
        if (!olk_dataset_is_held_out(run->lm->data, index))
            snprintf(text + DIGITS * done++, DIGITS + 1, "%08" PRIx32,
                     (uint32_t)olk_dataset_file_fingerprint(run->lm->data, index));
    json_t *hashes = json_string(text);
    free(text);
    return hashes;
}

json_t *data_changes_identity(const train_run *run) {
    return json_pack("{so}", HASHES_KEY, hashes_of(run));
}

typedef struct data_file {
    const char *name, *hash; /* the hash is NULL if none was recorded */
    int place;
    int partner; /* the place of the same file in the other list, or -1 */
} data_file;

typedef struct file_list {
    data_file *files;
    int count;
} file_list;

static file_list list_files(const json_t *names, const json_t *hashes) {
    size_t count = json_array_size(names);
    const char *text = json_string_length(hashes) == count * DIGITS ? json_string_value(hashes) : NULL;
    file_list list = {calloc(count + 1, sizeof *list.files), (int)count};
    for (size_t i = 0; list.files && i < count; i++) {
        const char *name = json_string_value(json_array_get(names, i));
        list.files[i] = (data_file){name ? name : "", text ? text + DIGITS * i : NULL, (int)i, -1};
    }
    return list;
}

typedef int file_order(const void *left, const void *right);

static int by_place(const void *left, const void *right) {
    return ((const data_file *)left)->place - ((const data_file *)right)->place;
}

static int by_name(const void *left, const void *right) {
    return strcmp(((const data_file *)left)->name, ((const data_file *)right)->name);
}

static int by_hash(const void *left, const void *right) {
    return memcmp(((const data_file *)left)->hash, ((const data_file *)right)->hash, DIGITS);
}

static int by_both(const void *left, const void *right) {
    int order = by_name(left, right);
    return order != 0 ? order : by_hash(left, right);
}

static void sort_both(file_list before, file_list now, file_order *order) {
    qsort(before.files, before.count, sizeof *before.files, order);
    qsort(now.files, now.count, sizeof *now.files, order);
}

/* Makes partners of the files that have none, and are equal in this order. */
static void pair_up(file_list before, file_list now, file_order *order) {
    sort_both(before, now, order);
    data_file *earlier = before.files, *later = now.files;
    while (earlier < before.files + before.count && later < now.files + now.count) {
        if (earlier->partner >= 0 || (later->partner < 0 && order(earlier, later) < 0)) {
            earlier++;
        } else if (later->partner >= 0 || order(earlier, later) > 0) {
            later++;
        } else {
            earlier->partner = later->place;
            later->partner = earlier->place;
            /* Earlier versions listed a file as often as it was named. */
            while (earlier + 1 < before.files + before.count && by_name(earlier, earlier + 1) == 0) {
                earlier++;
                earlier->partner = later->place;
            }
        }
    }
    sort_both(before, now, by_place);
}

typedef struct name_list {
    long_text names;
    int count;
} name_list;

/* The end of a long path says most. */
static const char *shortened(const char *name) {
    enum {
        LONGEST = 100
    };
    return strlen(name) > LONGEST ? name + strlen(name) - LONGEST : name;
}

static void add_name(name_list *list, const char *name) {
    if (list->count++ < MAX_NAMES_SHOWN)
        text_append(&list->names, "%s%s%s", list->count > 1 ? ", " : "", shortened(name) == name ? "" : "...",
                    shortened(name));
}

static void put_names(long_text *to, const char *heading, const name_list *list) {
    if (list->count > 0)
        text_append(to, "\n  %s: %s", heading, list->names.text);
    if (list->count > MAX_NAMES_SHOWN)
        text_append(to, " and %s more", format_count(list->count - MAX_NAMES_SHOWN).text);
}

static int put_unpaired(long_text *to, const char *heading, file_list list) {
    name_list unpaired = {0};
    for (int i = 0; i < list.count; i++)
        if (list.files[i].partner < 0)
            add_name(&unpaired, list.files[i].name);
    put_names(to, heading, &unpaired);
    return unpaired.count;
}

/* A renamed file is the likelier cause, among those that have moved. Returns false if none has. */
static bool put_order(long_text *to, file_list before, file_list now) {
    const data_file *moved = NULL;
    for (const data_file *file = now.files; file < now.files + now.count; file++)
        if (file->partner != file->place && (!moved || by_name(file, &before.files[file->partner]) != 0))
            moved = file;
    if (moved)
        text_append(to,
                    "\n  data has its files in another order: file %d, %s, is now file %d, %s. "
                    "Name or list them so that they come in the earlier order",
                    moved->partner + 1, shortened(before.files[moved->partner].name), moved->place + 1,
                    shortened(moved->name));
    return moved;
}

static bool is_newer(const char *name, const char *other) {
    struct stat a, b;
    if (stat(name, &a) != 0 || stat(other, &b) != 0)
        return false;
    return a.st_mtime != b.st_mtime ? a.st_mtime > b.st_mtime : a.st_mtim.tv_nsec > b.st_mtim.tv_nsec;
}

/* With no hashes in the checkpoint, only names and times can tell. */
static void put_changes(long_text *to, file_list before, file_list now, const char *folder) {
    bool has_hashes = before.files[0].hash && now.files[0].hash;
    if (has_hashes) {
        pair_up(before, now, by_both);
        pair_up(before, now, by_hash);
    }
    pair_up(before, now, by_name);
    name_list changed = {0};
    olk_path manifest = olk_path_in(folder, "manifest.json");
    for (const data_file *file = now.files; file < now.files + now.count; file++)
        if (file->partner >= 0 && (has_hashes ? by_hash(file, &before.files[file->partner]) != 0
                                              : is_newer(file->name, manifest.text)))
            add_name(&changed, file->name);
    put_names(to,
              has_hashes ? "data files with other tokens than before"
                         : "data files written since the checkpoint",
              &changed);
    int appeared = put_unpaired(to, "data files that are new", now);
    int gone = put_unpaired(to, "data files that are no longer read", before);
    if (changed.count + appeared + gone == 0 && !put_order(to, before, now)) {
        for (int i = 0; i < now.count; i++)
            add_name(&changed, now.files[i].name);
        put_names(to, "data has other tokens than before, in at least one of", &changed);
    }
    if (!has_hashes && appeared > 0 && gone > 0)
        text_append(to, "\n  files may be renamed or moved only if their tokens and their order stay");
}

void data_changes_describe(long_text *to, const json_t *state, const char *folder, const train_run *run) {
    json_t *settings = options_to_json(&run->config, option_is_in_checkpoints), *hashes = hashes_of(run);
    file_list before = list_files(json_object_get(json_object_get(state, "run"), "data"),
                                  json_object_get(state, HASHES_KEY));
    file_list now = list_files(json_object_get(settings, "data"), hashes);
    if (before.files && now.files && now.count > 0)
        put_changes(to, before, now, folder);
    else
        text_append(to, "\n  data has other tokens than before");
    free(now.files);
    free(before.files);
    json_decref(hashes);
    json_decref(settings);
}
