/* Tests what the table of cases cannot show of maths.h: accuracy over all floats and in long sums, and other
 * dtypes. */
#include "tests/ops/problem.h"
#include "tests/ops/suites.h"

#include <float.h>
#include <math.h>
#include <string.h>

static olk_tensor *upload(olk_job *job, array values) {
    return array_upload(job, values, OLK_F32, OLK_REPLICATED);
}

/* A quarter are of any size and sign, subnormal ones too, and the rest within `usual` of 0. */
static array floats_of_all_sizes(uint64_t seed, double usual) {
    array values = array_new(OLK_SHAPE(is_simulated() ? 400 : 20000));
    for (int64_t i = 0; i < values.count; i++) {
        double value = test_random_real(&seed);
        values.at[i] =
            round_to(OLK_F32, i % 4 ? usual * value : ldexp(value, (int)test_random_below(&seed, 276) - 148));
    }
    return values;
}

static void assert_within(const char *name, double x, double actual, double exact, double allowed) {
    double rounded = round_to(OLK_F32, exact);
    if (isfinite(rounded) ? !(fabs(actual - exact) <= allowed)
                          : !(actual == rounded || (isnan(actual) && isnan(rounded))))
        fail_msg("%s of %.9g is %.9g, not %.9g", name, x, actual, exact);
}

static void assert_accurate(const char *name, double x, double actual, double exact) {
    assert_within(name, x, actual, exact, 5e-7 * fabs(exact) + FLT_TRUE_MIN);
}

static void functions_are_accurate_for_all_floats(void **state) {
    (void)state;
    const struct {
        const char *name;
        olk_tensor *(*op)(OLK_SITE, olk_tensor *input);
        double (*exact)(double);
        double usual;
    } functions[] = {{"exp", olk_exp_at, exp, 110},  {"log", olk_log_at, log, 3},
                     {"sin", olk_sin_at, sin, 50},   {"cos", olk_cos_at, cos, 2e6},
                     {"tanh", olk_tanh_at, tanh, 2}, {"sqrt", olk_sqrt_at, sqrt, 9}};
    olk_job *job = job_for_test(NULL);
    for (int f = 0; f < COUNT_OF(functions); f++) {
        array x = floats_of_all_sizes(1, functions[f].usual);
        array actual = array_download(job, functions[f].op(OLK_HERE, upload(job, x)));
        for (int64_t i = 0; i < x.count; i++)
            assert_accurate(functions[f].name, x.at[i], actual.at[i], functions[f].exact(x.at[i]));
    }
}

static void powers_are_accurate_for_all_floats(void **state) {
    (void)state;
    olk_job *job = job_for_test(NULL);
    array x = floats_of_all_sizes(1, 3), y = floats_of_all_sizes(2, 100);
    for (int64_t i = 0; i < x.count; i++) {
        if (i % 3 == 0)
            y.at[i] = round(y.at[i]);
        else if (i % 8 == 4)
            y.at[i] = round_to(OLK_F32, y.at[i - 1] / 100);
    }
    array actual = array_download(job, olk_power(upload(job, x), upload(job, y)));
    for (int64_t i = 0; i < x.count; i++)
        assert_accurate("a power", x.at[i], actual.at[i], pow(x.at[i], y.at[i]));
}

/* An activation is x times its gate. */
typedef struct exact_gate {
    double value, derivative;
} exact_gate;

static exact_gate sigmoid_gate(double x) {
    double gate = 1 / (1 + exp(-x));
    return (exact_gate){gate, gate / (1 + exp(x))};
}

static exact_gate tanh_gate(double x) {
    double scale = sqrt(8 / M_PI);
    exact_gate gate = sigmoid_gate(scale * (x + 0.044715 * x * x * x));
    return (exact_gate){gate.value, gate.derivative * scale * (1 + 3 * 0.044715 * x * x)};
}

static exact_gate normal_gate(double x) {
    return (exact_gate){erfc(-x / sqrt(2)) / 2, exp(-x * x / 2) / sqrt(2 * M_PI)};
}

static olk_tensor *swiglu_with_ones(OLK_SITE, olk_tensor *input) {
    olk_tensor *ones = olk_power(olk_detach(input), olk_scalar(input, 0));
    return olk_swiglu_at(file, line, input, ones);
}

typedef struct activation {
    const char *name;
    olk_tensor *(*op)(OLK_SITE, olk_tensor *input);
    exact_gate (*gate)(double);
    double error; /* relative, in f32: GELU's exponential magnifies the rounding of its argument */
} activation;

/* Values under 1e-30 may be lost. A derivative's terms cancel, which leaves an error relative to 1. */
static void check_activation(olk_job *job, const activation *function, array x, olk_dtype dtype) {
    olk_scope_begin(job);
    olk_tensor *input = olk_track(array_upload(job, x, dtype, OLK_REPLICATED));
    olk_tensor *output = function->op(OLK_HERE, input);
    olk_backward_from(output, olk_shift(olk_zeros(job, dtype, x.shape), 1));
    array values = array_download(job, output), derivatives = array_download(job, olk_tensor_gradient(input));
    olk_scope_end(job);
    double error = function->error + (dtype == OLK_BF16 ? 0x1p-8 : 0);
    for (int64_t i = 0; i < x.count; i++) {
        exact_gate gate = function->gate(x.at[i]);
        double value = x.at[i] * gate.value, derivative = gate.value + x.at[i] * gate.derivative;
        assert_within(function->name, x.at[i], values.at[i], value, error * fabs(value) + 1e-30);
        assert_within(function->name, x.at[i], derivatives.at[i], derivative,
                      error * fabs(derivative) + 5e-6);
    }
}

static void activations_are_accurate_for_all_floats(void **state) {
    (void)state;
    const activation functions[] = {{"SwiGLU", swiglu_with_ones, sigmoid_gate, 5e-7},
                                    {"GELU by tanh", olk_gelu_tanh_at, tanh_gate, 2e-5},
                                    {"GELU", olk_gelu_at, normal_gate, 2e-5}};
    olk_job *job = job_for_test(NULL);
    array every_bf16 = array_new(OLK_SHAPE(1 << 16));
    for (uint32_t code = 0; code < every_bf16.count; code++) {
        float value;
        memcpy(&value, &(uint32_t){code << 16}, sizeof value);
        every_bf16.at[code] = value;
    }
    for (int f = 0; f < COUNT_OF(functions); f++) {
        check_activation(job, &functions[f], every_bf16, OLK_BF16);
        check_activation(job, &functions[f], every_bf16, OLK_F32);
        check_activation(job, &functions[f], floats_of_all_sizes(1, 15), OLK_F32);
    }
}

/* Added one by one in f32, these would be wrong by a thousandth, or by a hundredth. */
static void long_sums_stay_accurate(void **state) {
    (void)state;
    olk_job *job = job_for_test(NULL);
    int64_t rows = is_simulated() ? 40000 : 1000000;
    olk_tensor *tenths = olk_shift(olk_zeros(job, OLK_F32, OLK_SHAPE(rows, 2)), 0.1);
    assert_near(array_download(job, olk_mean(tenths, OLK_ALL_AXES, false)).at[0], 0.1, 5e-8);
    assert_near(array_download(job, olk_mean(tenths, OLK_AXES(0), false)).at[1], 0.1, 5e-8);
    array loss = array_download(job, olk_loss_from(tenths, NULL));
    assert_near(loss.at[0] / loss.at[1], 0.1, 5e-8);
}

#define assert_holds(job, tensor, ...)                                                                       \
    do {                                                                                                     \
        const double expected[] = {__VA_ARGS__};                                                             \
        array actual = array_download(job, tensor);                                                          \
        assert_int_equal(actual.count, COUNT_OF(expected));                                                  \
        assert_memory_equal(actual.at, expected, sizeof expected);                                           \
    } while (0)

static void comparisons_and_where_are_exact_in_any_dtype(void **state) {
    (void)state;
    olk_job *job = job_for_test(NULL);
    const int64_t big = 1LL << 60, ids[] = {big, big + 1, -3};
    olk_tensor *wide = olk_tensor_from(job, ids, OLK_I64, OLK_SHAPE(3), OLK_REPLICATED);
    olk_tensor *first = olk_slice(wide, 0, 0, 1);
    assert_holds(job, olk_equal(wide, first), 1, 0, 0);
    assert_holds(job, olk_not_equal(wide, first), 0, 1, 1);
    assert_holds(job, olk_less(wide, first), 0, 0, 1);
    assert_holds(job, olk_less_equal(wide, first), 1, 0, 1);
    assert_holds(job, olk_greater(wide, first), 0, 1, 0);
    assert_holds(job, olk_greater_equal(wide, first), 1, 1, 0);

    olk_tensor *doubles =
        olk_tensor_from(job, (double[]){NAN, 1 + 1e-12, 1}, OLK_F64, OLK_SHAPE(3), OLK_REPLICATED);
    olk_tensor *one = olk_cast(olk_scalar(wide, 1), OLK_U8);
    assert_holds(job, olk_greater(doubles, one), 0, 1, 0);
    assert_holds(job, olk_not_equal(doubles, one), 1, 1, 0);

    int64_t chosen[3];
    olk_tensor *positive = olk_greater(wide, olk_scalar(wide, 0));
    olk_tensor_read(olk_where(positive, wide, olk_scalar(wide, OLK_IGNORE)), chosen, OLK_I64, 3);
    assert_memory_equal(chosen, ((int64_t[]){big, big + 1, OLK_IGNORE}), sizeof chosen);
}

static void scalars_take_the_dtype_and_scaling_does_not(void **state) {
    (void)state;
    olk_job *job = job_for_test(NULL);
    olk_tensor *three = olk_scalar(olk_zeros(job, OLK_BF16, OLK_SHAPE(2, 2)), 3);
    assert_int_equal(olk_tensor_shape(three).dims, 0);
    assert_holds(job, olk_scalar(three, 1.003), 1);
    assert_holds(job, olk_scale(three, 1.003), 3.015625);
    three = olk_cast(three, OLK_F32);
    assert_holds(job, olk_power(three, olk_scalar(three, 5)), 243);
}

static void linear_ops_keep_a_partial_sum(void **state) {
    (void)state;
    olk_job *job = job_for_test(NULL);
    olk_tensor *terms = olk_tensor_from(job, (float[]){1, 2}, OLK_F32, OLK_SHAPE(2), OLK_PARTIAL);
    olk_tensor *result = olk_mean(olk_subtract(olk_scale(terms, 3), olk_negate(terms)), OLK_ALL_AXES, false);
    assert_int_equal(olk_tensor_placement(result, OLK_AXIS_DATA), OLK_PARTIAL);
    assert_holds(job, result, 6);
}

int test_maths(void) {
    const struct CMUnitTest tests[] = {
        OP_TEST(functions_are_accurate_for_all_floats),
        OP_TEST(powers_are_accurate_for_all_floats),
        OP_TEST(activations_are_accurate_for_all_floats),
        OP_TEST(long_sums_stay_accurate),
        OP_TEST(comparisons_and_where_are_exact_in_any_dtype),
        OP_TEST(scalars_take_the_dtype_and_scaling_does_not),
        OP_TEST(linear_ops_keep_a_partial_sum),
    };
    return cmocka_run_group_tests_name("maths", tests, NULL, NULL);
}
