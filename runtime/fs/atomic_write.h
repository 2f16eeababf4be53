/* Replacing a file whole. The new one grows in a private folder beside its place, so that nobody reads it
 * early and writers of one path do not meet, and one rename makes it appear. */
#ifndef OLK_RUNTIME_FS_REPLACEMENT_H
#define OLK_RUNTIME_FS_REPLACEMENT_H

#include <limits.h>

#include "runtime/fs/permissions.h"

typedef struct olk_replacement {
    const char *title; /* the path as it was given, for messages */
    char target[PATH_MAX], folder[PATH_MAX];
    char draft[PATH_MAX]; /* the file to create and write */
    olk_readers readers;  /* the caller may limit them */
} olk_replacement;

/* After a success, the caller ends it. */
olk_status olk_replacement_begin(olk_replacement *replacement, const char *path, olk_error *error);

/* Puts the draft in place if the status of its `writing` is OLK_OK, and otherwise removes it and returns
 * that.
 */
olk_status olk_replacement_end(const olk_replacement *replacement, olk_status writing, olk_error *error);

#endif
