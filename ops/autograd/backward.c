#include "ops/autograd/backward.h"

#include <math.h>

#include "ops/autograd/training.h"
#include "ops/op.h"
#include "ops/sharding/move.h"

bool olk_check_loss(const olk_call *call, const olk_value *loss, const char *name) {
    if (olk_ok(call) && (loss->dtype != OLK_F32 || !olk_shape_equal(loss->shape, OLK_SHAPE(2))))
        olk_fail(call, loss->dtype == OLK_F32 ? OLK_ERROR_SHAPE : OLK_ERROR_DTYPE,
                 "%s is %s %s, but a loss is f32 [2]: a sum and a count", name, olk_dtype_name(loss->dtype),
                 OLK_SHAPE_TEXT(olk_global_shape(loss)));
    int sharding_axis = olk_axis_sharding_dim(&loss->placements, 0);
    if (sharding_axis >= 0)
        olk_fail(call, OLK_ERROR_PLACEMENT,
                 "%s is sharded on the %s axis, but a loss's sum and count stay together", name,
                 olk_axis_name(sharding_axis));
    return olk_ok(call);
}

void olk_mark_as_loss(const olk_call *call, olk_value *loss, const olk_placements *of_terms) {
    if (olk_ok(call) && olk_fault_due_now(call, OLK_FAULT_NAN))
        olk_upload(call, olk_value_data(loss), &(float){NAN}, sizeof(float));
    for (int axis = 0; axis < OLK_MESH_AXES; axis++)
        if (of_terms->along[axis].placement != OLK_REPLICATED)
            loss->placements.along[axis] = OLK_UNSHARDED(OLK_PARTIAL);
}

/* A loss that is replicated on the tensor-parallel ranks is one loss, which the first of them counts. */
static bool counts_here(const olk_job *job, const olk_value *loss) {
    return loss->placements.along[OLK_AXIS_TENSOR].placement != OLK_REPLICATED ||
           job->rank[OLK_AXIS_TENSOR] == 0;
}

olk_value olk_loss_gradient(const olk_call *call, const olk_value *loss) {
    float d_sum = counts_here(call->job, loss) ? 1.0F : 0.0F;
    if (olk_fault_due(call, OLK_AT_BACKWARD, OLK_FAULT_NAN))
        d_sum = NAN;
    const float seed[] = {d_sum, 0}; /* the count has no gradient */
    olk_call seeding = olk_call_nested(call);
    olk_value gradient = olk_value_retain(olk_value_from_host(&seeding, seed, OLK_F32, OLK_SHAPE(2)));
    olk_call_end(&seeding);
    return gradient;
}

static void run_node(olk_job *job, olk_node *node) {
    for (int i = 0; i < OLK_NODE_INPUTS; i++)
        if (node->inputs[i])
            node->inputs[i]->reached = true;
    if (!node->backward || (!node->output->written && !node->collective))
        return;
    olk_call call = {.job = job, .origin = node->origin};
    bool keeps_strides = node->strided && node->output->written;
    olk_value d_out = keeps_strides ? node->output->sum : olk_gradient_value(&call, node->output);
    if (olk_ok(&call))
        node->backward(&call, node, &d_out);
    olk_call_end(&call);
}

void olk_run_tape(const olk_call *call) {
    olk_job *job = call->job;
    while (job->tape.length > 0) {
        if (job->tape.last->output->reached && olk_ok(call))
            run_node(job, job->tape.last);
        olk_tape_drop(job, job->tape.length - 1);
    }
}

/* For a caller's own loop. When blocks run, the scheduler begins and ends the phase. */
static void run_backward_phase(const olk_call *call) {
    olk_phase outer = olk_phase_begin(call, OLK_PHASE_BACKWARD, -1);
    olk_run_tape(call);
    olk_phase_end(call, outer);
}

void olk_add_to_totals(const olk_call *call, olk_value *totals, const olk_value *loss) {
    if (!olk_ensure_totals(call, totals) || !counts_here(call->job, loss))
        return;
    olk_value sum_and_count = olk_value_sliced(*totals, 0, OLK_TOTAL_LOSS, 2);
    olk_accumulate(call, &sum_and_count, loss);
}

static bool check_differentiable(const olk_call *call, const olk_value *value, const char *name) {
    if (olk_ok(call) && olk_in_block(call->job))
        olk_fail(call, OLK_ERROR_AUTOGRAD, "a block may not run backward: return the loss from the last one");
    if (!value->gradient)
        olk_fail(call, OLK_ERROR_AUTOGRAD,
                 "%s depends on no trainable parameter in this step, nor on olk_track, or was computed "
                 "without gradients",
                 name);
    else if (value->gradient->access == OLK_GRADIENT_CLOSED && !olk_is_parameter_gradient(value->gradient))
        olk_fail(call, OLK_ERROR_AUTOGRAD,
                 "%s is no longer on the tape: backward has already run, or the outermost scope has ended",
                 name);
    return olk_ok(call);
}

void olk_backward_at(OLK_SITE, olk_tensor *loss) {
    olk_call call = OLK_CALL(OLK_JOB_OF(loss), "olk_backward");
    olk_value value = olk_input_attached(&call, loss, "the loss");
    if (!olk_check_loss(&call, &value, "the argument") || !check_differentiable(&call, &value, "the loss"))
        return;
    olk_value seed = olk_loss_gradient(&call, &value);
    olk_gradient_add(&call, value.gradient, seed);
    olk_value_release(call.job, &seed);
    run_backward_phase(&call);
    olk_add_to_totals(&call, &call.job->training->totals, &value);
}

/* Gives a caller's gradient the placements that the output's gradient has. Data-parallel ranks and pipeline
 * stages each contribute their own, unless the tensor is sharded among them. */
static olk_value placed_as_gradient(olk_call *call, olk_value seed, const olk_value *output) {
    for (int axis = 0; axis < OLK_MESH_AXES && olk_ok(call); axis++) {
        olk_axis_placement from = seed.placements.along[axis], to = output->placements.along[axis];
        bool local = from.placement == OLK_LOCAL || to.placement == OLK_LOCAL;
        bool sharded = from.placement == OLK_SHARDED || to.placement == OLK_SHARDED;
        if (local && sharded)
            olk_fail(call, OLK_ERROR_PLACEMENT, "on the %s axis, the output is %s and the gradient is %s",
                     olk_axis_name(axis), OLK_PLACEMENT_TEXT(to), OLK_PLACEMENT_TEXT(from));
        if (local || (!sharded && axis != OLK_AXIS_TENSOR))
            continue;
        int other = to.placement == OLK_SHARDED ? olk_axis_sharding_dim(&seed.placements, to.dim) : -1;
        if (other >= 0 && other != axis)
            seed = olk_move(call, seed, other, OLK_UNSHARDED(OLK_REPLICATED));
        seed = olk_move(call, seed, axis, olk_gradient_placement(to));
    }
    return seed;
}

void olk_backward_from_at(OLK_SITE, olk_tensor *output, olk_tensor *gradient) {
    olk_call call = OLK_CALL(OLK_JOB_OF(output, gradient), "olk_backward_from");
    olk_value value = olk_input_attached(&call, output, "the output");
    olk_value seed = olk_input(&call, gradient, "the gradient");
    if (olk_check_arithmetic(&call, &value, "the output", NULL) &&
        olk_check_arithmetic(&call, &seed, "the gradient", &value) &&
        olk_check_same_shape(&call, &seed, "the gradient", olk_global_shape(&value), &value, "the output") &&
        check_differentiable(&call, &value, "the output")) {
        olk_gradient_add(&call, value.gradient, placed_as_gradient(&call, seed, &value));
        run_backward_phase(&call);
    }
    olk_call_end(&call);
}
