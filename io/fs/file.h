/* Reads and writes at an offset that transfer every byte or fail, with errors that name the path. */
#ifndef OLK_IO_FS_FILE_H
#define OLK_IO_FS_FILE_H

#include "runtime/fs/permissions.h"

/* Opens a regular file for reading and gives its size; anything else is refused. The caller closes it. */
olk_status olk_file_open(const char *path, int *descriptor, int64_t *size, olk_error *error);

olk_status olk_file_read(int descriptor, const char *path, int64_t offset, void *data, int64_t bytes,
                         olk_error *error);
olk_status olk_file_write(int descriptor, const char *path, int64_t offset, const void *data, int64_t bytes,
                          olk_error *error);

/* Creates a file that must not exist, and returns once it is on disk. This is not atomic: it is for the files
 * of a temporary folder, which runtime/fs/atomic_write.h then commits. */
olk_status olk_file_create(const char *path, const void *data, int64_t bytes, olk_error *error);

/* The same, but the file is closed to all except `readers` before anything is written to it. */
olk_status olk_file_create_for(olk_readers readers, const char *path, const void *data, int64_t bytes,
                               olk_error *error);

#endif
