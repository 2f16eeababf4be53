#include "runtime/folder.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "runtime/error.h"

olk_status olk_folder_sync(const char *path, olk_error *error) {
    int descriptor = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (descriptor < 0)
        return olk_error_from_errno(error, "open", path);
    /* EINVAL is a file system that has no way to sync a folder. */
    olk_status status =
        fsync(descriptor) == 0 || errno == EINVAL ? OLK_OK : olk_error_from_errno(error, "sync", path);
    close(descriptor);
    return status;
}
