/* Preloaded into a rank, this makes one of its calls on files go wrong.
 *
 * FAULTY_DISK="CALL TEXT COUNT WHAT" picks the COUNT-th call of that name on a path that has TEXT. WHAT is
 * `full` for ENOSPC (or for statvfs, no room), `slow` for a second's delay, or a signal's number, which the
 * process gets before the call: twice, as from timeout(1), which signals its child and then its group. With
 * `outage` such calls get ENOSPC for half a second from then on, and with `broken` for good. With `dead` they
 * get EIO for good. With `hour` the call takes an hour on the process's clock, and no real time. The CALL
 * `change` is any that makes, renames or removes an entry. */
#include <ctype.h>
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <time.h>
#include <unistd.h>

#define REAL(function) ((__typeof__(&(function)))dlsym(RTLD_NEXT, #function))

static atomic_int seconds_skipped;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static bool fails_on(const char *call, const char *path) {
    static atomic_int calls;
    static _Atomic double full_until;
    const char *setting = getenv("FAULTY_DISK");
    char name[16], text[64], count[16], what[16];
    if (!setting || sscanf(setting, "%15s %63s %15s %15s", name, text, count, what) != 4 ||
        strcmp(name, call) != 0 || !strstr(path, text))
        return false;
    bool is_chosen = ++calls == strtol(count, NULL, 10);
    bool is_dead = strcmp(what, "dead") == 0;
    if (is_chosen && (strcmp(what, "outage") == 0 || strcmp(what, "broken") == 0 || is_dead))
        full_until = now() + (strcmp(what, "outage") == 0 ? 0.5 : 1e9);
    if (now() < full_until || (is_chosen && strcmp(what, "full") == 0)) {
        errno = is_dead ? EIO : ENOSPC;
        return true;
    }
    if (!is_chosen)
        return false;
    if (strcmp(what, "slow") == 0)
        sleep(1);
    if (strcmp(what, "hour") == 0)
        seconds_skipped = 3600;
    for (int i = 0; i < 2 && isdigit((unsigned char)what[0]); i++)
        kill(getpid(), (int)strtol(what, NULL, 10));
    return false;
}

static bool fails(const char *call, int descriptor) {
    char link[64], path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    return readlink(link, path, sizeof path - 1) > 0 && fails_on(call, path);
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
int clock_gettime(clockid_t clock, struct timespec *time) {
    int result = REAL(clock_gettime)(clock, time);
    time->tv_sec += clock == CLOCK_MONOTONIC ? seconds_skipped : 0;
    return result;
}

ssize_t pwrite(int descriptor, const void *data, size_t bytes, off_t offset) {
    return fails("pwrite", descriptor) ? -1 : REAL(pwrite)(descriptor, data, bytes, offset);
}

ssize_t write(int descriptor, const void *data, size_t bytes) {
    return fails("write", descriptor) ? -1 : REAL(write)(descriptor, data, bytes);
}

int fsync(int descriptor) {
    return fails("fsync", descriptor) ? -1 : REAL(fsync)(descriptor);
}

int close(int descriptor) {
    return fails("close", descriptor) ? -1 : REAL(close)(descriptor);
}

int rename(const char *from, const char *to) {
    return fails_on("rename", from) || fails_on("change", from) ? -1 : REAL(rename)(from, to);
}

int chmod(const char *path, mode_t mode) {
    return fails_on("chmod", path) ? -1 : REAL(chmod)(path, mode);
}

int mkdir(const char *path, mode_t mode) {
    return fails_on("change", path) ? -1 : REAL(mkdir)(path, mode);
}

int rmdir(const char *path) {
    return fails_on("change", path) ? -1 : REAL(rmdir)(path);
}

int unlink(const char *path) {
    return fails_on("change", path) ? -1 : REAL(unlink)(path);
}

int unlinkat(int folder, const char *name, int flags) {
    return fails("unlinkat", folder) ? -1 : REAL(unlinkat)(folder, name, flags);
}

int statvfs(const char *path, struct statvfs *disk) {
    int result = REAL(statvfs)(path, disk);
    if (result == 0 && fails_on("statvfs", path))
        disk->f_bavail = 0;
    return result;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
