/* NCCL's warm-up, and errors of CUDA's that need more than their code to judge. All need the simulator. */
#include "tests/job/errors/suites.h"

enum {
    CUDA_ERROR_NVLINK_UNCORRECTABLE = 220,
    CUDA_ERROR_JIT_COMPILER_NOT_FOUND = 221,
    CUDA_ERROR_UNSUPPORTED_PTX_VERSION = 222,
    CUDA_ERROR_UNKNOWN = 999
};

/* Sizes on both sides of every change of algorithm. */
static void use_each_size(olk_job *job, olk_axis axis) {
    olk_scope_begin(job);
    for (int64_t count = olk_job_ranks(job, axis); count < 1 << 16; count *= 4) {
        olk_tensor *values = olk_zeros(job, OLK_F32, OLK_SHAPE(count));
        olk_all_reduce(values, axis, OLK_SUM);
        olk_all_gather(olk_reduce_scatter(values, axis, OLK_SUM), axis);
    }
    olk_scope_end(job);
}

static void training_makes_no_connection_that_the_warm_up_did_not(void **state) {
    (void)state;
    learner self;
    assert_int_equal(mlp_open(&self, create_with_faults(NULL)), OLK_OK);
    olk_job *job = self.job;
    for (int step = 1; step <= 2; step++) {
        simulator->start();
        assert_int_equal(learner_step(&self, step), OLK_OK);
        use_each_size(job, OLK_AXIS_DATA);
        use_each_size(job, OLK_AXIS_TENSOR);
        assert_int_equal(olk_barrier(job, OLK_AXIS_WORLD), OLK_OK);
        olk_sim_record record = simulator->stop();
        assert_true(record.transfers > 0);
        assert_int_equal(record.connections, 0);
        raise_own_error(job);
        assert_int_equal(olk_recover(job, NULL), OLK_OK);
    }
    learner_close(&self);
    test_job_destroy(job);
}

static olk_job_options alone(void) {
    olk_job_options options = test_job_options();
    options.alone = true;
    return options;
}

static void ptx_that_the_driver_cannot_compile_gets_advice(void **state) {
    (void)state;
    for (int code = CUDA_ERROR_JIT_COMPILER_NOT_FOUND; code <= CUDA_ERROR_UNSUPPORTED_PTX_VERSION; code++) {
        olk_job_options options = alone();
        olk_error error;
        simulator->fail_with("cudaFuncGetAttributes", code, false);
        assert_null(olk_job_create(&options, &error));
        assert_error(&error, OLK_ERROR_UNSUPPORTED, "update the driver, or build with this GPU");
    }
}

static bool is_fatal(int code, bool sticks) {
    olk_job_options options = alone();
    olk_job *job = test_job_create(&options);
    simulator->fail_with("cudaMemsetAsync", code, sticks);
    olk_zeros(job, OLK_F32, OLK_SHAPE(1));
    olk_error error;
    assert_int_equal(olk_job_destroy(job, &error), OLK_ERROR_BACKEND);
    assert_int_equal(error.code, code);
    return error.fatal;
}

/* It ruins the simulated GPU, so it comes last. */
static void an_error_that_repeats_is_fatal(void **state) {
    (void)state;
    assert_false(is_fatal(CUDA_ERROR_NVLINK_UNCORRECTABLE, false));
    assert_false(is_fatal(CUDA_ERROR_UNKNOWN, false));
    assert_true(is_fatal(rank % 2 ? CUDA_ERROR_UNKNOWN : CUDA_ERROR_NVLINK_UNCORRECTABLE, true));
}

int test_gpu_runtime(void) {
    ADD_IN_LAYOUTS(training_makes_no_connection_that_the_warm_up_did_not,
                   "dp4 zero3, dp2 tp2 zero1, dp2 pp2 zero2 micro1", "");
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ptx_that_the_driver_cannot_compile_gets_advice),
        cmocka_unit_test(an_error_that_repeats_is_fatal),
    };
    return run_added_tests("the warm-up") + cmocka_run_group_tests(tests, NULL, NULL);
}
