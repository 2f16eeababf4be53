/* Softmax and log-softmax. Because the kernel works on rows, any other axis is swapped with the last one, and
 * back again. */
#include "oarlock/maths.h"
#include "ops/op.h"

enum {
    AXIS,
    LOGARITHM
};

static olk_value swapped_with_last(olk_value value, int axis) {
    return olk_value_transposed(value, axis, value.shape.dims - 1);
}

/* Returns the softmax of `input`. With `d_out`, `input` is the forward result, and this returns the input's
 * gradient. */
static olk_value along_axis(olk_call *call, const olk_value *input, const olk_value *d_out, int axis,
                            bool logarithm) {
    olk_value rows = olk_dense(call, swapped_with_last(*input, axis));
    olk_value d_rows = d_out ? olk_dense(call, swapped_with_last(*d_out, axis)) : OLK_NO_VALUE;
    olk_value out = olk_value_create(call, rows.dtype, rows.shape);
    if (olk_value_data(&out))
        OLK_LAUNCH(call, softmax, .dtype = out.dtype, .out = olk_value_data(&out),
                   .input = olk_value_data(&rows), .d_out = olk_value_data(&d_rows),
                   .rows = olk_shape_rows(out.shape), .columns = olk_shape_columns(out.shape),
                   .logarithm = logarithm);
    return olk_ok(call) ? swapped_with_last(out, axis) : OLK_NO_VALUE;
}

static void softmax_backward(olk_call *call, olk_node *node, const olk_value *d_out) {
    olk_gradient_add(call, node->inputs[0],
                     along_axis(call, &node->saved[0], d_out, (int)node->settings[AXIS].integer,
                                node->settings[LOGARITHM].integer));
}

static olk_tensor *softmax(olk_call *call, olk_tensor *input, int axis, bool logarithm) {
    olk_value in = olk_operand(call, input, "input", NULL);
    if (!olk_check_axis(call, &in, &axis))
        return olk_call_return(call, OLK_NO_VALUE);
    char dims[OLK_MAX_DIMS + 1];
    olk_name_dims_except(dims, in.shape.dims, axis);
    olk_placements placements = OLK_PLACE(call, dims, {&in, "input", .dims = dims});
    if (!olk_ok(call))
        return olk_call_return(call, OLK_NO_VALUE);
    olk_value out = along_axis(call, &in, NULL, axis, logarithm);
    out.placements = placements;
    olk_node node = {softmax_backward, .inputs = {in.gradient}, .saved = {out},
                     .settings = {[AXIS] = {axis}, [LOGARITHM] = {logarithm}}};
    olk_tape_record(call, &node, &out);
    return olk_call_return(call, out);
}

olk_tensor *olk_softmax_at(OLK_SITE, olk_tensor *input, int axis) {
    return softmax(&OLK_CALL(OLK_JOB_OF(input), "olk_softmax"), input, axis, /*logarithm=*/false);
}

olk_tensor *olk_log_softmax_at(OLK_SITE, olk_tensor *input, int axis) {
    return softmax(&OLK_CALL(OLK_JOB_OF(input), "olk_log_softmax"), input, axis, /*logarithm=*/true);
}
