#include "tools/train/files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "tools/console.h"

#define LOCK_FILE ".lock"
/* The ranks of a job that was just killed take a moment to go. */
#define LOCK_TRIES 30
#define NANOSECONDS_BETWEEN_TRIES 100000000

path path_in(const char *folder, const char *format, ...) {
    path result;
    size_t used = (size_t)snprintf(result.text, sizeof result.text, "%s/", folder);
    va_list arguments;
    va_start(arguments, format);
    if (used < sizeof result.text)
        vsnprintf(result.text + used, sizeof result.text - used, format, arguments);
    va_end(arguments);
    return result;
}

bool path_exists(const char *name) {
    struct stat file;
    return lstat(name, &file) == 0;
}

olk_status file_error(olk_error *error, const char *action, const char *name) {
    int code = errno;
    olk_error_set(error, OLK_ERROR_IO, "cannot %s %.900s: %s", action, name, strerror(code));
    error->code = code;
    return OLK_ERROR_IO;
}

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
    path name = path_in(folder, LOCK_FILE);
    int opened = open(name.text, O_RDWR | O_CLOEXEC | (create ? O_CREAT : 0), 0666);
    *descriptor = -1;
    if (opened < 0)
        return !create && errno == ENOENT ? OLK_OK : file_error(error, "open", name.text);
    for (int tries = 1; flock(opened, LOCK_EX | LOCK_NB) != 0; tries++) {
        /* Lustre, for one, can be mounted without locks. */
        if (errno != EWOULDBLOCK) {
            console_note("warning: nothing keeps a second job out of %s, which cannot be locked: %s", folder,
                         strerror(errno));
            break;
        }
        if (tries == LOCK_TRIES) {
            close(opened);
            return olk_error_set(
                error, OLK_ERROR_ARGUMENT,
                "another job is running in %.900s: wait for it, end it, or give another --out", folder);
        }
        olk_report_progress(job);
        nanosleep(&(struct timespec){.tv_nsec = NANOSECONDS_BETWEEN_TRIES}, NULL);
    }
    *descriptor = opened;
    return OLK_OK;
}

bool folder_is_locked(const char *folder) {
    int descriptor = open(path_in(folder, LOCK_FILE).text, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return false;
    bool locked = flock(descriptor, LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    close(descriptor);
    return locked;
}
