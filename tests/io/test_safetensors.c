/* Reading and writing safetensors files, sound and damaged. */
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/io/scratch.h"

#define PATH "tensors.safetensors"
#define ENTRY(name, dtype, shape, offsets)                                                                   \
    "\"" name "\":{\"dtype\":\"" dtype "\",\"shape\":" shape ",\"data_offsets\":" offsets "}"

/* These take the place of the C library's, for the library's objects. */
static bool fsync_fails, close_fails;

static int unless(bool fails, int result) {
    if (fails)
        errno = ENOSPC;
    return fails ? -1 : result;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
int fsync(int descriptor) {
    return unless(fsync_fails, (int)syscall(SYS_fsync, descriptor));
}

int close(int descriptor) {
    return unless(close_fails, (int)syscall(SYS_close, descriptor));
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

static olk_safetensors *open_file(void) {
    olk_error error;
    olk_safetensors *file = olk_safetensors_open(PATH, &error);
    if (!file)
        fail_msg("%s", error.message);
    return file;
}

static void assert_refused(olk_status kind, const char *text) {
    olk_error error;
    assert_null(olk_safetensors_open(PATH, &error));
    assert_error(&error, kind, text);
    assert_error(&error, kind, PATH);
}

static void assert_values(const olk_safetensors *file, const char *name, int64_t first, int count,
                          const float *expected) {
    float values[8];
    assert_int_equal(olk_safetensors_read(file, olk_safetensors_find(file, name), first, count, values, NULL),
                     OLK_OK);
    assert_memory_equal(values, expected, count * sizeof *values);
}

static void each_type_reads_exactly_at_any_alignment(void **state) {
    (void)state;
    /* clang-format off */
    static const char entries[] = "{\"__metadata__\":{},"
        ENTRY("wide", "F64", "[]", "[19,27]") ","
        ENTRY("mask", "BOOL", "[1]", "[0,1]") ","
        ENTRY("half", "F16", "[1,3]", "[1,7]") ","
        ENTRY("brain", "BF16", "[2]", "[7,11]") ","
        ENTRY("single", "F32", "[2]", "[11,19]") ","
        ENTRY("empty", "F32", "[0,5]", "[27,27]") ","
        ENTRY("future", "F3", "[8]", "[27,30]") "}";
    /* clang-format on */
    for (int padding = 0; padding < 8; padding++) {
        char header[sizeof entries + 8];
        snprintf(header, sizeof header, "%s%*s", entries, padding, "");
        scratch_write_safetensors(PATH, header,
                                  BYTES("\1\1\0\xff\x83\xff\x7b\x81\x3f\x00\xc0\1\0\x80\x3f\0\0\0\xbf"
                                        "\0\0\0\0\0\0\4\x40xyz"));
        olk_safetensors *file = open_file();
        assert_int_equal(olk_safetensors_count(file), 7);
        assert_int_equal(olk_safetensors_find(file, "__metadata__"), -1);
        assert_values(file, "half", 0, 3, (float[]){0x1p-24f, -0x3ffp-24f, 65504});
        assert_values(file, "half", 2, 1, (float[]){65504});
        assert_values(file, "brain", 0, 2, (float[]){0x1.02p0f, -2});
        assert_values(file, "single", 0, 2, (float[]){0x1.000002p0f, -0.5f});
        assert_values(file, "wide", 0, 1, (float[]){2.5f});

        olk_safetensors_entry entry = OLK_SAFETENSORS_ENTRY_INIT;
        assert_int_equal(olk_safetensors_describe(file, 1, &entry), OLK_OK);
        assert_string_equal(entry.name, "half");
        assert_true(entry.readable && entry.shape.dims == 2 && entry.shape.size[1] == 3);

        olk_error error;
        float value;
        olk_safetensors_read(file, olk_safetensors_find(file, "mask"), 0, 1, &value, &error);
        assert_error(&error, OLK_ERROR_DTYPE, "mask is BOOL");
        olk_safetensors_read(file, 1, 3, 1, &value, &error);
        assert_error(&error, OLK_ERROR_INDEX, "outside the 3 of tensor half");
        olk_safetensors_read(file, -1, 0, 1, &value, &error);
        assert_error(&error, OLK_ERROR_INDEX, "no tensor -1");
        olk_safetensors_close(file);
    }
}

static void bad_headers_are_refused(void **state) {
    (void)state;
    static const struct {
        const char *header;
        size_t data_size;
        const char *text;
    } cases[] = {
        {" {}", 0, "does not start with {"},
        {"{\"a\":", 0, "bad safetensors header"},
        {"{\"\xff\":1}", 0, "bad safetensors header"},
        {"{" ENTRY("a", "F32", "[]", "[0,4]") "," ENTRY("a", "F32", "[]", "[4,8]") "}", 8, "duplicate"},
        {"{\"__metadata__\":{\"a\":1}}", 0, "object of strings"},
        {"{\"a\":{\"dtype\":\"F32\",\"shape\":[]}}", 4, "data_offsets"},
        {"{" ENTRY("a", "F32", "[1]", "[0,4,8]") "}", 4, "two data_offsets"},
        {"{" ENTRY("a", "F32", "1", "[0,4]") "}", 4, "not a list of sizes"},
        {"{" ENTRY("a", "F32", "[1.0]", "[0,4]") "}", 4, "not a list of sizes"},
        {"{" ENTRY("a", "F32", "[-1,-1]", "[0,4]") "}", 4, "not a list of sizes"},
        {"{" ENTRY("a", "F32", "[4294967296,4294967296]", "[0,0]") "}", 0, "too large"},
        {"{" ENTRY("a", "F32", "[3]", "[0,8]") "}", 8, "do not fit"},
        {"{" ENTRY("a", "F32", "[1]", "[-4,0]") "}", 0, "do not fit"},
        {"{" ENTRY("a", "F4", "[3]", "[0,1]") "}", 1, "do not fit"},
        {"{" ENTRY("a", "F32", "[1]", "[4,8]") "}", 8, "leaves a gap"},
        {"{" ENTRY("a", "F32", "[2]", "[0,8]") "," ENTRY("b", "F32", "[1]", "[4,8]") "}", 8, "b overlaps"},
        {"{" ENTRY("a", "F32", "[1]", "[0,4]") "}", 5, "is too long"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        scratch_write_safetensors(PATH, cases[i].header, "12345678", cases[i].data_size);
        assert_refused(OLK_ERROR_PARSE, cases[i].text);
    }
    scratch_write_safetensors(PATH, "{" ENTRY("a", "U8", "[1,1,1,1,1,1,1]", "[0,1]") "}", BYTES("1"));
    assert_refused(OLK_ERROR_UNSUPPORTED, "7 dimensions");
    scratch_write(PATH, BYTES("version https://git-lfs.github.com/spec/v1\n"));
    assert_refused(OLK_ERROR_PARSE, "git lfs pull");
    scratch_write(PATH, BYTES("<!DOCTYPE html>"));
    assert_refused(OLK_ERROR_PARSE, "not a safetensors file");
}

static void a_file_truncated_anywhere_is_refused(void **state) {
    (void)state;
    scratch_write_safetensors(PATH, "{" ENTRY("a", "F32", "[2]", "[0,8]") "}", BYTES("12345678"));
    olk_safetensors *opened_before = open_file();
    for (int64_t size = scratch_size(PATH) - 1; size >= 0; size--) {
        assert_int_equal(truncate(PATH, size), 0);
        assert_refused(OLK_ERROR_PARSE, "truncated");
    }
    olk_error error;
    float values[2];
    olk_safetensors_read(opened_before, 0, 0, 2, values, &error);
    assert_error(&error, OLK_ERROR_IO, "truncated while in use");
    olk_safetensors_close(opened_before);
}

static void a_large_file_is_read_without_staying_resident(void **state) {
    (void)state;
    scratch_write_safetensors(PATH, "{" ENTRY("a", "F32", "[1342177281]", "[0,5368709124]") "}", BYTES(""));
    assert_int_equal(truncate(PATH, scratch_size(PATH) + (INT64_C(5) << 30)), 0);
    scratch_append(PATH, &(float){7.5f}, sizeof(float));
    struct rusage before, after;
    getrusage(RUSAGE_SELF, &before);
    olk_safetensors *file = open_file();
    assert_values(file, "a", INT64_C(5) << 28, 1, (float[]){7.5f});
    static float values[1 << 16];
    for (int64_t first = 0; first < 1 << 24; first += COUNT_OF(values))
        assert_int_equal(olk_safetensors_read(file, 0, first, COUNT_OF(values), values, NULL), OLK_OK);
    getrusage(RUSAGE_SELF, &after);
    assert_in_range(after.ru_maxrss - before.ru_maxrss, 0, 16 << 10); /* KiB, of the 64 MiB read */
    olk_safetensors_close(file);
}

static olk_safetensors_writer *begin_file(olk_dtype dtype, int64_t elements) {
    olk_safetensors_writer *writer = olk_safetensors_writer_create(PATH, dtype, NULL);
    assert_int_equal(olk_safetensors_writer_add(writer, "a \"quoted\" name", OLK_SHAPE(1, elements), NULL),
                     OLK_OK);
    return writer;
}

static void what_is_written_reads_back(void **state) {
    (void)state;
    enum {
        COUNT = 20011,
        SPLIT = 77
    };
    static float values[COUNT], back[COUNT];
    for (int i = 0; i < COUNT; i++)
        values[i] = (float)(i % 251 - 125) / 4; /* exact in all three */
    static const olk_dtype dtypes[] = {OLK_F32, OLK_BF16, OLK_F16};
    for (int i = 0; i < COUNT_OF(dtypes); i++) {
        olk_safetensors_writer *writer = begin_file(dtypes[i], COUNT);
        assert_int_equal(olk_safetensors_writer_add(writer, "empty", OLK_SHAPE(0), NULL), OLK_OK);
        assert_int_equal(olk_safetensors_writer_write(writer, 0, SPLIT, COUNT - SPLIT, values + SPLIT, NULL),
                         OLK_OK);
        assert_int_equal(olk_safetensors_writer_write(writer, 0, 0, SPLIT, values, NULL), OLK_OK);
        assert_refused(OLK_ERROR_PARSE, "not a safetensors file");
        assert_int_equal(olk_safetensors_writer_finish(writer, NULL), OLK_OK);
        olk_safetensors_writer_destroy(writer);

        assert_int_equal((scratch_size(PATH) - COUNT * olk_dtype_size(dtypes[i])) % 8, 0);
        olk_safetensors *file = open_file();
        int index = olk_safetensors_find(file, "a \"quoted\" name");
        assert_int_equal(olk_safetensors_read(file, index, 0, COUNT, back, NULL), OLK_OK);
        assert_memory_equal(back, values, sizeof values);
        olk_safetensors_close(file);
        scratch_remove(PATH);
    }
}

static void the_writer_refuses_misuse(void **state) {
    (void)state;
    olk_error error;
    olk_safetensors_writer *writer = begin_file(OLK_F16, 2);
    assert_null(olk_safetensors_writer_create(PATH, OLK_F32, &error));
    assert_error(&error, OLK_ERROR_IO, "File exists");
    assert_null(olk_safetensors_writer_create("other", OLK_I32, &error));
    assert_error(&error, OLK_ERROR_DTYPE, "not i32");
    olk_safetensors_writer_add(writer, "__metadata__", OLK_SHAPE(1), &error);
    assert_error(&error, OLK_ERROR_ARGUMENT, "is taken");
    olk_safetensors_writer_add(writer, "b", OLK_SHAPE(-1), &error);
    assert_error(&error, OLK_ERROR_SHAPE, "negative");
    olk_safetensors_writer_write(writer, 0, 0, 1, (float[]){1e5f}, &error);
    assert_error(&error, OLK_ERROR_NON_FINITE, "100000, which is too large for f16");
    olk_safetensors_writer_write(writer, 0, 1, 2, (float[]){1, 2}, &error);
    assert_error(&error, OLK_ERROR_INDEX, "outside the 2");
    assert_int_equal(olk_safetensors_writer_write(writer, 0, 0, 1, (float[]){INFINITY}, NULL), OLK_OK);
    olk_safetensors_writer_add(writer, "b", OLK_SHAPE(1), &error);
    assert_error(&error, OLK_ERROR_ARGUMENT, "after writing began");
    olk_safetensors_writer_finish(writer, &error);
    assert_error(&error, OLK_ERROR_ARGUMENT, "1 elements were written");
    olk_safetensors_writer_destroy(writer);
    assert_false(scratch_exists(PATH));
}

static void a_full_disk_is_reported_and_leaves_no_file(void **state) {
    (void)state;
    static const char *const messages[] = {"cannot write " PATH ": File too large",
                                           "cannot sync " PATH ": No space",
                                           "cannot close " PATH ": No space"};
    static const float values[100];
    for (int stage = 0; stage < COUNT_OF(messages); stage++) {
        olk_error error = {0};
        olk_safetensors_writer *writer = begin_file(OLK_F32, COUNT_OF(values));
        scratch_limit_file_size(stage == 0 ? 300 : -1);
        fsync_fails = stage == 1;
        close_fails = stage == 2;
        if (olk_safetensors_writer_write(writer, 0, 0, COUNT_OF(values), values, &error) == OLK_OK)
            olk_safetensors_writer_finish(writer, &error);
        fsync_fails = close_fails = false;
        scratch_limit_file_size(-1);
        assert_error(&error, OLK_ERROR_IO, messages[stage]);
        olk_safetensors_writer_destroy(writer);
        assert_false(scratch_exists(PATH));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(each_type_reads_exactly_at_any_alignment),
        scratch_test(bad_headers_are_refused),
        scratch_test(a_file_truncated_anywhere_is_refused),
        scratch_test(a_large_file_is_read_without_staying_resident),
        scratch_test(what_is_written_reads_back),
        scratch_test(the_writer_refuses_misuse),
        scratch_test(a_full_disk_is_reported_and_leaves_no_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
