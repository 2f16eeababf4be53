#include "train/output/lock.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "runtime/core/error.h"
#include "runtime/fs/path.h"
#include "train/events.h"
#include "util/clock.h"
#include "util/run_files.h"

/* The ranks of a job that was just killed take a moment to go. */
#define LOCK_SECONDS 3

olk_status lock_folder(const char *folder, lock_mode mode, olk_job *job, int *descriptor, olk_error *error) {
    bool create = mode == LOCK_OR_CREATE;
    olk_path name = olk_path_in(folder, LOCK_FILE);
    int opened = open(name.text, O_RDWR | O_CLOEXEC | (create ? O_CREAT : 0), 0666);
    *descriptor = -1;
    if (opened < 0)
        return !create && errno == ENOENT ? OLK_OK : olk_error_from_errno(error, "open", name.text);
    for (double deadline = clock_seconds() + LOCK_SECONDS; flock(opened, LOCK_EX | LOCK_NB) != 0;) {
        /* Lustre, for one, can be mounted without locks. */
        if (errno != EWOULDBLOCK) {
            log_warning("nothing keeps a second job out of %s, which cannot be locked: %s", folder,
                        strerror(errno));
            break;
        }
        if (!pause_until(deadline, job)) {
            close(opened);
            return option_error(
                error, OLK_ERROR_ARGUMENT,
                "another job is running in %.900s: wait for it, end it, or give another {out}", folder);
        }
    }
    *descriptor = opened;
    return OLK_OK;
}
