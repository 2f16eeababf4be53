/* A forward pass on replicated weights needs no other rank. If it did, these tests would never end. */
#include <math.h>

#include "comm/comm.h"
#include "tests/job/embedded/guest.h"

#define STEPS 6

/* One rank at a time runs its passes, perhaps none, while the others are blocked in the program's own MPI
 * calls. All that run any must find the same weights. */
static void predict_in_turn(const pupil *net, int turn) {
    /* Whether a rank would be kept by what is left undone here depends on timing, so look at that itself. */
    assert_int_equal(olk_signatures_checked(net->job, NULL), OLK_DONE);
    assert_int_equal(olk_queue_done(net->job, NULL), OLK_DONE);
    int ranks = olk_job_ranks(net->job, OLK_AXIS_WORLD);
    float agreed = NAN;
    for (int i = 0; i < ranks; i++) {
        int rank = (turn + i) % ranks;
        for (int pass = 0; rank == world_rank() && pass < (i + 1) % ranks; pass++) {
            float found = pupil_predict(net, (turn + pass) % 2);
            assert_true(isnan(agreed) ? isfinite(found) : found == agreed);
            agreed = found;
        }
        MPI_Bcast(&agreed, 1, MPI_FLOAT, rank, MPI_COMM_WORLD);
    }
}

static void ranks_run_different_numbers_of_passes_between_steps(void **state) {
    (void)state;
    float expected[PUPIL_WEIGHTS], found[PUPIL_WEIGHTS];
    pupil_expect(MPI_COMM_WORLD, 0, STEPS, expected);
    for (int zero = 0; zero <= 1; zero++) {
        pupil net = pupil_create(guest_on(MPI_COMM_WORLD, NULL), zero);
        /* The first pass of all comes after a step by blocks, whose weights may still be travelling. */
        for (int step = 0; step < STEPS; step++) {
            assert_int_equal(step % 2 ? pupil_step(&net) : pupil_step_by_block(&net), OLK_OK);
            predict_in_turn(&net, step);
        }
        if (world_rank() == 0)
            olk_zeros(net.job, OLK_F32, OLK_SHAPE(-1));
        assert_int_equal(olk_recover(net.job, NULL), OLK_OK);
        predict_in_turn(&net, 1);
        pupil_destroy(&net, found);
        for (int i = 0; i < PUPIL_WEIGHTS; i++)
            assert_near(found[i], expected[i], 1e-6);
    }
}

static void no_other_collective_call_leaves_anything_to_wait_for(void **state) {
    (void)state;
    pupil net = pupil_create(guest_on(MPI_COMM_WORLD, NULL), 1);
    predict_in_turn(&net, 0);
    float zeros[PUPIL_WEIGHTS] = {0};
    assert_int_equal(olk_parameter_write(net.weight, 0, PUPIL_WEIGHTS, zeros), OLK_OK);
    predict_in_turn(&net, 2);
    assert_near(pupil_predict(&net, false), 0, 0);
    assert_int_equal(olk_parameter_read(net.weight, 0, PUPIL_WEIGHTS, zeros), OLK_OK);
    predict_in_turn(&net, 3);
    olk_all_reduce(olk_zeros(net.job, OLK_F32, OLK_SHAPE(2)), OLK_AXIS_DATA, OLK_SUM);
    predict_in_turn(&net, 0);
    pupil_destroy(&net, zeros);
}

int run_unhindered(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ranks_run_different_numbers_of_passes_between_steps),
        cmocka_unit_test(no_other_collective_call_leaves_anything_to_wait_for)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
