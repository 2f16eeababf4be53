/* Tensors from and to strided arrays on the host. */
#include "tests/ops/interop/suites.h"

enum {
    ROOM = 2048
};

/* A view that steps through, reverses and transposes a dense array of up to 4 dimensions. */
typedef struct view {
    olk_shape shape;
    int64_t strides[OLK_MAX_DIMS], start, count;
} view;

static view draw_view(uint64_t *seed) {
    view drawn = {.shape.dims = (int)test_random_below(seed, 5), .count = 1};
    int64_t span = 1, rotation = test_random_below(seed, 4);
    for (int i = drawn.shape.dims - 1; i >= 0; i--) {
        int dim = (int)((i + rotation) % drawn.shape.dims);
        int64_t size = 1 + test_random_below(seed, 3), step = span * (1 + test_random_below(seed, 2));
        bool reversed = test_random_below(seed, 3) == 0;
        drawn.shape.size[dim] = size;
        drawn.strides[dim] = reversed ? -step : step;
        drawn.start += reversed ? step * (size - 1) : 0;
        drawn.count *= size;
        span = step * size;
    }
    return drawn;
}

static int64_t place_of(const view *of, int64_t index) {
    int64_t place = of->start;
    for (int dim = of->shape.dims - 1; dim >= 0; index /= of->shape.size[dim--])
        place += index % of->shape.size[dim] * of->strides[dim];
    return place;
}

static void any_view_goes_in_and_out(void **state) {
    (void)state;
    static const olk_dtype dtypes[] = {OLK_F32, OLK_F64, OLK_I32, OLK_F16};
    double source[ROOM], expected[ROOM];
    for (int i = 0; i < ROOM; i++)
        source[i] = i + 1;
    uint64_t seed = 1;
    for (int round = 0; round < 200; round++) {
        view in = draw_view(&seed);
        olk_dtype dtype = dtypes[round % COUNT_OF(dtypes)];
        olk_tensor *tensor =
            olk_tensor_from_strided(job, source + in.start, OLK_F64, in.shape, in.strides, dtype, OLK_LOCAL);
        assert_int_equal(olk_tensor_dtype(tensor), dtype);
        float written[ROOM] = {0}, wanted[ROOM] = {0};
        for (int64_t i = 0; i < in.count; i++)
            wanted[place_of(&in, i)] = (float)(expected[i] = source[place_of(&in, i)]);
        check_values(tensor, expected, in.count, __FILE__, __LINE__);
        assert_int_equal(olk_tensor_read_strided(tensor, written + in.start, OLK_F32, in.shape, in.strides),
                         OLK_OK);
        assert_memory_equal(written, wanted, sizeof wanted);
        olk_release(tensor);
    }
}

static void conversions_are_those_of_cast(void **state) {
    (void)state;
    const double values[] = {0.1, -1e300, 300.7, -2.5, 1e-50, 1 + 0x1p-8 + 0x1p-40};
    const olk_shape shape = OLK_SHAPE(COUNT_OF(values));
    olk_tensor *exact = olk_tensor_from(job, values, OLK_F64, shape, OLK_REPLICATED);
    for (olk_dtype from = OLK_F32; from <= OLK_I64; from++) {
        double typed[COUNT_OF(values)], got[COUNT_OF(values)], expected[COUNT_OF(values)];
        olk_tensor_read(exact, typed, from, COUNT_OF(values));
        for (olk_dtype to = OLK_F32; to <= OLK_I64; to++) {
            olk_tensor_read(olk_cast(olk_cast(exact, from), to), expected, OLK_F64, COUNT_OF(values));
            olk_tensor_read(olk_tensor_from_strided(job, typed, from, shape, NULL, to, OLK_REPLICATED), got,
                            OLK_F64, COUNT_OF(values));
            assert_job_ok(job);
            assert_memory_equal(got, expected, sizeof got);
        }
    }
}

static void bad_strides_are_refused(void **state) {
    (void)state;
    double row[] = {1, 2};
    const olk_shape shape = OLK_SHAPE(2, 2);
    olk_tensor *repeated =
        olk_tensor_from_strided(job, row, OLK_F64, shape, (int64_t[]){0, 1}, OLK_F32, OLK_LOCAL);
    assert_values(repeated, 1, 2, 1, 2);
    olk_tensor_read_strided(repeated, row, OLK_F64, shape, (int64_t[]){0, 1});
    assert_refused(OLK_ERROR_ARGUMENT, "stride 0 is 0");
    olk_tensor_read_strided(repeated, row, OLK_F64, OLK_SHAPE(4), NULL);
    assert_refused(OLK_ERROR_SHAPE, "is [2, 2], but the array is [4]");
    olk_tensor_from_strided(job, row, OLK_F64, shape, (int64_t[]){INT64_MIN, 1}, OLK_F32, OLK_LOCAL);
    assert_refused(OLK_ERROR_OVERFLOW, "strides");
    olk_tensor_from_strided(job, NULL, OLK_F64, shape, NULL, OLK_F32, OLK_LOCAL);
    assert_refused(OLK_ERROR_ARGUMENT, "NULL");
    olk_tensor *empty =
        olk_tensor_from_strided(job, NULL, OLK_F64, OLK_SHAPE(0, 3), NULL, OLK_F32, OLK_LOCAL);
    assert_int_equal(olk_tensor_read_strided(empty, NULL, OLK_F64, OLK_SHAPE(0, 3), (int64_t[]){0, 0}),
                     OLK_OK);
}

int test_strided(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(any_view_goes_in_and_out),
                                       cmocka_unit_test(conversions_are_those_of_cast),
                                       cmocka_unit_test(bad_strides_are_refused)};
    return cmocka_run_group_tests_name("strided", tests, NULL, NULL);
}
