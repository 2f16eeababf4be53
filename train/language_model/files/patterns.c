#include "train/language_model/files/patterns.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "runtime/fs/path.h"
#include "train/language_model/files/logs.h"

/* The folders that ** is in, innermost first. */
typedef struct descent {
    struct stat folder;
    const struct descent *outer;
} descent;

typedef struct walk {
    file_search *search;
    path_list *found;
    olk_error *error;
    char path[PATH_MAX]; /* of the entry in hand; its folders' paths are the starts of it */
} walk;

/* A pattern's first name, and what follows the slashes after that. */
typedef struct pattern_parts {
    char name[PATH_MAX];
    const char *rest; /* NULL if no slash follows */
} pattern_parts;

static pattern_parts split(const char *pattern) {
    pattern_parts parts;
    int length = (int)strcspn(pattern, "/");
    snprintf(parts.name, sizeof parts.name, "%.*s", length, pattern);
    parts.rest = pattern[length] ? pattern + length + strspn(pattern + length, "/") : NULL;
    return parts;
}

static olk_status cannot_read(const walk *at) {
    return olk_error_set(
        at->error, OLK_ERROR_IO,
        "%s: cannot look for files in %.800s: %s; mend that, or give a pattern that avoids it",
        at->search->option.text, at->path[0] ? at->path : ".", strerror(errno));
}

/* Puts a name after the first `length` bytes of the path. */
static olk_status go_to(walk *at, size_t length, const char *name) {
    if (snprintf(at->path + length, sizeof at->path - length, "%s", name) < (int)(sizeof at->path - length))
        return OLK_OK;
    errno = ENAMETOOLONG;
    return cannot_read(at);
}

static olk_status skip(walk *at, skip_reason reason) {
    return path_list_add(&at->search->skipped[reason], at->path, at->error);
}

static int is_entry(const struct dirent *entry) {
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

/* Only root can read the folder that a file system keeps for its repairs. */
static bool is_hidden(const char *name) {
    return name[0] == '.' || strcmp(name, "lost+found") == 0;
}

static bool is_folder(const char *name, struct stat *about) {
    return stat(name, about) == 0 && S_ISDIR(about->st_mode);
}

static bool is_broken_link(const char *name) {
    struct stat about;
    return stat(name, &about) != 0 && lstat(name, &about) == 0;
}

static olk_status match_in(walk *at, const char *pattern, const descent *inside);

static olk_status enter(walk *at, const char *pattern, const descent *inside) {
    olk_status status = go_to(at, strlen(at->path), "/");
    return status == OLK_OK ? match_in(at, pattern, inside) : status;
}

/* Goes on from an entry that matches the pattern's first name. */
static olk_status take(walk *at, const char *rest) {
    struct stat about;
    if (own_files_include(&at->search->own, at->path))
        return skip(at, SKIP_OWN);
    if (!rest && is_log(at->path))
        return skip(at, SKIP_LOG);
    if (!rest || (!rest[0] && is_folder(at->path, &about)))
        return path_list_add(at->found, at->path, at->error);
    if (is_folder(at->path, &about))
        return enter(at, rest, NULL);
    return is_broken_link(at->path) ? skip(at, SKIP_BROKEN_LINK) : OLK_OK;
}

/* An entry is taken under its own name too, since a name may have such characters as [ in it. */
static olk_status match_entry(walk *at, const char *name, const char *pattern) {
    pattern_parts parts = split(pattern);
    struct stat about;
    if (strcmp(name, parts.name) == 0)
        return take(at, parts.rest);
    if (fnmatch(parts.name, name, 0) != 0)
        return OLK_OK;
    if (!is_hidden(name) || (name[0] == '.' && fnmatch(parts.name, name, FNM_PERIOD) == 0))
        return take(at, parts.rest);
    bool leads_on = !parts.rest || is_folder(at->path, &about);
    return leads_on && !own_files_include(&at->search->own, at->path) ? skip(at, SKIP_HIDDEN) : OLK_OK;
}

/* What must match in each folder that a pattern's leading ** reaches. */
static const char *after_any_depth(const char *pattern) {
    if (pattern[2] != '/')
        return pattern + strspn(pattern, "*") - 1;
    const char *rest = pattern + 2 + strspn(pattern + 2, "/");
    return rest[0] ? rest : "*";
}

/* One entry of a folder that ** has reached. Links are followed, except back into a folder that it is in. */
static olk_status descend(walk *at, const struct dirent *entry, const char *pattern, const descent *inside) {
    const char *wanted = after_any_depth(pattern);
    descent deeper = {.outer = inside};
    if (entry->d_type == DT_REG || !is_folder(at->path, &deeper.folder)) {
        int matches = at->found->count, broken = at->search->skipped[SKIP_BROKEN_LINK].count;
        olk_status status = match_entry(at, entry->d_name, wanted);
        bool is_told = at->found->count > matches || at->search->skipped[SKIP_BROKEN_LINK].count > broken;
        if (status == OLK_OK && entry->d_type != DT_REG && !is_told && !is_hidden(entry->d_name) &&
            is_broken_link(at->path))
            return skip(at, SKIP_BROKEN_LINK);
        return status;
    }
    if (own_files_include(&at->search->own, at->path))
        return skip(at, SKIP_OWN);
    for (; inside; inside = inside->outer)
        if (olk_is_same_file(&inside->folder, &deeper.folder))
            return OLK_OK;
    if (is_hidden(entry->d_name) && !(wanted[0] == '.' && fnmatch(split(wanted).name, entry->d_name, 0) == 0))
        return skip(at, SKIP_HIDDEN);
    size_t length = strlen(at->path);
    olk_status status = strcmp(wanted, "*") == 0 ? OLK_OK : match_entry(at, entry->d_name, wanted);
    at->path[length] = '\0';
    return status == OLK_OK && !is_hidden(entry->d_name) ? enter(at, pattern, &deeper) : status;
}

static olk_status match_entries(walk *at, const char *pattern, const descent *inside) {
    const char *folder = at->path[0] ? at->path : ".";
    size_t length = strlen(at->path);
    descent outermost = {0};
    struct dirent **entries;
    int count = stat(folder, &outermost.folder) == 0 ? scandir(folder, &entries, is_entry, alphasort) : -1;
    if (count < 0)
        return cannot_read(at);
    olk_status status = OLK_OK;
    for (int i = 0; i < count; i++) {
        if (status == OLK_OK)
            status = go_to(at, length, entries[i]->d_name);
        if (status == OLK_OK && strncmp(pattern, "**", 2) == 0)
            status = descend(at, entries[i], pattern, inside ? inside : &outermost);
        else if (status == OLK_OK)
            status = match_entry(at, entries[i]->d_name, pattern);
        free(entries[i]);
        if (at->search->progress.report)
            at->search->progress.report(at->search->progress.context);
    }
    free(entries);
    return status;
}

/* The path is a folder's, and ends in a slash unless it is empty. */
static olk_status match_in(walk *at, const char *pattern, const descent *inside) {
    while (strncmp(pattern, "**/", 3) == 0 && strncmp(after_any_depth(pattern), "**", 2) == 0)
        pattern = after_any_depth(pattern);
    if (strcspn(pattern, "*?[\\") < strcspn(pattern, "/"))
        return match_entries(at, pattern, inside);
    /* A plain name needs no listing, which a folder that may only be passed through would not give. */
    pattern_parts parts = split(pattern);
    struct stat about;
    olk_status status = go_to(at, strlen(at->path), parts.name);
    if (status != OLK_OK)
        return status;
    if (lstat(at->path, &about) == 0)
        return take(at, parts.rest);
    return errno == ENOENT ? OLK_OK : cannot_read(at);
}

static int by_bytes(const void *left, const void *right) {
    return strcmp(*(char *const *)left, *(char *const *)right);
}

void pattern_sort(path_list *found, int first) {
    if (found->count > first)
        qsort(found->paths + first, found->count - first, sizeof *found->paths, by_bytes);
}

olk_status pattern_match(file_search *search, const char *folder, const char *pattern, path_list *found,
                         olk_error *error) {
    walk at = {search, found, error, ""};
    int first = found->count;
    olk_status status = go_to(&at, 0, folder);
    if (status == OLK_OK)
        status = match_in(&at, pattern, NULL);
    pattern_sort(found, first);
    return status;
}
