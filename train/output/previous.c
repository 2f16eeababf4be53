/* The folder is filled under another name, which tells the next job to finish the move. Each step can be done
 * again. */
#include "train/output/previous.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "runtime/core/arithmetic.h"
#include "runtime/core/error.h"
#include "runtime/fs/atomic_write.h"
#include "runtime/fs/folder.h"
#include "runtime/fs/path.h"
#include "train/events.h"
#include "train/output/ownership.h"
#include "util/run_files.h"

/* The highest N of the folder's entries that are named previous-N and the suffix, or 0. */
static long highest_number(const char *folder, const char *suffix) {
    long highest = 0;
    DIR *listing = opendir(folder);
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        if (strncmp(entry->d_name, PREVIOUS_PREFIX, strlen(PREVIOUS_PREFIX)) != 0)
            continue;
        char *end;
        long number = strtol(entry->d_name + strlen(PREVIOUS_PREFIX), &end, 10);
        if (strcmp(end, suffix) == 0 && number > highest && number < INT_MAX)
            highest = number;
    }
    if (listing)
        closedir(listing);
    return highest;
}

static previous_name name_of(long number) {
    previous_name name = {""};
    if (number > 0)
        snprintf(name.text, sizeof name.text, PREVIOUS_PREFIX "%ld", number);
    return name;
}

previous_name previous_last(const char *out) {
    return name_of(highest_number(out, ""));
}

previous_name previous_next(const char *out) {
    long in_out = highest_number(out, ""),
         in_store = highest_number(olk_path_in(out, CHECKPOINTS_FOLDER).text, "");
    return name_of(olk_max_i64(in_out, in_store) + 1);
}

void previous_protect(const char *out, previous_name name) {
    olk_path folder = olk_path_in(out, "%s", name.text);
    struct stat outer, inner;
    if (stat(out, &outer) == 0 && stat(folder.text, &inner) == 0)
        chmod(folder.text, inner.st_mode & ALLPERMS & (outer.st_mode | ~(S_IRWXG | S_IRWXO)));
}

typedef struct move {
    const train_run *run;
    const char *out;
    previous_name name;
    olk_path folder; /* the one being filled */
} move;

static bool is_link(const char *name) {
    struct stat about;
    return lstat(name, &about) == 0 && S_ISLNK(about.st_mode);
}

/* Whether it is a link or a mount point, and so meant to be on another disk. */
static bool lies_elsewhere(const move *work, const char *name) {
    struct statx own, outer;
    return is_link(name) ||
           (statx(AT_FDCWD, name, 0, 0, &own) == 0 && statx(AT_FDCWD, work->out, 0, 0, &outer) == 0 &&
            (own.stx_attributes & STATX_ATTR_MOUNT_ROOT || own.stx_dev_major != outer.stx_dev_major ||
             own.stx_dev_minor != outer.stx_dev_minor));
}

static ssize_t acl_size(const char *name) {
    return getxattr(name, "system.posix_acl_access", NULL, 0);
}

/* Whether a new one in its place would be the same. The folder being filled shows what new ones get. */
static bool is_plain(const move *work, const char *name) {
    struct stat old, fresh;
    if (lies_elsewhere(work, name) || stat(name, &old) != 0 || stat(work->folder.text, &fresh) != 0)
        return false;
    mode_t expected = fresh.st_mode & (S_ISDIR(old.st_mode) ? ALLPERMS : DEFFILEMODE);
    return (old.st_mode & ALLPERMS) == expected && old.st_uid == fresh.st_uid && old.st_gid == fresh.st_gid &&
           acl_size(name) == acl_size(work->folder.text);
}

static void remove_if_plain_and_empty(const move *work, const char *folder) {
    if (is_plain(work, folder))
        rmdir(folder);
}

static olk_status move_entry(const char *from, const char *to, const char *name, olk_error *error) {
    olk_path source = olk_path_in(from, "%s", name);
    return rename(source.text, olk_path_in(to, "%s", name).text) == 0
               ? OLK_OK
               : olk_error_from_errno(error, "move", source.text);
}

typedef bool entry_test(const char *folder, const char *name);

/* Gives the name of an entry that passes the test, if there is one. */
static bool find_entry(const char *folder, entry_test *is_wanted, char name[NAME_MAX + 1]) {
    DIR *listing = opendir(folder);
    const struct dirent *entry = NULL;
    while (listing && (entry = readdir(listing)) && !is_wanted(folder, entry->d_name))
        continue;
    if (entry)
        snprintf(name, NAME_MAX + 1, "%s", entry->d_name);
    if (listing)
        closedir(listing);
    return entry != NULL;
}

/* Checkpoints on another disk stay on it, and a link leads to them. */
static olk_status make_store(const move *work, const char *store, olk_path *kept, olk_error *error) {
    olk_path usual = olk_path_in(work->folder.text, CHECKPOINTS_FOLDER), real;
    bool stays = lies_elsewhere(work, store);
    *kept = stays ? olk_path_in(store, "%s", work->name.text) : usual;
    if (olk_folder_create(kept->text, error) != OLK_OK ||
        olk_copy_attributes(store, kept->text, error) != OLK_OK)
        return error->kind;
    if (stays && (!realpath(kept->text, real.text) || symlink(real.text, usual.text) != 0) && errno != EEXIST)
        log_note("the earlier run's checkpoints are kept in %s", kept->text);
    return OLK_OK;
}

static olk_status move_checkpoints(const move *work, olk_error *error) {
    olk_path store = olk_path_in(work->out, CHECKPOINTS_FOLDER), kept;
    char name[NAME_MAX + 1];
    bool found = find_entry(store.text, run_wrote_checkpoint, name);
    if (found && make_store(work, store.text, &kept, error) != OLK_OK)
        return error->kind;
    for (; found; found = find_entry(store.text, run_wrote_checkpoint, name))
        if (move_entry(store.text, kept.text, name, error) != OLK_OK)
            return error->kind;
    if (olk_path_exists(olk_path_in(work->folder.text, CHECKPOINTS_FOLDER).text))
        remove_if_plain_and_empty(work, store.text);
    return OLK_OK;
}

/* Should this run fail, the same command must find its model again. */
static bool has_model_to_move(const train_run *run, const char *name) {
    olk_path folder = olk_path_in(run->config.out, "%s", name);
    return !olk_paths_are_same_file(run->config.model, folder.text) &&
           run->model_provider->has_export(folder.text);
}

static olk_status move_model(const move *work, const char *name, olk_error *error) {
    olk_path folder = olk_path_in(work->out, "%s", name), kept_name;
    snprintf(kept_name.text, sizeof kept_name.text, "%s" OLK_STAGING_SUFFIX "/%s", work->name.text, name);
    if (has_model_to_move(work->run, name) &&
        work->run->model_provider->move_export(folder.text, kept_name.text, error) != OLK_OK)
        return error->kind;
    if (olk_path_exists(olk_path_in(work->folder.text, "%s", name).text))
        remove_if_plain_and_empty(work, folder.text);
    return OLK_OK;
}

/* Each moves whole, as no new run writes there. One that this run starts from stays, and so does one that is
 * write-protected, which cannot change its parent. */
static olk_status move_finished_models(const move *work, olk_error *error) {
    struct dirent **entries;
    int count = scandir(work->out, &entries, NULL, NULL);
    if (count < 0)
        return olk_error_from_errno(error, "list", work->out);
    olk_status status = OLK_OK;
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        if (status == OLK_OK && fnmatch(FINISHED_MODEL_PREFIX "+([0-9])", name, FNM_EXTMATCH) == 0 &&
            access(olk_path_in(work->out, "%s", name).text, W_OK) == 0 && has_model_to_move(work->run, name))
            status = move_entry(work->out, work->folder.text, name, error);
        free(entries[i]);
    }
    free(entries);
    return status;
}

/* A new run writes these two again. */
static bool is_rewritten(const char *name) {
    return strcmp(name, RUN_FILE) == 0 || strcmp(name, METRICS_FILE) == 0;
}

static bool is_file_to_move(const char *out, const char *name) {
    olk_path file = olk_path_in(out, "%s", name);
    struct stat about;
    if (!run_wrote_file(out, name) || stat(file.text, &about) != 0)
        return false;
    return is_rewritten(name) ? about.st_size > 0 : strcmp(name, REPORT_FILE) != 0 || !is_link(file.text);
}

static olk_status copy_stream(FILE *to, void *name, olk_error *error) {
    char chunk[BUFSIZ];
    FILE *from = fopen(name, "re");
    if (!from)
        return olk_error_from_errno(error, "read", name);
    for (size_t bytes; !ferror(to) && (bytes = fread(chunk, 1, sizeof chunk, from)) > 0;)
        fwrite(chunk, 1, bytes, to);
    olk_status status = ferror(from) ? olk_error_from_errno(error, "read", name) : OLK_OK;
    fclose(from);
    return status;
}

static olk_status move_file(const move *work, const char *name, olk_error *error) {
    olk_path file = olk_path_in(work->out, "%s", name), kept = olk_path_in(work->folder.text, "%s", name);
    if (!is_rewritten(name) || is_plain(work, file.text))
        return move_entry(work->out, work->folder.text, name, error);
    if (olk_file_replace(kept.text, file.text, copy_stream, file.text, error) != OLK_OK ||
        olk_copy_attributes(file.text, kept.text, error) != OLK_OK)
        return error->kind;
    return olk_atomic_write_bytes(file.text, NULL, "", 0, error);
}

/* The checkpoints go first, so that no part of the run can be resumed without the rest. */
static olk_status fill(const move *work, olk_error *error) {
    if (move_checkpoints(work, error) != OLK_OK)
        return error->kind;
    if (move_model(work, MODEL_FOLDER, error) != OLK_OK)
        return error->kind;
    if (move_model(work, OLD_STAGED_MODEL_FOLDER, error) != OLK_OK)
        return error->kind;
    if (move_finished_models(work, error) != OLK_OK)
        return error->kind;
    for (char name[NAME_MAX + 1]; find_entry(work->out, is_file_to_move, name);)
        if (move_file(work, name, error) != OLK_OK)
            return error->kind;
    if (rename(work->folder.text, olk_path_in(work->out, "%s", work->name.text).text) != 0)
        return olk_error_from_errno(error, "rename", work->folder.text);
    previous_protect(work->out, work->name);
    return OLK_OK;
}

static move move_to(const train_run *run, previous_name name) {
    const char *out = run->config.out;
    return (move){
        .run = run, .out = out, .name = name, .folder = olk_path_in(out, "%s" OLK_STAGING_SUFFIX, name.text)};
}

olk_status previous_finish(const train_run *run, olk_error *error) {
    move work = move_to(run, name_of(highest_number(run->config.out, OLK_STAGING_SUFFIX)));
    return work.name.text[0] ? fill(&work, error) : OLK_OK;
}

olk_status previous_keep_run(const train_run *run, previous_name *name, olk_error *error) {
    const char *out = run->config.out;
    char found[NAME_MAX + 1];
    *name = (previous_name){""};
    if (!find_entry(olk_path_in(out, CHECKPOINTS_FOLDER).text, run_wrote_checkpoint, found) &&
        !find_entry(out, is_file_to_move, found) && !has_model_to_move(run, MODEL_FOLDER))
        return OLK_OK;
    *name = previous_next(out);
    move work = move_to(run, *name);
    return olk_folder_create(work.folder.text, error) == OLK_OK ? fill(&work, error) : error->kind;
}
