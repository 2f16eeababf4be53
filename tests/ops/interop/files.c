/* Tensors from the files that make_fixtures.py wrote, and to files of our own. */
#include <dirent.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/ops/interop/suites.h"

static const char *const paths[] = {"out.npy", "out.npz", "out.zip", "out.safetensors"};

static olk_tensor_format format_of(int path) {
    return path == 2 ? OLK_FORMAT_NPZ_COMPRESSED : OLK_FORMAT_BY_NAME;
}

static olk_tensor *load(const char *path, const char *name) {
    return olk_tensor_load(job, path, name, OLK_REPLICATED);
}

static void assert_counts(olk_tensor *tensor, olk_dtype dtype, int first) {
    double expected[24];
    for (int i = 0; i < 24; i++)
        expected[i] = first + i;
    check_values(tensor, expected, 24, __FILE__, __LINE__);
    olk_shape shape = olk_tensor_shape(tensor);
    assert_true(shape.dims == 3 && shape.size[0] == 2 && shape.size[1] == 3);
    assert_int_equal(olk_tensor_dtype(tensor), dtype);
}

static size_t read_file(const char *path, char *bytes, size_t room) {
    FILE *file = fopen(path, "rb");
    assert_non_null(file);
    size_t size = fread(bytes, 1, room, file);
    fclose(file);
    return size;
}

static void every_type_and_order_reads_right(void **state) {
    (void)state;
    static const struct {
        const char *name;
        olk_dtype dtype;
    } types[] = {{"f2", OLK_F16}, {"f4", OLK_F32}, {"f8", OLK_F64}, {"i1", OLK_I8},
                 {"i2", OLK_I32}, {"i4", OLK_I32}, {"i8", OLK_I64}, {"u1", OLK_U8},
                 {"u2", OLK_I32}, {"u4", OLK_I64}, {"u8", OLK_I64}};
    olk_tensor_file *file = olk_tensor_file_open(MADE "types.npz", NULL);
    assert_int_equal(olk_tensor_file_count(file), 2 * COUNT_OF(types));
    for (int i = 0; i < COUNT_OF(types); i++) {
        int first = types[i].name[0] == 'u' ? 0 : -12;
        for (const char *order = "<>"; *order; order++) {
            char name[8];
            snprintf(name, sizeof name, "%c%s", *order, types[i].name);
            assert_counts(olk_tensor_from_file(job, file, name, OLK_LOCAL), types[i].dtype, first);
        }
        assert_counts(load(MADE "types.safetensors", types[i].name), types[i].dtype, first);
    }
    olk_tensor_file_entry entry = OLK_TENSOR_FILE_ENTRY_INIT;
    assert_int_equal(olk_tensor_file_describe(file, olk_tensor_file_find(file, ">u2"), &entry, NULL), OLK_OK);
    assert_string_equal(entry.type, ">u2");
    olk_tensor_file_close(file);
    assert_counts(load(MADE "types.safetensors", "bf16"), OLK_BF16, -12);
    assert_counts(load(MADE "plain.npy", NULL), OLK_F32, -12);
    assert_counts(load(MADE "version-2.npy", NULL), OLK_F64, -12);
    assert_counts(load(MADE "version-3.npy", NULL), OLK_F64, -12);
    assert_counts(load(MADE "zip64.npz", "arr_0"), OLK_F32, -12);
}

static void odd_arrays_are_read_or_refused_by_name(void **state) {
    (void)state;
    static const struct {
        const char *name;
        olk_status kind;
        const char *text;
    } refused[] = {{"objects", OLK_ERROR_DTYPE, "pickled objects"},
                   {"complex", OLK_ERROR_DTYPE, "<c8 holds complex numbers"},
                   {"structured", OLK_ERROR_DTYPE, "structured dtype"},
                   {"strings", OLK_ERROR_DTYPE, "holds strings"},
                   {"dates", OLK_ERROR_DTYPE, "holds dates"},
                   {"long", OLK_ERROR_DTYPE, "<f16"},
                   {"seven", OLK_ERROR_UNSUPPORTED, "7 dimensions; the limit is 6"},
                   {"huge", OLK_ERROR_OVERFLOW, "2^63"},
                   {"missing", OLK_ERROR_ARGUMENT, "has no array missing; it has 12 arrays: \"objects\", "},
                   {NULL, OLK_ERROR_ARGUMENT, "needs a name"}};
    for (int i = 0; i < COUNT_OF(refused); i++) {
        assert_true(olk_tensor_failed(load(MADE "odd.npz", refused[i].name)));
        assert_refused(refused[i].kind, refused[i].text);
    }
    assert_values(load(MADE "odd.npz", "scalar"), 2.5);
    assert_int_equal(olk_tensor_shape(load(MADE "odd.npz", "scalar")).dims, 0);
    assert_int_equal(olk_tensor_shape(load(MADE "odd.npz", "empty")).size[1], 3);
    assert_values(load(MADE "odd.npz", "größe/bools"), 1, 0, 1);
    assert_values(load(MADE "odd.npz", "extremes"), 65535, 32768);
    load(MADE "nothing.npz", NULL);
    assert_refused(OLK_ERROR_ARGUMENT, "it has 0 arrays");

    double huge;
    olk_tensor_file *file = olk_tensor_file_open(MADE "odd.npz", NULL);
    int index = olk_tensor_file_find(file, "huge");
    assert_int_equal(olk_tensor_file_read(file, index, &huge, OLK_F64, 1, NULL), OLK_OK);
    assert_near(huge, 0x1p63, 0);
    assert_int_equal(olk_tensor_file_read(file, index, &huge, OLK_F64, 2, NULL), OLK_ERROR_SHAPE);
    olk_tensor_file_close(file);
}

static void damage_is_noticed(void **state) {
    (void)state;
    static char bytes[1 << 16];
    for (int i = 0; i < 2; i++) {
        size_t size = read_file(i ? MADE "zip64.npz" : MADE "plain.npy", bytes, sizeof bytes);
        for (size_t length = 0; length < size; length += 37) {
            scratch_write("shortened", bytes, length);
            load("shortened", NULL);
            assert_refused(OLK_ERROR_PARSE, length ? "truncated" : "empty");
        }
    }
    scratch_write("text", BYTES("1,2,3\n4,5,6\n"));
    load("text", NULL);
    assert_refused(OLK_ERROR_PARSE, "not a .npy, .npz or safetensors");

    olk_tensor_save(olk_zeros(job, OLK_U8, OLK_SHAPE(sizeof bytes / 2)), "flipped.npz");
    size_t size = read_file("flipped.npz", bytes, sizeof bytes);
    bytes[size / 2] ^= 1;
    scratch_write("flipped.npz", bytes, size);
    load("flipped.npz", NULL);
    assert_refused(OLK_ERROR_PARSE, "CRC");
}

static void sizes_are_checked_before_allocating(void **state) {
    (void)state;
    scratch_write("claims.npy",
                  BYTES("\x93NUMPY\1\0\x3e\0{'descr':'<f8','fortran_order':False,'shape':(1000000000000,)}"));
    load("claims.npy", NULL);
    assert_refused(OLK_ERROR_PARSE, "declares 1000000000000 elements");

    char bytes[1024];
    olk_tensors_save(job, "claims.npz", &(olk_named_tensor){"a", olk_zeros(job, OLK_U8, OLK_SHAPE(9))}, 1,
                     OLK_FORMAT_NPZ_COMPRESSED);
    size_t size = read_file("claims.npz", bytes, sizeof bytes);
    char *in_directory = memmem(bytes, size, BYTES("PK\1\2"));
    in_directory[27] = 0x7f; /* the high byte of the unpacked size */
    scratch_write("claims.npz", bytes, size);
    load("claims.npz", NULL);
    assert_refused(OLK_ERROR_PARSE, "it claims 2130706569 bytes");
}

static void saved_tensors_come_back(void **state) {
    (void)state;
    char ours[256], numpys[256];
    olk_tensor *plain = load(MADE "plain.npy", NULL);
    assert_int_equal(olk_tensor_save(plain, "plain.npy"), OLK_OK);
    size_t size = read_file(MADE "plain.npy", numpys, sizeof numpys);
    assert_int_equal(read_file("plain.npy", ours, sizeof ours), size);
    assert_memory_equal(ours, numpys, size);

    olk_named_tensor named[OLK_I64 + 2] = {[OLK_I64 + 1] = {"é/none", olk_zeros(job, OLK_F32, OLK_SHAPE(0))}};
    for (olk_dtype dtype = OLK_F32; dtype <= OLK_I64; dtype++) {
        olk_tensor *source = dtype == OLK_U8 ? load(MADE "types.npz", "<u1") : plain;
        olk_tensor *transposed = olk_cast(olk_cast(olk_transpose(source, 0, 2), OLK_F64), dtype);
        named[dtype] = (olk_named_tensor){olk_dtype_name(dtype), olk_transpose(transposed, 0, 2)};
    }
    for (int i = 1; i < COUNT_OF(paths); i++) {
        assert_int_equal(olk_tensors_save(job, paths[i], named, COUNT_OF(named), format_of(i)), OLK_OK);
        for (olk_dtype dtype = OLK_F32; dtype <= OLK_I64; dtype++)
            assert_counts(load(paths[i], named[dtype].name), dtype == OLK_BF16 && i < 3 ? OLK_F32 : dtype,
                          dtype == OLK_U8 ? 0 : -12);
        check_values(load(paths[i], "é/none"), NULL, 0, __FILE__, __LINE__);
    }
    assert_true(scratch_size(paths[2]) < scratch_size(paths[1]));
}

/* Over a chunk of both reading and writing, with rows that end in the middle of one. */
static void large_tensors_are_saved_and_loaded_in_chunks(void **state) {
    (void)state;
    enum {
        ROWS = 601,
        COLUMNS = 907,
        COUNT = ROWS * COLUMNS
    };
    double *values = test_malloc(COUNT * sizeof *values);
    for (int i = 0; i < COUNT; i++)
        values[i] = i % 1009;
    olk_scope_begin(job);
    olk_named_tensor named = {"a",
                              olk_tensor_from(job, values, OLK_F64, OLK_SHAPE(ROWS, COLUMNS), OLK_LOCAL)};
    for (int i = 0; i < COUNT_OF(paths); i++) {
        olk_tensors_save(job, paths[i], &named, 1, format_of(i));
        check_values(load(paths[i], NULL), values, COUNT, __FILE__, __LINE__);
    }
    FILE *file = fopen(paths[0], "r+b");
    fseek(file, 10, SEEK_SET);
    fputs("{'descr': '<f8', 'fortran_order': True , 'shape': (907, 601), }", file);
    fclose(file);
    for (int i = 0; i < COUNT; i++)
        values[i] = (i % ROWS * COLUMNS + i / ROWS) % 1009;
    check_values(load(paths[0], NULL), values, COUNT, __FILE__, __LINE__);
    olk_scope_end(job);
    test_free(values);
}

static int count_files(void) {
    DIR *folder = opendir(".");
    int count = -2;
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

static void a_failed_save_changes_nothing(void **state) {
    (void)state;
    olk_named_tensor named = {"a", olk_zeros(job, OLK_F32, OLK_SHAPE(4096))};
    for (int i = 0; i < COUNT_OF(paths); i++) {
        scratch_write(paths[i], BYTES("before"));
        scratch_limit_file_size(100);
        olk_tensors_save(job, paths[i], &named, 1, format_of(i));
        scratch_limit_file_size(-1);
        assert_refused(OLK_ERROR_IO, paths[i]);
        scratch_assert_holds(paths[i], "before");
        assert_int_equal(count_files(), i + 1);
    }
    struct stat about;
    assert_int_equal(chmod(paths[1], 0600) | symlink(paths[1], "link.npz"), 0);
    assert_int_equal(olk_tensor_save(named.tensor, "link.npz"), OLK_OK);
    assert_true(stat(paths[1], &about) == 0 && (about.st_mode & 0777) == 0600 && about.st_size > 4096);
}

static void bad_saves_are_refused(void **state) {
    (void)state;
    olk_tensor *tensor = olk_zeros(job, OLK_F32, OLK_SHAPE(2));
    olk_named_tensor twins[] = {{"a", tensor}, {"a", tensor}, {"\xff", tensor}};
    olk_tensors_save(job, "x.npy", twins, 2, OLK_FORMAT_BY_NAME);
    assert_refused(OLK_ERROR_ARGUMENT, "2 need a .npz");
    olk_tensors_save(job, "x.npz", twins, 2, OLK_FORMAT_BY_NAME);
    assert_refused(OLK_ERROR_ARGUMENT, "two tensors are named a");
    olk_tensors_save(job, "x.npz", twins + 1, 2, OLK_FORMAT_BY_NAME);
    assert_refused(OLK_ERROR_ARGUMENT, "not UTF-8");
    olk_tensor_save(tensor, "x.bin");
    assert_refused(OLK_ERROR_ARGUMENT, "does not end in");
    olk_tensor_save(tensor, "nowhere/x.npy");
    assert_refused(OLK_ERROR_IO, "nowhere/x.npy");
    olk_tensors_save(job, ".", twins, 1, OLK_FORMAT_NPY);
    assert_refused(OLK_ERROR_IO, "is a folder");
    olk_tensor_save(olk_redistribute(tensor, OLK_AXIS_DATA, OLK_CUT(0)), "x.npy");
    assert_refused(OLK_ERROR_PLACEMENT, "olk_replicate");
    assert_int_equal(count_files(), 0);
}

int test_files(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_type_and_order_reads_right),
                                       cmocka_unit_test(odd_arrays_are_read_or_refused_by_name),
                                       scratch_test(damage_is_noticed),
                                       scratch_test(sizes_are_checked_before_allocating),
                                       scratch_test(saved_tensors_come_back),
                                       scratch_test(large_tensors_are_saved_and_loaded_in_chunks),
                                       scratch_test(a_failed_save_changes_nothing),
                                       scratch_test(bad_saves_are_refused)};
    return cmocka_run_group_tests_name("files", tests, NULL, NULL);
}
