/* Two jobs at once: on different ranks, and in one process. Each ends with the bits that it has alone. */
#include <pthread.h>

#include "tests/job/embedded/guest.h"

#define STEPS 4

/* Only the job's last rank goes wrong. */
static void fail_a_step(const pupil *net) {
    int culprit = olk_job_ranks(net->job, OLK_AXIS_WORLD) - 1;
    if (olk_job_rank(net->job, OLK_AXIS_WORLD) == culprit)
        olk_zeros(net->job, OLK_F32, OLK_SHAPE(-1));
    assert_int_equal(pupil_step(net), OLK_ERROR_SHAPE);
    assert_int_equal(olk_job_error(net->job)->rank, culprit);
}

static pupil pupil_on(MPI_Comm comm, uint64_t seed) {
    olk_job_options options = test_job_options();
    options.seed = seed;
    return pupil_create(guest_on(comm, &options), 0);
}

static void check_against_solitude(const pupil *net, MPI_Comm comm, uint64_t seed) {
    float found[PUPIL_WEIGHTS], expected[PUPIL_WEIGHTS];
    pupil_destroy(net, found);
    pupil_expect(comm, seed, STEPS, expected);
    assert_memory_equal(found, expected, sizeof found);
}

/* The barriers make the even ranks step while the odd ones' error stands, and while they recover. */
static void an_error_stays_on_its_own_communicator(void **state) {
    (void)state;
    MPI_Comm half = split_world();
    bool troubled = world_rank() % 2;
    pupil net = pupil_on(half, troubled);
    for (int step = 0; step < STEPS; step++) {
        if (troubled && step % 2 == 0)
            fail_a_step(&net);
        MPI_Barrier(MPI_COMM_WORLD);
        if (!troubled && step == 0)
            assert_int_equal(pupil_step(&net), OLK_OK);
        MPI_Barrier(MPI_COMM_WORLD);
        if (troubled)
            assert_int_equal(olk_recover(net.job, NULL), OLK_OK);
        if (troubled || step > 0)
            assert_int_equal(pupil_step(&net), OLK_OK);
    }
    check_against_solitude(&net, half, troubled);
    MPI_Comm_free(&half);
}

static void one_thread_takes_turns_between_two_jobs(void **state) {
    (void)state;
    MPI_Comm half = split_world();
    pupil wide = pupil_on(MPI_COMM_WORLD, 1), narrow = pupil_on(half, 2);
    for (int step = 0; step < STEPS; step++) {
        olk_scope_begin(narrow.job);
        olk_tensor *lasting = olk_zeros(narrow.job, OLK_F32, OLK_SHAPE(2));
        if (step == 1)
            fail_a_step(&wide);
        assert_int_equal(pupil_step(&narrow), OLK_OK);
        olk_tensor *computed = olk_gelu(lasting);
        assert_int_equal(olk_recover(wide.job, NULL), OLK_OK);
        assert_int_equal(pupil_step(&wide), OLK_OK);
        assert_false(olk_tensor_failed(computed));
        olk_scope_end(narrow.job);
    }
    check_against_solitude(&wide, MPI_COMM_WORLD, 1);
    check_against_solitude(&narrow, half, 2);
    MPI_Comm_free(&half);
}

static void a_tensor_of_one_is_refused_by_the_other(void **state) {
    (void)state;
    olk_job *host = guest_on(MPI_COMM_SELF, NULL), *owner = guest_on(MPI_COMM_SELF, NULL);
    olk_tensor *foreign = olk_zeros(owner, OLK_F32, OLK_SHAPE(2));
    assert_true(olk_tensor_failed(olk_add(olk_zeros(host, OLK_F32, OLK_SHAPE(2)), foreign)));
    assert_error(olk_job_error(host), OLK_ERROR_DEVICE, "b belongs to another job");
    assert_int_equal(olk_recover(host, NULL), OLK_OK);
    test_job_destroy(host);
    assert_int_equal(olk_tensor_read(foreign, (float[2]){0}, OLK_F32, 2), OLK_OK);
    test_job_destroy(owner);
}

typedef struct worker {
    MPI_Comm comm;
    bool troubled;
    float weights[PUPIL_WEIGHTS];
} worker;

static void *work(void *context) {
    worker *self = context;
    pupil net = pupil_on(self->comm, self->troubled);
    for (int step = 0; step < STEPS; step++) {
        if (self->troubled && step % 2) {
            fail_a_step(&net);
            assert_int_equal(olk_recover(net.job, NULL), OLK_OK);
        }
        assert_int_equal(pupil_step(&net), OLK_OK);
    }
    pupil_destroy(&net, self->weights);
    return NULL;
}

/* On GPUs each thread's job has one rank: two jobs' collectives on one GPU can wait for each other. */
static void two_threads_create_run_and_destroy_a_job_each(void **state) {
    (void)state;
    MPI_Comm parent = test_job_options().device == OLK_DEVICE_CUDA ? MPI_COMM_SELF : MPI_COMM_WORLD;
    worker workers[2] = {{.troubled = false}, {.troubled = true}};
    pthread_t threads[2];
    for (int i = 0; i < 2; i++)
        MPI_Comm_dup(parent, &workers[i].comm);
    for (int i = 0; i < 2; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, work, &workers[i]), 0);
    for (int i = 0; i < 2; i++)
        pthread_join(threads[i], NULL);
    for (int i = 0; i < 2; i++) {
        float expected[PUPIL_WEIGHTS];
        pupil_expect(parent, workers[i].troubled, STEPS, expected);
        assert_memory_equal(workers[i].weights, expected, sizeof expected);
        MPI_Comm_free(&workers[i].comm);
    }
}

int run_side_by_side(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(an_error_stays_on_its_own_communicator),
                                       cmocka_unit_test(one_thread_takes_turns_between_two_jobs),
                                       cmocka_unit_test(a_tensor_of_one_is_refused_by_the_other),
                                       cmocka_unit_test(two_threads_create_run_and_destroy_a_job_each)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
