/* RMSNorm, and LayerNorm, which is the same once the mean is taken off. */
#include <math.h>

#include "ops/op.h"

enum {
    INPUT,
    WEIGHT,
    MEANS,
    SCALES
};

static void norm_backward(olk_call *call, olk_node *node, const olk_value *d_out) {
    const olk_value *saved = node->saved;
    olk_gradient_target d_input = olk_gradient_open(call, node->inputs[0], d_out->dtype);
    olk_gradient_target d_weight = olk_gradient_open_sum(call, node->inputs[1], OLK_F32);
    olk_gradient_target d_bias = olk_gradient_open_sum(call, node->inputs[2], OLK_F32);
    OLK_LAUNCH(call, norm_backward, .dtype = d_out->dtype, .d_input = olk_value_data(&d_input.value),
               .d_weight = olk_value_data(&d_weight.value), .d_bias = olk_value_data(&d_bias.value),
               .d_out = olk_value_data(d_out), .input = olk_value_data(&saved[INPUT]),
               .weight = olk_value_data(&saved[WEIGHT]), .means = olk_value_data(&saved[MEANS]),
               .scales = olk_value_data(&saved[SCALES]), .rows = olk_shape_rows(d_out->shape),
               .width = olk_shape_width(d_out->shape), .accumulate = d_input.accumulate);
    olk_gradient_close(call, &d_input);
    olk_gradient_close(call, &d_weight);
    olk_gradient_close(call, &d_bias);
}

static olk_tensor *norm(olk_call *call, olk_tensor *input, olk_tensor *weight, olk_tensor *bias,
                        double epsilon, bool centred) {
    olk_value in = olk_operand(call, input, "input", NULL), gain = olk_operand(call, weight, "weight", &in);
    olk_value offset = olk_optional_operand(call, bias, "bias", &in);
    int64_t width = olk_shape_width(olk_whole_shape(&in));
    olk_check_dims(call, &in, "input", 1, OLK_MAX_DIMS, "[..., width]");
    olk_check_same_shape(call, &gain, "weight", OLK_SHAPE(width), &in, "input");
    olk_check_same_shape(call, &offset, "bias", OLK_SHAPE(width), &in, "input");
    if (!isfinite(epsilon) || epsilon < 0)
        olk_fail(call, OLK_ERROR_ARGUMENT, "epsilon is %g, but must be finite and not negative", epsilon);

    olk_layout layout = OLK_PLACE(call, "..._", {&in, "input", .dims = "..._"},
                                  {&gain, "weight", .dims = "_"}, {&offset, "bias", .dims = "_"});
    int64_t rows = olk_shape_rows(in.shape);
    olk_value out = olk_result_value(call, in.dtype, in.shape, layout);
    olk_value means = centred ? olk_value_create(call, OLK_F32, OLK_SHAPE(rows)) : OLK_NO_VALUE;
    olk_value scales = olk_value_create(call, OLK_F32, OLK_SHAPE(rows));
    in = olk_dense(call, in);
    gain = olk_dense(call, gain);
    offset = olk_dense(call, offset);
    if (olk_value_data(&out))
        OLK_LAUNCH(call, norm, .dtype = out.dtype, .out = olk_value_data(&out),
                   .means = olk_value_data(&means), .scales = olk_value_data(&scales),
                   .input = olk_value_data(&in), .weight = olk_value_data(&gain),
                   .bias = olk_value_data(&offset), .rows = rows, .width = width, .epsilon = (float)epsilon);
    olk_node node = {norm_backward, .inputs = {in.gradient, gain.gradient, offset.gradient},
                     .saved = {[INPUT] = in, [WEIGHT] = gain, [MEANS] = means, [SCALES] = scales}};
    olk_tape_record(call, &node, &out);
    return olk_call_return(call, out);
}

olk_tensor *olk_rms_norm_at(OLK_SITE, olk_tensor *input, olk_tensor *weight, double epsilon) {
    return norm(&OLK_CALL(OLK_JOB_OF(input, weight), "olk_rms_norm"), input, weight, NULL, epsilon, false);
}

olk_tensor *olk_layer_norm_at(OLK_SITE, olk_tensor *input, olk_tensor *weight, olk_tensor *bias,
                              double epsilon) {
    return norm(&OLK_CALL(OLK_JOB_OF(input, weight, bias), "olk_layer_norm"), input, weight, bias, epsilon,
                true);
}
