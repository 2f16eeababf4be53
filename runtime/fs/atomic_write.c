#include "runtime/fs/atomic_write.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/core/error.h"
#include "runtime/fs/folder.h"

#define DRAFT_PREFIX OLK_OWN_PREFIX "draft-"

static const char *last_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

olk_status olk_replacement_begin(olk_replacement *replacement, const char *path, olk_error *error) {
    *replacement = (olk_replacement){.title = path};
    struct stat about;
    if (stat(path, &about) == 0 && !S_ISREG(about.st_mode))
        return olk_error_set(error, OLK_ERROR_IO, "%s is %s, which a file cannot replace", path,
                             S_ISDIR(about.st_mode) ? "a folder" : "a pipe or a device");
    if (!olk_follow_links(replacement->target, path))
        return olk_error_from_errno(error, "create", path);
    const char *name = last_name(replacement->target);
    errno = ENAMETOOLONG;
    if (snprintf(replacement->folder, PATH_MAX, "%.*s" DRAFT_PREFIX "XXXXXX",
                 (int)(name - replacement->target), replacement->target) >= PATH_MAX - NAME_MAX - 1 ||
        !mkdtemp(replacement->folder))
        return olk_error_from_errno(error, "create", path);
    return olk_folder_path(replacement->draft, replacement->folder, name, error);
}

/* The draft is opened first, as its new mode may forbid that. */
static olk_status settle(const olk_replacement *replacement, olk_error *error) {
    int descriptor = open(replacement->draft, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return olk_error_from_errno(error, "reopen", replacement->title);
    olk_status status = OLK_OK;
    if (access(replacement->target, F_OK) == 0)
        status = olk_copy_attributes(replacement->target, replacement->draft, error);
    olk_readers_enforce(replacement->readers, replacement->draft);
    if (status == OLK_OK && fsync(descriptor) != 0)
        status = olk_error_from_errno(error, "sync", replacement->title);
    close(descriptor);
    return status;
}

olk_status olk_replacement_end(const olk_replacement *replacement, olk_status writing, olk_error *error) {
    olk_status status = writing == OLK_OK ? settle(replacement, error) : writing;
    if (status == OLK_OK && rename(replacement->draft, replacement->target) != 0)
        status = olk_error_from_errno(error, "replace", replacement->title);
    if (status != OLK_OK)
        unlink(replacement->draft);
    rmdir(replacement->folder);
    return status == OLK_OK ? olk_parent_sync(replacement->target, error) : status;
}

/* Its writer locks a draft before it writes a byte, and keeps the lock until the draft has gone. */
static void remove_if_abandoned(int parent, const char *folder, const char *name) {
    char path[PATH_MAX];
    int draft = olk_folder_path(path, folder, name, NULL) == OLK_OK
                    ? openat(parent, path, O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK)
                    : -1;
    if (draft < 0)
        return;
    if (lseek(draft, 0, SEEK_END) > 0 && flock(draft, LOCK_EX | LOCK_NB) == 0)
        unlinkat(parent, path, 0);
    close(draft);
    unlinkat(parent, folder, AT_REMOVEDIR);
}

/* What a kill has left of an earlier try may be large. */
static void remove_abandoned_drafts(const char *target) {
    char copy[PATH_MAX];
    memcpy(copy, target, sizeof copy);
    DIR *listing = opendir(dirname(copy));
    if (!listing)
        return;
    for (const struct dirent *entry; (entry = readdir(listing));)
        if (strncmp(entry->d_name, DRAFT_PREFIX, strlen(DRAFT_PREFIX)) == 0)
            remove_if_abandoned(dirfd(listing), entry->d_name, last_name(target));
    closedir(listing);
}

olk_status olk_file_replace(const char *path, const char *source_path, olk_file_writer *writer, void *context,
                            olk_error *error) {
    olk_error unread;
    error = error ? error : &unread;
    if (!path || !writer)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "%s is NULL", path ? "writer" : "path");
    olk_replacement replacement;
    olk_status status = olk_replacement_begin(&replacement, path, error);
    if (status != OLK_OK)
        return status;
    remove_abandoned_drafts(replacement.target);
    if (source_path)
        olk_readers_limit(&replacement.readers, source_path);
    FILE *stream = fopen(replacement.draft, "wbxe");
    if (!stream)
        return olk_replacement_end(&replacement, olk_error_from_errno(error, "create", path), error);
    flock(fileno(stream), LOCK_EX);
    status = writer(stream, context, error);
    if (status == OLK_OK && (fflush(stream) != 0 || ferror(stream)))
        status = olk_error_from_errno(error, "write", path);
    /* The sync reports all that closing could. */
    status = olk_replacement_end(&replacement, status, error);
    fclose(stream);
    /* NFS keeps a removed draft in its folder until it is closed. */
    if (status != OLK_OK)
        rmdir(replacement.folder);
    return status;
}
