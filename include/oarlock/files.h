/* Replacing files atomically, with their permissions. Everything here is local and needs no job. */
#ifndef OARLOCK_FILES_H
#define OARLOCK_FILES_H

#include <stdio.h>

#include "oarlock/error.h"

/* Writes a file's contents to a stream that stays the caller's. The caller checks the stream for errors. */
typedef olk_status olk_file_writer(FILE *stream, void *context, olk_error *error);

/* Creates or replaces a regular file atomically: it is either complete and synced to disk, or unchanged. A
 * link is followed and stays. A replaced file keeps its attributes, as olk_copy_attributes lists them. If
 * `source_path` is not NULL, it names the file or folder that the contents come from, and nobody who cannot
 * read that can read the result. */
OLK_API olk_status olk_file_replace(const char *path, const char *source_path, olk_file_writer *writer,
                                    void *context, olk_error *error);

/* Gives `to_path` the mode, group, ACLs and other extended attributes of `from_path`, and its owner if this
 * process may. If the group or the ACL cannot be set, the group gets no more than others. Both are files, or
 * both folders. */
OLK_API olk_status olk_copy_attributes(const char *from_path, const char *to_path, olk_error *error);

#endif
