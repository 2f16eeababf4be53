#include "runtime/fs/atomic_write.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "runtime/core/error.h"
#include "runtime/core/progress.h"
#include "runtime/fs/folder.h"

/* Later runs look for this name, to clean up after a writer that was killed. */
#define TEMPORARY_PREFIX OLK_OWN_PREFIX "draft-"

olk_status olk_file_sync(int descriptor, const char *path, olk_error *error) {
    return fsync(descriptor) == 0 ? OLK_OK : olk_error_from_errno(error, "sync", path);
}

olk_status olk_file_sync_and_close(int descriptor, const char *path, olk_status written, olk_error *error) {
    olk_status status = written;
    if (status == OLK_OK)
        status = olk_file_sync(descriptor, path, error);
    if (close(descriptor) != 0 && status == OLK_OK)
        status = olk_error_from_errno(error, "close", path);
    return status;
}

olk_status olk_folder_sync(const char *folder, olk_error *error) {
    int descriptor = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (descriptor < 0)
        return olk_error_from_errno(error, "open", folder);
    olk_status status = OLK_OK;
    /* EINVAL comes from a file system that has no way to sync a folder. */
    if (fsync(descriptor) != 0 && errno != EINVAL)
        status = olk_error_from_errno(error, "sync", folder);
    close(descriptor);
    return status;
}

olk_status olk_parent_sync(const char *path, olk_error *error) {
    return olk_folder_sync(olk_path_parent(path).text, error);
}

olk_status olk_rename_durably(const char *from, const char *to, olk_error *error) {
    if (rename(from, to) != 0)
        return olk_error_from_errno(error, "rename", from);
    return olk_parent_sync(to, error);
}

olk_status olk_folder_commit(const char *temporary, const char *target, olk_progress progress,
                             olk_error *error) {
    olk_status status = olk_folder_sync(temporary, error);
    if (status != OLK_OK)
        return status;
    olk_progress_report(progress);
    return olk_rename_durably(temporary, target, error);
}

olk_status olk_atomic_write_begin(olk_atomic_write *write, const char *path, olk_error *error) {
    *write = (olk_atomic_write){.path = path};
    struct stat about;
    if (stat(path, &about) == 0 && !S_ISREG(about.st_mode))
        return olk_error_set(error, OLK_ERROR_IO, "%s is %s, which a file cannot replace", path,
                             S_ISDIR(about.st_mode) ? "a folder" : "a pipe or a device");
    if (!olk_follow_links(write->target, path))
        return olk_error_from_errno(error, "create", path);
    const char *name = olk_path_name(write->target);
    int length = snprintf(write->temporary_folder, PATH_MAX, "%.*s" TEMPORARY_PREFIX "XXXXXX",
                          (int)(name - write->target), write->target);
    if (length >= PATH_MAX - NAME_MAX - 1) {
        errno = ENAMETOOLONG;
        return olk_error_from_errno(error, "create", path);
    }
    if (!mkdtemp(write->temporary_folder))
        return olk_error_from_errno(error, "create", path);
    return olk_folder_path(write->temporary_file, write->temporary_folder, name, error);
}

static olk_status set_permissions_and_sync(const olk_atomic_write *write, olk_error *error) {
    /* The file is opened first, because its new mode may forbid that. */
    int descriptor = open(write->temporary_file, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return olk_error_from_errno(error, "reopen", write->path);
    olk_status status = OLK_OK;
    if (access(write->target, F_OK) == 0)
        status = olk_copy_attributes(write->target, write->temporary_file, error);
    olk_readers_enforce(write->readers, write->temporary_file);
    if (status == OLK_OK)
        status = olk_file_sync(descriptor, write->path, error);
    close(descriptor);
    return status;
}

olk_status olk_atomic_write_end(const olk_atomic_write *write, olk_status written, olk_error *error) {
    olk_status status = written;
    if (status == OLK_OK)
        status = set_permissions_and_sync(write, error);
    if (status == OLK_OK && rename(write->temporary_file, write->target) != 0)
        status = olk_error_from_errno(error, "replace", write->path);
    if (status != OLK_OK)
        unlink(write->temporary_file);
    rmdir(write->temporary_folder);
    return status == OLK_OK ? olk_parent_sync(write->target, error) : status;
}

/* A writer locks its temporary file before it writes a byte, and keeps the lock until the file has been
 * renamed. A file that has contents and no lock was therefore left by a writer that was killed. */
static void remove_if_abandoned(int parent, const char *folder, const char *name) {
    char path[PATH_MAX];
    if (olk_folder_path(path, folder, name, NULL) != OLK_OK)
        return;
    int descriptor = openat(parent, path, O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (descriptor < 0)
        return;
    if (lseek(descriptor, 0, SEEK_END) > 0 && flock(descriptor, LOCK_EX | LOCK_NB) == 0)
        unlinkat(parent, path, 0);
    close(descriptor);
    unlinkat(parent, folder, AT_REMOVEDIR);
}

/* What a killed writer left of the same target may be large. */
static void remove_abandoned_files(const char *target) {
    DIR *listing = opendir(olk_path_parent(target).text);
    if (!listing)
        return;
    for (const struct dirent *entry = readdir(listing); entry; entry = readdir(listing))
        if (strncmp(entry->d_name, TEMPORARY_PREFIX, strlen(TEMPORARY_PREFIX)) == 0)
            remove_if_abandoned(dirfd(listing), entry->d_name, olk_path_name(target));
    closedir(listing);
}

olk_status olk_file_replace(const char *path, const char *source_path, olk_file_writer *writer, void *context,
                            olk_error *error) {
    olk_error ignored;
    if (!error)
        error = &ignored;
    if (!path || !writer)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "%s is NULL", path ? "writer" : "path");
    olk_atomic_write write;
    olk_status status = olk_atomic_write_begin(&write, path, error);
    if (status != OLK_OK)
        return status;
    remove_abandoned_files(write.target);
    if (source_path)
        olk_readers_limit(&write.readers, source_path);
    FILE *stream = fopen(write.temporary_file, "wbxe");
    if (!stream)
        return olk_atomic_write_end(&write, olk_error_from_errno(error, "create", path), error);
    flock(fileno(stream), LOCK_EX);
    status = writer(stream, context, error);
    if (status == OLK_OK && (fflush(stream) != 0 || ferror(stream)))
        status = olk_error_from_errno(error, "write", path);
    /* The stream stays open for its lock. The sync reports every failure that closing it could. */
    status = olk_atomic_write_end(&write, status, error);
    fclose(stream);
    /* NFS keeps a removed file in its folder until the file is closed. */
    if (status != OLK_OK)
        rmdir(write.temporary_folder);
    return status;
}

typedef struct byte_span {
    const void *data;
    size_t size;
} byte_span;

static olk_status write_bytes(FILE *stream, void *context, olk_error *error) {
    (void)error;
    const byte_span *span = context;
    if (span->size > 0)
        fwrite(span->data, 1, span->size, stream);
    return OLK_OK;
}

olk_status olk_atomic_write_bytes(const char *path, const char *source_path, const void *data, size_t size,
                                  olk_error *error) {
    return olk_file_replace(path, source_path, write_bytes, &(byte_span){data, size}, error);
}

typedef struct json_document {
    const json_t *value;
    size_t flags;
} json_document;

static olk_status write_json(FILE *stream, void *context, olk_error *error) {
    const json_document *document = context;
    /* olk_file_replace reports the stream's own errors. */
    if (json_dumpf(document->value, stream, document->flags) != 0 && !ferror(stream))
        return olk_error_no_host_memory(error);
    if (document->flags & JSON_MAX_INDENT)
        fputc('\n', stream);
    return OLK_OK;
}

olk_status olk_atomic_write_json(const char *path, const char *source_path, const json_t *value, size_t flags,
                                 olk_error *error) {
    if (!value)
        return olk_error_no_host_memory(error);
    return olk_file_replace(path, source_path, write_json, &(json_document){value, flags}, error);
}
