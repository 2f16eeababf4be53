/* Creating folders, and naming files in a folder whose path came from the user. */
#ifndef OLK_RUNTIME_FS_FOLDER_H
#define OLK_RUNTIME_FS_FOLDER_H

#include "oarlock/error.h"
#include "runtime/fs/path.h"

/* A folder that is to appear whole is filled under its name with this suffix. */
#define OLK_STAGING_SUFFIX OLK_OWN_PREFIX "new"

/* Sets `path`, of PATH_MAX bytes, to <folder>/<name>. A path that does not fit is an error. */
olk_status olk_folder_path(char *path, const char *folder, const char *name, olk_error *error);

/* Whether the folder has an entry of this name. A dangling link counts as one. */
bool olk_folder_has(const char *folder, const char *name);

/* Creates a folder and its parents unless they exist, as `mkdir -p` does. */
olk_status olk_folder_create(const char *folder, olk_error *error);

#endif
