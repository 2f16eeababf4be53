/* What a one-rank reference cannot show, since it would share the fault: weights, and whole models'
 * gradients. */
#include "tests/scheduler/suites.h"

#include <math.h>
#include <string.h>

static tiny_values weights, gradients, other_gradients;

static double loss_after_moving(tiny_trainer *trainer, olk_parameter *parameter, double step,
                                tiny_batch batch) {
    static float moved[TINY_MAX_VALUES];
    int64_t first = tiny_offset(trainer, parameter), size = weight_count(parameter);
    for (int64_t i = 0; i < size; i++)
        moved[i] = (float)(weights.at[first + i] + step * gradients.at[first + i]);
    olk_parameter_write(parameter, 0, size, moved);
    double loss = tiny_evaluate(trainer, batch, NULL);
    olk_parameter_write(parameter, 0, size, weights.at + first);
    return loss;
}

static void gradient_is_the_slope_of_the_loss(void **state) {
    (void)state;
    const tiny_batch batch = {.samples = 3, .micro_batch = 1, .branches = "abc"};
    tiny_trainer *trainer = tiny_create((tiny_options){.tied = true}, NULL);
    tiny_trainer *probe = tiny_create_reference((tiny_options){.tied = true});
    tiny_forward_backward(trainer, batch);
    tiny_read_gradients(trainer, &gradients);
    tiny_read_weights(trainer, &weights);
    for (int p = 0; p < olk_model_parameter_count(probe->model); p++) {
        olk_parameter *parameter = olk_model_parameter(probe->model, p);
        const float *gradient = gradients.at + tiny_offset(probe, parameter);
        double squares = 0;
        for (int64_t i = 0; i < weight_count(parameter); i++)
            squares += pow(gradient[i], 2);
        /* Far enough for the loss to move by a thousand times its rounding, and near enough
         * to be straight. */
        double step = 0.05 / squares;
        double rise = loss_after_moving(probe, parameter, step, batch) -
                      loss_after_moving(probe, parameter, -step, batch);
        assert_near(rise / (2 * step * squares), 1, 2e-3);
    }
    tiny_destroy(probe);
    tiny_destroy(trainer);
}

static void tied_gradient_is_the_sum_of_both_uses(void **state) {
    (void)state;
    tiny_trainer *tied = tiny_create((tiny_options){.tied = true}, NULL);
    tiny_trainer *untied = tiny_create_reference((tiny_options){0});
    olk_parameter *classes = olk_model_find_parameter(untied->model, "head.classes");
    tiny_read_weights(tied, &weights);
    olk_parameter_write(classes, 0, weight_count(classes), weights.at);
    tiny_forward_backward(tied, (tiny_batch){.samples = 2});
    tiny_forward_backward(untied, (tiny_batch){.samples = 2});
    tiny_read_gradients(tied, &gradients);
    tiny_read_gradients(untied, &other_gradients);
    for (int64_t i = 0; i < weight_count(classes); i++)
        other_gradients.at[i] += other_gradients.at[gradients.count + i];
    assert_near(relative_distance(gradients.at, other_gradients.at, gradients.count), 0, F32_MATCH);
    tiny_destroy(untied);
    tiny_destroy(tied);
}

static void freezing_leaves_the_other_gradients(void **state) {
    (void)state;
    tiny_trainer *unfrozen = tiny_create_reference((tiny_options){0});
    tiny_forward_backward(unfrozen, (tiny_batch){.samples = 2});
    const char *frozen[] = {"embed.", "llama.", "gpt2.", "head."};
    for (int f = 0; f < COUNT_OF(frozen); f++) {
        tiny_trainer *trainer = tiny_create((tiny_options){.frozen = frozen[f]}, NULL);
        tiny_forward_backward(trainer, (tiny_batch){.samples = 2});
        tiny_read_gradients(trainer, &gradients);
        tiny_read_gradients(unfrozen, &other_gradients);
        for (int p = 0; p < olk_model_parameter_count(unfrozen->model); p++) {
            olk_parameter *parameter = olk_model_parameter(unfrozen->model, p);
            if (tiny_is_frozen(trainer, olk_parameter_name(parameter)))
                memset(other_gradients.at + tiny_offset(unfrozen, parameter), 0,
                       weight_count(parameter) * sizeof(float));
        }
        assert_near(relative_distance(gradients.at, other_gradients.at, gradients.count), 0, F32_MATCH);
        tiny_destroy(trainer);
    }
    tiny_destroy(unfrozen);
}

enum {
    DRAWS = 10000
};

/* The first DRAWS weights of a parameter with a mean of 3 and a deviation of 2. */
static void draw_weights(uint64_t seed, const char *name, olk_shape shape, bool after_another,
                         float *values) {
    olk_job_options job_options = test_job_options();
    job_options.seed = seed;
    olk_job *job = test_job_create(&job_options);
    olk_model *model = olk_model_create(job, OLK_BF16);
    olk_parameter_options options = {sizeof options, 3, 2, false};
    if (after_another)
        olk_model_add_parameter(model, "another", OLK_SHAPE(7), &options);
    olk_parameter *parameter = olk_model_add_parameter(model, name, shape, &options);
    olk_model_build(model, OLK_WEIGHTS_RANDOM);
    olk_parameter_read(parameter, 0, 37, values);
    olk_parameter_read(parameter, 37, DRAWS - 37, values + 37);
    olk_model_destroy(model);
    test_job_destroy(job);
}

static double mean_product(const float *a, const float *b, int count) {
    double sum = 0;
    for (int i = 0; i < count; i++)
        sum += (a[i] - 3.0) * (b[i] - 3.0) / 4;
    return sum / count;
}

static void random_weights_depend_on_seed_name_and_index(void **state) {
    (void)state;
    static float values[DRAWS], others[DRAWS];
    draw_weights(1, "weight", OLK_SHAPE(DRAWS), false, values);
    double mean = 0, within_one_deviation = 0, spread = 5 / sqrt(DRAWS);
    for (int i = 0; i < DRAWS; i++) {
        mean += values[i] / (double)DRAWS;
        within_one_deviation += (fabsf(values[i] - 3) < 2) / (double)DRAWS;
    }
    assert_near(mean, 3, 2 * spread);
    assert_near(within_one_deviation, erf(sqrt(0.5)), spread / 2);
    assert_near(mean_product(values, values, DRAWS), 1, sqrt(2) * spread);
    assert_near(mean_product(values, values + 1, DRAWS - 1), 0, spread);

    draw_weights(1, "weight", OLK_SHAPE(DRAWS / 2, 3), true, others);
    assert_near(relative_distance(others, values, DRAWS), 0, 0);
    draw_weights(2, "weight", OLK_SHAPE(DRAWS), false, others);
    assert_near(mean_product(values, others, DRAWS), 0, spread);
    draw_weights(1, "weighu", OLK_SHAPE(DRAWS), false, others);
    assert_near(mean_product(values, others, DRAWS), 0, spread);
}

static void weights_travel_in_ranges(void **state) {
    (void)state;
    for (int frozen = 0; frozen < 2; frozen++) {
        olk_job *job = test_job_create(NULL);
        olk_model *model = olk_model_create(job, OLK_BF16);
        olk_parameter *parameter =
            olk_model_add_parameter(model, "weight", OLK_SHAPE(2, 3),
                                    &(olk_parameter_options){sizeof(olk_parameter_options), 1, 1, frozen});
        olk_model_build(model, OLK_WEIGHTS_ZERO);
        olk_parameter_write(parameter, 3, 2, (float[]){4, 0x1.018p0F});
        olk_parameter_write(parameter, 1, 1, (float[]){2});
        float master[5], rounded[6];
        olk_parameter_read(parameter, 1, 5, master);
        olk_scope_begin(job);
        olk_tensor_read(olk_parameter_tensor(parameter), rounded, OLK_F32, 6);
        olk_scope_end(job);
        assert_job_ok(job);
        assert_near(relative_distance(rounded, (float[]){0, 2, 0, 4, 0x1.02p0F, 0}, 6), 0, 0);
        assert_near(relative_distance(master, (float[]){2, 0, 4, frozen ? 0x1.02p0F : 0x1.018p0F, 0}, 5), 0,
                    0);
        assert_null(olk_model_find_parameter(model, "weigh"));
        assert_null(olk_model_parameter(model, 1));
        assert_null(olk_model_parameter(model, -1));
        olk_model_destroy(model);
        test_job_destroy(job);
    }
}

enum {
    MASK_SIZE = 1000
};

static void record_mask(olk_block *block, void *context) {
    olk_tensor *dropped = olk_dropout(olk_block_field(block, 0), 0.5, "shared label");
    olk_tensor_read(dropped, context, OLK_F32, MASK_SIZE);
    olk_block_return(block, olk_cross_entropy(dropped, olk_block_field(block, 1)));
}

static void finish_with_bias(olk_block *block, void *context) {
    olk_tensor *logits = olk_add(olk_block_field(block, 0), olk_block_parameter(block, context));
    olk_block_return(block, olk_cross_entropy(logits, olk_block_field(block, 1)));
}

static void dropout_differs_by_block(void **state) {
    (void)state;
    float ones[MASK_SIZE], masks[2][MASK_SIZE];
    for (int i = 0; i < MASK_SIZE; i++)
        ones[i] = 1;
    olk_job *job = test_job_create(NULL);
    olk_model *model = olk_model_create(job, OLK_F32);
    olk_parameter *bias = olk_model_add_parameter(model, "bias", OLK_SHAPE(MASK_SIZE), NULL);
    olk_model_add_block(model, record_mask, masks[0], NULL, 0);
    olk_model_add_block(model, record_mask, masks[1], NULL, 0);
    olk_model_add_block(model, finish_with_bias, bias, &bias, 1);
    olk_model_build(model, OLK_WEIGHTS_ZERO);
    olk_batch batch = {sizeof batch,
                       1,
                       0,
                       {{ones, OLK_F32, OLK_SHAPE(MASK_SIZE), true}, {(int32_t[]){0}, OLK_I32, {0}, true}}};
    olk_forward_backward(model, &batch);
    olk_model_destroy(model);
    test_job_destroy(job);
    int equal = 0;
    for (int i = 0; i < MASK_SIZE; i++)
        equal += masks[0][i] == masks[1][i];
    assert_near(equal, MASK_SIZE / 2.0, 2.5 * sqrt(MASK_SIZE));
}

int test_models(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gradient_is_the_slope_of_the_loss),
        cmocka_unit_test(tied_gradient_is_the_sum_of_both_uses),
        cmocka_unit_test(freezing_leaves_the_other_gradients),
        cmocka_unit_test(random_weights_depend_on_seed_name_and_index),
        cmocka_unit_test(weights_travel_in_ranges),
        cmocka_unit_test(dropout_differs_by_block),
    };
    return cmocka_run_group_tests_name("models", tests, NULL, NULL);
}
