/* Runs two jobs at once, both on different ranks and in one process. Each must end with the same bits as it
 * does alone. */
#include <pthread.h>

#include "tests/job/embedded/embedded.h"

#define STEPS 4

/* Only the job's last rank goes wrong. */
static void fail_a_step(const classifier *net) {
    int failing_rank = olk_job_ranks(net->job, OLK_AXIS_WORLD) - 1;
    if (olk_job_rank(net->job, OLK_AXIS_WORLD) == failing_rank)
        olk_zeros(net->job, OLK_F32, OLK_SHAPE(-1));
    assert_int_equal(classifier_step(net), OLK_ERROR_SHAPE);
    assert_int_equal(olk_job_error(net->job)->rank, failing_rank);
}

static classifier classifier_on(MPI_Comm comm, uint64_t seed) {
    olk_job_options options = test_job_options();
    options.seed = seed;
    return classifier_create(embedded_job_on(comm, &options), 0);
}

static void check_against_lone_run(const classifier *net, MPI_Comm comm, uint64_t seed) {
    float found[CLASSIFIER_WEIGHTS], expected[CLASSIFIER_WEIGHTS];
    classifier_destroy(net, found);
    classifier_expect(comm, seed, STEPS, expected);
    assert_memory_equal(found, expected, sizeof found);
}

/* The barriers make the even ranks step while the odd ranks have their error, and while they recover. */
static void an_error_stays_on_its_own_communicator(void **state) {
    (void)state;
    MPI_Comm half = split_world();
    bool failing = world_rank() % 2;
    classifier net = classifier_on(half, failing);
    for (int step = 0; step < STEPS; step++) {
        if (failing && step % 2 == 0)
            fail_a_step(&net);
        MPI_Barrier(MPI_COMM_WORLD);
        if (!failing && step == 0)
            assert_int_equal(classifier_step(&net), OLK_OK);
        MPI_Barrier(MPI_COMM_WORLD);
        if (failing)
            assert_int_equal(olk_recover(net.job, NULL), OLK_OK);
        if (failing || step > 0)
            assert_int_equal(classifier_step(&net), OLK_OK);
    }
    check_against_lone_run(&net, half, failing);
    MPI_Comm_free(&half);
}

static void one_thread_alternates_between_two_jobs(void **state) {
    (void)state;
    MPI_Comm half = split_world();
    classifier wide = classifier_on(MPI_COMM_WORLD, 1), narrow = classifier_on(half, 2);
    for (int step = 0; step < STEPS; step++) {
        olk_scope_begin(narrow.job);
        olk_tensor *lasting = olk_zeros(narrow.job, OLK_F32, OLK_SHAPE(2));
        if (step == 1)
            fail_a_step(&wide);
        assert_int_equal(classifier_step(&narrow), OLK_OK);
        olk_tensor *computed = olk_gelu(lasting);
        assert_int_equal(olk_recover(wide.job, NULL), OLK_OK);
        assert_int_equal(classifier_step(&wide), OLK_OK);
        assert_false(olk_tensor_failed(computed));
        olk_scope_end(narrow.job);
    }
    check_against_lone_run(&wide, MPI_COMM_WORLD, 1);
    check_against_lone_run(&narrow, half, 2);
    MPI_Comm_free(&half);
}

static void a_tensor_of_one_is_refused_by_the_other(void **state) {
    (void)state;
    olk_job *host = embedded_job_on(MPI_COMM_SELF, NULL), *owner = embedded_job_on(MPI_COMM_SELF, NULL);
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
    bool failing;
    float weights[CLASSIFIER_WEIGHTS];
} worker;

static void *work(void *context) {
    worker *self = context;
    classifier net = classifier_on(self->comm, self->failing);
    for (int step = 0; step < STEPS; step++) {
        if (self->failing && step % 2) {
            fail_a_step(&net);
            assert_int_equal(olk_recover(net.job, NULL), OLK_OK);
        }
        assert_int_equal(classifier_step(&net), OLK_OK);
    }
    classifier_destroy(&net, self->weights);
    return NULL;
}

/* On GPUs each thread's job has one rank: two jobs' collectives on one GPU can wait for each other. */
static void two_threads_create_run_and_destroy_a_job_each(void **state) {
    (void)state;
    MPI_Comm parent = test_job_options().device == OLK_DEVICE_CUDA ? MPI_COMM_SELF : MPI_COMM_WORLD;
    worker workers[2] = {{.failing = false}, {.failing = true}};
    pthread_t threads[2];
    for (int i = 0; i < 2; i++)
        MPI_Comm_dup(parent, &workers[i].comm);
    for (int i = 0; i < 2; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, work, &workers[i]), 0);
    for (int i = 0; i < 2; i++)
        pthread_join(threads[i], NULL);
    for (int i = 0; i < 2; i++) {
        float expected[CLASSIFIER_WEIGHTS];
        classifier_expect(parent, workers[i].failing, STEPS, expected);
        assert_memory_equal(workers[i].weights, expected, sizeof expected);
        MPI_Comm_free(&workers[i].comm);
    }
}

int run_side_by_side(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(an_error_stays_on_its_own_communicator),
                                       cmocka_unit_test(one_thread_alternates_between_two_jobs),
                                       cmocka_unit_test(a_tensor_of_one_is_refused_by_the_other),
                                       cmocka_unit_test(two_threads_create_run_and_destroy_a_job_each)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
