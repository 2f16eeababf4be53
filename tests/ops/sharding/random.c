/* Random numbers on shards are those of the whole, to the bit. */
#include "tests/ops/sharding/harness.h"

/* Runs start at every offset from the generator's groups of four, and pass the widest vector. */
#define SHAPE OLK_SHAPE(5, 7, 3, 38)

static void check_mask(olk_tensor *whole, array expected, olk_sharding data, olk_sharding tensor) {
    olk_tensor *cut = olk_redistribute(olk_redistribute(whole, DATA, data), TENSOR, tensor);
    assert_arrays(array_gather(job, olk_dropout(cut, 0.4, "label")), expected, 0);
}

static void dropout_on_shards_has_the_wholes_mask(void **state) {
    (void)state;
    const olk_sharding cuts[] = {WHOLE, OLK_CUT(0), OLK_CUT(1), OLK_CUT(2), OLK_CUT(3), OLK_CUT_IN(3, 19)};
    for (int tensor_ranks = ranks; tensor_ranks >= 1; tensor_ranks /= 2) {
        if (ranks % tensor_ranks != 0)
            continue;
        olk_job_options options = options_along(TENSOR);
        options.tensor_ranks = tensor_ranks;
        start_job(options);
        olk_dtype dtype = tensor_ranks % 2 ? OLK_F32 : OLK_BF16;
        olk_tensor *whole = array_upload(job, whole_numbers(SHAPE, 100, 1), dtype, OLK_REPLICATED);
        array expected = array_download(job, olk_dropout(whole, 0.4, "label"));
        for (int data = 0; data < COUNT_OF(cuts); data++)
            for (int tensor = 0; tensor < COUNT_OF(cuts); tensor++)
                if (data == 0 || tensor == 0 || cuts[data].dim != cuts[tensor].dim)
                    check_mask(whole, expected, cuts[data], cuts[tensor]);
    }
}

static void local_rows_keep_their_numbers_when_cut(void **state) {
    (void)state;
    start_job(options_along(TENSOR));
    olk_job_set_first_row(job, 11);
    olk_tensor *rows = array_upload(job, whole_numbers(SHAPE, 100, 1), OLK_F32, OLK_LOCAL);
    array expected = array_download(job, olk_dropout(rows, 0.4, "label"));
    for (int dim = 0; dim < 4; dim++) {
        olk_tensor *dropped = olk_dropout(olk_redistribute(rows, TENSOR, OLK_CUT(dim)), 0.4, "label");
        assert_arrays(array_gather(job, dropped), expected, 0);
    }
}

static array random_weights(olk_sharding sharding) {
    olk_model_destroy(model);
    model = olk_model_create(job, OLK_F32);
    olk_parameter_options options = OLK_PARAMETER_OPTIONS_INIT;
    options.deviation = 1;
    options.sharding = sharding;
    olk_model_add_parameter(model, "weight", SHAPE, &options);
    olk_model_build(model, OLK_WEIGHTS_RANDOM);
    olk_scope_begin(job);
    assert_sharding(weight(0), TENSOR, sharding);
    array weights = array_gather(job, weight(0));
    olk_scope_end(job);
    return weights;
}

static void random_shards_are_parts_of_the_whole(void **state) {
    (void)state;
    start_job(options_along(TENSOR));
    array expected = random_weights(WHOLE);
    assert_true(expected.at[0] != expected.at[1]);
    for (int dim = 0; dim < 4; dim++)
        assert_arrays(random_weights(OLK_CUT(dim)), expected, 0);
    assert_arrays(random_weights(OLK_CUT_IN(3, 19)), expected, 0);
}

int test_random_numbers(void) {
    const struct CMUnitTest tests[] = {
        SHARDING_TEST(dropout_on_shards_has_the_wholes_mask),
        SHARDING_TEST(local_rows_keep_their_numbers_when_cut),
        SHARDING_TEST(random_shards_are_parts_of_the_whole),
    };
    return cmocka_run_group_tests_name("random numbers", tests, NULL, NULL);
}
