/* GELU and SwiGLU. Since their backward kernels already read everything that the output is computed from,
 * they can rematerialize the output for the cost of writing it. The next linear layer then need not save its
 * input. */
#include "ops/nn/joined.h"
#include "ops/op.h"
#include "ops/shape/strided_rows.h"

typedef enum activation {
    GELU,
    GELU_TANH,
    SWIGLU
} activation;

/* The node's operands. SwiGLU's gate is its INPUT. */
enum {
    INPUT,
    UP
};

static olk_value activate(olk_call *call, const olk_node *node) {
    const olk_value *input = &node->saved[INPUT];
    olk_value out = olk_value_create(call, input->dtype, input->shape);
    int64_t count = olk_shape_count(out.shape);
    if (!olk_value_data(&out))
        return out;
    if (node->settings[0].integer == SWIGLU)
        OLK_LAUNCH(call, swiglu, .dtype = out.dtype, .out = olk_value_data(&out),
                   .gate = olk_value_data(input), .up = olk_value_data(&node->saved[UP]), .count = count,
                   .runs = olk_runs_of(input));
    else
        OLK_LAUNCH(call, gelu, .dtype = out.dtype, .out = olk_value_data(&out),
                   .input = olk_value_data(input), .count = count,
                   .tanh_form = node->settings[0].integer == GELU_TANH);
    return out;
}

/* Returns whether gate and up are the two halves of each row of one dense array, as a fused gate_up
 * projection leaves them. */
static bool are_halves(const olk_value *gate, const olk_value *up) {
    olk_value both = *gate;
    return up->storage && olk_join(&both, up, both.shape.dims - 1) && olk_value_is_dense(&both);
}

/* Gives the gradients the same strides as the inputs, and reuses the inputs' memory if nothing else holds
 * it. */
static void allocate_gradients(olk_call *call, const olk_value *inputs, olk_value *d_inputs) {
    const olk_value *input = &inputs[INPUT], *up = &inputs[UP];
    if (are_halves(input, up) &&
        !(olk_storage_is_private(input->storage) && olk_storage_is_private(up->storage))) {
        olk_create_joined(call, inputs, 2, input->shape.dims - 1, d_inputs);
        return;
    }
    d_inputs[INPUT] = olk_in_place_of(call, input);
    d_inputs[UP] = up->storage ? olk_in_place_of(call, up) : OLK_NO_VALUE;
}

static void differentiate(olk_call *call, const olk_node *node, const olk_value *d_out,
                          void *rematerialized) {
    const olk_value *input = &node->saved[INPUT], *up = &node->saved[UP];
    olk_value d_inputs[2];
    allocate_gradients(call, node->saved, d_inputs);
    int64_t count = olk_shape_count(d_out->shape);
    if (node->settings[0].integer == SWIGLU)
        OLK_LAUNCH(call, swiglu_backward, .dtype = d_out->dtype, .d_gate = olk_value_data(&d_inputs[INPUT]),
                   .d_up = olk_value_data(&d_inputs[UP]), .d_out = olk_value_data(d_out),
                   .gate = olk_value_data(input), .up = olk_value_data(up), .count = count,
                   .rematerialized = rematerialized, .runs = olk_runs_of(input));
    else
        OLK_LAUNCH(call, gelu, .dtype = d_out->dtype, .out = olk_value_data(&d_inputs[INPUT]),
                   .input = olk_value_data(input), .d_out = olk_value_data(d_out), .count = count,
                   .tanh_form = node->settings[0].integer == GELU_TANH, .rematerialized = rematerialized);
    olk_gradient_add(call, node->inputs[INPUT], d_inputs[INPUT]);
    olk_gradient_add(call, node->inputs[UP], d_inputs[UP]);
}

static void activation_backward(olk_call *call, olk_node *node, const olk_value *d_out) {
    differentiate(call, node, d_out, NULL);
}

static olk_value rematerialize_activation(olk_call *call, olk_node *node, const olk_value *d_out) {
    if (!d_out)
        return activate(call, node);
    olk_value out = olk_in_place_of(call, d_out);
    differentiate(call, node, d_out, olk_value_data(&out));
    node->backward = NULL;
    return out;
}

static olk_tensor *apply(olk_call *call, activation kind, olk_value input, olk_value up) {
    olk_placements placements = OLK_PLACE(
        call, "...", {&input, kind == SWIGLU ? "gate" : "input", .dims = "..."}, {&up, "up", .dims = "..."});
    if (!olk_ok(call) || !are_halves(&input, &up)) {
        input = olk_dense(call, input);
        up = olk_dense(call, up);
    }
    olk_node node = {activation_backward, .inputs = {input.gradient, up.gradient}, .saved = {input, up},
                     .settings = {{kind}}, .rematerialize = rematerialize_activation};
    olk_value out = activate(call, &node);
    out.placements = placements;
    olk_tape_record(call, &node, &out);
    return olk_call_return(call, out);
}

olk_tensor *olk_gelu_at(OLK_SITE, olk_tensor *input) {
    olk_call call = OLK_CALL(OLK_JOB_OF(input), "olk_gelu");
    return apply(&call, GELU, olk_operand(&call, input, "input", NULL), OLK_NO_VALUE);
}

olk_tensor *olk_gelu_tanh_at(OLK_SITE, olk_tensor *input) {
    olk_call call = OLK_CALL(OLK_JOB_OF(input), "olk_gelu_tanh");
    return apply(&call, GELU_TANH, olk_operand(&call, input, "input", NULL), OLK_NO_VALUE);
}

olk_tensor *olk_swiglu_at(OLK_SITE, olk_tensor *gate, olk_tensor *up) {
    olk_call call = OLK_CALL(OLK_JOB_OF(gate, up), "olk_swiglu");
    olk_value gates = olk_operand(&call, gate, "gate", NULL), ups = olk_operand(&call, up, "up", &gates);
    olk_check_same_shape(&call, &ups, "up", olk_global_shape(&gates), &gates, "gate");
    return apply(&call, SWIGLU, gates, ups);
}
