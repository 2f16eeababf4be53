/* GELU and SwiGLU. */
#include "ops/op.h"

/* The activation of a dense input, or with `d_out` its gradient. */
static olk_value apply_gelu(olk_call *call, const olk_value *input, const void *d_out, bool tanh_form) {
    olk_value out = olk_result_value(call, input->dtype, input->shape, input->layout);
    if (olk_value_data(&out))
        OLK_LAUNCH(call, gelu, .dtype = out.dtype, .out = olk_value_data(&out),
                   .input = olk_value_data(input), .d_out = d_out, .count = olk_shape_count(out.shape),
                   .tanh_form = tanh_form);
    return out;
}

static void gelu_backward(olk_call *call, olk_node *node, const olk_value *d_out) {
    olk_value term = apply_gelu(call, &node->saved[0], olk_value_data(d_out), node->settings[0].integer);
    olk_gradient_add(call, node->inputs[0], term);
}

static olk_tensor *gelu(olk_call *call, olk_tensor *input, bool tanh_form) {
    olk_value in = olk_operand(call, input, "input", NULL);
    OLK_PLACE(call, "...", {&in, "input", .dims = "..."});
    in = olk_dense(call, in);
    olk_value out = apply_gelu(call, &in, NULL, tanh_form);
    olk_node node = {gelu_backward, .inputs = {in.gradient}, .saved = {in}, .settings = {{tanh_form}}};
    olk_tape_record(call, &node, &out);
    return olk_call_return(call, out);
}

olk_tensor *olk_gelu_at(OLK_SITE, olk_tensor *input) {
    return gelu(&OLK_CALL(OLK_JOB_OF(input), "olk_gelu"), input, false);
}

olk_tensor *olk_gelu_tanh_at(OLK_SITE, olk_tensor *input) {
    return gelu(&OLK_CALL(OLK_JOB_OF(input), "olk_gelu_tanh"), input, true);
}

static void swiglu_backward(olk_call *call, olk_node *node, const olk_value *d_out) {
    olk_value d_gate = olk_value_create(call, d_out->dtype, d_out->shape);
    olk_value d_up = olk_value_create(call, d_out->dtype, d_out->shape);
    OLK_LAUNCH(call, swiglu_backward, .dtype = d_out->dtype, .d_gate = olk_value_data(&d_gate),
               .d_up = olk_value_data(&d_up), .d_out = olk_value_data(d_out),
               .gate = olk_value_data(&node->saved[0]), .up = olk_value_data(&node->saved[1]),
               .count = olk_shape_count(d_out->shape));
    olk_gradient_add(call, node->inputs[0], d_gate);
    olk_gradient_add(call, node->inputs[1], d_up);
}

olk_tensor *olk_swiglu_at(OLK_SITE, olk_tensor *gate, olk_tensor *up) {
    olk_call call = OLK_CALL(OLK_JOB_OF(gate, up), "olk_swiglu");
    olk_value gates = olk_operand(&call, gate, "gate", NULL), ups = olk_operand(&call, up, "up", &gates);
    olk_check_same_shape(&call, &ups, "up", olk_whole_shape(&gates), &gates, "gate");

    olk_layout layout = OLK_PLACE(&call, "...", {&gates, "gate", .dims = "..."}, {&ups, "up", .dims = "..."});
    olk_value out = olk_result_value(&call, gates.dtype, gates.shape, layout);
    gates = olk_dense(&call, gates);
    ups = olk_dense(&call, ups);
    if (olk_value_data(&out))
        OLK_LAUNCH(&call, swiglu, .dtype = out.dtype, .out = olk_value_data(&out),
                   .gate = olk_value_data(&gates), .up = olk_value_data(&ups),
                   .count = olk_shape_count(out.shape));
    olk_node node = {swiglu_backward, .inputs = {gates.gradient, ups.gradient}, .saved = {gates, ups}};
    olk_tape_record(&call, &node, &out);
    return olk_call_return(&call, out);
}
