#include "ops/op.h"

static olk_value rotate(olk_call *call, const olk_value *input, const olk_value *frequencies,
                        const olk_value *positions, bool inverse) {
    olk_value out = olk_result_value(call, input->dtype, input->shape, input->layout);
    const int64_t *size = input->shape.size;
    if (olk_value_data(&out))
        OLK_LAUNCH(call, rope, .dtype = out.dtype, .out = olk_value_data(&out),
                   .input = olk_value_data(input), .frequencies = olk_value_data(frequencies),
                   .positions = olk_value_data(positions), .rows = size[0], .tokens = size[1],
                   .heads = size[2], .width = size[3], .inverse = inverse);
    return out;
}

static void rope_backward(olk_call *call, olk_node *node, const olk_value *d_out) {
    olk_gradient_add(call, node->inputs[0], rotate(call, d_out, &node->saved[0], &node->saved[1], true));
}

olk_tensor *olk_rope_at(OLK_SITE, olk_tensor *input, olk_tensor *frequencies, olk_tensor *positions) {
    olk_call call = OLK_CALL(OLK_JOB_OF(input, frequencies, positions), "olk_rope");
    olk_value in = olk_operand(&call, input, "input", NULL);
    olk_value rates = olk_operand(&call, frequencies, "frequencies", NULL);
    olk_value places = positions ? olk_indexes(&call, positions, "positions", 0, INT64_MAX) : OLK_NO_VALUE;
    olk_shape whole = olk_whole_shape(&in);
    const int64_t *size = whole.size;
    if (olk_check_dims(&call, &in, "input", 4, 4, "[rows, tokens, heads, width]") && size[3] % 2 != 0)
        olk_fail(&call, OLK_ERROR_SHAPE, "input %s has an odd width", OLK_SHAPE_TEXT(whole));
    if (rates.dtype != OLK_F32)
        olk_fail(&call, OLK_ERROR_DTYPE, "frequencies is %s, but must be f32", olk_dtype_name(rates.dtype));
    olk_check_same_shape(&call, &rates, "frequencies", OLK_SHAPE(size[3] / 2), &in, "input");
    olk_check_same_shape(&call, &places, "positions", OLK_SHAPE(size[0], size[1]), &in, "input");

    /* Without positions, the kernel counts from its first token. */
    const char *dims = positions ? "rth_" : "r_h_";
    olk_layout layout = OLK_PLACE(&call, dims, {&in, "input", .dims = dims},
                                  {&rates, "frequencies", .dims = "_"}, {&places, "positions", .dims = "rt"});
    in.layout = layout;
    in = olk_dense(&call, in);
    rates = olk_dense(&call, rates);
    olk_value out = rotate(&call, &in, &rates, &places, false);
    olk_tape_record(&call, &(olk_node){rope_backward, .inputs = {in.gradient}, .saved = {rates, places}},
                    &out);
    return olk_call_return(&call, out);
}
