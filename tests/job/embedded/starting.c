/* Checks what an embedded job needs from MPI and its communicator, from before MPI_Init until after
 * MPI_Finalize. */
#include <math.h>

#include "comm/monitor/monitor.h"
#include "tests/job/embedded/embedded.h"

#define LINE_TO_USE "MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided)"

static void assert_refused(MPI_Comm comm, const olk_job_options *options, olk_status kind, const char *text) {
    olk_error error;
    assert_null(olk_job_create_on(comm, options, &error));
    assert_error(&error, kind, text);
    assert_false(error.fatal);
}

static void an_embedded_job_does_not_start_mpi(void **state) {
    (void)state;
    assert_refused(MPI_COMM_WORLD, NULL, OLK_ERROR_ARGUMENT, "is not running: start it with " LINE_TO_USE);
    assert_null(olk_job_create_on_fortran(0, NULL, NULL));
    int initialized;
    MPI_Initialized(&initialized);
    assert_false(initialized);
}

int run_before_mpi(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(an_embedded_job_does_not_start_mpi)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

static void the_line_to_use_is_shown(void **state) {
    (void)state;
    assert_refused(MPI_COMM_WORLD, NULL, OLK_ERROR_UNSUPPORTED, LINE_TO_USE);
}

int run_without_threads(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_line_to_use_is_shown)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

static void bad_communicators_are_refused(void **state) {
    (void)state;
    assert_refused(MPI_COMM_NULL, NULL, OLK_ERROR_ARGUMENT, "MPI_COMM_NULL");
    assert_refused(0, NULL, OLK_ERROR_ARGUMENT, "not one that MPI made");
    MPI_Comm half = split_world(), bridge;
    MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, world_rank() % 2 ? 2 : 3, 0, &bridge);
    assert_refused(bridge, NULL, OLK_ERROR_ARGUMENT, "MPI_Intercomm_merge");

    olk_error error;
    assert_null(olk_job_create_on_fortran(MPI_Comm_c2f(MPI_COMM_NULL), NULL, &error));
    assert_error(&error, OLK_ERROR_ARGUMENT, "MPI_COMM_NULL");
    assert_null(olk_job_create_on_family("Other MPI", "", NULL, &error));
    assert_error(&error, OLK_ERROR_UNSUPPORTED,
                 "uses Other MPI, and this Oarlock was built for " OLK_MPI_FAMILY);
    assert_null(olk_job_create_on_family(NULL, &half, NULL, NULL));
    assert_null(olk_job_create_on_family(OLK_MPI_FAMILY, NULL, NULL, NULL));
    MPI_Comm_free(&bridge);
    MPI_Comm_free(&half);
}

static void one_ranks_bad_options_are_every_ranks_error(void **state) {
    (void)state;
    olk_job_options options = test_job_options();
    options.alone = world_rank() == 1;
    assert_refused(MPI_COMM_WORLD, &options, OLK_ERROR_ARGUMENT, "alone has no use for a communicator");
    options = test_job_options();
    options.size = world_rank() == 2 ? 0 : options.size;
    assert_refused(MPI_COMM_WORLD, &options, OLK_ERROR_ARGUMENT, "_INIT");
}

/* A receive for any message would take the library's, if it sent one there. */
static void the_communicator_stays_the_callers(void **state) {
    (void)state;
    MPI_Comm half = split_world();
    int rank, message = 0, arrived;
    MPI_Comm_rank(half, &rank);
    MPI_Request any;
    MPI_Irecv(&message, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, half, &any);
    olk_job_options options = test_job_options();
    olk_job *job = olk_job_create_on_fortran(MPI_Comm_c2f(half), &options, NULL);
    assert_int_equal(olk_job_rank(job, OLK_AXIS_DATA), rank);
    assert_int_equal(olk_job_ranks(job, OLK_AXIS_WORLD), 2);
    classifier net = classifier_create(job, 1);
    assert_int_equal(classifier_step(&net), OLK_OK);
    MPI_Test(&any, &arrived, MPI_STATUS_IGNORE);
    assert_false(arrived);
    MPI_Cancel(&any);
    MPI_Wait(&any, MPI_STATUS_IGNORE);

    MPI_Errhandler handler;
    MPI_Comm_get_errhandler(half, &handler);
    assert_true(handler == MPI_ERRORS_ARE_FATAL);
    MPI_Errhandler_free(&handler);
    MPI_Comm_free(&half);
    assert_int_equal(classifier_step(&net), OLK_OK);
    classifier_destroy(&net, (float[CLASSIFIER_WEIGHTS]){0});
}

static void the_timeout_is_off_unless_it_is_set(void **state) {
    (void)state;
    olk_job_options options = test_job_options();
    for (int seconds = 0; seconds <= 30; seconds += 30) {
        options.timeout = seconds;
        olk_job *job = embedded_job_on(MPI_COMM_SELF, &options);
        assert_true(olk_timeouts_of(job).silence == (seconds ? (double)seconds : INFINITY));
        test_job_destroy(job);
    }
}

int run_starting(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(bad_communicators_are_refused),
                                       cmocka_unit_test(one_ranks_bad_options_are_every_ranks_error),
                                       cmocka_unit_test(the_communicator_stays_the_callers),
                                       cmocka_unit_test(the_timeout_is_off_unless_it_is_set)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* This happens when a C++ object with static storage owns the job. MPI would abort at any call after
 * MPI_Finalize. */
static void a_job_that_outlives_mpi_fails_and_calls_it_no_more(void **state) {
    (void)state;
    classifier net = classifier_create(embedded_job_on(MPI_COMM_WORLD, NULL), 0);
    assert_int_equal(classifier_step(&net), OLK_OK);
    MPI_Finalize();
    assert_int_equal(classifier_step(&net), OLK_ERROR_ARGUMENT);
    assert_int_equal(olk_recover(net.job, NULL), OLK_ERROR_ARGUMENT);
    olk_optimizer_destroy(net.optimizer);
    olk_model_destroy(net.model);
    olk_error error;
    olk_job_destroy(net.job, &error);
    assert_error(&error, OLK_ERROR_ARGUMENT, "MPI was finalized with the job open");
    assert_refused(MPI_COMM_WORLD, NULL, OLK_ERROR_ARGUMENT, "MPI has been finalized");
}

int run_finalizing(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_job_that_outlives_mpi_fails_and_calls_it_no_more)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
