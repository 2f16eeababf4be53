/* Paths in --out, and errors that name them. */
#ifndef OLK_TOOLS_CLI_TRAIN_FILES_H
#define OLK_TOOLS_CLI_TRAIN_FILES_H

#include <limits.h>

#include "oarlock.h"

/* How the library begins a trace. */
#define TRACE_SIGNATURE "{\"traceEvents\":[{\"name\":\"oarlock_trace\","

typedef struct path {
    char text[PATH_MAX];
} path;

/* A path in a folder, named as by printf. */
path path_in(const char *folder, const char *format, ...) __attribute__((format(printf, 2, 3)));

bool path_exists(const char *name);

/* `start`, `middle` and the lowest number from 1 that gives a name which is free. */
path first_free_name(const char *start, const char *middle);

path parent_of(const char *name);

/* The nearest entry above a path that exists. */
path nearest_folder(const char *name);

/* These follow links. Either name may be NULL. */
bool is_regular_file(const char *name);
bool names_same_file(const char *one, const char *other);

/* Whether fnmatch, with these flags, matches the name to one of the patterns, which end in NULL. */
bool matches_any(const char *const *patterns, const char *name, int flags);

/* Whether a regular file begins with the text, or is the start of it. */
bool file_begins_with(const char *name, const char *text);

/* An OLK_ERROR_ARGUMENT for a file that is in the way, and is not of the `kind` to be written, as in "a
 * report". */
olk_status refuse_to_replace(const char *name, const char *kind, olk_error *error);

/* Sleeps a little and returns true, unless clock_seconds is past the deadline. `job`, which hears that this
 * rank is busy, may be NULL. */
bool pause_until(double deadline, olk_job *job);

/* An OLK_ERROR_IO with the reason in errno. */
olk_status file_error(olk_error *error, const char *action, const char *name);

/* Creates a folder and its parents, unless they are there. */
olk_status make_folders(const char *folder, olk_error *error);

/* Takes the lock that keeps a second job out of a folder, and gives its descriptor; or -1 if there is no lock
 * file and this is not to `create` one. The system frees it when the process ends, however that happens. One
 * that is taken is an OLK_ERROR_ARGUMENT. `job`, which hears that this rank is busy, may be NULL. */
olk_status lock_folder(const char *folder, bool create, olk_job *job, int *descriptor, olk_error *error);

/* Whether a job holds that lock. */
bool folder_is_locked(const char *folder);

#endif
