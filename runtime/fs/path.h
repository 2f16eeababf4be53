/* Building and comparing paths. This needs only libc, so the `oarlock` command compiles it too. */
#ifndef OLK_RUNTIME_FS_PATH_H
#define OLK_RUNTIME_FS_PATH_H

#include <limits.h>
#include <stdbool.h>
#include <sys/stat.h>

/* A file or folder whose name begins with this prefix belongs to Oarlock, wherever it is. */
#define OLK_OWN_PREFIX ".oarlock-"

/* A path that is passed by value. `olk_path_in(...).text` is valid until the end of the full expression. */
typedef struct olk_path {
    char text[PATH_MAX];
} olk_path;

/* Joins a folder and a name that is formatted as by printf. A result that does not fit is truncated, so use
 * olk_folder_path unless the folder's length has been checked. */
olk_path olk_path_in(const char *folder, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* The folder that holds `path`, as dirname gives it. */
olk_path olk_path_parent(const char *path);

/* What follows the last slash. The result points into `path`. */
const char *olk_path_name(const char *path);

/* The first of <prefix>1<suffix>, <prefix>2<suffix> and so on that does not exist. */
olk_path olk_path_first_free(const char *prefix, const char *suffix);

/* Whether there is such a file or folder. A dangling link counts as one. */
bool olk_path_exists(const char *path);

/* Whether the name of a folder's entry is "." or "..". */
bool olk_is_dots(const char *name);

/* Whether two results of stat describe one file. */
bool olk_is_same_file(const struct stat *one, const struct stat *other);

/* Whether two paths lead to one file, following links. It is false if either is NULL or does not exist. */
bool olk_paths_are_same_file(const char *one, const char *other);

/* Sets `end`, of PATH_MAX bytes, to where a chain of links leads, which need not exist. On failure it returns
 * false and sets errno. */
bool olk_follow_links(char *end, const char *path);

#endif
