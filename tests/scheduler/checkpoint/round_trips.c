/* What is saved comes back, on any layout. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "io/checkpoint/slice.h"
#include "runtime/tensor/shape.h"
#include "tests/scheduler/checkpoint/fixture.h"

enum {
    SAVED_STEP = 2,
    LAST_STEP = 4
};

static bool fits(layout how) {
    return world_ranks % ((how.tp ? how.tp : 1) * (how.pp ? how.pp : 1)) == 0;
}

/* The loading job has another seed, so its weights and dropout agree only if both were restored. */
static void check_resumption(layout saving, layout loading, const char *folder, double tolerance) {
    learner *first = create_learner(saving);
    for (int step = 1; step <= SAVED_STEP; step++)
        checked_step(first, step);
    checked_save(first, folder);
    learner_weights saved = weights_of(first);
    olk_step_info expected[LAST_STEP + 1];
    for (int step = SAVED_STEP + 1; step <= LAST_STEP; step++)
        expected[step] = checked_step(first, step);
    learner_weights trained = weights_of(first);
    destroy_learner(first);

    loading.seed = 99;
    learner *second = create_learner(loading);
    checked_step(second, 1);
    checked_load(second, folder);
    learner_weights loaded = weights_of(second);
    assert_memory_equal(&loaded, &saved, sizeof saved);
    assert_int_equal(olk_model_check_replicas(second->model), OLK_OK);
    for (int step = SAVED_STEP + 1; step <= LAST_STEP; step++) {
        olk_step_info actual = checked_step(second, step);
        assert_near(actual.loss, expected[step].loss, tolerance * expected[step].loss);
        assert_near(actual.grad_norm, expected[step].grad_norm, tolerance * expected[step].grad_norm);
    }
    loaded = weights_of(second);
    for (int i = 0; i < COUNT_OF(loaded.at); i++)
        assert_near(loaded.at[i], trained.at[i], tolerance);
    destroy_learner(second);
}

static void any_layout_reads_any_others(void **state) {
    (void)state;
    const layout pairs[][2] = {{{.zero = 3}, {.tp = 2, .pp = 2}},
                               {{.zero = 3}, {.alone = true}},
                               {{.tp = 2, .zero = 1}, {.pp = 2, .zero = 2}},
                               {{.pp = 2}, {.tp = 4}},
                               {{.zero = 0}, {.tp = 2, .zero = 3}}};
    for (int i = 0; i < COUNT_OF(pairs); i++) {
        char folder[32];
        snprintf(folder, sizeof folder, "layouts-%d", i);
        if (fits(pairs[i][0]) && fits(pairs[i][1]))
            check_resumption(pairs[i][0], pairs[i][1], folder, 1e-5);
    }
}

static void the_same_layout_gives_the_same_bits(void **state) {
    (void)state;
    check_resumption((layout){.zero = 1, .dtype = OLK_BF16}, (layout){.zero = 1, .dtype = OLK_BF16},
                     "bits-bf16/", 0);
    check_resumption((layout){.zero = 3}, (layout){.zero = 3}, "bits-f32", 0);
}

static olk_tensor *counting(olk_job *job, olk_shape shape) {
    int64_t count = olk_shape_count(shape);
    float *values = test_malloc((size_t)count * sizeof *values + 1);
    for (int64_t i = 0; i < count; i++)
        values[i] = (float)i;
    olk_tensor *tensor = olk_tensor_from(job, values, OLK_F32, shape, OLK_REPLICATED);
    test_free(values);
    return tensor;
}

static void assert_counts(const float *values, int64_t first, int64_t count) {
    int64_t right = 0;
    while (right < count && values[right] == (float)(first + right))
        right++;
    assert_int_equal(right, count);
}

static void tensors_state_and_chunks(void **state) {
    (void)state;
    olk_job *job = test_job_create(NULL);
    olk_scope_begin(job);
    /* Each rank's shard of the wide one takes several chunks; the simulator would take long over it. */
    const olk_shape wide = OLK_SHAPE(
                        3, getenv("OARLOCK_SIM_ORDER") ? 101 : world_ranks * OLK_MAX_CHUNK_ELEMENTS / 2 + 1),
                    scalar = {0};
    const olk_named_tensor tensors[] = {
        {"wide", olk_redistribute(counting(job, wide), OLK_AXIS_DATA, OLK_CUT(1))},
        {"scalar", olk_tensor_from(job, &(float){-INFINITY}, OLK_F32, scalar, OLK_REPLICATED)},
        {"empty", counting(job, OLK_SHAPE(0, 3))},
        {"turned", olk_transpose(olk_cast(counting(job, OLK_SHAPE(1, 5)), OLK_BF16), 0, 1)}};
    olk_checkpoint_contents contents = {sizeof contents, .tensors = tensors,
                                        .tensor_count = COUNT_OF(tensors), .state = "row 7,\n\"é\""};
    assert_int_equal(olk_checkpoint_save(job, "tensors", &contents), OLK_OK);

    olk_checkpoint *checkpoint = open_checkpoint("tensors");
    olk_checkpoint_info info = OLK_CHECKPOINT_INFO_INIT;
    assert_int_equal(olk_checkpoint_describe(checkpoint, &info), OLK_OK);
    assert_string_equal(info.state, contents.state);
    int64_t count = olk_shape_count(wide);
    float *values = test_malloc((size_t)count * sizeof *values);
    olk_tensor *by_rows = olk_redistribute(olk_zeros(job, OLK_F32, wide), OLK_AXIS_DATA, OLK_CUT(0));
    assert_int_equal(olk_tensor_read(olk_replicate(olk_checkpoint_tensor(checkpoint, "wide", by_rows)),
                                     values, OLK_F32, count),
                     OLK_OK);
    assert_counts(values, 0, count);
    assert_int_equal(olk_checkpoint_read(checkpoint, "wide", wide, 17, count - 20, values, NULL), OLK_OK);
    assert_counts(values, 17, count - 20);
    assert_int_equal(
        olk_tensor_read(olk_checkpoint_tensor(checkpoint, "turned", tensors[3].tensor), values, OLK_F32, 5),
        OLK_OK);
    assert_counts(values, 0, 5);
    assert_int_equal(olk_checkpoint_read(checkpoint, "scalar", scalar, 0, 1, values, NULL), OLK_OK);
    assert_true(values[0] == -INFINITY);
    assert_false(olk_tensor_failed(olk_checkpoint_tensor(checkpoint, "empty", tensors[2].tensor)));
    assert_int_equal(olk_checkpoint_read(checkpoint, "wide", wide, 1, count, values, NULL), OLK_ERROR_INDEX);
    test_free(values);
    olk_checkpoint_close(checkpoint);
    olk_scope_end(job);
    test_job_destroy(job);
}

/* Adam moves each weight by the rate, which is far below bf16's step near 1. */
static void small_updates_add_up_across_a_resumption(void **state) {
    (void)state;
    if (world_ranks > 1)
        skip();
    float ends[2];
    for (int half = 0; half < 2; half++) {
        olk_job *job = test_job_create(NULL);
        olk_model *model = olk_model_create(job, OLK_BF16);
        olk_parameter *logits = olk_model_add_parameter(
            model, "logits", OLK_SHAPE(2), &(olk_parameter_options){sizeof(olk_parameter_options), 1});
        olk_model_build(model, OLK_WEIGHTS_RANDOM);
        olk_optimizer *adamw = olk_optimizer_create(model, NULL);
        olk_optimizer_set_rate(adamw, 1e-5);
        olk_checkpoint *checkpoint = half ? open_checkpoint("halfway") : NULL;
        if (checkpoint)
            olk_checkpoint_load(checkpoint, model, adamw);
        for (int step = 0; step < 500; step++) {
            olk_scope_begin(job);
            olk_backward(
                olk_cross_entropy(olk_parameter_tensor(logits), olk_zeros(job, OLK_I32, (olk_shape){0})));
            olk_optimizer_step(adamw);
            olk_scope_end(job);
        }
        if (!checkpoint)
            olk_checkpoint_save(job, "halfway",
                                &(olk_checkpoint_contents){sizeof(olk_checkpoint_contents), model, adamw});
        olk_parameter_read(logits, 0, 2, ends);
        olk_checkpoint_close(checkpoint);
        olk_optimizer_destroy(adamw);
        olk_model_destroy(model);
        test_job_destroy(job);
    }
    assert_near(ends[0], 1.01, 1e-4);
    assert_near(ends[1], 0.99, 1e-4);
}

int test_round_trips(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_layout_reads_any_others),
        cmocka_unit_test(the_same_layout_gives_the_same_bits),
        cmocka_unit_test(tensors_state_and_chunks),
        cmocka_unit_test(small_updates_add_up_across_a_resumption),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
