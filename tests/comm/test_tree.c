/* Checks errors that arrive while a collective is half way along the tree. Of the four ranks, rank 2 is the
 * inner one: rank 0 is its parent, and rank 3 its child. */
#include <mpi.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/support.h"

#define INNER_RANK 2
#define ITS_CHILD 3
/* This is larger than the messages of signatures and monitors, and than one chunk of a channel. */
#define BYTES 1000000
#define LEAST_CHUNK_BYTES 10000

static olk_job *job;
static int rank;
static uint8_t data[BYTES];

/* What the inner rank does with its next chunk for its child. */
static _Thread_local enum {
    SEND,
    DELAY,
    FREEZE,
    REFUSE
} action;

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
__attribute__((visibility("default"))) int MPI_Issend(const void *buffer, int count, MPI_Datatype type,
                                                      int to, int tag, MPI_Comm comm, MPI_Request *request) {
    if (action != SEND && rank == INNER_RANK && to == ITS_CHILD && count >= LEAST_CHUNK_BYTES) {
        int now = action;
        action = SEND;
        if (now == REFUSE)
            return MPI_ERR_OTHER;
        if (now == FREEZE)
            raise(SIGSTOP);
        else
            usleep(300000);
    }
    return PMPI_Issend(buffer, count, type, to, tag, comm, request);
}

static void assert_all_are(uint8_t value) {
    for (int i = 0; i < BYTES; i++)
        if (data[i] != value)
            fail_msg("byte %d is %d, not %d", i, data[i], value);
}

static void assert_a_vote_passes(void) {
    memset(data, 1 << rank, sizeof data);
    assert_int_equal(olk_all_reduce_host(job, data, OLK_U8, BYTES, OLK_AXIS_WORLD, OLK_SUM), OLK_OK);
    assert_all_are(0xf);
}

/* Rank 1 passes the vote, and its error is agreed, before rank 3 hears the result. */
static void a_vote_that_has_passed_anywhere_passes_below_a_late_rank(void **state) {
    (void)state;
    action = DELAY;
    memset(data, 1, sizeof data);
    assert_int_equal(olk_all_reduce_host(job, data, OLK_U8, BYTES, OLK_AXIS_WORLD, OLK_SUM), OLK_OK);
    if (rank == 1)
        olk_raise(job, &(olk_error){.kind = OLK_ERROR_USER, .message = "after the vote"});
    assert_all_are(4);
    assert_int_equal(olk_barrier(job, OLK_AXIS_WORLD), OLK_ERROR_USER);
    assert_int_equal(olk_recover(job, NULL), OLK_OK);
    assert_a_vote_passes();
}

static void a_broadcast_that_stops_at_an_inner_rank_is_drained(void **state) {
    (void)state;
    action = REFUSE;
    memset(data, rank, sizeof data);
    olk_broadcast_host(job, data, BYTES, OLK_AXIS_WORLD, 0);
    assert_int_equal(olk_barrier(job, OLK_AXIS_WORLD), OLK_ERROR_BACKEND);
    assert_int_equal(olk_job_error(job)->rank, INNER_RANK);
    if (rank >= INNER_RANK)
        assert_all_are((uint8_t)rank);
    assert_int_equal(olk_recover(job, NULL), OLK_OK);
    assert_a_vote_passes();
}

/* The frozen rank's child is left in the vote, and the other ranks in the next one. The child wakes the
 * frozen rank once it has the error. */
static void a_rank_that_freezes_in_a_vote_is_named_on_all(void **state) {
    (void)state;
    pid_t process = getpid();
    assert_int_equal(olk_broadcast_host(job, &process, sizeof process, OLK_AXIS_WORLD, INNER_RANK), OLK_OK);
    action = FREEZE;
    olk_all_reduce_host(job, data, OLK_U8, BYTES, OLK_AXIS_WORLD, OLK_SUM);
    assert_int_equal(olk_barrier(job, OLK_AXIS_WORLD), OLK_ERROR_RANK_LOST);
    assert_int_equal(olk_job_error(job)->rank, INNER_RANK);
    if (rank == ITS_CHILD)
        kill(process, SIGCONT);
}

static int create_job(void **state) {
    (void)state;
    job = test_job_create(NULL);
    rank = olk_job_rank(job, OLK_AXIS_WORLD);
    return 0;
}

static int destroy_job(void **state) {
    (void)state;
    test_job_destroy(job);
    return 0;
}

static int create_impatient_job(void **state) {
    (void)state;
    olk_job_options options = test_job_options();
    options.timeout = 3;
    options.grace = 60;
    job = test_job_create(&options);
    return 0;
}

/* The library does not finalize MPI after a fatal error, and the launcher would count that as a failure. */
static int abandon_job(void **state) {
    (void)state;
    olk_job_destroy(job, NULL);
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}

#define WITH_JOB(test) cmocka_unit_test_setup_teardown(test, create_job, destroy_job)

int main(void) {
    const struct CMUnitTest tests[] = {
        WITH_JOB(a_vote_that_has_passed_anywhere_passes_below_a_late_rank),
        WITH_JOB(a_broadcast_that_stops_at_an_inner_rank_is_drained),
        cmocka_unit_test_setup_teardown(a_rank_that_freezes_in_a_vote_is_named_on_all, create_impatient_job,
                                        abandon_job),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
