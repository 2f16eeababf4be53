/* Deleting checkpoints, complete or partial, without deleting anything that someone else has put in them. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "io/checkpoint/writer.h"
#include "oarlock/checkpoint.h"
#include "runtime/core/error.h"
#include "runtime/core/progress.h"
#include "runtime/fs/atomic_write.h"
#include "runtime/fs/folder.h"

/* Whether it is a shard file, or the list of a shard's chunks. */
static bool is_shard(const char *name) {
    return fnmatch("shard-+([0-9]).@(safetensors|json)", name, FNM_EXTMATCH) == 0;
}

static bool starts_as_manifest(const char *path) {
    char start[256] = "";
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        return false;
    bool found =
        read(descriptor, start, sizeof start - 1) > 0 && strstr(start, "\"" OLK_CHECKPOINT_FORMAT "\"");
    close(descriptor);
    return found;
}

/* Finds a marker: a file that shows the folder to be a checkpoint. It is deleted last, so that an interrupted
 * removal can be finished later. */
static bool find_marker(const char *folder, char marker[NAME_MAX + 1]) {
    snprintf(marker, NAME_MAX + 1, OLK_MANIFEST_FILE);
    if (starts_as_manifest(olk_path_in(folder, OLK_MANIFEST_FILE).text))
        return true;
    DIR *listing = opendir(folder);
    if (!listing)
        return false;
    const struct dirent *entry = readdir(listing);
    while (entry && !is_shard(entry->d_name) && strcmp(entry->d_name, OLK_MANIFEST_CHECKSUM_FILE) != 0)
        entry = readdir(listing);
    if (entry)
        snprintf(marker, NAME_MAX + 1, "%s", entry->d_name);
    closedir(listing);
    return entry != NULL;
}

bool olk_is_checkpoint(const char *folder) {
    olk_path checked;
    char marker[NAME_MAX + 1];
    return olk_checkpoint_path(&checked, folder, NULL) == OLK_OK && find_marker(checked.text, marker);
}

typedef struct removal {
    const char *folder;
    char marker[NAME_MAX + 1];
    json_t *manifest; /* NULL if there is none that can be read */
    bool deletes;     /* If this is false, `visit` only looks. */
    int failure;      /* the errno of a file that could not be deleted, or 0 */
    olk_progress progress;
} removal;

static bool is_ours(const removal *work, const char *name) {
    if (is_shard(name) || strcmp(name, OLK_MANIFEST_FILE) == 0 ||
        strcmp(name, OLK_MANIFEST_CHECKSUM_FILE) == 0 ||
        strncmp(name, OLK_OWN_PREFIX, strlen(OLK_OWN_PREFIX)) == 0)
        return true;
    const char *saved = json_string_value(json_object_get(json_object_get(work->manifest, "files"), name));
    olk_hex found;
    return saved && olk_checksum_file(olk_path_in(work->folder, "%s", name).text, &found, NULL) == OLK_OK &&
           strcmp(saved, found.text) == 0;
}

/* Visits everything except the marker, without following links, and returns whether Oarlock wrote all of it.
 * `inner` is "", or a subfolder's path and a slash. */
static bool visit(removal *work, const char *inner) {
    DIR *listing = opendir(olk_path_in(work->folder, "%s", inner).text);
    if (!listing)
        return false;
    bool all_ours = true;
    for (const struct dirent *entry = readdir(listing); entry; entry = readdir(listing)) {
        olk_progress_report(work->progress);
        struct stat about;
        if (olk_is_dots(entry->d_name) ||
            fstatat(dirfd(listing), entry->d_name, &about, AT_SYMLINK_NOFOLLOW) != 0)
            continue;
        char name[NAME_MAX + 1];
        bool is_folder = S_ISDIR(about.st_mode);
        bool fits =
            snprintf(name, sizeof name, "%s%s%s", inner, entry->d_name, is_folder ? "/" : "") <= NAME_MAX;
        bool ours = false;
        if (fits && is_folder)
            ours = visit(work, name);
        else if (fits)
            ours = is_ours(work, name);
        if (!ours) {
            all_ours = false;
            continue;
        }
        if (work->deletes && strcmp(name, work->marker) != 0 &&
            unlinkat(dirfd(listing), entry->d_name, is_folder ? AT_REMOVEDIR : 0) != 0)
            work->failure = errno;
    }
    closedir(listing);
    return all_ours;
}

/* Returns false if the folder is not a checkpoint. Otherwise the caller releases the manifest. */
static bool begin_removal(removal *work, const char *folder, olk_progress progress) {
    struct stat about;
    *work = (removal){.folder = folder, .progress = progress};
    if (lstat(folder, &about) != 0 || !S_ISDIR(about.st_mode) || !find_marker(folder, work->marker))
        return false;
    work->manifest = json_load_file(olk_path_in(folder, OLK_MANIFEST_FILE).text, 0, NULL);
    return true;
}

/* The folder stays if it holds anything else. */
static olk_status delete_ours(removal *work, olk_error *error) {
    work->deletes = true;
    bool all_ours = visit(work, "");
    errno = work->failure;
    if (work->failure || unlink(olk_path_in(work->folder, "%s", work->marker).text) != 0 ||
        (all_ours && rmdir(work->folder) != 0))
        return olk_error_from_errno(error, "clear away", work->folder);
    return OLK_OK;
}

/* Moves other people's files out of the way, since the next save needs the folder's name. */
static olk_status set_aside(const olk_partial_checkpoint *partial, olk_error *error) {
    olk_path prefix;
    snprintf(prefix.text, sizeof prefix.text, "%.*s.kept-", OLK_MAX_CHECKPOINT_PATH, partial->target.text);
    return olk_rename_durably(partial->folder.text, olk_path_first_free(prefix.text, "").text, error);
}

olk_status olk_partial_discard(const olk_partial_checkpoint *partial, olk_progress progress,
                               olk_error *error) {
    removal work;
    if (begin_removal(&work, partial->folder.text, progress)) {
        olk_status status = delete_ours(&work, error);
        json_decref(work.manifest);
        return status == OLK_OK && olk_path_exists(partial->folder.text) ? set_aside(partial, error) : status;
    }
    if (rmdir(partial->folder.text) == 0 || errno == ENOENT)
        return OLK_OK;
    if (errno != ENOTEMPTY && errno != ENOTDIR)
        return olk_error_from_errno(error, "clear away", partial->folder.text);
    errno = EEXIST;
    return olk_error_from_errno(error, "clear away what Oarlock did not write in", partial->folder.text);
}

/* A checkpoint is renamed to TARGET.partial before it is deleted, so that nobody loads half of it. If it
 * holds other people's files, it stays where it is, and first loses the manifest's checksum to the same
 * effect. */
static olk_status remove_checkpoint(removal *work, const olk_partial_checkpoint *partial, olk_error *error) {
    /* A write-protected folder could still be renamed, and would then look like a partial checkpoint. */
    if (access(work->folder, W_OK) != 0)
        return olk_error_from_errno(error, "remove", work->folder);
    if (visit(work, "")) {
        olk_status status = olk_rename_durably(partial->target.text, partial->folder.text, error);
        return status == OLK_OK ? olk_partial_discard(partial, work->progress, error) : status;
    }
    if (work->manifest)
        unlink(olk_path_in(work->folder, OLK_MANIFEST_CHECKSUM_FILE).text);
    return delete_ours(work, error);
}

olk_status olk_checkpoint_remove(const char *folder, olk_progress progress, olk_error *error) {
    olk_partial_checkpoint partial;
    struct stat about;
    olk_status status = olk_partial_name(&partial, folder, error);
    if (status == OLK_OK)
        status = olk_partial_discard(&partial, progress, error);
    if (status != OLK_OK || (lstat(partial.target.text, &about) != 0 && errno == ENOENT))
        return status;
    removal work;
    if (!begin_removal(&work, partial.target.text, progress))
        return olk_error_set(error, OLK_ERROR_ARGUMENT,
                             "%s is not removed, as it is not a checkpoint's folder", folder);
    status = remove_checkpoint(&work, &partial, error);
    json_decref(work.manifest);
    return status;
}
