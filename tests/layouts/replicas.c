/* olk_model_check_replicas notices the least difference, along each axis. */
#include "tests/layouts/suites.h"

#include <math.h>

#include "tests/layouts/toy.h"

typedef enum damage {
    LAST_BIT,
    SWAP, /* which no sum would notice */
    SIGN_OF_ZERO,
    DAMAGES
} damage;

/* The ranks that are last along the axis write other values than the rest, which breaks olk_parameter_write's
 * contract. Only the last two of the parameter differ, which under ZeRO few ranks hold. */
static void write_apart(trial *self, olk_parameter *parameter, olk_axis axis, damage kind) {
    const float usual[DAMAGES][2] = {{1, 2}, {1, 2}, {1, 0}};
    const float damaged[DAMAGES][2] = {{1, nextafterf(2, 3)}, {2, 1}, {1, -0.0F}};
    bool is_last = olk_job_rank(self->job, axis) == olk_job_ranks(self->job, axis) - 1;
    olk_parameter_write(parameter, weight_count(parameter) - 2, 2, is_last ? damaged[kind] : usual[kind]);
}

static void assert_difference_is_found(const char *name, olk_axis axis, const char *axis_name) {
    trial tested = trial_open_tested(toy_recipe(toy_describe_plain));
    trial_step(&tested, 0);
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
    trial_close(&tested);
}

static void difference_between_data_ranks_is_found(void **state) {
    (void)state;
    assert_difference_is_found("table", OLK_AXIS_DATA, "data");
}

static void difference_between_tensor_ranks_is_found(void **state) {
    (void)state;
    assert_difference_is_found("gain", OLK_AXIS_TENSOR, "tensor");
}

static void difference_between_stages_is_found(void **state) {
    (void)state;
    assert_difference_is_found("table", OLK_AXIS_PIPELINE, "pipeline");
}

void add_replicas(void) {
    ADD_IN_LAYOUTS(difference_between_data_ranks_is_found, "", "dp2, dp3 zero1, dp2 zero2, dp2 tp2, dp2 pp2");
    ADD_IN_LAYOUTS(difference_between_tensor_ranks_is_found, "",
                   "tp2, tp3, dp2 tp2 zero1, dp2 tp2 zero3, tp2 pp2");
    ADD_IN_LAYOUTS(difference_between_stages_is_found, "", "pp2, pp3, dp2 pp2 zero3, tp2 pp2");
}
