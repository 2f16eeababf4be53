/* Preloaded into a rank, this makes its model and data files as slow as those of a busy file server. */
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define SECONDS_TO_EXAMINE 0.25
#define SECONDS_TO_READ 0.125
#define LEAST_SECONDS_TO_SYNC 0.5
#define BYTES_SYNCED_A_SECOND (32 << 20)

#define REAL(function) ((__typeof__(&(function)))dlsym(RTLD_NEXT, #function))

static double unsynced_bytes;

static void take(double seconds) {
    time_t whole = (time_t)seconds;
    nanosleep(&(struct timespec){whole, (long)(1e9 * (seconds - (double)whole))}, NULL);
}

static int name_has(int descriptor, const char *text) {
    char link[64], path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    return readlink(link, path, sizeof path - 1) > 0 && strstr(path, text);
}

static void write_back(void) {
    double seconds = unsynced_bytes / BYTES_SYNCED_A_SECOND;
    take(seconds > LEAST_SECONDS_TO_SYNC ? seconds : LEAST_SECONDS_TO_SYNC);
    unsynced_bytes = 0;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
int fstat(int descriptor, struct stat *about) {
    if (name_has(descriptor, ".txt"))
        take(SECONDS_TO_EXAMINE);
    return REAL(fstat)(descriptor, about);
}

ssize_t pread(int descriptor, void *data, size_t bytes, off_t offset) {
    if (name_has(descriptor, ".safetensors"))
        take(SECONDS_TO_READ);
    return REAL(pread)(descriptor, data, bytes, offset);
}

ssize_t pwrite(int descriptor, const void *data, size_t bytes, off_t offset) {
    if (name_has(descriptor, ".safetensors"))
        unsynced_bytes += (double)bytes;
    return REAL(pwrite)(descriptor, data, bytes, offset);
}

int fsync(int descriptor) {
    write_back();
    return REAL(fsync)(descriptor);
}

int fdatasync(int descriptor) {
    write_back();
    return REAL(fdatasync)(descriptor);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
