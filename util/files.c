#include "tools/cli/train/files.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <libgen.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "tools/cli/common/console.h"
#include "tools/cli/common/progress.h"
#include "tools/cli/data/own_files.h"

#define LOCK_FILE ".lock"
/* The ranks of a job that was just killed take a moment to go. */
#define LOCK_SECONDS 3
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

path first_free_name(const char *start, const char *middle) {
    path name;
    int number = 1;
    do
        snprintf(name.text, sizeof name.text, "%s%s%d", start, middle, number++);
    while (path_exists(name.text));
    return name;
}

path parent_of(const char *name) {
    path copy, parent;
    snprintf(copy.text, sizeof copy.text, "%s", name);
    snprintf(parent.text, sizeof parent.text, "%s", dirname(copy.text));
    return parent;
}

path nearest_folder(const char *name) {
    path above = parent_of(name);
    while (!path_exists(above.text) && strcmp(above.text, ".") != 0)
        above = parent_of(above.text);
    return above;
}

bool is_regular_file(const char *name) {
    struct stat about;
    return name && stat(name, &about) == 0 && S_ISREG(about.st_mode);
}

bool names_same_file(const char *one, const char *other) {
    struct stat a, b;
    return one && other && stat(one, &a) == 0 && stat(other, &b) == 0 && is_same_file(&a, &b);
}

bool matches_any(const char *const *patterns, const char *name, int flags) {
    while (*patterns && fnmatch(*patterns, name, flags) != 0)
        patterns++;
    return *patterns;
}

bool file_begins_with(const char *name, const char *text) {
    FILE *file = is_regular_file(name) ? fopen(name, "re") : NULL;
    if (!file)
        return false;
    while (*text && getc(file) == (unsigned char)*text)
        text++;
    bool matches = !*text || feof(file);
    fclose(file);
    return matches;
}

olk_status refuse_to_replace(const char *name, const char *kind, olk_error *error) {
    return olk_error_set(error, OLK_ERROR_ARGUMENT,
                         "%.900s is there already, and is not %s that Oarlock wrote: name another file", name,
                         kind);
}

bool pause_until(double deadline, olk_job *job) {
    if (clock_seconds() >= deadline)
        return false;
    olk_report_progress(job);
    nanosleep(&(struct timespec){.tv_nsec = NANOSECONDS_BETWEEN_TRIES}, NULL);
    return true;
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

bool folder_is_locked(const char *folder) {
    int descriptor = open(path_in(folder, LOCK_FILE).text, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return false;
    bool locked = flock(descriptor, LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    close(descriptor);
    return locked;
}
