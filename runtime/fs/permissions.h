/* Keeping a file as private as the files that it was made from. */
#ifndef OLK_RUNTIME_FS_PERMISSIONS_H
#define OLK_RUNTIME_FS_PERMISSIONS_H

#include "oarlock/files.h"

/* Who, besides the owner, may read some files. A zeroed value means everybody. */
typedef struct olk_readers {
    bool limited;
    uint64_t group; /* if limited: a hash of the group and the ACL's readers, or 0 for nobody */
} olk_readers;

/* Narrows `readers` to those who can also read this file, or enter this folder. A path that does not exist
 * changes nothing. */
void olk_readers_limit(olk_readers *readers, const char *path);

/* Removes access to a file or folder from everyone but `readers`. It never grants access. */
void olk_readers_enforce(olk_readers readers, const char *path);

#endif
