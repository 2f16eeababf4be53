/* Tests ops on local tensors, with three data-parallel ranks that hold 0, 3 and 100 samples. */
#include "tests/ops/array.h"

enum {
    SAMPLES = 103,
    FEATURES = 4
};

static const int64_t first_samples[] = {0, 0, 3, SAMPLES};
static olk_job *job;

static array drawn(olk_shape shape, uint64_t seed) {
    array values = array_new(shape);
    for (int64_t i = 0; i < values.count; i++)
        values.at[i] = round_to(OLK_F32, test_random_real(&seed));
    return values;
}

/* Returns this rank's samples, or all of them in a job of one rank. */
static olk_tensor *own_samples(olk_job *of, uint64_t seed) {
    int rank = olk_job_rank(of, OLK_AXIS_DATA);
    int64_t count = of == job ? first_samples[rank + 1] - first_samples[rank] : SAMPLES;
    return olk_slice(array_upload(of, drawn(OLK_SHAPE(SAMPLES, FEATURES), seed), OLK_F32, OLK_LOCAL), 0,
                     first_samples[rank], count);
}

/* The sum of two losses, followed by a weight's gradient. */
static array loss_and_gradient(olk_job *of) {
    olk_model *model = olk_model_create(of, OLK_F32);
    olk_parameter *weight = olk_model_add_parameter(model, "weight", OLK_SHAPE(FEATURES), NULL);
    olk_model_build(model, OLK_WEIGHTS_ZERO);
    array_write(weight, drawn(OLK_SHAPE(FEATURES), 1));
    olk_scope_begin(of);
    olk_tensor *targets = own_samples(of, 2);
    olk_tensor *predictions = olk_softmax(olk_multiply(own_samples(of, 3), olk_parameter_tensor(weight)), -1);
    olk_tensor *mask = olk_greater(targets, olk_scalar(targets, 0));
    olk_tensor *loss = olk_add(olk_mean_squared_error(predictions, targets),
                               olk_loss_from(olk_abs(olk_subtract(predictions, targets)), mask));
    olk_backward(loss);
    array total = array_gather(of, loss), gradient = array_read_gradient(of, weight);
    array both = array_new(OLK_SHAPE(2 + FEATURES));
    for (int i = 0; i < both.count; i++)
        both.at[i] = i < 2 ? total.at[i] : gradient.at[i - 2];
    olk_scope_end(of);
    olk_model_destroy(model);
    return both;
}

static void losses_and_gradients_match_one_rank(void **state) {
    (void)state;
    olk_job_options options = test_job_options();
    options.alone = true;
    olk_job *alone = test_job_create(&options);
    array expected = loss_and_gradient(alone), actual = loss_and_gradient(job);
    test_job_destroy(alone);
    assert_true(expected.at[1] > SAMPLES * FEATURES && expected.at[1] < 2 * SAMPLES * FEATURES &&
                expected.at[2] != 0);
    for (int i = 0; i < expected.count; i++)
        assert_near(actual.at[i], expected.at[i], i == 0 ? 1e-4 : 1e-5);
}

/* Only one rank makes these calls. If any were collective, it would hang or fail. */
static void reductions_see_only_the_ranks_own_samples(void **state) {
    (void)state;
    if (olk_job_rank(job, OLK_AXIS_DATA) == 1) {
        olk_tensor *samples = own_samples(job, 2), *mean = olk_mean(samples, OLK_AXES(0), false);
        array all = drawn(OLK_SHAPE(SAMPLES, FEATURES), 2);
        assert_int_equal(olk_tensor_placement(mean, OLK_AXIS_DATA), OLK_LOCAL);
        assert_near(array_download(job, mean).at[0],
                    (all.at[0] + all.at[FEATURES] + all.at[FEATURES + FEATURES]) / 3, 1e-7);
        assert_near(array_download(job, olk_sum(olk_softmax(samples, 0), OLK_AXES(0), false)).at[0], 1, 1e-6);
        assert_true(array_download(job, olk_argmax(samples, OLK_AXES(0), false)).at[0] < 3);
    }
    assert_int_equal(olk_barrier(job, OLK_AXIS_WORLD), OLK_OK);
}

int main(void) {
    olk_job_options options = test_job_options();
    job = test_job_create(&options);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(losses_and_gradients_match_one_rank),
        cmocka_unit_test(reductions_see_only_the_ranks_own_samples),
    };
    int failed = cmocka_run_group_tests_name("local samples", tests, NULL, NULL);
    test_job_destroy(job);
    arena_free();
    return failed != 0;
}
