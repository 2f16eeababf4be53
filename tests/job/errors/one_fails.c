/* One rank of four fails, and the others get its error wherever they are. */
#include "tests/job/errors/suites.h"

#include <mpi.h>
#include <string.h>
#include <unistd.h>

#define FAILING 2

static void assert_out_of_memory(const olk_error *error) {
    assert_shared(error, OLK_ERROR_OUT_OF_MEMORY, "under a limit of");
    assert_int_equal(error->rank, FAILING);
    char host[sizeof error->host] = "";
    gethostname(host, sizeof host - 1);
    assert_string_equal(error->host, host);
}

static void an_allocation_fails_in_forward_or_backward(void **state) {
    (void)state;
    learner_weights expected = undisturbed_weights(3);
    learner tested;
    mlp_open(&tested, create_with_faults("rank=2,step=2,at=forward,kind=oom,skip=2;"
                                         "rank=2,step=3,at=backward,kind=oom,skip=1"));
    assert_int_equal(learner_step(&tested, 1), OLK_OK);
    for (int step = 2; step <= 3; step++) {
        assert_int_equal(learner_step(&tested, step), OLK_ERROR_OUT_OF_MEMORY);
        const olk_error *error = olk_job_error(tested.job);
        assert_out_of_memory(error);
        assert_int_equal(error->step, step);
        assert_non_null(strstr(error->file, "mlp.c"));
        assert_int_equal(olk_recover(tested.job, NULL), OLK_OK);
        assert_int_equal(learner_step(&tested, step), OLK_OK);
    }
    mlp_finish(&tested, &expected);
}

/* The late rank fails before it has sent anything: the second stage waits for activations, and the first for
 * gradients. */
static void a_stage_fails_while_its_neighbour_waits_to_receive(void **state) {
    (void)state;
    learner_weights expected = undisturbed_weights(ranks);
    learner tested;
    mlp_open(&tested, create_with_faults(NULL));
    for (int late = 0; late < ranks; late++) {
        meet();
        if (rank == late) {
            sleep_for(0.02);
            run_out_of_memory(tested.job);
        }
        assert_int_equal(learner_step(&tested, late + 1), OLK_ERROR_OUT_OF_MEMORY);
        assert_shared(olk_job_error(tested.job), OLK_ERROR_OUT_OF_MEMORY, "under a limit of");
        assert_int_equal(olk_job_error(tested.job)->rank, late);
        assert_int_equal(recover_and_check(tested.job), late + 1);
        assert_int_equal(learner_step(&tested, late + 1), OLK_OK);
    }
    mlp_finish(&tested, &expected);
}

static void the_first_cause_outlasts_what_follows_from_it(void **state) {
    (void)state;
    learner tested;
    olk_job *job = create_with_faults("rank=2,step=1,at=backward,kind=oom");
    mlp_open(&tested, job);
    assert_int_equal(learner_step(&tested, 1), OLK_ERROR_OUT_OF_MEMORY);
    assert_int_equal(raise_own_error(job), OLK_ERROR_OUT_OF_MEMORY);
    learner_close(&tested);
    olk_error error;
    assert_int_equal(olk_job_destroy(job, &error), OLK_ERROR_OUT_OF_MEMORY);
    assert_out_of_memory(&error);
}

static olk_status receive_from_failing(olk_job *job) {
    float value = 7;
    olk_tensor *received = olk_receive(job, OLK_F32, OLK_SHAPE(1), OLK_AXIS_WORLD, FAILING);
    olk_status status = olk_tensor_read(received, &value, OLK_F32, 1);
    assert_true(value == 7);
    return status;
}

/* The sleeper makes no call to the library until every other rank has the agreed error. */
static void neighbours_that_wait_to_receive_hear_of_it_whoever_sleeps(void **state) {
    (void)state;
    olk_job *job = test_job_create(NULL);
    for (int sleeper = -1; sleeper < ranks; sleeper++) {
        if (rank == FAILING) {
            sleep_for(0.02);
            run_out_of_memory(job);
        }
        if (rank != sleeper)
            assert_int_equal(rank == FAILING ? olk_job_status(job) : receive_from_failing(job),
                             OLK_ERROR_OUT_OF_MEMORY);
        meet();
        assert_out_of_memory(olk_job_error(job));
        recover_and_check(job);
    }
    test_job_destroy(job);
}

/* Freeing a GPU's memory waits for its collectives, and nothing can interrupt that. */
static void a_rank_that_must_empty_its_cache_hears_of_it(void **state) {
    (void)state;
    olk_job_options options = test_job_options();
    options.memory_limit = 1000000;
    olk_job *job = test_job_create(&options);
    olk_release(olk_zeros(job, OLK_U8, OLK_SHAPE(700000)));
    if (rank == FAILING) {
        sleep_for(0.1);
        run_out_of_memory(job);
    }
    olk_all_reduce(olk_zeros(job, OLK_F32, OLK_SHAPE(4)), OLK_AXIS_WORLD, OLK_SUM);
    olk_zeros(job, OLK_U8, OLK_SHAPE(500000));
    assert_int_equal(olk_barrier(job, OLK_AXIS_WORLD), OLK_ERROR_OUT_OF_MEMORY);
    assert_out_of_memory(olk_job_error(job));
    recover_and_check(job);
    test_job_destroy(job);
}

static void a_failed_save_is_every_ranks_error(void **state) {
    (void)state;
    olk_job *job = create_with_faults("rank=2,at=save,kind=io");
    assert_int_equal(olk_save_begin(job), OLK_ERROR_IO);
    assert_shared(olk_job_error(job), OLK_ERROR_IO, "No space left on device");
    recover_and_check(job);
    assert_int_equal(olk_save_begin(job), OLK_OK);
    test_job_destroy(job);
}

/* Of the job's own thread: the call that takes it to 0 fails. */
static _Thread_local int mpi_calls_left;

static bool mpi_fails(void) {
    return mpi_calls_left > 0 && --mpi_calls_left == 0;
}

REPLACES_MPI int MPI_Issend(const void *buf, int count, MPI_Datatype datatype, int dest, int tag,
                            MPI_Comm comm, MPI_Request *request) {
    return mpi_fails() ? MPI_ERR_OTHER : PMPI_Issend(buf, count, datatype, dest, tag, comm, request);
}

REPLACES_MPI int MPI_Irecv(void *buf, int count, MPI_Datatype datatype, int source, int tag, MPI_Comm comm,
                           MPI_Request *request) {
    return mpi_fails() ? MPI_ERR_OTHER : PMPI_Irecv(buf, count, datatype, source, tag, comm, request);
}

static void each_mpi_message_of_a_collective_fails(void **state) {
    (void)state;
    olk_job *job = test_job_create(NULL);
    olk_tensor *values = olk_zeros(job, OLK_F32, OLK_SHAPE(8));
    /* Or the first failure could reach a slow rank before it has its values. */
    assert_int_equal(olk_barrier(job, OLK_AXIS_WORLD), OLK_OK);
    int failures = 0;
    for (;; failures++) {
        float sums[8];
        mpi_calls_left = rank == FAILING ? failures + 1 : 0;
        olk_tensor_read(olk_all_reduce(values, OLK_AXIS_WORLD, OLK_SUM), sums, OLK_F32, COUNT_OF(sums));
        mpi_calls_left = 0;
        if (olk_barrier(job, OLK_AXIS_WORLD) == OLK_OK)
            break;
        assert_shared(olk_job_error(job), OLK_ERROR_BACKEND, "MPI_I");
        assert_int_equal(olk_job_error(job)->code, MPI_ERR_OTHER);
        recover_and_check(job);
    }
    assert_true(failures >= 4);
    test_job_destroy(job);
}

int test_one_fails(void) {
    /* On two stages, rank 2 is of the second. */
    ADD_IN_LAYOUTS(an_allocation_fails_in_forward_or_backward, "any, dp2 pp2 zero3 micro1",
                   "dp4 zero1, dp4 zero3, dp2 tp2, tp2 pp2 recompute");
    ADD_IN_LAYOUTS(a_stage_fails_while_its_neighbour_waits_to_receive, "", "dp2 pp2 micro1, tp2 pp2");
    ADD_IN_LAYOUTS(the_first_cause_outlasts_what_follows_from_it, "any", "dp4 zero3, tp2 pp2 micro1");
    ADD_IN_LAYOUTS(neighbours_that_wait_to_receive_hear_of_it_whoever_sleeps, "any", "");
    ADD_IN_LAYOUTS(a_rank_that_must_empty_its_cache_hears_of_it, "any", "");
    ADD_IN_LAYOUTS(a_failed_save_is_every_ranks_error, "any", "");
    ADD_IN_LAYOUTS(each_mpi_message_of_a_collective_fails, "any", "");
    return run_added_tests("one fails");
}
