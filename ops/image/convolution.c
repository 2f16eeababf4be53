/* olk_conv2d: its checks, its sharding and its gradients. im2col.c runs each pass. */
#include "oarlock/images.h"
#include "ops/image/geometry.h"
#include "ops/image/im2col.h"
#include "ops/math/reduce.h"
#include "ops/nn/matmul.h"
#include "ops/op.h"

enum {
    INPUT,
    WEIGHT,
    BIAS
};

/* Sums over the positions and then over the batch, because one sum over both would have to copy d_out. */
static void add_bias_gradient(olk_call *call, olk_gradient *gradient, const olk_value *d_out) {
    olk_value sums = olk_value_create(
        call, OLK_F32, OLK_SHAPE(d_out->shape.size[OLK_BATCH], d_out->shape.size[OLK_CHANNELS]));
    olk_reduce_into(call, &sums, d_out,
                    (olk_reducing){OLK_REDUCE_SUM, 1U << OLK_HEIGHT | 1U << OLK_WIDTH, OLK_F32, 1});
    olk_gradient_add_rows(call, gradient, &sums);
}

static void convolution_backward(olk_call *call, olk_node *node, const olk_value *d_out) {
    if (node->inputs[BIAS])
        add_bias_gradient(call, node->inputs[BIAS], d_out);
    if (!node->settings[0].integer)
        return;
    olk_image_geometry geometry = olk_recorded_geometry(node);
    olk_gradient_target d_weight = olk_gradient_open_sum(call, node->inputs[WEIGHT], OLK_F32);
    if (d_weight.gradient)
        olk_convolve(call, &(olk_convolution){OLK_CONV_BACKWARD_WEIGHTS, node->saved[INPUT], d_weight.value,
                                              *d_out, .geometry = geometry});
    olk_gradient_close(call, &d_weight);
    if (!node->inputs[INPUT])
        return;
    olk_value d_input = olk_value_create(call, d_out->dtype, node->inputs[INPUT]->sum.shape);
    olk_convolve(call, &(olk_convolution){OLK_CONV_BACKWARD_DATA, d_input, node->saved[WEIGHT], *d_out,
                                          .geometry = geometry});
    olk_gradient_add(call, node->inputs[INPUT], d_input);
}

static olk_conv2d_options checked_options(const olk_call *call, const olk_conv2d_options *given) {
    olk_conv2d_options options = OLK_CONV2D_OPTIONS_INIT;
    olk_read_options(call, &options, given);
    olk_check_pair(call, options.stride, "the stride", 0);
    olk_check_pair(call, options.padding, "the padding", 0);
    olk_check_pair(call, options.dilation, "the dilation", 0);
    if (options.groups < 0)
        olk_fail(call, OLK_ERROR_ARGUMENT, "there are %" PRId64 " groups, but must be at least 1",
                 options.groups);
    /* An option that is left at 0 means 1. */
    for (int i = 0; i < 2; i++) {
        if (options.stride[i] == 0)
            options.stride[i] = 1;
        if (options.dilation[i] == 0)
            options.dilation[i] = 1;
    }
    if (options.groups == 0)
        options.groups = 1;
    return options;
}

static void check_operands(const olk_call *call, const olk_convolution *operands, int64_t groups) {
    if (!olk_check_dims(call, &operands->weight, "weight", 4, 4,
                        "[out_channels, channels / groups, height, width]"))
        return;
    olk_shape of_input = olk_global_shape(&operands->input), of_weight = olk_global_shape(&operands->weight);
    int64_t channels = of_input.size[OLK_CHANNELS], out_channels = of_weight.size[0];
    if (channels % groups != 0 || out_channels % groups != 0)
        olk_fail(call, OLK_ERROR_SHAPE,
                 "%" PRId64 " groups must divide both the %" PRId64 " channels of input %s and the %" PRId64
                 " outputs of weight %s",
                 groups, channels, OLK_SHAPE_TEXT(of_input), out_channels, OLK_SHAPE_TEXT(of_weight));
    if (channels / groups != of_weight.size[1])
        olk_fail(call, OLK_ERROR_SHAPE, "input %s has %" PRId64 " channels%s, weight %s expects %" PRId64,
                 OLK_SHAPE_TEXT(of_input), channels / groups, groups > 1 ? " a group" : "",
                 OLK_SHAPE_TEXT(of_weight), of_weight.size[1]);
    olk_check_same_shape(call, &operands->bias, "bias", OLK_SHAPE(out_channels), &operands->weight, "weight");
    olk_check_pair(call, &of_weight.size[OLK_HEIGHT], "the weight's kernel size", 1);
}

/* All-gathers a dimension if one of its shards might hold only part of a group. */
static void keep_groups_together(olk_call *call, olk_value *value, int dim, int64_t groups) {
    int axis = olk_axis_sharding_dim(&value->placements, dim);
    if (axis >= 0 && (groups == 0 || value->placements.along[axis].units == 0 ||
                      groups % value->placements.along[axis].units != 0))
        *value = olk_unshard_dim(call, *value, dim);
}

static olk_placements place_operands(olk_call *call, olk_convolution *operands, int64_t groups) {
    olk_value *input = &operands->input, *weight = &operands->weight, *bias = &operands->bias;
    if (groups == 1)
        return OLK_PLACE(call, "royx", {input, "input", .dims = "rc__"},
                         {weight, "weight", "oc__", OLK_WEIGHT}, {bias, "bias", "o", OLK_ADDEND});
    int64_t shardable_groups = olk_shape_count(olk_global_shape(weight)) > 0 ? groups : 0;
    keep_groups_together(call, input, OLK_CHANNELS, shardable_groups);
    keep_groups_together(call, weight, 0, shardable_groups);
    keep_groups_together(call, bias, 0, shardable_groups);
    /* The result takes its units from the first sharded operand. Because that operand must count output
     * channels, the weight comes first. */
    return OLK_PLACE(call, "rgyx", {weight, "weight", "g___", OLK_WEIGHT}, {input, "input", .dims = "rg__"},
                     {bias, "bias", "g", OLK_ADDEND});
}

static olk_value convolution(olk_call *call, olk_convolution forward, olk_placements placements) {
    olk_shape shape =
        OLK_SHAPE(forward.input.shape.size[OLK_BATCH], forward.weight.shape.size[0],
                  forward.geometry.vertical.output_size, forward.geometry.horizontal.output_size);
    forward.output = olk_result_value(call, forward.input.dtype, shape, placements);
    forward.input = olk_dense(call, forward.input);
    forward.weight = olk_dense(call, forward.weight);
    olk_value out = forward.output, input = forward.input, weight = forward.weight;
    forward.bias = olk_dense(call, forward.bias);
    bool multiplies = olk_value_data(&input) && olk_value_data(&weight);
    if (multiplies)
        olk_convolve(call, &forward);
    else
        olk_fill_with_bias(call, &out, forward.bias, OLK_CHANNELS);

    olk_node node = {
        convolution_backward,
        .inputs = {[INPUT] = input.gradient, [WEIGHT] = weight.gradient, [BIAS] = forward.bias.gradient},
        .saved = {[INPUT] = weight.gradient ? input : OLK_NO_VALUE,
                  [WEIGHT] = input.gradient ? weight : OLK_NO_VALUE},
        .settings = {{multiplies}}};
    olk_record_with_geometry(call, node, &forward.geometry, &out);
    return out;
}

olk_tensor *olk_conv2d_at(OLK_SITE, olk_tensor *input, olk_tensor *weight, olk_tensor *bias,
                          const olk_conv2d_options *options) {
    olk_call call = OLK_CALL(OLK_JOB_OF(input, weight, bias), "olk_conv2d");
    olk_convolution forward = {OLK_CONV_FORWARD, .input = olk_images(&call, input)};
    forward.weight = olk_operand(&call, weight, "weight", &forward.input);
    forward.bias = olk_optional_operand(&call, bias, "bias", &forward.input);
    olk_conv2d_options how = checked_options(&call, options);
    check_operands(&call, &forward, how.groups);
    olk_shape of_weight = olk_global_shape(&forward.weight);
    forward.geometry = olk_image_geometry_of(&call, &forward.input, &of_weight.size[OLK_HEIGHT], how.stride,
                                             how.padding, how.dilation, /*ceil_mode=*/false);
    if (!olk_ok(&call))
        return olk_call_return(&call, OLK_NO_VALUE);
    olk_placements placements = place_operands(&call, &forward, how.groups);
    return olk_call_return(&call, olk_ok(&call) ? convolution(&call, forward, placements) : OLK_NO_VALUE);
}
