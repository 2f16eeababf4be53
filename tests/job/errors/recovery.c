/* What olk_recover keeps, and what it drops. */
#include "tests/job/errors/suites.h"

static olk_tensor *from_host(olk_job *job, float value) {
    return olk_tensor_from(job, &value, OLK_F32, OLK_SHAPE(1), OLK_LOCAL);
}

static olk_tensor *doubled(olk_tensor *tensor) {
    return olk_add(tensor, tensor);
}

static float value_of(olk_tensor *tensor) {
    float value = 0;
    assert_int_equal(olk_tensor_read(tensor, &value, OLK_F32, 1), OLK_OK);
    return value;
}

/* Comes after all that the other ranks have done so far. */
static void fail_last_rank(olk_job *job) {
    meet();
    if (rank == ranks - 1)
        raise_own_error(job);
}

static void a_dropped_step_takes_only_its_own_tensors(void **state) {
    (void)state;
    learner_weights expected = undisturbed_weights(2);
    learner tested;
    olk_job *job = create_with_faults(NULL);
    mlp_open(&tested, job);
    olk_tensor *before_vote = doubled(from_host(job, 1));
    learner_step(&tested, 1);

    olk_scope_begin(job);
    olk_tensor *uploaded = olk_keep(from_host(job, 3)), *computed = olk_keep(doubled(uploaded));
    olk_tensor *old_view = olk_keep(olk_reshape(before_vote, OLK_SHAPE(1, 1)));
    olk_tensor *new_view = olk_keep(olk_reshape(computed, OLK_SHAPE(1, 1)));
    olk_scope_end(job);
    assert_int_equal(learner_run_batch(&tested, 2), OLK_OK);
    fail_last_rank(job);
    assert_int_equal(olk_optimizer_step(tested.optimizer), OLK_ERROR_USER);
    assert_int_equal(recover_and_check(job), 2);

    assert_true(value_of(before_vote) == 2 && value_of(old_view) == 2 && value_of(uploaded) == 3);
    assert_true(olk_tensor_failed(computed) && olk_tensor_failed(new_view));
    olk_release(new_view);
    assert_job_ok(job);
    meet();
    doubled(computed);
    assert_shared(olk_job_error(job), OLK_ERROR_ARGUMENT, "olk_recover dropped the step");
    assert_int_equal(recover_and_check(job), 2);
    learner_step(&tested, 2);
    mlp_finish(&tested, &expected);
}

static void recovering_from_nothing_changes_nothing(void **state) {
    (void)state;
    learner_weights expected = undisturbed_weights(2);
    learner tested;
    mlp_open(&tested, create_with_faults(NULL));
    assert_int_equal(recover_and_check(tested.job), 1);
    learner_step(&tested, 1);
    learner_run_batch(&tested, 2);
    olk_tensor *computed = doubled(from_host(tested.job, 4));
    assert_int_equal(recover_and_check(tested.job), 2);
    assert_true(value_of(computed) == 8);
    assert_int_equal(olk_optimizer_step(tested.optimizer), OLK_OK);
    mlp_finish(&tested, &expected);
}

static void a_failed_build_can_be_tried_again(void **state) {
    (void)state;
    learner_weights expected = undisturbed_weights(1);
    olk_job_options options = layout_job_options(tested_layout);
    options.memory_limit = 1 << 20;
    options.deterministic = true;
    olk_job *job = test_job_create(&options);
    learner tested;
    tested = mlp_describe(job);
    /* Or a slow rank would hear of the error before it had described its model. */
    assert_int_equal(olk_barrier(job, OLK_AXIS_WORLD), OLK_OK);
    /* Leaves room for some of the weights. */
    olk_tensor *hoard[] = {NULL, NULL};
    if (rank == 1) {
        hoard[0] = olk_zeros(job, OLK_U8, OLK_SHAPE((1 << 20) - (16 << 10)));
        hoard[1] = olk_zeros(job, OLK_U8, OLK_SHAPE(13 << 10));
    }
    assert_int_equal(olk_model_build(tested.model, OLK_WEIGHTS_RANDOM), OLK_ERROR_OUT_OF_MEMORY);
    assert_string_equal(olk_job_error(job)->op, "olk_model_build");
    olk_release(hoard[0]);
    olk_release(hoard[1]);
    assert_int_equal(recover_and_check(job), 1);
    assert_int_equal(olk_model_build(tested.model, OLK_WEIGHTS_RANDOM), OLK_OK);
    tested.optimizer = olk_optimizer_create(tested.model, NULL);
    learner_step(&tested, 1);
    mlp_finish(&tested, &expected);
}

/* The other ranks have updated their weights, and this one now never can. */
static void a_model_whose_update_cannot_be_finished_is_refused(void **state) {
    (void)state;
    learner tested;
    olk_job *job = create_with_faults("rank=1,step=1,at=optimizer,kind=launch,skip=1");
    mlp_open(&tested, job);
    assert_int_equal(learner_step(&tested, 1), OLK_OK);
    olk_optimizer_destroy(tested.optimizer);
    tested.optimizer = NULL;
    assert_int_equal(recover_and_check(job), 2);
    learner_weights weights;
    assert_int_equal(learner_read(&tested, &weights), OLK_ERROR_ARGUMENT);
    assert_shared(olk_job_error(job), OLK_ERROR_ARGUMENT, "partly updated");
    learner_close(&tested);
    assert_int_equal(olk_job_destroy(job, NULL), OLK_ERROR_ARGUMENT);
}

/* An aborted collective leaves garbage, and its stream goes on as if all were well. In every other round the
 * failing rank has launched its part, and a reader may get the true sum before it gets the error. */
static void what_an_aborted_collective_left_is_never_read(void **state) {
    (void)state;
    olk_job *job = test_job_create(NULL);
    uint64_t random = 3;
    for (int round = 0; round < (brief ? 4 : 16); round++) {
        bool fails = rank == round / 2 % ranks, takes_part = round % 2;
        olk_scope_begin(job);
        olk_tensor *input = from_host(job, 1);
        assert_int_equal(olk_barrier(job, OLK_AXIS_WORLD), OLK_OK);
        olk_tensor *sum =
            fails && !takes_part ? NULL : doubled(olk_all_reduce(input, OLK_AXIS_WORLD, OLK_SUM));
        /* This may be given memory that the collective had. */
        olk_tensor *later = from_host(job, 5);
        bool uploaded = !olk_tensor_failed(later);
        sleep_for(1e-6 * (double)test_random_below(&random, 3000) * (rank % 2));
        if (fails)
            run_out_of_memory(job);

        float value = 7;
        olk_status status = olk_tensor_read(sum, &value, OLK_F32, 1);
        assert_true(value == 7 ? status == OLK_ERROR_OUT_OF_MEMORY : takes_part && value == 2 * ranks);
        recover_and_check(job);
        assert_true(olk_tensor_failed(sum));
        assert_true(value_of(input) == 1 && (!uploaded || value_of(later) == 5));
        olk_scope_end(job);
    }
    test_job_destroy(job);
}

/* Rank 1 has the second GPU, and its thread the first. Memory taken from the wrong one would stay in the
 * cache, and fail every step after. */
static void a_failed_choice_of_device_leaves_nothing_on_another(void **state) {
    (void)state;
    if (!simulator)
        skip();
    olk_job *job = test_job_create(NULL);
    for (int setting = 1; setting >= 0; setting--) {
        olk_shape new_size = OLK_SHAPE(1000 << setting);
        simulator->fail_call(setting ? "cudaSetDevice" : "cudaGetDevice", rank == 1);
        olk_release(olk_zeros(job, OLK_F32, new_size));
        assert_int_equal(olk_barrier(job, OLK_AXIS_WORLD), setting ? OLK_ERROR_BACKEND : OLK_OK);
        recover_and_check(job);
        olk_zeros(job, OLK_F32, new_size);
        assert_int_equal(olk_barrier(job, OLK_AXIS_WORLD), OLK_OK);
    }
    test_job_destroy(job);
}

int test_recovery(void) {
    ADD_IN_LAYOUTS(a_dropped_step_takes_only_its_own_tensors, "any, tp2, pp2 micro1", SHARDED_ON_FOUR);
    ADD_IN_LAYOUTS(recovering_from_nothing_changes_nothing, "any", SHARDED_ON_FOUR);
    ADD_IN_LAYOUTS(a_failed_build_can_be_tried_again, "any", SHARDED_ON_FOUR);
    ADD_IN_LAYOUTS(a_model_whose_update_cannot_be_finished_is_refused, "any", SHARDED_ON_FOUR);
    ADD_IN_LAYOUTS(what_an_aborted_collective_left_is_never_read, "any", "");
    ADD_IN_LAYOUTS(a_failed_choice_of_device_leaves_nothing_on_another, "any", "");
    return run_added_tests("recovery");
}
