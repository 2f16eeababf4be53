/* RMSNorm and LayerNorm, each with or without a fused residual addition. LayerNorm is RMSNorm after the mean
 * is subtracted. Since the output is cheap to rematerialize from the saved input, the next linear layer does
 * not save it. */
#include <math.h>

#include "ops/nn/joined.h"
#include "ops/op.h"
#include "ops/shape/strided_rows.h"

enum {
    INPUT,
    WEIGHT,
    BIAS,
    MEANS,
    RSTDS
};

/* Launches the backward kernel. `d_input` may be absent, and otherwise has the strides of `input` and
 * `d_out`. */
static void differentiate(olk_call *call, const olk_node *node, const olk_value *input,
                          const olk_value *d_out, const olk_value *d_input, bool accumulate) {
    const olk_value *saved = node->saved;
    olk_gradient_target d_weight = olk_gradient_open_sum(call, node->inputs[WEIGHT], OLK_F32);
    olk_gradient_target d_bias = olk_gradient_open_sum(call, node->inputs[BIAS], OLK_F32);
    OLK_LAUNCH(call, norm_backward, .dtype = d_out->dtype, .d_input = olk_value_data(d_input),
               .d_weight = olk_value_data(&d_weight.value), .d_bias = olk_value_data(&d_bias.value),
               .d_out = olk_value_data(d_out), .input = olk_value_data(input),
               .weight = olk_value_data(&saved[WEIGHT]), .means = olk_value_data(&saved[MEANS]),
               .rstds = olk_value_data(&saved[RSTDS]), .rows = olk_shape_rows(d_out->shape),
               .hidden_size = olk_shape_columns(d_out->shape), .accumulate = accumulate,
               .runs = olk_runs_of(input));
    olk_gradient_close(call, &d_weight);
    olk_gradient_close(call, &d_bias);
}

/* The gradient of a joined slice, such as the queries under QK-norm, is computed in place so that it stays
 * beside the gradients of K and V. */
static bool stays_in_place(const olk_value *input, const olk_value *d_out) {
    olk_runs of_input = olk_runs_of(input), of_gradient = olk_runs_of(d_out);
    return olk_is_joined_slice(d_out) && olk_storage_is_private(d_out->storage) &&
           of_input.length == of_gradient.length && of_input.gap == of_gradient.gap;
}

static void norm_backward(olk_call *call, olk_node *node, const olk_value *d_out) {
    if (stays_in_place(&node->saved[INPUT], d_out)) {
        differentiate(call, node, &node->saved[INPUT], d_out, d_out, /*accumulate=*/false);
        olk_gradient_add(call, node->inputs[INPUT], *d_out);
        return;
    }
    olk_value input = olk_dense(call, node->saved[INPUT]), gradient = olk_dense(call, *d_out);
    olk_gradient_target d_input = olk_gradient_open(call, node->inputs[INPUT], d_out->dtype);
    differentiate(call, node, &input, &gradient, &d_input.value, d_input.accumulate);
    olk_gradient_close(call, &d_input);
}

/* Normalises the node's input. With `terms`, two dense values, it first sets that input to their sum. */
static olk_value normalise(olk_call *call, const olk_node *node, const olk_value *terms) {
    const olk_value *saved = node->saved, *input = &saved[INPUT];
    olk_value out = olk_value_create(call, input->dtype, input->shape);
    if (olk_value_data(&out))
        OLK_LAUNCH(call, norm, .dtype = out.dtype, .out = olk_value_data(&out),
                   .means = olk_value_data(&saved[MEANS]), .rstds = olk_value_data(&saved[RSTDS]),
                   .input = olk_value_data(terms ? &terms[0] : input),
                   .weight = olk_value_data(&saved[WEIGHT]), .bias = olk_value_data(&saved[BIAS]),
                   .rows = olk_shape_rows(out.shape), .hidden_size = olk_shape_columns(out.shape),
                   .epsilon = (float)node->settings[0].real,
                   .addend = terms ? olk_value_data(&terms[1]) : NULL,
                   .sum = terms ? olk_value_data(input) : NULL, .input_runs = olk_runs_of(input));
    return out;
}

static olk_value rematerialize_norm(olk_call *call, olk_node *node, const olk_value *d_out) {
    (void)d_out;
    return normalise(call, node, NULL);
}

static void sum_backward(olk_call *call, olk_node *node, const olk_value *d_out) {
    olk_gradient_add(call, node->inputs[0], *d_out);
    olk_gradient_add(call, node->inputs[1], *d_out);
}

typedef struct norm_request {
    olk_tensor *input, *weight, *bias;
    double epsilon;
    bool centred;
    bool adds; /* whether there is a fused addition, which uses the next two fields */
    olk_tensor *addend, **sum;
} norm_request;

/* Checks and places the operands, and returns the result's placements. */
static olk_placements take_operands(olk_call *call, const norm_request *asked, olk_value terms[2],
                                    olk_value *gain, olk_value *offset) {
    olk_value *in = &terms[0], *addend = &terms[1];
    *in = olk_operand(call, asked->input, "input", NULL);
    *addend = asked->adds ? olk_operand(call, asked->addend, "addend", in) : OLK_NO_VALUE;
    *gain = olk_operand(call, asked->weight, "weight", in);
    *offset = olk_optional_operand(call, asked->bias, "bias", in);
    int64_t hidden_size = olk_shape_columns(olk_global_shape(in));
    olk_check_dims(call, in, "input", 1, OLK_MAX_DIMS, "[..., hidden_size]");
    olk_check_same_shape(call, addend, "addend", olk_global_shape(in), in, "input");
    olk_check_same_shape(call, gain, "weight", OLK_SHAPE(hidden_size), in, "input");
    olk_check_same_shape(call, offset, "bias", OLK_SHAPE(hidden_size), in, "input");
    if (!isfinite(asked->epsilon) || asked->epsilon < 0)
        olk_fail(call, OLK_ERROR_ARGUMENT, "epsilon is %g, but must be finite and not negative",
                 asked->epsilon);

    olk_placements placements =
        OLK_PLACE(call, "..._", {in, "input", .dims = "..._"}, {addend, "addend", .dims = "..._"},
                  {gain, "weight", .dims = "_"}, {offset, "bias", .dims = "_"});
    olk_runs runs = olk_runs_of(in);
    if (asked->adds || !olk_is_joined_slice(in) || runs.gap < 0 || runs.length < hidden_size)
        *in = olk_dense(call, *in);
    olk_value *operands[] = {addend, gain, offset};
    for (int i = 0; i < 3; i++)
        *operands[i] = olk_dense(call, *operands[i]);
    return placements;
}

static olk_tensor *norm(olk_call *call, norm_request asked) {
    olk_value terms[2], gain, offset;
    olk_placements placements = take_operands(call, &asked, terms, &gain, &offset);
    olk_value in = terms[0];
    if (asked.adds) {
        in = olk_result_value(call, in.dtype, in.shape, placements);
        olk_tape_record(call, &(olk_node){sum_backward, .inputs = {terms[0].gradient, terms[1].gradient}},
                        &in);
    }
    olk_shape rows = OLK_SHAPE(olk_shape_rows(in.shape));
    olk_node node = {norm_backward,
                     .inputs = {in.gradient, gain.gradient, offset.gradient},
                     .saved = {[INPUT] = in, [WEIGHT] = gain, [BIAS] = offset},
                     .settings = {{.real = asked.epsilon}},
                     .strided = true,
                     .rematerialize = rematerialize_norm};
    if (asked.centred)
        node.saved[MEANS] = olk_value_create(call, OLK_F32, rows);
    node.saved[RSTDS] = olk_value_create(call, OLK_F32, rows);
    olk_value out = normalise(call, &node, asked.adds ? terms : NULL);
    out.placements = placements;
    olk_tape_record(call, &node, &out);
    if (asked.sum) {
        olk_call returning = olk_call_nested(call);
        *asked.sum = olk_call_return(&returning, in);
    }
    return olk_call_return(call, out);
}

olk_tensor *olk_rms_norm_at(OLK_SITE, olk_tensor *input, olk_tensor *weight, double epsilon) {
    return norm(&OLK_CALL(OLK_JOB_OF(input, weight), "olk_rms_norm"),
                (norm_request){input, weight, .epsilon = epsilon});
}

olk_tensor *olk_layer_norm_at(OLK_SITE, olk_tensor *input, olk_tensor *weight, olk_tensor *bias,
                              double epsilon) {
    return norm(&OLK_CALL(OLK_JOB_OF(input, weight, bias), "olk_layer_norm"),
                (norm_request){input, weight, bias, epsilon, .centred = true});
}

olk_tensor *olk_add_rms_norm_at(OLK_SITE, olk_tensor *input, olk_tensor *addend, olk_tensor *weight,
                                double epsilon, olk_tensor **sum) {
    return norm(&OLK_CALL(OLK_JOB_OF(input, addend, weight), "olk_add_rms_norm"),
                (norm_request){input, weight, .epsilon = epsilon, .adds = true, addend, sum});
}

olk_tensor *olk_add_layer_norm_at(OLK_SITE, olk_tensor *input, olk_tensor *addend, olk_tensor *weight,
                                  olk_tensor *bias, double epsilon, olk_tensor **sum) {
    return norm(&OLK_CALL(OLK_JOB_OF(input, addend, weight, bias), "olk_add_layer_norm"),
                (norm_request){input, weight, bias, epsilon, .centred = true, .adds = true, addend, sum});
}
