/* Tests olk_cast and olk_tensor_read between every pair of dtypes. */
#include "tests/ops/suites.h"

#include <math.h>

static bool is_float(olk_dtype dtype) {
    return dtype <= OLK_F64;
}

/* What ops.h promises, for any value but NaN. The largest i64 is no double: it comes out as 2^63. */
static double converted(olk_dtype dtype, double value) {
    static const double ranges[][2] = {[OLK_I8] = {INT8_MIN, INT8_MAX},
                                       [OLK_U8] = {0, UINT8_MAX},
                                       [OLK_I32] = {INT32_MIN, INT32_MAX},
                                       [OLK_I64] = {-0x1p63, 0x1p63}};
    return is_float(dtype) ? round_to(dtype, value)
                           : fmin(fmax(trunc(value), ranges[dtype][0]), ranges[dtype][1]);
}

/* Ties and their neighbours, the ends of each dtype's range, and subnormals. Each comes with both signs. */
static const double awkward[] = {
    0,        0.4,        0.5,        0.999,      1.5,          2.5,          126.7,
    127,      128,        129,        255,        255.5,        256,          257,
    259,      2049,       2051,       65504,      65519,        65520,        0x1.01p0,
    0x1.03p0, 0x1.0101p0, 0x1.002p0,  0x1.006p0,  0x1.000001p0, 0x1.000003p0, 0x1.0100000001p0,
    0x1p-14,  0x1p-24,    0x1p-25,    0x1.8p-25,  0x1.8p-24,    0x1p-126,     0x1p-133,
    0x1p-149, 1e-50,      16777217,   16842753,   2147483647,   2147483648,   2147483649,
    0x1p53,   0x1p63,     0x1.fep127, 0x1.ffp127, 1e300,        INFINITY,     0x1.0020000001p0};

static array values_of(olk_dtype dtype) {
    array values = array_new(OLK_SHAPE(COUNT_OF(awkward) + 100, 2));
    uint64_t random = 1;
    for (int64_t i = 0; i < values.count; i++) {
        double sign = i % 2 ? -1 : 1;
        double value = i / 2 < COUNT_OF(awkward) ? sign * awkward[i / 2]
                                                 : ldexp(test_random_real(&random), (int)(i % 50) - 15);
        values.at[i] = converted(dtype, value);
        if (dtype == OLK_I64)
            values.at[i] = fmin(values.at[i], nextafter(0x1p63, 0));
    }
    return values;
}

static int count_wrong(const char *how, olk_dtype from, olk_dtype to, array source, array actual) {
    int wrong = 0;
    for (int64_t i = 0; i < source.count; i++)
        if (actual.at[i] != converted(to, source.at[i]) && wrong++ == 0)
            print_error("%s from %s to %s: %a became %a, not %a\n", how, olk_dtype_name(from),
                        olk_dtype_name(to), source.at[i], actual.at[i], converted(to, source.at[i]));
    return wrong;
}

static void cast_rounds_and_saturates(void **state) {
    (void)state;
    olk_job *job = job_for_test(NULL);
    int wrong = 0;
    for (olk_dtype from = OLK_F32; from <= OLK_I64; from++) {
        array source = values_of(from);
        olk_tensor *tensor = array_upload(job, source, from, OLK_REPLICATED);
        for (olk_dtype to = OLK_F32; to <= OLK_I64; to++) {
            olk_tensor *cast = olk_cast(tensor, to);
            wrong += count_wrong("a cast", from, to, source, array_download(job, cast));
            assert_int_equal(olk_tensor_dtype(cast), to);
            assert_true(shapes_equal(olk_tensor_shape(cast), source.shape));

            olk_tensor *strided = olk_transpose(olk_cast(olk_transpose(tensor, 0, 1), to), 0, 1);
            wrong += count_wrong("a view's cast", from, to, source, array_download(job, strided));

            void *data = arena_allocate(source.count, olk_dtype_size(to));
            assert_int_equal(olk_tensor_read(tensor, data, to, source.count), OLK_OK);
            olk_tensor *read = olk_tensor_from(job, data, to, source.shape, OLK_REPLICATED);
            wrong += count_wrong("a read", from, to, source, array_download(job, read));
        }
    }
    assert_int_equal(wrong, 0);
}

static void cast_keeps_nan_and_empty_shapes(void **state) {
    (void)state;
    olk_job *job = job_for_test(NULL);
    /* The second NaN has only low bits set, and truncating them would leave an infinity. */
    const uint32_t nans[] = {0x7fc00000, 0x7f800001, 0xffffffff};
    olk_tensor *source = olk_tensor_from(job, nans, OLK_F32, OLK_SHAPE(3), OLK_REPLICATED);
    for (olk_dtype to = OLK_F32; is_float(to); to++) {
        array values = array_download(job, olk_cast(olk_cast(source, to), OLK_BF16));
        assert_true(isnan(values.at[0]) && isnan(values.at[1]) && isnan(values.at[2]));
        array empty = array_download(job, olk_cast(olk_zeros(job, OLK_I32, OLK_SHAPE(3, 0)), to));
        assert_true(shapes_equal(empty.shape, OLK_SHAPE(3, 0)));
    }
}

static void cast_keeps_integers_that_no_double_holds(void **state) {
    (void)state;
    olk_job *job = job_for_test(NULL);
    const int64_t values[2][2] = {{INT64_MAX, INT64_MIN + 1}, {(1LL << 53) + 1, -3}};
    olk_tensor *tensor = olk_tensor_from(job, values, OLK_I64, OLK_SHAPE(2, 2), OLK_REPLICATED);
    int64_t read[2][2];
    assert_int_equal(olk_tensor_read(olk_cast(olk_transpose(tensor, 0, 1), OLK_I64), read, OLK_I64, 4),
                     OLK_OK);
    for (int i = 0; i < 4; i++)
        assert_int_equal(read[i / 2][i % 2], values[i % 2][i / 2]);
}

/* Rows of 16 elements, 32 apart, which a GPU moves 16 bytes at a time. */
static void aligned_slices_are_read_in_any_dtype(void **state) {
    (void)state;
    olk_job *job = job_for_test(NULL);
    array source = array_new(OLK_SHAPE(3, 32));
    for (int64_t i = 0; i < source.count; i++)
        source.at[i] = (double)i;
    for (olk_dtype dtype = OLK_F32; dtype <= OLK_I64; dtype++) {
        olk_tensor *slice = olk_slice(array_upload(job, source, dtype, OLK_REPLICATED), 1, 16, 16);
        array read = array_download(job, olk_reshape(slice, OLK_SHAPE(-1)));
        for (int64_t i = 0; i < read.count; i++)
            assert_int_equal(read.at[i], i / 16 * 32 + 16 + i % 16);
    }
}

/* The gradient of parameter + cast(cast(parameter, through)), for an output gradient of 0.75. */
static float gradient_through(olk_job *job, olk_dtype dtype, olk_dtype through) {
    olk_model *model = olk_model_create(job, dtype);
    olk_parameter *parameter = olk_model_add_parameter(model, "weight", OLK_SHAPE(1), NULL);
    olk_model_build(model, OLK_WEIGHTS_ZERO);
    olk_scope_begin(job);
    olk_tensor *weight = olk_parameter_tensor(parameter);
    array output_gradient = {OLK_SHAPE(1), 1, (double[]){0.75}};
    olk_backward_from(olk_add(weight, olk_cast(olk_cast(weight, through), dtype)),
                      array_upload(job, output_gradient, dtype, OLK_REPLICATED));
    olk_scope_end(job);
    float gradient = NAN;
    olk_parameter_read_gradient(parameter, 0, 1, &gradient);
    olk_model_destroy(model);
    assert_job_ok(job);
    return gradient;
}

static void cast_passes_gradients_only_between_f32_and_bf16(void **state) {
    (void)state;
    olk_job *job = job_for_test(NULL);
    for (olk_dtype dtype = OLK_F32; dtype <= OLK_BF16; dtype++)
        for (olk_dtype through = OLK_F32; through <= OLK_I64; through++)
            assert_near(gradient_through(job, dtype, through), through <= OLK_BF16 ? 1.5 : 0.75, 0);
}

int test_casts(void) {
    const struct CMUnitTest tests[] = {
        OP_TEST(cast_rounds_and_saturates),
        OP_TEST(cast_keeps_nan_and_empty_shapes),
        OP_TEST(cast_keeps_integers_that_no_double_holds),
        OP_TEST(aligned_slices_are_read_in_any_dtype),
        OP_TEST(cast_passes_gradients_only_between_f32_and_bf16),
    };
    return cmocka_run_group_tests_name("casts", tests, NULL, NULL);
}
