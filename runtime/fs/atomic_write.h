/* Atomic writes: write under a temporary name, sync, rename, and sync the parent folder. After a crash or a
 * power cut, a reader finds either the old contents or all of the new ones.
 *
 *   To write                                Use
 *   a buffer or a JSON value                olk_atomic_write_bytes, olk_atomic_write_json
 *   to a FILE *                             olk_file_replace, of the public API
 *   through a library that opens the path   olk_atomic_write_begin and olk_atomic_write_end
 *   a folder                                olk_file_create for each file, then olk_folder_commit
 *
 * A file is written in a private folder beside its target, so that nobody reads it early and two writers of
 * one path do not meet. A link at the target is followed and stays, and a replaced file keeps its
 * permissions. */
#ifndef OLK_RUNTIME_FS_ATOMIC_WRITE_H
#define OLK_RUNTIME_FS_ATOMIC_WRITE_H

#include <jansson.h>

#include "oarlock/files.h"
#include "runtime/fs/path.h"
#include "runtime/fs/permissions.h"

/* `source_path` may be NULL, and limits the file's readers as in olk_file_replace. */
olk_status olk_atomic_write_bytes(const char *path, const char *source_path, const void *data, size_t size,
                                  olk_error *error);

/* `flags` are jansson's, and an indented document ends with a newline. A NULL `value` is reported as running
 * out of memory, which is why json_pack returns one. */
olk_status olk_atomic_write_json(const char *path, const char *source_path, const json_t *value, size_t flags,
                                 olk_error *error);

typedef struct olk_atomic_write {
    const char *path;      /* as the caller gave it, for messages */
    olk_readers readers;   /* everybody, unless the caller limits them */
    char target[PATH_MAX]; /* where the links at `path` lead */
    char temporary_folder[PATH_MAX];
    char temporary_file[PATH_MAX]; /* for the caller to create and write */
} olk_atomic_write;

/* Creates the temporary folder. If this succeeds, the caller must call olk_atomic_write_end. */
olk_status olk_atomic_write_begin(olk_atomic_write *write, const char *path, olk_error *error);

/* If `written` is OLK_OK, this puts the temporary file in place. Otherwise it removes the file and returns
 * `written`. */
olk_status olk_atomic_write_end(const olk_atomic_write *write, olk_status written, olk_error *error);

/* Gives a temporary folder, whose files have all been synced, its final name. `progress` is reported between
 * the syncs, each of which can be slow. */
olk_status olk_folder_commit(const char *temporary, const char *target, olk_progress progress,
                             olk_error *error);

/* The separate steps follow, for writers that need them in another order. */

olk_status olk_file_sync(int descriptor, const char *path, olk_error *error);

/* Syncs a file if `written` is OLK_OK, closes it either way, and returns the first failure. */
olk_status olk_file_sync_and_close(int descriptor, const char *path, olk_status written, olk_error *error);

/* Makes a folder's list of entries survive a power cut. */
olk_status olk_folder_sync(const char *folder, olk_error *error);

/* Syncs the folder that holds `path`. */
olk_status olk_parent_sync(const char *path, olk_error *error);

/* Renames a file or folder, and syncs the folder that holds the new name. */
olk_status olk_rename_durably(const char *from, const char *to, olk_error *error);

#endif
