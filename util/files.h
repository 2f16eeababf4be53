/* Looking at files before reading or replacing them. */
#ifndef OLK_UTIL_FILES_H
#define OLK_UTIL_FILES_H

#include "oarlock.h"
#include "runtime/fs/path.h"

/* The nearest folder above a path that exists. */
olk_path nearest_folder(const char *name);

/* This follows links. The name may be NULL. */
bool is_regular_file(const char *name);

/* Whether fnmatch, with these flags, matches the name to one of the patterns, which end in NULL. */
bool matches_any(const char *const *patterns, const char *name, int flags);

/* Whether a regular file begins with the text, or holds only the start of it. */
bool file_begins_with(const char *name, const char *text);

/* An OLK_ERROR_ARGUMENT for a file that is in the way, and is not of the `kind` to be written, as in "a
 * report". */
olk_status refuse_to_replace(const char *name, const char *kind, olk_error *error);

#endif
