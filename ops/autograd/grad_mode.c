/* Choosing what gets a gradient: the no-grad and inference modes, olk_detach and olk_track. Ops need no code
 * for the modes, because in them olk_input gives constants. */
#include "oarlock/gradients.h"
#include "ops/op.h"
#include "ops/sharding/move.h"

void olk_no_grad_begin(olk_job *job) {
    if (job)
        job->tape.modes.no_grad++;
}

void olk_inference_begin(olk_job *job) {
    if (job)
        job->tape.modes.inference++;
}

void olk_no_grad_end_at(OLK_SITE, olk_job *job) {
    if (job && job->tape.modes.no_grad > 0)
        job->tape.modes.no_grad--;
    else
        olk_fail(&OLK_CALL(job, "olk_no_grad_end"), OLK_ERROR_ARGUMENT,
                 "there is no olk_no_grad_begin to match");
}

void olk_inference_end_at(OLK_SITE, olk_job *job) {
    if (job && job->tape.modes.inference > 0)
        job->tape.modes.inference--;
    else
        olk_fail(&OLK_CALL(job, "olk_inference_end"), OLK_ERROR_ARGUMENT,
                 "there is no olk_inference_begin to match");
}

olk_tensor *olk_detach_at(OLK_SITE, olk_tensor *input) {
    olk_call call = OLK_CALL(OLK_JOB_OF(input), "olk_detach");
    olk_value value = olk_input(&call, input, "input");
    value.gradient = NULL;
    return olk_call_return(&call, value);
}

static void pass_on(olk_call *call, olk_node *node, const olk_value *d_out) {
    olk_gradient_add(call, node->inputs[0], *d_out);
}

olk_tensor *olk_track_at(OLK_SITE, olk_tensor *input) {
    olk_call call = OLK_CALL(OLK_JOB_OF(input), "olk_track");
    olk_value in = olk_input(&call, input, "input"), out = in;
    if (!olk_check_arithmetic(&call, &in, "input", NULL))
        return olk_call_return(&call, OLK_NO_VALUE);
    olk_gradient *leaf = NULL;
    if (!olk_tape_record(&call, &(olk_node){pass_on, .inputs = {in.gradient}}, &out)) {
        leaf = olk_gradient_create(&call, &in);
        out.gradient = leaf;
    }
    if (out.gradient)
        out.gradient->role = OLK_GRADIENT_OF_TRACKED;
    olk_tensor *tracked = olk_call_return(&call, out);
    olk_gradient_release(call.job, leaf);
    return tracked;
}

/* Tensor-parallel ranks share one computation, so their partial gradients are all-reduced. Each data-parallel
 * rank has a computation of its own, and keeps its own gradient. */
static olk_value placed_for_caller(olk_call *call, olk_value sum, olk_placements of_tensor) {
    sum.placements = of_tensor;
    for (int axis = OLK_AXIS_DATA; axis <= OLK_AXIS_TENSOR; axis++)
        sum.placements.along[axis] = olk_gradient_placement(of_tensor.along[axis]);
    if (of_tensor.along[OLK_AXIS_DATA].placement == OLK_REPLICATED)
        sum.placements.along[OLK_AXIS_DATA] = OLK_UNSHARDED(OLK_LOCAL);
    if (of_tensor.along[OLK_AXIS_TENSOR].placement == OLK_REPLICATED)
        return olk_move(call, sum, OLK_AXIS_TENSOR, OLK_UNSHARDED(OLK_REPLICATED));
    return sum;
}

olk_tensor *olk_tensor_gradient_at(OLK_SITE, olk_tensor *tracked) {
    olk_call call = OLK_CALL(OLK_JOB_OF(tracked), "olk_tensor_gradient");
    olk_value value = olk_input_attached(&call, tracked, "the tensor");
    if (!value.gradient || value.gradient->role != OLK_GRADIENT_OF_TRACKED)
        olk_fail(&call, OLK_ERROR_AUTOGRAD,
                 "the tensor is not a result of olk_track in this step; a parameter has "
                 "olk_parameter_read_gradient");
    if (!olk_ok(&call))
        return olk_call_return(&call, OLK_NO_VALUE);
    olk_value sum = olk_gradient_value(&call, value.gradient);
    return olk_call_return(&call, placed_for_caller(&call, sum, value.placements));
}
