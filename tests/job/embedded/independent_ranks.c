/* Checks that a forward pass on replicated weights needs no other rank. If it did, these tests would never
 * end. */
#include <math.h>

#include "comm/comm.h"
#include "tests/job/embedded/embedded.h"

#define STEPS 6

/* One rank at a time runs its forward passes, perhaps none, while the others are blocked in the program's own
 * MPI calls. All that run any must see the same weights. */
static void predict_rank_by_rank(const classifier *net, int first_rank) {
    /* Whether unfinished communication would block a rank depends on timing, so this checks directly that
     * there is none. */
    assert_int_equal(olk_signatures_checked(net->job, NULL), OLK_DONE);
    assert_int_equal(olk_queue_done(net->job, NULL), OLK_DONE);
    int ranks = olk_job_ranks(net->job, OLK_AXIS_WORLD);
    float agreed = NAN;
    for (int i = 0; i < ranks; i++) {
        int rank = (first_rank + i) % ranks;
        for (int pass = 0; rank == world_rank() && pass < (i + 1) % ranks; pass++) {
            float found = classifier_predict(net, (first_rank + pass) % 2 ? WITH_GRAD : NO_GRAD);
            assert_true(isnan(agreed) ? isfinite(found) : found == agreed);
            agreed = found;
        }
        MPI_Bcast(&agreed, 1, MPI_FLOAT, rank, MPI_COMM_WORLD);
    }
}

static void ranks_run_different_numbers_of_passes_between_steps(void **state) {
    (void)state;
    float expected[CLASSIFIER_WEIGHTS], found[CLASSIFIER_WEIGHTS];
    classifier_expect(MPI_COMM_WORLD, 0, STEPS, expected);
    for (int zero = 0; zero <= 1; zero++) {
        classifier net = classifier_create(embedded_job_on(MPI_COMM_WORLD, NULL), zero);
        /* The very first pass comes after a step by blocks, whose all-gather of the weights may still be in
         * flight. */
        for (int step = 0; step < STEPS; step++) {
            assert_int_equal(step % 2 ? classifier_step(&net) : classifier_step_by_block(&net), OLK_OK);
            predict_rank_by_rank(&net, step);
        }
        if (world_rank() == 0)
            olk_zeros(net.job, OLK_F32, OLK_SHAPE(-1));
        assert_int_equal(olk_recover(net.job, NULL), OLK_OK);
        predict_rank_by_rank(&net, 1);
        classifier_destroy(&net, found);
        for (int i = 0; i < CLASSIFIER_WEIGHTS; i++)
            assert_near(found[i], expected[i], 1e-6);
    }
}

static void no_other_collective_call_leaves_anything_to_wait_for(void **state) {
    (void)state;
    classifier net = classifier_create(embedded_job_on(MPI_COMM_WORLD, NULL), 1);
    predict_rank_by_rank(&net, 0);
    float zeros[CLASSIFIER_WEIGHTS] = {0};
    assert_int_equal(olk_parameter_write(net.weight, 0, CLASSIFIER_WEIGHTS, zeros), OLK_OK);
    predict_rank_by_rank(&net, 2);
    assert_near(classifier_predict(&net, NO_GRAD), 0, 0);
    assert_int_equal(olk_parameter_read(net.weight, 0, CLASSIFIER_WEIGHTS, zeros), OLK_OK);
    predict_rank_by_rank(&net, 3);
    olk_all_reduce(olk_zeros(net.job, OLK_F32, OLK_SHAPE(2)), OLK_AXIS_DATA, OLK_SUM);
    predict_rank_by_rank(&net, 0);
    classifier_destroy(&net, zeros);
}

int run_independent_ranks(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ranks_run_different_numbers_of_passes_between_steps),
        cmocka_unit_test(no_other_collective_call_leaves_anything_to_wait_for)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
