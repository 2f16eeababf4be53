#include "io/fs/anonymous_file.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "runtime/core/error.h"

olk_status olk_anonymous_file_create(char path[PATH_MAX], int *descriptor, olk_error *error) {
    const char *folder = getenv("TMPDIR");
    snprintf(path, PATH_MAX, "%s/oarlock-tokens-XXXXXX", folder && folder[0] ? folder : P_tmpdir);
    *descriptor = mkostemp(path, O_CLOEXEC);
    if (*descriptor < 0)
        return olk_error_from_errno(error, "create", path);
    unlink(path);
    return OLK_OK;
}
