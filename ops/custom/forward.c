/* The forward pass of a custom op: its checks, its placements and its kernel. */
#include "ops/custom/dims.h"
#include "ops/custom/use.h"
#include "ops/op.h"

#define MAX_SETTINGS_BYTES ((size_t)1 << 20)

/* Reads and checks the op's description. From then on, errors name the op. */
static bool read_op(olk_call *call, const olk_custom_op *callers, const void *settings, olk_custom_op *op) {
    *op = (olk_custom_op)OLK_CUSTOM_OP_INIT;
    if (!olk_check_present(call, callers, "the op") || !olk_read_options(call, op, callers) ||
        !olk_check_present(call, op->name, "the op's name"))
        return false;
    call->origin.op = op->name;
    olk_check_present(call, op->dims, "the op's dims");
    if (op->settings_bytes > MAX_SETTINGS_BYTES)
        olk_fail(call, OLK_ERROR_OVERFLOW,
                 "settings_bytes is %zu, and at most %zu are copied; let the settings point to the rest",
                 op->settings_bytes, MAX_SETTINGS_BYTES);
    bool has_settings = settings != NULL, needs_settings = op->settings_bytes > 0;
    if (has_settings != needs_settings)
        olk_fail(call, OLK_ERROR_ARGUMENT, "settings is %sNULL, but the op's settings_bytes is %zu",
                 settings ? "not " : "", op->settings_bytes);
    olk_device_kind device = call->job->info.device;
    if (!call->job->device_info.shapes_only && !olk_custom_kernels_of(call->job, op).forward)
        olk_fail(call, OLK_ERROR_UNSUPPORTED, "the op has no forward for the job's device, which is %s",
                 device == OLK_DEVICE_CUDA ? "cuda" : "cpu");
    return olk_ok(call);
}

static bool check_counts(const olk_call *call, const olk_dims *dims, int inputs, int outputs) {
    if (inputs != dims->inputs)
        olk_fail(call, OLK_ERROR_ARGUMENT, "input_count is %d, but \"%.300s\" has %d", inputs, dims->text,
                 dims->inputs);
    if (outputs != dims->outputs)
        olk_fail(call, OLK_ERROR_ARGUMENT,
                 "the call has room for %d output%s, but \"%.300s\" has %d; olk_custom_many takes any number",
                 outputs, outputs == 1 ? "" : "s", dims->text, dims->outputs);
    return olk_ok(call);
}

static void check_described(const olk_call *call, olk_dims *dims, int term, const olk_custom_tensor *output) {
    for (int dim = 0; dim < output->shape.dims && dim < OLK_MAX_DIMS; dim++)
        if (output->shape.size[dim] == -1)
            olk_fail(
                call, OLK_ERROR_SHAPE,
                "the inputs of \"%.300s\" do not give the size of dimension %d of %s, so the op's describe "
                "must set it",
                dims->text, dim, olk_dims_name(dims, term));
    if (olk_check_shape(call, output->dtype, output->shape))
        olk_dims_bind(call, dims, term, output->shape);
}

/* Gives the use's outputs their dtypes and global shapes. */
static bool describe_outputs(const olk_call *call, olk_custom_use *use, olk_dims *dims,
                             const olk_value *inputs) {
    olk_custom_frame frame;
    olk_custom_frame_fill(call->job, use, &frame);
    for (int i = 0; i < use->input_count; i++) {
        olk_value full = {.dtype = inputs[i].dtype, .shape = olk_global_shape(&inputs[i])};
        frame.inputs[i] = olk_custom_tensor_of(call->job, &full);
        olk_dims_bind(call, dims, i, full.shape);
    }
    for (int i = 0; i < use->output_count; i++) {
        frame.outputs[i] = (olk_custom_tensor){.dtype = inputs[0].dtype};
        olk_dims_shape(call, dims, dims->inputs + i, &frame.outputs[i].shape);
    }
    olk_custom_ask(call, use->op.describe, "describe", &frame);
    for (int i = 0; i < use->output_count && olk_ok(call); i++) {
        check_described(call, dims, dims->inputs + i, &frame.outputs[i]);
        use->outputs[i] = (olk_value){.dtype = frame.outputs[i].dtype, .shape = frame.outputs[i].shape};
    }
    return olk_ok(call);
}

static olk_shape own_shard(const olk_job *job, olk_shape full, const olk_placements *placements) {
    for (int axis = 0; axis < OLK_MESH_AXES; axis++)
        if (placements->along[axis].placement == OLK_SHARDED)
            full.size[placements->along[axis].dim] = olk_own_shard(job, axis, placements->along[axis]).count;
    return full;
}

/* The sharding rule redistributes the inputs for the first output, and finds them already in place for the
 * others. */
static void place(olk_call *call, olk_custom_use *use, const olk_dims *dims, olk_value *inputs) {
    olk_rule_text texts[OLK_CUSTOM_MAX_TENSORS];
    olk_term terms[OLK_CUSTOM_MAX_TENSORS];
    for (int i = 0; i < use->input_count; i++) {
        texts[i] = olk_dims_for_rule(&dims->terms[i], inputs[i].shape.dims);
        terms[i] = (olk_term){&inputs[i], olk_dims_name(dims, i), texts[i].text, OLK_WEIGHT};
    }
    for (int i = 0; i < use->output_count && olk_ok(call); i++) {
        olk_value *output = &use->outputs[i];
        olk_rule_text result = olk_dims_for_rule(&dims->terms[dims->inputs + i], output->shape.dims);
        output->placements = olk_place(call, result.text, terms, use->input_count);
        output->shape = own_shard(call->job, output->shape, &output->placements);
    }
}

static void retain_tensors(const olk_call *call, olk_custom_use *use, const olk_value *inputs) {
    olk_call nested = olk_call_nested(call);
    for (int i = 0; i < use->input_count; i++)
        use->inputs[i] = olk_value_retain(olk_dense(&nested, inputs[i]));
    for (olk_value *output = use->outputs; output < use->outputs + use->output_count; output++)
        *output =
            olk_value_retain(olk_result_value(&nested, output->dtype, output->shape, output->placements));
    olk_call_end(&nested);
}

static bool is_idle(const olk_custom_use *use, const olk_dims *dims) {
    for (int i = 0; i < use->input_count; i++)
        if (olk_dims_shard_is_empty(&dims->terms[i], use->inputs[i].shape))
            return true;
    for (int i = 0; i < use->output_count; i++)
        if (olk_shape_count(use->outputs[i].shape) > 0)
            return false;
    return true;
}

static int64_t checked_bytes(const olk_call *call, const char *name, int64_t bytes) {
    if (bytes < 0 || bytes > OLK_MAX_BYTES)
        olk_fail(call, bytes < 0 ? OLK_ERROR_ARGUMENT : OLK_ERROR_OVERFLOW,
                 "reserve set %s to %" PRId64 ", but it must be from 0 to %" PRId64, name, bytes,
                 OLK_MAX_BYTES);
    return bytes;
}

static void run_forward(const olk_call *call, olk_custom_use *use) {
    olk_custom_frame frame;
    if (use->op.reserve) {
        olk_custom_frame_fill(call->job, use, &frame);
        olk_custom_ask(call, use->op.reserve, "reserve", &frame);
        const olk_custom_call *asked = &frame.call;
        use->forward_scratch_bytes =
            checked_bytes(call, "forward_scratch_bytes", asked->forward_scratch_bytes);
        use->backward_scratch_bytes =
            checked_bytes(call, "backward_scratch_bytes", asked->backward_scratch_bytes);
        if (checked_bytes(call, "saved_bytes", asked->saved_bytes) > 0)
            use->saved = olk_owned_value(call, OLK_U8, OLK_SHAPE(asked->saved_bytes));
    }
    olk_custom_frame_fill(call->job, use, &frame);
    olk_custom_launch(call, olk_custom_kernels_of(call->job, &use->op).forward, "forward",
                      use->forward_scratch_bytes, &frame);
}

static void compute(const olk_call *call, olk_custom_use *use, olk_dims *dims, olk_tensor *const *tensors) {
    olk_value inputs[OLK_CUSTOM_MAX_TENSORS] = {0};
    for (int i = 0; i < use->input_count; i++)
        inputs[i] = olk_input(call, tensors[i], olk_dims_name(dims, i));
    if (!olk_ok(call) || !describe_outputs(call, use, dims, inputs))
        return;
    olk_call placing = olk_call_nested(call);
    place(&placing, use, dims, inputs);
    retain_tensors(call, use, inputs);
    olk_call_end(&placing);
    if (!olk_ok(call))
        return;
    use->idle = is_idle(use, dims);
    if (!use->idle)
        run_forward(call, use);
    for (int i = 0; use->idle && i < use->output_count; i++)
        olk_value_clear(call, &use->outputs[i]);
}

/* Returns a use whose outputs have been computed, or NULL if the job has failed. */
static olk_custom_use *apply(olk_call *call, const olk_custom_op *callers, const void *settings,
                             olk_tensor *const *inputs, int input_count, int output_count) {
    olk_custom_op op;
    olk_dims dims;
    if (!read_op(call, callers, settings, &op) || !olk_dims_read(call, op.dims, &dims) ||
        !check_counts(call, &dims, input_count, output_count) || !olk_check_present(call, inputs, "inputs"))
        return NULL;
    olk_custom_use *use = olk_custom_use_create(call, &op, settings);
    if (!use)
        return NULL;
    use->input_count = input_count;
    use->output_count = output_count;
    compute(call, use, &dims, inputs);
    if (olk_ok(call))
        return use;
    olk_custom_use_release(call->job, use);
    return NULL;
}

static void apply_and_return(olk_call *call, const olk_custom_op *op, const void *settings,
                             olk_tensor *const *inputs, int input_count, olk_tensor **outputs,
                             int output_count) {
    olk_value results[OLK_CUSTOM_MAX_TENSORS] = {0};
    olk_custom_use *use = apply(call, op, settings, inputs, input_count, output_count);
    if (use)
        olk_custom_record(call, use, results);
    /* Because an impossible count says nothing about the array's real length, nothing is written then. */
    int count = outputs && output_count <= OLK_CUSTOM_MAX_TENSORS ? output_count : 0;
    for (int i = 0; i < count; i++)
        outputs[i] = olk_call_return(call, results[i]);
    for (int i = 0; i < count; i++) {
        olk_storage_release(call->job, results[i].storage);
        if (olk_ok(call))
            continue;
        olk_release_at(call->origin.file, call->origin.line, outputs[i]);
        outputs[i] = olk_call_return(call, OLK_NO_VALUE);
    }
    olk_custom_use_release(call->job, use);
}

static olk_job *job_of_inputs(olk_tensor *const *inputs, int count) {
    return olk_job_of(inputs, inputs && count <= OLK_CUSTOM_MAX_TENSORS ? count : 0);
}

olk_tensor *olk_custom_at(OLK_SITE, const olk_custom_op *op, const void *settings, olk_tensor *const *inputs,
                          int input_count) {
    olk_tensor *output;
    apply_and_return(&OLK_CALL(job_of_inputs(inputs, input_count), "olk_custom"), op, settings, inputs,
                     input_count, &output, 1);
    return output;
}

void olk_custom_many_at(OLK_SITE, const olk_custom_op *op, const void *settings, olk_tensor *const *inputs,
                        int input_count, olk_tensor **outputs, int output_count) {
    olk_call call = OLK_CALL(job_of_inputs(inputs, input_count), "olk_custom_many");
    olk_check_present(&call, outputs, "outputs");
    apply_and_return(&call, op, settings, inputs, input_count, outputs, output_count);
}
