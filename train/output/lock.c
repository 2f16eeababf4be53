#include "tools/cli/train/lock.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "tools/cli/common/console.h"

/* The ranks of a job that was just killed take a moment to go. */
#define LOCK_SECONDS 3

olk_status make_folders(const char *folder, olk_error *error) {
    char prefix[PATH_MAX];
    for (size_t end = 1; end <= strlen(folder); end++) {
        if (folder[end] != '/' && folder[end] != '\0')
            continue;
        snprintf(prefix, sizeof prefix, "%.*s", (int)end, folder);
        if (mkdir(prefix, 0777) != 0 && errno != EEXIST)
            return file_error(error, "create", prefix);
    }
    return OLK_OK;
}

olk_status lock_folder(const char *folder, bool create, olk_job *job, int *descriptor, olk_error *error) {
    olk_path name = olk_path_in(folder, LOCK_FILE);
    int opened = open(name.text, O_RDWR | O_CLOEXEC | (create ? O_CREAT : 0), 0666);
    *descriptor = -1;
    if (opened < 0)
        return !create && errno == ENOENT ? OLK_OK : file_error(error, "open", name.text);
    for (double deadline = clock_seconds() + LOCK_SECONDS; flock(opened, LOCK_EX | LOCK_NB) != 0;) {
        /* Lustre, for one, can be mounted without locks. */
        if (errno != EWOULDBLOCK) {
            console_note("warning: nothing keeps a second job out of %s, which cannot be locked: %s", folder,
                         strerror(errno));
            break;
        }
        if (!pause_until(deadline, job)) {
            close(opened);
            return olk_error_set(
                error, OLK_ERROR_ARGUMENT,
                "another job is running in %.900s: wait for it, end it, or give another --out", folder);
        }
    }
    *descriptor = opened;
    return OLK_OK;
}
