/* The hash kernel, on the device under test. */
#include <string.h>

#include "ops/kernels/hash_scalar.h"
#include "ops/op.h"
#include "tests/support/support.h"

/* Several threads' worth on cpu and several blocks' on a GPU, with a ragged end. */
#define COUNT (70 * 1024 + 8)

static float values[COUNT];
static uint16_t rounded[COUNT];

static uint64_t expected_hash(const void *array, size_t bytes) {
    uint64_t sum = 0, word;
    for (size_t i = 0; i < bytes / sizeof word; i++) {
        memcpy(&word, (const char *)array + i * sizeof word, sizeof word);
        sum += olk_hash_term(word, (int64_t)i);
    }
    return sum;
}

static uint64_t device_hash(olk_job *job, const void *array, olk_dtype dtype, int64_t count, bool rounds) {
    olk_call call = {.job = job, .origin = {.op = "test"}};
    olk_value input = olk_value_from_host(&call, array, dtype, OLK_SHAPE(count));
    olk_value total = olk_value_zeros(&call, OLK_I64, OLK_SHAPE(1));
    uint64_t hash = 0;
    OLK_LAUNCH(&call, hash, olk_value_data(&total), dtype, olk_value_data(&input), count, rounds);
    olk_download(&call, &hash, olk_value_data(&total), sizeof hash);
    assert_int_equal(olk_call_status(&call), OLK_OK);
    return hash;
}

static void follows_the_rule(void **state) {
    (void)state;
    uint64_t seed = 1;
    for (int i = 0; i < COUNT; i++)
        rounded[i] = olk_to_bf16(values[i] = (float)test_random_real(&seed));
    olk_job_options options = test_job_options();
    options.threads = 2;
    olk_job *job = test_job_create(&options);
    for (int64_t count = 8; count <= COUNT; count += COUNT - 8) {
        assert_int_equal(device_hash(job, values, OLK_F32, count, false), expected_hash(values, count * 4));
        assert_int_equal(device_hash(job, rounded, OLK_BF16, count, false),
                         expected_hash(rounded, count * 2));
        assert_int_equal(device_hash(job, values, OLK_F32, count, true), expected_hash(rounded, count * 2));
    }
    test_job_destroy(job);
}

static void any_flip_or_swap_changes_it(void **state) {
    (void)state;
    uint32_t words[16] = {[8] = 1, 2, 3, 4, 0x3f800000, 0xbf800000, 0x80000000, 0xffffffff};
    const uint64_t usual = expected_hash(words, sizeof words);
    for (int i = 0; i < COUNT_OF(words); i++) {
        const uint32_t own = words[i];
        for (int bit = 0; bit < 32; bit++) {
            words[i] = own ^ 1u << bit;
            assert_int_not_equal(expected_hash(words, sizeof words), usual);
        }
        for (int j = 8; j < i; j++) {
            words[i] = words[j];
            words[j] = own;
            assert_int_not_equal(expected_hash(words, sizeof words), usual);
            words[j] = words[i];
        }
        words[i] = own;
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(follows_the_rule),
                                       cmocka_unit_test(any_flip_or_swap_changes_it)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
