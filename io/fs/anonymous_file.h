/* Temporary files that vanish with their process. */
#ifndef OLK_IO_FS_ANONYMOUS_FILE_H
#define OLK_IO_FS_ANONYMOUS_FILE_H

#include <limits.h>

#include "oarlock/error.h"

/* Opens a new file in $TMPDIR that has no name, and sets `path` to the one that it had. */
olk_status olk_nameless_file_create(char path[PATH_MAX], int *descriptor, olk_error *error);

#endif
