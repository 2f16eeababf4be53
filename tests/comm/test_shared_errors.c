/* Checks that one rank's failure becomes the same error on all ranks, wherever they are, and that the job can
 * still be destroyed. */
#include <stdlib.h>
#include <string.h>

#include "tests/support/support.h"

static int rank, ranks;

static void check_shared(olk_job *job, olk_status kind, int origin, const char *text) {
    olk_error error;
    assert_int_equal(olk_job_destroy(job, &error), kind);
    assert_error(&error, kind, text);
    assert_int_equal(error.rank, origin);
}

static void a_bad_op_interrupts_the_others_collective(void **state) {
    (void)state;
    for (int failing = 0; failing < ranks; failing++) {
        olk_job *job = test_job_create(NULL);
        olk_tensor *values = olk_zeros(job, OLK_F32, OLK_SHAPE(300000));
        if (rank == failing)
            values = olk_reshape(values, OLK_SHAPE(7));
        float first;
        olk_tensor *sum = olk_all_reduce(values, OLK_AXIS_WORLD, OLK_SUM);
        assert_int_equal(olk_tensor_read(olk_slice(sum, 0, 0, 1), &first, OLK_F32, 1), OLK_ERROR_SHAPE);
        assert_string_equal(olk_job_error(job)->op, "olk_reshape");
        check_shared(job, OLK_ERROR_SHAPE, failing, "do not make [7]");
    }
}

static void ranks_that_fail_together_agree_on_one_error(void **state) {
    (void)state;
    olk_job *job = test_job_create(NULL);
    olk_error error;
    olk_error_set(&error, OLK_ERROR_USER, "from rank %d", rank);
    if (rank > 0)
        assert_int_equal(olk_raise(job, &error), OLK_ERROR_USER);
    else
        assert_int_equal(olk_barrier(job, OLK_AXIS_WORLD), OLK_ERROR_USER);
    error = *olk_job_error(job);
    olk_job_destroy(job, NULL);

    olk_job *next = test_job_create(NULL);
    olk_error of_first = error;
    assert_int_equal(olk_broadcast_host(next, &of_first, sizeof of_first, OLK_AXIS_WORLD, 0), OLK_OK);
    assert_memory_equal(&of_first, &error, sizeof error);
    test_job_destroy(next);
}

static void an_error_just_before_the_end_is_not_lost(void **state) {
    (void)state;
    olk_job *job = test_job_create(NULL);
    if (rank == ranks - 1)
        olk_broadcast(olk_zeros(job, OLK_F32, OLK_SHAPE(1)), OLK_AXIS_WORLD, ranks);
    check_shared(job, OLK_ERROR_ARGUMENT, ranks - 1, "the root is");
}

static void check_no_job(const olk_job_options *options, olk_status kind, const char *text) {
    olk_error error;
    assert_null(olk_job_create(options, &error));
    assert_error(&error, kind, text);
}

static void a_failure_at_start_up_is_every_ranks(void **state) {
    (void)state;
    olk_job_options options = test_job_options();
    options.threads = rank == 1 ? -1 : 0;
    check_no_job(&options, OLK_ERROR_ARGUMENT, "threads (-1)");

    options = test_job_options();
    options.tensor_ranks = ranks + 1;
    check_no_job(&options, OLK_ERROR_ARGUMENT, "do not divide");
    options.tensor_ranks = rank == 1 ? ranks : 1;
    check_no_job(&options, OLK_ERROR_MISMATCH, "different tensor_ranks");
}

/* Sets a variable on rank 1 alone, for the length of one failed start-up. */
static void check_no_job_with(const char *variable, const char *value, const char *text) {
    const char *set = getenv(variable);
    char *before = set ? strdup(set) : NULL;
    if (rank == 1)
        setenv(variable, value, 1);
    olk_job_options options = OLK_JOB_OPTIONS_INIT;
    check_no_job(&options, OLK_ERROR_NO_BACKEND, text);
    if (before)
        setenv(variable, before, 1);
    else
        unsetenv(variable);
    free(before);
}

static void a_rank_without_its_gpu_does_not_fall_back_to_the_cpu(void **state) {
    (void)state;
    check_no_job_with("OARLOCK_CUDA_PLUGIN", "./absent.so", "absent.so");
    if (test_job_options().device == OLK_DEVICE_CUDA)
        check_no_job_with("CUDA_VISIBLE_DEVICES", "", "no GPU is visible");
}

int main(void) {
    if (olk_world_start(&rank, &ranks, NULL) != OLK_OK)
        return 1;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_bad_op_interrupts_the_others_collective),
        cmocka_unit_test(ranks_that_fail_together_agree_on_one_error),
        cmocka_unit_test(an_error_just_before_the_end_is_not_lost),
        cmocka_unit_test(a_failure_at_start_up_is_every_ranks),
        cmocka_unit_test(a_rank_without_its_gpu_does_not_fall_back_to_the_cpu),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
