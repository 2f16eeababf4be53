#include "runtime/fs/folder.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "runtime/core/error.h"

olk_status olk_folder_path(char *path, const char *folder, const char *name, olk_error *error) {
    size_t length = strlen(folder);
    const char *separator = length > 0 && folder[length - 1] == '/' ? "" : "/";
    if (snprintf(path, PATH_MAX, "%s%s%s", folder, separator, name) < PATH_MAX)
        return OLK_OK;
    errno = ENAMETOOLONG;
    return olk_error_from_errno(error, "use", path);
}

bool olk_folder_has(const char *folder, const char *name) {
    char path[PATH_MAX];
    return olk_folder_path(path, folder, name, NULL) == OLK_OK && olk_path_exists(path);
}

olk_status olk_folder_create(const char *folder, olk_error *error) {
    size_t length = strlen(folder);
    for (size_t end = 1; end <= length; end++) {
        if (end < length && folder[end] != '/')
            continue;
        char prefix[PATH_MAX];
        snprintf(prefix, sizeof prefix, "%.*s", (int)end, folder);
        if (mkdir(prefix, 0777) != 0 && errno != EEXIST)
            return olk_error_from_errno(error, "create", prefix);
    }
    return OLK_OK;
}
