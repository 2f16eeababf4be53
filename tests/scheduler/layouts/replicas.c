/* olk_model_check_replicas notices the least difference, along each axis, and saving and training make that
 * check. */
#include "tests/scheduler/layouts/suites.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/scheduler/layouts/toy.h"

typedef enum damage {
    LAST_BIT,
    SWAP, /* which no sum would notice */
    SIGN_OF_ZERO,
    DAMAGES
} damage;

/* The ranks that are last along the axis write other values than the rest, which breaks olk_parameter_write's
 * contract. Only the last two of the parameter differ, which under ZeRO few ranks hold. */
static void write_apart(training_run *self, olk_parameter *parameter, olk_axis axis, damage kind) {
    const float usual[DAMAGES][2] = {{1, 2}, {1, 2}, {1, 0}};
    const float damaged[DAMAGES][2] = {{1, nextafterf(2, 3)}, {2, 1}, {1, -0.0F}};
    bool is_last = olk_job_rank(self->job, axis) == olk_job_ranks(self->job, axis) - 1;
    olk_parameter_write(parameter, weight_count(parameter) - 2, 2, is_last ? damaged[kind] : usual[kind]);
}

static void assert_difference_is_found(const char *name, olk_axis axis, const char *axis_name) {
    training_run tested = run_open_tested(toy_recipe(toy_describe_plain));
    run_step(&tested, 0);
    /* Or one stage could find its difference while another is still checking that the step went well. */
    olk_barrier(tested.job, OLK_AXIS_WORLD);
    olk_parameter *parameter = olk_model_find_parameter(tested.model, name);
    for (damage kind = LAST_BIT; kind < DAMAGES; kind++) {
        write_apart(&tested, parameter, axis, kind);
        assert_int_equal(olk_model_check_replicas(tested.model), OLK_ERROR_MISMATCH);
        assert_error(olk_job_error(tested.job), OLK_ERROR_MISMATCH, name);
        assert_error(olk_job_error(tested.job), OLK_ERROR_MISMATCH, axis_name);
        assert_int_equal(olk_recover(tested.job, NULL), OLK_OK);
        olk_parameter_write(parameter, weight_count(parameter) - 2, 2, (float[]){3, 4});
        assert_int_equal(olk_model_check_replicas(tested.model), OLK_OK);
    }
    run_close(&tested);
}

static void difference_between_dp_ranks_is_found(void **state) {
    (void)state;
    assert_difference_is_found("table", OLK_AXIS_DATA, "data");
}

static void difference_between_tp_ranks_is_found(void **state) {
    (void)state;
    assert_difference_is_found("gain", OLK_AXIS_TENSOR, "tensor");
}

static void difference_between_stages_is_found(void **state) {
    (void)state;
    assert_difference_is_found("table", OLK_AXIS_PIPELINE, "pipeline");
}

/* The last rank's first parameter drifts in the first step. */
static training_run open_drifting(const char *place, olk_dtype dtype) {
    char fault[64];
    snprintf(fault, sizeof fault, "rank=%d,step=1,at=%s,kind=drift", launched_ranks() - 1, place);
    setenv("OARLOCK_FAULT", fault, 1);
    recipe settings = toy_recipe(toy_describe_plain);
    settings.dtype = dtype;
    settings.sgd = false;
    training_run tested = run_open_tested(settings);
    unsetenv("OARLOCK_FAULT");
    run_step(&tested, 0);
    return tested;
}

static void assert_last_rank_is_blamed(training_run *self, const char *text) {
    olk_error error = run_abandon(self);
    assert_error(&error, OLK_ERROR_MISMATCH, " table ");
    assert_error(&error, OLK_ERROR_MISMATCH, text);
    assert_int_equal(error.rank, launched_ranks() - 1);
}

/* The folder cannot be made, so a save that got as far as writing would give another error. */
static void assert_save_is_refused(const char *place, olk_dtype dtype, const char *text) {
    for (int with_optimizer = 0; with_optimizer < 2; with_optimizer++) {
        training_run tested = open_drifting(place, dtype);
        olk_checkpoint_contents contents = {sizeof contents, tested.model,
                                            with_optimizer ? tested.optimizer : NULL};
        assert_null(olk_checkpoint_begin(tested.job, "/dev/null/step-1", &contents));
        assert_last_rank_is_blamed(&tested, text);
    }
}

static void drifted_weights_are_not_saved(void **state) {
    (void)state;
    const char *text = launched_ranks() == 3
                           ? "the weights have drifted on rank 2, and agree on ranks 0 and 1"
                           : "the weights on rank 1 are not those on rank 0";
    assert_save_is_refused("weights", OLK_F32, text);
    assert_save_is_refused("weights", OLK_BF16, text);
}

static void drifted_masters_and_moments_are_not_saved(void **state) {
    (void)state;
    assert_save_is_refused("masters", OLK_BF16, "the master weights");
    assert_save_is_refused("moments", OLK_F32, "the optimizer's exp_avg_sq values");
}

static void masters_with_no_replica_must_match_their_weights(void **state) {
    (void)state;
    assert_save_is_refused("masters", OLK_BF16, "no longer match its weights");
}

static void drifted_weights_give_no_loss(void **state) {
    (void)state;
    training_run tested = open_drifting("weights", OLK_F32);
    double sum, count;
    assert_int_equal(olk_evaluate(tested.model, &(olk_batch)OLK_BATCH_INIT, &sum, &count),
                     OLK_ERROR_MISMATCH);
    assert_last_rank_is_blamed(&tested, "the weights");
}

static void training_finds_a_drift_within_100_steps(void **state) {
    (void)state;
    training_run tested = open_drifting("masters", OLK_BF16);
    int steps = 1;
    do
        run_forward_backward(&tested, steps);
    while (olk_optimizer_step(tested.optimizer) == OLK_OK && ++steps < 200);
    assert_int_equal(steps, 100);
    assert_last_rank_is_blamed(&tested, "the master weights");
}

static void a_rank_may_be_done_with_its_optimizer(void **state) {
    (void)state;
    training_run tested = run_open_tested(toy_recipe(toy_describe_plain));
    run_step(&tested, 0);
    if (olk_job_rank(tested.job, OLK_AXIS_WORLD) > 0) {
        olk_optimizer_destroy(tested.optimizer);
        tested.optimizer = NULL;
    }
    assert_int_equal(olk_model_check_replicas(tested.model), OLK_OK);
    run_close(&tested);
}

void add_replicas(void) {
    ADD_IN_LAYOUTS(drifted_weights_are_not_saved, "dp2 zero2 micro2", "dp2, dp3, dp3 zero1, pp2");
    ADD_IN_LAYOUTS(drifted_masters_and_moments_are_not_saved, "", "dp2, dp3, pp2, dp2 tp2, dp2 pp2");
    ADD_IN_LAYOUTS(masters_with_no_replica_must_match_their_weights, "dp2 zero3", "dp2 zero1, tp2");
    ADD_IN_LAYOUTS(drifted_weights_give_no_loss, "", "dp2, dp2 zero1");
    ADD_IN_LAYOUTS(training_finds_a_drift_within_100_steps, "", "dp2");
    ADD_IN_LAYOUTS(a_rank_may_be_done_with_its_optimizer, "", "dp2");
    ADD_IN_LAYOUTS(difference_between_dp_ranks_is_found, "", "dp2, dp3 zero1, dp2 zero2, dp2 tp2, dp2 pp2");
    ADD_IN_LAYOUTS(difference_between_tp_ranks_is_found, "",
                   "tp2, tp3, dp2 tp2 zero1, dp2 tp2 zero3, tp2 pp2");
    ADD_IN_LAYOUTS(difference_between_stages_is_found, "", "pp2, pp3, dp2 pp2 zero3, tp2 pp2");
}
