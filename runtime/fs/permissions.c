#include "runtime/fs/permissions.h"

#include <endian.h>
#include <errno.h>
#include <linux/limits.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>
#include <xxhash.h>

#include "runtime/core/error.h"

#define ACCESS_ACL "system.posix_acl_access"
#define DEFAULT_ACL "system.posix_acl_default"
#define OWN_ATTRIBUTES "user.oarlock."

typedef struct posix_acl {
    struct posix_acl_xattr_header header;
    struct posix_acl_xattr_entry entries[512];
} posix_acl;

/* Under an ACL, the mode's group bits stand for the group and for everyone that the ACL names. */
static uint64_t hash_group(const char *path, gid_t group, unsigned needed) {
    posix_acl acl;
    ssize_t bytes = getxattr(path, ACCESS_ACL, &acl, sizeof acl) - (ssize_t)sizeof acl.header;
    uint64_t hash = XXH3_64bits(&group, sizeof group);
    for (ssize_t i = 0; i < bytes / (ssize_t)sizeof *acl.entries; i++) {
        struct posix_acl_xattr_entry entry = acl.entries[i];
        entry.e_perm &= htole16(needed);
        if (le16toh(entry.e_tag) & (ACL_USER | ACL_GROUP_OBJ | ACL_GROUP)) {
            entry.e_perm = entry.e_perm != 0;
            hash = XXH3_64bits_withSeed(&entry, sizeof entry, hash);
        }
    }
    return hash | 1;
}

/* The permission that reading needs, as one of the three bits for others. */
static unsigned needed_to_read(const struct stat *about) {
    return S_ISDIR(about->st_mode) ? S_IXOTH : S_IROTH;
}

void olk_readers_limit(olk_readers *readers, const char *path) {
    struct stat about;
    if (stat(path, &about) != 0 || about.st_mode & needed_to_read(&about))
        return;
    unsigned needed = needed_to_read(&about);
    bool group_can_read = (about.st_mode & needed << 3) != 0;
    uint64_t group = group_can_read ? hash_group(path, about.st_gid, needed) : 0;
    /* Two different groups have no readers that are known to be in both. */
    if (readers->limited && readers->group != group)
        group = 0;
    *readers = (olk_readers){.limited = true, .group = group};
}

/* A failure is ignored: a file system without permissions may refuse chmod, and has no privacy to lose. */
void olk_readers_enforce(olk_readers readers, const char *path) {
    struct stat about;
    if (!readers.limited || stat(path, &about) != 0)
        return;
    bool same_group = hash_group(path, about.st_gid, needed_to_read(&about)) == readers.group;
    chmod(path, about.st_mode & ALLPERMS & ~(same_group ? S_IRWXO : S_IRWXO | S_IRWXG));
}

typedef struct attribute_buffers {
    char names[XATTR_LIST_MAX], value[XATTR_SIZE_MAX];
} attribute_buffers;

/* Returns false if the access ACL could not be copied. */
static bool copy_extended(const char *from, const char *to, attribute_buffers *buffers) {
    /* `to` may have inherited these from its folder. */
    removexattr(to, ACCESS_ACL);
    removexattr(to, DEFAULT_ACL);
    bool has_acl = true;
    ssize_t length = listxattr(from, buffers->names, sizeof buffers->names);
    for (ssize_t at = 0; at < length; at += (ssize_t)strlen(buffers->names + at) + 1) {
        const char *name = buffers->names + at;
        /* Oarlock's own attributes describe the old contents. */
        if (strncmp(name, OWN_ATTRIBUTES, strlen(OWN_ATTRIBUTES)) == 0)
            continue;
        ssize_t bytes = getxattr(from, name, buffers->value, sizeof buffers->value);
        bool copied = bytes >= 0 && setxattr(to, name, buffers->value, (size_t)bytes, 0) == 0;
        if (!copied && strcmp(name, ACCESS_ACL) == 0)
            has_acl = false;
    }
    return has_acl;
}

/* Returns whether the file now has the old group. Only a privileged process can also set the owner. */
static bool copy_ownership(const struct stat *old, const char *path, const struct stat *fresh) {
    if (chown(path, old->st_uid, old->st_gid) == 0)
        return true;
    return chown(path, (uid_t)-1, old->st_gid) == 0 || old->st_gid == fresh->st_gid;
}

olk_status olk_copy_attributes(const char *from_path, const char *to_path, olk_error *error) {
    struct stat old, fresh;
    if (!from_path || !to_path)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "%s is NULL", from_path ? "to_path" : "from_path");
    if (stat(from_path, &old) != 0)
        return olk_error_from_errno(error, "examine", from_path);
    if (stat(to_path, &fresh) != 0)
        return olk_error_from_errno(error, "examine", to_path);
    attribute_buffers *buffers = malloc(sizeof *buffers);
    if (!buffers)
        return olk_error_no_host_memory(error);
    bool same_group = copy_ownership(&old, to_path, &fresh);
    bool same_acl = copy_extended(from_path, to_path, buffers);
    free(buffers);
    mode_t mode = old.st_mode & (S_ISDIR(old.st_mode) ? ALLPERMS : ACCESSPERMS);
    /* If the group changed, its members get no more than they had before, as others. */
    if (!same_group || !same_acl)
        mode &= ~S_IRWXG | (mode & S_IRWXO) << 3;
    /* File systems that set no modes refuse in many ways. That matters only if the new file is less private.
     */
    if (chmod(to_path, mode) == 0 || errno == EPERM || errno == ENOTSUP || errno == ENOSYS ||
        (fresh.st_mode & ~mode & (S_IRWXG | S_IRWXO)) == 0)
        return OLK_OK;
    return olk_error_from_errno(error, "set the permissions of", to_path);
}
