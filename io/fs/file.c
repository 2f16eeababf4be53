#include "io/fs/file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/core/error.h"
#include "runtime/fs/atomic_write.h"

olk_status olk_file_open(const char *path, int *descriptor, int64_t *size, olk_error *error) {
    /* Without O_NONBLOCK, opening a named pipe would wait for a writer. */
    int opened = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (opened < 0)
        return olk_error_from_errno(error, "open", path);
    struct stat about;
    if (fstat(opened, &about) != 0) {
        olk_error_from_errno(error, "examine", path);
    } else if (!S_ISREG(about.st_mode)) {
        olk_error_set(error, OLK_ERROR_IO, "%s is %s, where a regular file is needed", path,
                      S_ISDIR(about.st_mode) ? "a folder" : "a pipe or a device");
    } else {
        *descriptor = opened;
        *size = about.st_size;
        return OLK_OK;
    }
    close(opened);
    return OLK_ERROR_IO;
}

olk_status olk_file_read(int descriptor, const char *path, int64_t offset, void *data, int64_t bytes,
                         olk_error *error) {
    for (int64_t done = 0; done < bytes;) {
        ssize_t got = pread(descriptor, (char *)data + done, bytes - done, offset + done);
        if (got == 0)
            return olk_error_set(error, OLK_ERROR_IO,
                                 "%s was truncated while in use: it has no byte %" PRId64, path,
                                 offset + done);
        if (got > 0)
            done += got;
        else if (errno != EINTR)
            return olk_error_from_errno(error, "read", path);
    }
    return OLK_OK;
}

olk_status olk_file_write(int descriptor, const char *path, int64_t offset, const void *data, int64_t bytes,
                          olk_error *error) {
    for (int64_t done = 0; done < bytes;) {
        ssize_t put = pwrite(descriptor, (const char *)data + done, bytes - done, offset + done);
        if (put >= 0)
            done += put;
        else if (errno != EINTR)
            return olk_error_from_errno(error, "write", path);
    }
    return OLK_OK;
}

olk_status olk_file_create_for(olk_readers readers, const char *path, const void *data, int64_t bytes,
                               olk_error *error) {
    int descriptor = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (descriptor < 0)
        return olk_error_from_errno(error, "create", path);
    olk_readers_enforce(readers, path);
    olk_status written = olk_file_write(descriptor, path, 0, data, bytes, error);
    return olk_file_sync_and_close(descriptor, path, written, error);
}

olk_status olk_file_create(const char *path, const void *data, int64_t bytes, olk_error *error) {
    return olk_file_create_for((olk_readers){.limited = false}, path, data, bytes, error);
}
