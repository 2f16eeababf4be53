#include "tests/fuzz/harness.h"

#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char folder[PATH_MAX / 2];
static int seeds;

void fuzz_fail(const char *condition, const char *file, int line) {
    fprintf(stderr, "%s:%d: required: %s\n", file, line, condition);
    abort();
}

static int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *place) {
    (void)about, (void)kind, (void)place;
    return remove(path);
}

static void remove_folder(void) {
    nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

const char *fuzz_folder(void) {
    if (!folder[0]) {
        const char *parent = getenv("TMPDIR");
        snprintf(folder, sizeof folder, "%s/oarlock-fuzz-XXXXXX", parent ? parent : "/tmp");
        FUZZ_REQUIRE(mkdtemp(folder) && atexit(remove_folder) == 0);
    }
    return folder;
}

static const char *write_in(const char *parent, const char *name, const void *data, size_t size) {
    static char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", parent, name);
    /* File systems flush a file that is truncated and rewritten, but not a new one. */
    remove(path);
    FILE *file = fopen(path, "wb");
    FUZZ_REQUIRE(file && (size == 0 || fwrite(data, size, 1, file) == 1) && fclose(file) == 0);
    return path;
}

const char *fuzz_write(const char *name, const void *data, size_t size) {
    return write_in(fuzz_folder(), name, data, size);
}

void fuzz_seed_text(const char *text) {
    fuzz_seed(text, strlen(text));
}

#ifdef OLK_LIBFUZZER

void fuzz_seed(const void *data, size_t size) {
    char name[32];
    snprintf(name, sizeof name, "seed-%d", seeds++);
    write_in(getenv("OARLOCK_FUZZ_CORPUS"), name, data, size);
}

int LLVMFuzzerInitialize(int *argc, char ***argv) {
    (void)argc, (void)argv;
    if (getenv("OARLOCK_FUZZ_CORPUS"))
        fuzz_make_seeds();
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    fuzz_one(data, size);
    return 0;
}

#else

/* Replays the seed and a few of its beginnings, each in a block of its own size so that overruns show. */
void fuzz_seed(const void *data, size_t size) {
    enum {
        PREFIXES = 8
    };
    for (size_t prefix = 1; prefix <= PREFIXES; prefix++) {
        size_t kept = size * prefix / PREFIXES;
        uint8_t *copy = malloc(kept ? kept : 1);
        FUZZ_REQUIRE(copy);
        fuzz_one(memcpy(copy, data, kept), kept);
        free(copy);
    }
    seeds++;
}

int main(void) {
    fuzz_make_seeds();
    printf("replayed %d seeds\n", seeds);
    return seeds == 0;
}

#endif
