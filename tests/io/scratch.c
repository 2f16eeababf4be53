#include "tests/io/scratch.h"

#include <ftw.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

int scratch_enter(void **state) {
    const char *parent = getenv("TMPDIR");
    char *folder;
    if (asprintf(&folder, "%s/oarlock-test-XXXXXX", parent ? parent : "/tmp") < 0)
        return -1;
    *state = folder;
    return mkdtemp(folder) ? chdir(folder) : -1;
}

int scratch_leave(void **state) {
    scratch_limit_file_size(-1);
    int result = chdir("/");
    scratch_remove(*state);
    free(*state);
    return result;
}

static void put(const char *path, const char *mode, const void *data, size_t size) {
    FILE *file = fopen(path, mode);
    assert_non_null(file);
    assert_int_equal(fwrite(data, 1, size, file), size);
    assert_int_equal(fclose(file), 0);
}

void scratch_write(const char *path, const void *data, size_t size) {
    put(path, "wb", data, size);
}

void scratch_append(const char *path, const void *data, size_t size) {
    put(path, "ab", data, size);
}

void scratch_write_safetensors(const char *path, const char *header, const void *data, size_t size) {
    uint64_t length = strlen(header);
    scratch_write(path, &length, sizeof length);
    scratch_append(path, header, length);
    scratch_append(path, data, size);
}

int64_t scratch_size(const char *path) {
    struct stat about;
    return lstat(path, &about) == 0 ? about.st_size : -1;
}

bool scratch_exists(const char *path) {
    return scratch_size(path) >= 0;
}

void scratch_assert_holds(const char *path, const char *text) {
    char held[256] = "";
    FILE *file = fopen(path, "rb");
    assert_non_null(file);
    assert_int_equal(fread(held, 1, sizeof held - 1, file), strlen(text));
    fclose(file);
    assert_string_equal(held, text);
}

static int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *place) {
    (void)about, (void)kind, (void)place;
    return remove(path);
}

void scratch_remove(const char *path) {
    if (scratch_exists(path))
        assert_int_equal(nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS), 0);
}

void scratch_limit_file_size(int64_t bytes) {
    struct rlimit limit;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &limit), 0);
    limit.rlim_cur = bytes < 0 ? limit.rlim_max : (rlim_t)bytes;
    signal(SIGXFSZ, SIG_IGN);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &limit), 0);
}
