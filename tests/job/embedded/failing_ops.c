/* Checks that a custom op's failure on one rank is every rank's error, and that the job recovers from it. */
#include <stdlib.h>

#include "tests/job/embedded/custom_ops.h"

#define FAILING_RANK 1
#define CUDA_ERROR_INVALID_VALUE 1
#define CUDA_ERROR_INVALID_CONFIGURATION 9

typedef struct training {
    olk_job *job;
    olk_model *model;
    olk_parameter *weight;
    olk_optimizer *optimizer;
    int line; /* the source line at which the op is applied */
} training;

static training begin_training(void) {
    training run = {.job = test_job_create(NULL)};
    run.model = olk_model_create(run.job, OLK_F32);
    olk_parameter_options random = OLK_PARAMETER_OPTIONS_INIT;
    random.deviation = 1;
    run.weight = olk_model_add_parameter(run.model, "weight", OLK_SHAPE(3), &random);
    olk_model_build(run.model, OLK_WEIGHTS_RANDOM);
    run.optimizer = olk_optimizer_create(run.model, NULL);
    return run;
}

static void end_training(const training *run, float weights[3]) {
    olk_parameter_read(run->weight, 0, 3, weights);
    olk_optimizer_destroy(run->optimizer);
    olk_model_destroy(run->model);
    test_job_destroy(run->job);
}

static olk_status take_step(training *run, op_settings settings) {
    int32_t rank = olk_job_rank(run->job, OLK_AXIS_WORLD);
    if (rank != FAILING_RANK)
        settings.in_forward = settings.in_backward = NO_FAILURE;
    olk_custom_op op = custom_op(settings.kind);
    olk_scope_begin(run->job);
    olk_tensor *inputs[] = {random_tensor(run->job, OLK_SHAPE(1, 3), (uint64_t)rank),
                            olk_parameter_tensor(run->weight)};
    run->line = __LINE__ + 1;
    olk_tensor *logits = olk_custom(&op, &settings, inputs, 2);
    /* Backward must use the library's copies of both. */
    settings = (op_settings){BLEND, CALLBACK_ERROR, CALLBACK_ERROR};
    op = (olk_custom_op){0};
    olk_backward(
        olk_cross_entropy(logits, olk_tensor_from(run->job, &rank, OLK_I32, OLK_SHAPE(1), OLK_LOCAL)));
    olk_scope_end(run->job);
    return olk_optimizer_step(run->optimizer);
}

static void check_and_recover(const training *run, olk_status kind, const char *text, int64_t step) {
    const olk_error *error = olk_job_error(run->job);
    assert_error(error, kind, text);
    assert_int_equal(error->rank, FAILING_RANK);
    assert_int_equal(error->step, step);
    assert_string_equal(error->op, "norm");
    assert_string_equal(error->file, __FILE__);
    assert_int_equal(error->line, run->line);
    assert_false(error->fatal);
    int64_t next_step;
    assert_int_equal(olk_recover(run->job, &next_step), OLK_OK);
    assert_int_equal(next_step, step);
}

static void check_same_weights_as_a_clean_run(const training *failing, int steps) {
    float found[3], expected[3];
    end_training(failing, found);
    training clean = begin_training();
    for (int step = 0; step < steps; step++)
        assert_int_equal(take_step(&clean, (op_settings){.kind = NORM}), OLK_OK);
    end_training(&clean, expected);
    assert_memory_equal(found, expected, sizeof found);
}

static void a_callbacks_failure_is_shared_and_recovered(void **state) {
    (void)state;
    training run = begin_training();
    int steps = 1;
    assert_int_equal(take_step(&run, (op_settings){.kind = NORM}), OLK_OK);
    injected_failure last = test_job_options().device == OLK_DEVICE_CUDA ? LAUNCH_IGNORED : CALLBACK_ERROR;
    for (injected_failure what = CALLBACK_ERROR; what <= last; what++) {
        for (int backward = 0; backward < 2; backward++) {
            olk_status kind = what == CALLBACK_ERROR ? OLK_ERROR_USER : OLK_ERROR_BACKEND;
            op_settings settings = {NORM, backward ? NO_FAILURE : what, backward ? what : NO_FAILURE};
            assert_int_equal(take_step(&run, settings), kind);
            const olk_error *error = olk_job_error(run.job);
            assert_error(error, kind, what == CALLBACK_ERROR ? "the mesh is tangled" : "kernel: invalid ");
            assert_int_equal(error->stage, what == CALLBACK_ERROR ? OLK_STAGE_NONE : OLK_STAGE_LAUNCH);
            assert_true(what == CALLBACK_ERROR || error->code == CUDA_ERROR_INVALID_CONFIGURATION ||
                        error->code == CUDA_ERROR_INVALID_VALUE);
            check_and_recover(&run, kind, backward ? "in backward: " : "in forward: ", ++steps);
            assert_int_equal(take_step(&run, (op_settings){.kind = NORM}), OLK_OK);
        }
    }
    check_same_weights_as_a_clean_run(&run, steps);
}

/* Forward allocates the input, the output, what is saved and the scratch, in that order. */
static void injected_faults_affect_it_like_any_op(void **state) {
    (void)state;
    setenv("OARLOCK_FAULT",
           "rank=1,step=2,at=forward,kind=launch;rank=1,step=3,at=forward,kind=oom,skip=1;"
           "rank=1,step=4,at=forward,kind=oom,skip=2;rank=1,step=5,at=forward,kind=oom,skip=3",
           1);
    training run = begin_training();
    unsetenv("OARLOCK_FAULT");
    for (int step = 1; step <= 5; step++) {
        if (step > 1) {
            olk_status kind = step == 2 ? OLK_ERROR_BACKEND : OLK_ERROR_OUT_OF_MEMORY;
            assert_int_equal(take_step(&run, (op_settings){.kind = NORM}), kind);
            check_and_recover(&run, kind, "", step);
        }
        assert_int_equal(take_step(&run, (op_settings){.kind = NORM}), OLK_OK);
    }
    check_same_weights_as_a_clean_run(&run, 5);
}

static void an_error_that_ruins_the_gpu_is_fatal(void **state) {
    (void)state;
    olk_job_options options = test_job_options();
    if (options.device != OLK_DEVICE_CUDA)
        skip();
    options.alone = true;
    options.grace = INFINITY;
    olk_job *job = test_job_create(&options);
    olk_custom_op op = custom_op(PROJECT);
    olk_tensor *square = random_tensor(job, OLK_SHAPE(2, 2), 1);
    olk_custom(&op, &(op_settings){PROJECT, STICKY_ERROR, NO_FAILURE}, (olk_tensor *[]){square, square}, 2);
    olk_error error;
    olk_job_destroy(job, &error);
    assert_error(&error, OLK_ERROR_BACKEND, "illegal memory access");
    assert_true(error.fatal);
}

int run_failing_ops(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_callbacks_failure_is_shared_and_recovered),
                                       cmocka_unit_test(injected_faults_affect_it_like_any_op),
                                       cmocka_unit_test(an_error_that_ruins_the_gpu_is_fatal)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
