/* Recovery leaves nothing behind. MPI's profiling interface counts the communicators, whose memory the leak
 * checker is told to overlook. */
#include "tests/job/errors/suites.h"

#include <glob.h>
#include <mpi.h>
#include <stdatomic.h>

#define RECOVERIES (brief ? 2 : 20)

static atomic_int communicators;

REPLACES_MPI int MPI_Comm_dup(MPI_Comm comm, MPI_Comm *newcomm) {
    communicators++;
    return PMPI_Comm_dup(comm, newcomm);
}

REPLACES_MPI int MPI_Comm_idup(MPI_Comm comm, MPI_Comm *newcomm, MPI_Request *request) {
    communicators++;
    return PMPI_Comm_idup(comm, newcomm, request);
}

REPLACES_MPI int MPI_Comm_split(MPI_Comm comm, int color, int key, MPI_Comm *newcomm) {
    communicators++;
    return PMPI_Comm_split(comm, color, key, newcomm);
}

REPLACES_MPI int MPI_Comm_split_type(MPI_Comm comm, int split_type, int key, MPI_Info info,
                                     MPI_Comm *newcomm) {
    communicators++;
    return PMPI_Comm_split_type(comm, split_type, key, info, newcomm);
}

REPLACES_MPI int MPI_Comm_free(MPI_Comm *comm) {
    communicators--;
    return PMPI_Comm_free(comm);
}

typedef struct holdings {
    int64_t communicators, files, simulated, tensor_bytes;
} holdings;

static holdings count_holdings(const olk_job *job) {
    glob_t files;
    assert_int_equal(glob("/proc/self/fd/*", GLOB_NOSORT, NULL, &files), 0);
    olk_memory_info memory = OLK_MEMORY_INFO_INIT;
    olk_job_memory(job, &memory);
    holdings held = {communicators, (int64_t)files.gl_pathc, simulator ? simulator->live_resources() : 0,
                     memory.in_use};
    globfree(&files);
    /* A rank that went on would close its connections to one that is still counting. */
    meet();
    return held;
}

static void assert_holds(const olk_job *job, holdings expected) {
    holdings held = count_holdings(job);
    assert_int_equal(held.communicators, expected.communicators);
    assert_int_equal(held.files, expected.files);
    assert_int_equal(held.simulated, expected.simulated);
    assert_int_equal(held.tensor_bytes, expected.tensor_bytes);
}

static void drop_a_step(learner *self, int failing) {
    if (rank == failing)
        run_out_of_memory(self->job);
    assert_int_equal(learner_step(self, 3), OLK_ERROR_OUT_OF_MEMORY);
    assert_int_equal(olk_recover(self->job, NULL), OLK_OK);
}

static void recoveries_and_failed_jobs_leave_nothing_behind(void **state) {
    (void)state;
    /* MPI and the device keep some of what their first use opens. */
    undisturbed_weights(1);
    holdings idle = count_holdings(NULL);
    assert_int_equal(idle.communicators, 1); /* the lifeline's, which lasts as long as MPI */
    assert_int_equal(idle.simulated, 0);

    learner tested;
    olk_job *job = create_with_faults(NULL);
    mlp_open(&tested, job);
    /* A recovery empties the pool of a GPU, so both counts come one step after one. */
    learner_step(&tested, 1);
    drop_a_step(&tested, 0);
    assert_int_equal(learner_step(&tested, 2), OLK_OK);
    holdings working = count_holdings(job);
    assert_true(working.communicators > 0 && working.tensor_bytes > 0);
    for (int i = 0; i < RECOVERIES; i++)
        drop_a_step(&tested, i % ranks);
    assert_int_equal(learner_step(&tested, 3), OLK_OK);
    assert_holds(job, working);

    learner_run_batch(&tested, 4);
    raise_own_error(job);
    learner_close(&tested);
    assert_int_equal(olk_job_destroy(job, NULL), OLK_ERROR_USER);
    assert_holds(NULL, idle);

    olk_job_options options = test_job_options();
    assert_null(create_with_variable("OARLOCK_FAULT", "rank=1,at=init,kind=oom", &options, NULL));
    assert_holds(NULL, idle);
}

int test_leaks(void) {
    ADD_IN_LAYOUTS(recoveries_and_failed_jobs_leave_nothing_behind, "any",
                   "dp2 pp2 zero3 micro1, dp2 tp2 zero1");
    return run_added_tests("leaks");
}
