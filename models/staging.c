#include "models/staging.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "models/companions.h"
#include "runtime/error.h"
#include "runtime/folder.h"

/* Removes a folder and its model. Other entries move to `heir` if there is one, and are never deleted: any
 * that cannot move keep the folder there. */
static void retire(const char *folder, const char *heir) {
    DIR *listing = opendir(folder);
    if (!listing)
        return;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        char path[PATH_MAX];
        const char *name = entry->d_name;
        if (olk_remove_if_model_file(dirfd(listing), name))
            continue;
        if (heir && !olk_folder_has(heir, name) && olk_folder_path(path, heir, name, NULL) == OLK_OK)
            renameat(dirfd(listing), name, AT_FDCWD, path);
    }
    closedir(listing);
    rmdir(folder);
}

/* Links are followed, so that the model lands on the disk that they lead to. */
static olk_status resolve_target(char *resolved, const char *target, olk_error *error) {
    struct stat about;
    if (stat(target, &about) == 0) {
        if (!S_ISDIR(about.st_mode))
            return olk_error_set(error, OLK_ERROR_IO, "%s is a file, where the model's folder should go",
                                 target);
        return realpath(target, resolved) ? OLK_OK : olk_error_from_errno(error, "resolve", target);
    }
    if (errno != ENOENT || target[0] == '\0')
        return olk_error_from_errno(error, "use", target);
    snprintf(resolved, PATH_MAX, "%s", target);
    for (size_t end = strlen(resolved); end > 1 && resolved[end - 1] == '/'; end--)
        resolved[end - 1] = '\0';
    return OLK_OK;
}

olk_status olk_staging_begin(olk_staging *staging, const char *target, olk_error *error) {
    olk_status status = resolve_target(staging->target, target, error);
    if (status != OLK_OK)
        return status;
    if (olk_folder_has(staging->target, OLK_CHECKPOINT_MARK))
        return olk_error_set(error, OLK_ERROR_ARGUMENT,
                             "%s is a checkpoint, which a model would replace: name another folder", target);
    if (snprintf(staging->fresh, PATH_MAX, "%s.oarlock-new", staging->target) >= PATH_MAX ||
        snprintf(staging->old, PATH_MAX, "%s.oarlock-old", staging->target) >= PATH_MAX) {
        errno = ENAMETOOLONG;
        return olk_error_from_errno(error, "use", target);
    }
    retire(staging->fresh, NULL);
    if (mkdir(staging->fresh, 0777) != 0 && errno != EEXIST)
        return olk_error_from_errno(error, "create", staging->fresh);
    return OLK_OK;
}

/* Two renames, since the file systems of clusters cannot exchange two folders in one. */
static olk_status swap_in(const olk_staging *staging, olk_error *error) {
    retire(staging->old, staging->fresh);
    bool replacing = rename(staging->target, staging->old) == 0;
    if ((replacing || errno == ENOENT) && rename(staging->fresh, staging->target) == 0)
        return OLK_OK;
    int reason = errno;
    if (replacing)
        rename(staging->old, staging->target);
    char action[PATH_MAX + 64];
    snprintf(action, sizeof action, "move the finished model from %s to", staging->fresh);
    errno = reason;
    return olk_error_from_errno(error, action, staging->target);
}

olk_status olk_staging_commit(const olk_staging *staging, olk_error *error) {
    char copy[PATH_MAX];
    memcpy(copy, staging->target, sizeof copy);
    olk_status status = olk_folder_sync(staging->fresh, error);
    if (status == OLK_OK)
        status = swap_in(staging, error);
    if (status == OLK_OK)
        status = olk_folder_sync(dirname(copy), error);
    if (status == OLK_OK)
        retire(staging->old, staging->target);
    return status;
}

void olk_staging_discard(const olk_staging *staging) {
    retire(staging->fresh, NULL);
}
