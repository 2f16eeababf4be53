/* What a fuzz target defines, and what it may call. A finding is a crash, a leak or a failed FUZZ_REQUIRE. */
#ifndef OLK_TESTS_FUZZ_HARNESS_H
#define OLK_TESTS_FUZZ_HARNESS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Each target defines these two. The first calls fuzz_seed with each input to start from. */
void fuzz_make_seeds(void);
void fuzz_one(const uint8_t *data, size_t size);

void fuzz_seed(const void *data, size_t size);
void fuzz_seed_text(const char *text);

/* The process's own temporary folder, which is removed when it exits. */
const char *fuzz_folder(void);
/* Replaces a file in that folder. Returns its path, which is valid until the next call. */
const char *fuzz_write(const char *name, const void *data, size_t size);

#define FUZZ_REQUIRE(condition) ((condition) ? (void)0 : fuzz_fail(#condition, __FILE__, __LINE__))
_Noreturn void fuzz_fail(const char *condition, const char *file, int line);

#endif
