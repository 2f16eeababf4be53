/* GELU and SwiGLU. Their backward kernels read all that the output is made from, and so remake it for the
 * price of writing it. */
#include "ops/op.h"

typedef enum activation {
    GELU,
    GELU_TANH,
    SWIGLU
} activation;

/* SwiGLU's gate is its INPUT. */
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
                   .gate = olk_value_data(input), .up = olk_value_data(&node->saved[UP]), .count = count);
    else
        OLK_LAUNCH(call, gelu, .dtype = out.dtype, .out = olk_value_data(&out),
                   .input = olk_value_data(input), .count = count,
                   .tanh_form = node->settings[0].integer == GELU_TANH);
    return out;
}

/* Room for a result of backward: over a dense value that the kernel is the last to read, if nothing else
 * holds that. */
static olk_value in_place_of(olk_call *call, const olk_value *spent) {
    return olk_storage_is_private(spent->storage) ? *spent
                                                  : olk_value_create(call, spent->dtype, spent->shape);
}

static void differentiate(olk_call *call, const olk_node *node, const olk_value *d_out, void *remade) {
    const olk_value *input = &node->saved[INPUT], *up = &node->saved[UP];
    olk_value d_input = in_place_of(call, input), d_up = up->storage ? in_place_of(call, up) : OLK_NO_VALUE;
    int64_t count = olk_shape_count(d_out->shape);
    if (node->settings[0].integer == SWIGLU)
        OLK_LAUNCH(call, swiglu_backward, .dtype = d_out->dtype, .d_gate = olk_value_data(&d_input),
                   .d_up = olk_value_data(&d_up), .d_out = olk_value_data(d_out),
                   .gate = olk_value_data(input), .up = olk_value_data(up), .count = count, .remade = remade);
    else
        OLK_LAUNCH(call, gelu, .dtype = d_out->dtype, .out = olk_value_data(&d_input),
                   .input = olk_value_data(input), .d_out = olk_value_data(d_out), .count = count,
                   .tanh_form = node->settings[0].integer == GELU_TANH, .remade = remade);
    olk_gradient_add(call, node->inputs[INPUT], d_input);
    olk_gradient_add(call, node->inputs[UP], d_up);
}

static void activation_backward(olk_call *call, olk_node *node, const olk_value *d_out) {
    differentiate(call, node, d_out, NULL);
}

static olk_value remake_activation(olk_call *call, olk_node *node, const olk_value *d_out) {
    if (!d_out)
        return activate(call, node);
    olk_value out = in_place_of(call, d_out);
    differentiate(call, node, d_out, olk_value_data(&out));
    node->backward = NULL;
    return out;
}

static olk_tensor *apply(olk_call *call, activation kind, olk_value input, olk_value up) {
    olk_layout layout = OLK_PLACE(call, "...", {&input, kind == SWIGLU ? "gate" : "input", .dims = "..."},
                                  {&up, "up", .dims = "..."});
    input = olk_dense(call, input);
    up = olk_dense(call, up);
    olk_node node = {activation_backward, .inputs = {input.gradient, up.gradient}, .saved = {input, up},
                     .settings = {{kind}}, .remake = remake_activation};
    olk_value out = activate(call, &node);
    out.layout = layout;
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
    olk_check_same_shape(&call, &ups, "up", olk_whole_shape(&gates), &gates, "gate");
    return apply(&call, SWIGLU, gates, ups);
}
