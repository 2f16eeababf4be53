/* The shared scalar maths, against libm in double and published answers. */
#include "runtime/tensor/scalar.h"
#include "tests/support/support.h"

typedef struct half_format {
    float (*widen)(uint16_t);
    uint16_t (*round)(float);
    int fraction_bits, bias;
} half_format;

/* From the definition, for a positive number. Infinity's code gives the first power of two past the range. */
static double value_of(half_format format, int code) {
    int exponent = code >> format.fraction_bits, fraction = code % (1 << format.fraction_bits);
    int significand = exponent ? fraction + (1 << format.fraction_bits) : fraction;
    return ldexp(significand, (exponent ? exponent : 1) - format.bias - format.fraction_bits);
}

/* Every code, and both sides of every boundary between two. */
static void check_format(half_format format) {
    int infinity = (2 * format.bias + 1) << format.fraction_bits;
    for (int sign_bit = 0; sign_bit <= 0x8000; sign_bit += 0x8000) {
        float sign = sign_bit ? -1.0f : 1.0f;
        for (int code = 0; code < infinity; code++) {
            float value = sign * (float)value_of(format, code);
            float tie = sign * (float)((value_of(format, code) + value_of(format, code + 1)) / 2);
            assert_int_equal(olk_float_bits(format.widen(sign_bit | code)), olk_float_bits(value));
            assert_int_equal(format.round(value), sign_bit | code);
            assert_int_equal(format.round(nextafterf(tie, 0)), sign_bit | code);
            assert_int_equal(format.round(tie), sign_bit | (code + code % 2));
            assert_int_equal(format.round(nextafterf(tie, sign * INFINITY)), sign_bit | (code + 1));
        }
        assert_true(format.widen(sign_bit | infinity) == sign * INFINITY);
        assert_int_equal(format.round(sign * INFINITY), sign_bit | infinity);
        for (int code = infinity + 1; code < 0x8000; code++)
            assert_true(isnan(format.widen(sign_bit | code)));
    }
    static const uint32_t nans[] = {0x7f800001, 0x7fc00000, 0x7fffffff, 0xff800001, 0xffffffff};
    for (int i = 0; i < COUNT_OF(nans); i++)
        assert_true(isnan(format.widen(format.round(olk_bits_float(nans[i])))));
}

static void halves_round_to_nearest_even(void **state) {
    (void)state;
    check_format((half_format){olk_from_f16, olk_to_f16, 10, 15});
    check_format((half_format){olk_from_bf16, olk_to_bf16, 7, 127});
}

static void exp_is_within_its_bound(void **state) {
    (void)state;
    for (int step = -870000; step <= 880000; step++) {
        float x = (float)step / 10000;
        assert_near(olk_quick_exp(x) / exp((double)x), 1, 2e-7);
    }
    assert_true(olk_quick_exp(0) == 1 && isnan(olk_quick_exp(NAN)) && isfinite(olk_quick_exp(INFINITY)));
    assert_true(olk_quick_exp(-87.5f) == 0 && olk_quick_exp(-1e30f) == 0 && olk_quick_exp(-INFINITY) == 0);
}

static void log_is_within_its_bound(void **state) {
    (void)state;
    for (uint32_t bits = 0x00800000; bits < 0x7f800000; bits += 4099) {
        float x = olk_bits_float(bits);
        assert_near(olk_quick_log(x), log((double)x), 3e-7 * fabs(log((double)x)));
    }
    assert_true(olk_quick_log(1) == 0);
}

static void sine_and_cosine_are_within_their_bound(void **state) {
    (void)state;
    uint64_t seed = 1;
    for (int i = 0; i < 450000; i++) {
        float angle = (float)(test_random_real(&seed) * pow(10, i % 9));
        assert_near(olk_sincos_of(angle).cosine, cos((double)angle), 2e-7);
        assert_near(olk_sincos_of(angle).sine, sin((double)angle), 2e-7);
    }
    assert_true(isnan(olk_sincos_of(NAN).sine) && isnan(olk_sincos_of(INFINITY).cosine));
}

static void the_normal_cdf_is_within_its_bound(void **state) {
    (void)state;
    for (int step = -120000; step <= 120000; step++) {
        float x = (float)step / 10000;
        double expected = erfc(-x / sqrt(2)) / 2;
        assert_near(olk_normal_cdf(x), expected, fmin(3e-7, 1e-5 * expected));
    }
    assert_true(olk_normal_cdf(-INFINITY) == 0 && olk_normal_cdf(INFINITY) == 1 &&
                isnan(olk_normal_cdf(NAN)));
}

static void activations_keep_their_limits(void **state) {
    (void)state;
    float (*const values[])(float) = {olk_gelu_value, olk_gelu_tanh_value, olk_silu_value};
    float (*const derivatives[])(float) = {olk_gelu_slope, olk_gelu_tanh_slope, olk_silu_slope};
    static const float far[] = {200, 1e6f, 1e15f, 3e38f};
    for (int i = 0; i < COUNT_OF(values); i++) {
        for (int j = 0; j < COUNT_OF(far); j++) {
            assert_true(values[i](far[j]) == far[j] && derivatives[i](far[j]) == 1);
            assert_true(values[i](-far[j]) == 0 && derivatives[i](-far[j]) == 0);
        }
        assert_true(isnan(values[i](NAN)) && isnan(derivatives[i](NAN)));
    }
}

/* The known answers that its authors publish with Random123. */
static void philox_gives_the_known_answers(void **state) {
    (void)state;
    static const struct {
        uint64_t key, high, low;
        uint32_t words[4];
    } answers[] = {{0, 0, 0, {0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}},
                   {UINT64_MAX, UINT64_MAX, UINT64_MAX, {0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd}},
                   {0x299f31d0a4093822,
                    0x0370734413198a2e,
                    0x85a308d3243f6a88,
                    {0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}}};
    for (int i = 0; i < COUNT_OF(answers); i++) {
        olk_random_words drawn = olk_philox(answers[i].key, answers[i].high, answers[i].low);
        assert_memory_equal(drawn.word, answers[i].words, sizeof drawn.word);
    }
}

static void normal_values_have_a_normal_distribution(void **state) {
    (void)state;
    enum {
        DRAWS = 200000
    };
    for (int bound = -3; bound <= 3; bound++) {
        int below = 0;
        for (int i = 0; i < DRAWS; i++)
            below += olk_normal(42, i) < (float)bound;
        double share = erfc(-bound / sqrt(2)) / 2;
        assert_near(below, DRAWS * share, 4 * sqrt(DRAWS * share * (1 - share)));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(halves_round_to_nearest_even),
        cmocka_unit_test(exp_is_within_its_bound),
        cmocka_unit_test(log_is_within_its_bound),
        cmocka_unit_test(sine_and_cosine_are_within_their_bound),
        cmocka_unit_test(the_normal_cdf_is_within_its_bound),
        cmocka_unit_test(activations_keep_their_limits),
        cmocka_unit_test(philox_gives_the_known_answers),
        cmocka_unit_test(normal_values_have_a_normal_distribution),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
