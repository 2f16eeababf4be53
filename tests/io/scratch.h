/* A temporary working directory for each test, and small files in it. */
#ifndef OLK_TESTS_IO_SCRATCH_H
#define OLK_TESTS_IO_SCRATCH_H

#include "tests/support/support.h"

int scratch_enter(void **state);
int scratch_leave(void **state);
#define scratch_test(test) cmocka_unit_test_setup_teardown(test, scratch_enter, scratch_leave)

/* A string literal's bytes, NULs included, as two arguments. */
#define BYTES(literal) literal, sizeof(literal) - 1

void scratch_write(const char *path, const void *data, size_t size);
void scratch_append(const char *path, const void *data, size_t size);
void scratch_write_safetensors(const char *path, const char *header, const void *data, size_t size);
bool scratch_exists(const char *path);
int64_t scratch_size(const char *path);
void scratch_assert_holds(const char *path, const char *text);

/* Removes a file or a whole folder, if it is there. */
void scratch_remove(const char *path);

/* Makes writes past this size fail, as on a full disk; -1 lifts the limit. */
void scratch_limit_file_size(int64_t bytes);

#endif
