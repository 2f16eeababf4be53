#include "train/language_model/files/file_search.h"

#include <errno.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/core/error.h"
#include "runtime/fs/path.h"
#include "train/events.h"
#include "train/language_model/files/logs.h"

enum {
    MAX_NAMES_SHOWN = 3
};

static const char *const why_skipped[SKIP_REASONS] = {
    [SKIP_HIDDEN] = "hidden, which only a pattern that spells the dot matches",
    [SKIP_BROKEN_LINK] = "a link that leads nowhere",
    [SKIP_OWN] = "a run's own output",
    [SKIP_LOG] = "a log or a trace of Oarlock's",
    [SKIP_REPEATED] = "the same file as an earlier one, which is read once",
    [SKIP_HELD_OUT] = "validation data, and so left out of training"};

/* The first innermost list in braces, as in {c,h}, or NULL. */
static const char *find_choices(const char *word) {
    for (const char *open = word; (open = strchr(open, '{')); open++) {
        size_t length = strcspn(open + 1, "{}");
        if (open[length + 1] == '}' && memchr(open + 1, ',', length))
            return open;
    }
    return NULL;
}

bool is_pattern(const char *word) {
    struct stat about;
    return (strpbrk(word, "*?[") || find_choices(word)) && lstat(word, &about) != 0;
}

/* The root or the home folder that a pattern starts from, or "". Returns the rest of the pattern. */
static const char *find_start(const char *pattern, olk_path *folder) {
    int length = (int)strcspn(pattern, "/");
    snprintf(folder->text, sizeof folder->text, "%.*s", length, pattern);
    glob_t home = {0};
    bool is_home = pattern[0] == '~' && pattern[length] && !strpbrk(folder->text, "*?[") &&
                   glob(folder->text, GLOB_TILDE_CHECK, NULL, &home) == 0;
    if (is_home || length == 0) {
        *folder = olk_path_in(is_home ? home.gl_pathv[0] : "", "%s", "");
        pattern += length + strspn(pattern + length, "/");
    } else {
        folder->text[0] = '\0';
    }
    globfree(&home);
    return pattern;
}

/* One of several names may come from a shell's own pattern. */
static olk_status add_name(file_search *search, const char *name, path_list *found, olk_error *error) {
    if (own_files_include(&search->own, name))
        return path_list_add(&search->skipped[SKIP_OWN], name, error);
    return path_list_add(search->words.count > 1 && is_log(name) ? &search->skipped[SKIP_LOG] : found, name,
                         error);
}

/* Braces stand for themselves if names have them. */
static olk_status add_matches(file_search *search, const char *word, path_list *found, olk_error *error) {
    if (!is_pattern(word))
        return add_name(search, word, found, error);
    const char *open = find_choices(word);
    int before = found->count;
    olk_path folder;
    const char *pattern = find_start(word, &folder);
    olk_status status = pattern_match(search, folder.text, pattern, found, error);
    if (!open || found->count > before)
        return status;
    const char *close = strchr(open, '}');
    for (const char *choice = open + 1; choice <= close && status == OLK_OK;
         choice += strcspn(choice, ",}") + 1) {
        olk_path one;
        snprintf(one.text, sizeof one.text, "%.*s%.*s%s", (int)(open - word), word,
                 (int)strcspn(choice, ",}"), choice, close + 1);
        status = add_matches(search, one.text, found, error);
    }
    pattern_sort(found, before);
    return status;
}

static olk_status add_word(file_search *search, const char *word, path_list *found, olk_error *error) {
    int before = found->count, hidden_before = search->skipped[SKIP_HIDDEN].count;
    int logs_before = search->skipped[SKIP_LOG].count;
    olk_status status = add_matches(search, word, found, error);
    if (status != OLK_OK || found->count > before || !is_pattern(word))
        return status;
    return olk_error_set(error, OLK_ERROR_IO, "%s: no file matches '%s'%s%s", search->option.text, word,
                         search->skipped[SKIP_LOG].count > logs_before ? " but Oarlock's own logs" : "",
                         search->skipped[SKIP_HIDDEN].count > hidden_before ? ", unless it is a hidden one"
                                                                            : "");
}

typedef struct found_path {
    dev_t device;
    ino_t inode;
    int index;
    bool is_folder, is_repeated;
} found_path;

static int by_file(const void *left, const void *right) {
    const found_path *a = left, *b = right;
    if (a->device != b->device)
        return a->device < b->device ? -1 : 1;
    return (a->inode > b->inode) - (a->inode < b->inode);
}

static int by_index(const void *left, const void *right) {
    return ((const found_path *)left)->index - ((const found_path *)right)->index;
}

static int by_file_then_index(const void *left, const void *right) {
    int order = by_file(left, right);
    return order != 0 ? order : by_index(left, right);
}

static olk_status examine(const file_search *search, const char *name, found_path *found, olk_error *error) {
    struct stat about;
    if (search->progress.report)
        search->progress.report(search->progress.context);
    if (stat(name, &about) == 0) {
        *found = (found_path){about.st_dev, about.st_ino, found->index, .is_folder = S_ISDIR(about.st_mode)};
        return OLK_OK;
    }
    if (errno == ENOENT && lstat(name, &about) == 0)
        return olk_error_set(error, OLK_ERROR_IO, "%s: %s is a link that leads nowhere: mend or remove it",
                             search->option.text, name);
    return olk_error_from_errno(error, "open", name);
}

/* A folder among the matches, as a shell's own ** gives them, loses nothing if all its files are there too.
 */
static olk_status require_all_files_of(const file_search *search, const char *folder,
                                       const found_path *sorted, int count, olk_error *error) {
    file_search inside = {.option = search->option, .own = search->own, .progress = search->progress};
    path_list files = {0};
    olk_path start = olk_path_in(folder, "%s", "");
    if (folder[strlen(folder) - 1] == '/')
        start.text[strlen(start.text) - 1] = '\0';
    olk_status status = pattern_match(&inside, start.text, "**", &files, error);
    for (int i = 0; i < files.count && status == OLK_OK; i++) {
        found_path file = {0};
        status = examine(search, files.paths[i], &file, error);
        if (status == OLK_OK && !bsearch(&file, sorted, count, sizeof file, by_file))
            status = olk_error_set(
                error, OLK_ERROR_IO,
                "%s: %.300s is a folder, and %.300s in it would not be read. Give '%.300s**' for all "
                "of its files, or a pattern that does not match it",
                search->option.text, folder, files.paths[i], start.text);
    }
    path_list_free(&files);
    file_search_free(&inside);
    return status;
}

/* Fills `found`, which has an entry for each of the paths. */
static olk_status examine_all(const file_search *search, const path_list *paths, found_path *found,
                              olk_error *error) {
    olk_status status = OLK_OK;
    for (int i = 0; i < paths->count && status == OLK_OK; i++) {
        found[i].index = i;
        status = examine(search, paths->paths[i], &found[i], error);
    }
    qsort(found, paths->count, sizeof *found, by_file_then_index);
    for (int i = 0; i < paths->count && status == OLK_OK; i++) {
        found[i].is_repeated = i > 0 && by_file(&found[i - 1], &found[i]) == 0;
        if (found[i].is_folder)
            status = require_all_files_of(search, paths->paths[found[i].index], found, paths->count, error);
    }
    qsort(found, paths->count, sizeof *found, by_index);
    return status;
}

static olk_status keep_each_file_once(file_search *search, const path_list *paths, path_list *files,
                                      olk_error *error) {
    found_path *found = calloc(paths->count + 1, sizeof *found);
    if (!found)
        return olk_error_set(error, OLK_ERROR_OUT_OF_MEMORY,
                             "the host has no memory left to compare the files");
    olk_status status = examine_all(search, paths, found, error);
    for (int i = 0; i < paths->count && status == OLK_OK; i++)
        if (!found[i].is_folder)
            status = path_list_add(found[i].is_repeated ? &search->skipped[SKIP_REPEATED] : files,
                                   paths->paths[i], error);
    free(found);
    return status;
}

static bool repeats_the_next(const void *context, int index) {
    const path_list *list = context;
    return index + 1 < list->count && strcmp(list->paths[index], list->paths[index + 1]) == 0;
}

/* Each choice in braces passes the same folders. */
static olk_status drop_repeats(path_list *skipped, olk_error *error) {
    path_list repeats = {0};
    pattern_sort(skipped, 0);
    olk_status status = path_list_move_if(skipped, &repeats, repeats_the_next, skipped, error);
    path_list_free(&repeats);
    return status;
}

file_search file_search_for(const char *option, path_list words, own_places own, olk_progress progress) {
    file_search search = {.words = words, .own = own, .progress = progress};
    snprintf(search.option.text, sizeof search.option.text, "%.40s", spell_options(option).text);
    return search;
}

olk_status file_search_run(file_search *search, olk_error *error) {
    path_list *files = &search->files;
    path_list paths = {0};
    olk_status status = OLK_OK;
    for (int i = 0; i < search->words.count && status == OLK_OK; i++)
        status = add_word(search, search->words.paths[i], &paths, error);
    if (status == OLK_OK)
        status = keep_each_file_once(search, &paths, files, error);
    if (status == OLK_OK && search->words.count > 0 && files->count == 0)
        status = olk_error_set(error, OLK_ERROR_IO, "%s: %s is %s", search->option.text,
                               paths.count > 0 ? paths.paths[0] : search->words.paths[0],
                               paths.count > 0 ? "a folder with no file to read"
                                               : "a run's own output, and no data");
    for (int reason = 0; reason < SKIP_REPEATED && status == OLK_OK; reason++)
        status = drop_repeats(&search->skipped[reason], error);
    path_list_free(&paths);
    return status;
}

void file_search_free(file_search *search) {
    path_list_free(&search->files);
    for (int reason = 0; reason < SKIP_REASONS; reason++)
        path_list_free(&search->skipped[reason]);
}

void file_search_log_skipped(const file_search *search) {
    for (int reason = 0; reason < SKIP_REASONS; reason++) {
        const path_list *skipped = &search->skipped[reason];
        long_text names = {""};
        for (int i = 0; i < skipped->count && i < MAX_NAMES_SHOWN; i++)
            text_append(&names, "%s%.300s", i > 0 ? ", " : "", skipped->paths[i]);
        if (skipped->count > MAX_NAMES_SHOWN)
            text_append(&names, " and %s more", format_count(skipped->count - MAX_NAMES_SHOWN).text);
        if (skipped->count > 0)
            log_note("%s skips %s: %s", search->option.text, names.text, why_skipped[reason]);
    }
}
