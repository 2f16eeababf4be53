/* The backward pass of a custom op.
 *
 * Since a tape node has one output, a use of the op takes several nodes. Each output has a node that only
 * hands its gradient to the use. These nodes share an empty input, called the joint. The joint's node comes
 * before them on the tape. It therefore runs after them, and calls the op's backward kernel with all of the
 * gradients. */
#include "ops/custom/use.h"
#include "ops/op.h"

static bool has_bit(uint32_t mask, int bit) {
    return mask >> bit & 1;
}

static void hand_over_gradient(olk_call *call, olk_node *node, const olk_value *d_out) {
    (void)call;
    olk_custom_use *use = (olk_custom_use *)node->attachment;
    use->d_outputs[node->settings[0].integer] = olk_value_retain(*d_out);
}

/* Describes a tensor's gradient, which has the tensor's shapes, and the data of `value`. */
static olk_custom_tensor gradient_of(olk_custom_tensor tensor, const olk_value *value, olk_dtype dtype) {
    tensor.data = olk_value_data(value);
    tensor.dtype = dtype;
    return tensor;
}

static void run_backward(olk_call *call, const olk_custom_use *use, olk_custom_function *kernel) {
    olk_custom_frame frame;
    olk_custom_frame_fill(call->job, use, &frame);
    olk_custom_tensor d_outputs[OLK_CUSTOM_MAX_TENSORS], d_inputs[OLK_CUSTOM_MAX_TENSORS];
    for (int i = 0; i < use->output_count; i++) {
        const olk_value *output = &use->outputs[i];
        olk_value d_output = use->d_outputs[i];
        if (!d_output.storage && olk_is_arithmetic(output->dtype))
            d_output = olk_value_zeros(call, output->dtype, output->shape);
        d_outputs[i] = gradient_of(frame.outputs[i], &d_output, output->dtype);
    }
    olk_gradient_target sums[OLK_CUSTOM_MAX_TENSORS];
    for (int i = 0; i < use->input_count; i++) {
        olk_dtype dtype = has_bit(use->op.narrow_gradients, i) ? use->inputs[i].dtype : OLK_F32;
        sums[i] = olk_gradient_open_sum(call, use->inputs[i].gradient, dtype);
        d_inputs[i] = gradient_of(frame.inputs[i], &sums[i].value, dtype);
    }
    frame.call.output_gradients = d_outputs;
    frame.call.input_gradients = d_inputs;
    olk_custom_launch(call, kernel, "backward", use->backward_scratch_bytes, &frame);
    for (int i = 0; i < use->input_count; i++)
        olk_gradient_close(call, &sums[i]);
}

static void joint_backward(olk_call *call, olk_node *node, const olk_value *nothing) {
    (void)nothing;
    const olk_custom_use *use = (olk_custom_use *)node->attachment;
    olk_custom_function *kernel = olk_custom_kernels_of(call->job, &use->op).backward;
    if (!kernel && !call->job->device_info.shapes_only)
        olk_fail(call, OLK_ERROR_AUTOGRAD,
                 "an input needs a gradient, but the op has no backward for the job's device");
    bool has_output_gradient = false;
    for (int i = 0; i < use->output_count; i++)
        has_output_gradient |= use->d_outputs[i].storage != NULL;
    for (int i = 0; i < use->input_count; i++)
        if (use->inputs[i].gradient)
            use->inputs[i].gradient->reached = true;
    if (has_output_gradient && !use->idle && olk_ok(call))
        run_backward(call, use, kernel);
}

static bool record_node(const olk_call *call, olk_custom_use *use, olk_node node, olk_value *output) {
    node.attachment = &use->attachment;
    bool recorded = olk_tape_record(call, &node, output);
    if (recorded)
        use->references++;
    return recorded;
}

static void forget_unsaved(olk_job *job, olk_value *values, int count, uint32_t unsaved) {
    for (int i = 0; i < count; i++) {
        if (!has_bit(unsaved, i))
            continue;
        olk_storage_release(job, values[i].storage);
        values[i].storage = NULL;
    }
}

void olk_custom_record(const olk_call *call, olk_custom_use *use, olk_value *outputs) {
    /* The node is marked collective only so that it runs even though nothing is added to the joint's
     * gradient. */
    olk_node first = {joint_backward, .collective = true};
    for (int i = 0; i < use->input_count && !first.inputs[0]; i++)
        first.inputs[0] = use->inputs[i].gradient;
    olk_value joint = {.dtype = OLK_F32, .shape = OLK_SHAPE(0)};
    for (int i = 0; i < use->output_count; i++) {
        outputs[i] = olk_value_retain(use->outputs[i]);
        if (!olk_is_arithmetic(outputs[i].dtype))
            continue;
        if (!joint.gradient && !record_node(call, use, first, &joint))
            continue;
        record_node(call, use, (olk_node){hand_over_gradient, .inputs = {joint.gradient}, .settings = {{i}}},
                    &outputs[i]);
    }
    forget_unsaved(call->job, use->inputs, use->input_count, use->op.unsaved_inputs);
    forget_unsaved(call->job, use->outputs, use->output_count, use->op.unsaved_outputs);
}
