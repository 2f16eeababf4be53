/* Temporary files that vanish with their process. */
#ifndef OLK_IO_FS_ANONYMOUS_FILE_H
#define OLK_IO_FS_ANONYMOUS_FILE_H

#include <limits.h>

#include "oarlock/error.h"

/* Creates a file in $TMPDIR, and unlinks it at once. `path` gets the name that it had, for messages. */
olk_status olk_anonymous_file_create(char path[PATH_MAX], int *descriptor, olk_error *error);

#endif
