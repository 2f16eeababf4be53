/* Random numbers on shards must be those of the global tensor, to the bit. */
#include "tests/ops/sharding/harness.h"

/* Runs start at every offset from the generator's groups of four, and pass the widest vector. */
#define SHAPE OLK_SHAPE(5, 7, 3, 38)

static void check_mask(olk_tensor *global, array expected, olk_sharding data, olk_sharding tensor) {
    olk_tensor *sharded = olk_redistribute(olk_redistribute(global, DATA, data), TENSOR, tensor);
    assert_arrays(array_gather(job, olk_dropout(sharded, 0.4, "label")), expected, 0);
}

static void dropout_on_shards_has_the_global_mask(void **state) {
    (void)state;
    const olk_sharding shardings[] = {REPLICATED, OLK_CUT(0), OLK_CUT(1),
                                      OLK_CUT(2), OLK_CUT(3), OLK_CUT_IN(3, 19)};
    for (int tensor_ranks = ranks; tensor_ranks >= 1; tensor_ranks /= 2) {
        if (ranks % tensor_ranks != 0)
            continue;
        olk_job_options options = options_along(TENSOR);
        options.tensor_ranks = tensor_ranks;
        start_job(options);
        olk_dtype dtype = tensor_ranks % 2 ? OLK_F32 : OLK_BF16;
        olk_tensor *global = array_upload(job, random_integers(SHAPE, 100, 1), dtype, OLK_REPLICATED);
        array expected = array_download(job, olk_dropout(global, 0.4, "label"));
        for (int data = 0; data < COUNT_OF(shardings); data++)
            for (int tensor = 0; tensor < COUNT_OF(shardings); tensor++)
                if (data == 0 || tensor == 0 || shardings[data].dim != shardings[tensor].dim)
                    check_mask(global, expected, shardings[data], shardings[tensor]);
    }
}

static void local_samples_keep_their_mask_when_sharded(void **state) {
    (void)state;
    start_job(options_along(TENSOR));
    olk_job_set_first_row(job, 11);
    olk_tensor *samples = array_upload(job, random_integers(SHAPE, 100, 1), OLK_F32, OLK_LOCAL);
    array expected = array_download(job, olk_dropout(samples, 0.4, "label"));
    for (int dim = 0; dim < 4; dim++) {
        olk_tensor *dropped = olk_dropout(olk_redistribute(samples, TENSOR, OLK_CUT(dim)), 0.4, "label");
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

static void random_shards_match_the_global_tensor(void **state) {
    (void)state;
    start_job(options_along(TENSOR));
    array expected = random_weights(REPLICATED);
    assert_true(expected.at[0] != expected.at[1]);
    for (int dim = 0; dim < 4; dim++)
        assert_arrays(random_weights(OLK_CUT(dim)), expected, 0);
    assert_arrays(random_weights(OLK_CUT_IN(3, 19)), expected, 0);
}

int test_random_numbers(void) {
    const struct CMUnitTest tests[] = {
        SHARDING_TEST(dropout_on_shards_has_the_global_mask),
        SHARDING_TEST(local_samples_keep_their_mask_when_sharded),
        SHARDING_TEST(random_shards_match_the_global_tensor),
    };
    return cmocka_run_group_tests_name("random numbers", tests, NULL, NULL);
}
