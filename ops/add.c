#include "ops/op.h"

static void add_backward(olk_call *call, olk_node *node, const olk_value *d_out) {
    olk_gradient *d_b = node->inputs[1];
    olk_gradient_add(call, node->inputs[0], *d_out);
    if (d_b && d_b->sum.shape.dims == d_out->shape.dims)
        olk_gradient_add(call, d_b, *d_out);
    else
        olk_gradient_add_rows(call, d_b, d_out);
}

static bool ends_with(olk_shape shape, olk_shape end) {
    bool ends = end.dims <= shape.dims;
    for (int i = 1; ends && i <= end.dims; i++)
        ends = shape.size[shape.dims - i] == end.size[end.dims - i];
    return ends;
}

olk_tensor *olk_add_at(OLK_SITE, olk_tensor *a, olk_tensor *b) {
    olk_call call = OLK_CALL(OLK_JOB_OF(a, b), "olk_add");
    olk_value left = olk_input(&call, a, "a"), right = olk_input(&call, b, "b");
    olk_shape of_a = olk_whole_shape(&left), of_b = olk_whole_shape(&right);
    if (olk_check_arithmetic(&call, &left, "a", NULL) && olk_check_arithmetic(&call, &right, "b", &left) &&
        !ends_with(of_a, of_b))
        olk_fail(&call, OLK_ERROR_SHAPE, "b is %s, but must have the shape of a %s or of its last dimensions",
                 OLK_SHAPE_TEXT(of_b), OLK_SHAPE_TEXT(of_a));

    olk_layout layout =
        OLK_PLACE(&call, "...", {&left, "a", "...", OLK_ADDEND}, {&right, "b", "...", OLK_ADDEND});
    olk_value out = olk_result_value(&call, left.dtype, left.shape, layout);
    left = olk_dense(&call, left);
    right = olk_dense(&call, right);
    if (olk_value_data(&out))
        OLK_LAUNCH(&call, add, .dtype = out.dtype, .out = olk_value_data(&out), .a = olk_value_data(&left),
                   .b = olk_value_data(&right), .count = olk_shape_count(left.shape),
                   .period = olk_shape_count(right.shape));
    olk_tape_record(&call, &(olk_node){add_backward, .inputs = {left.gradient, right.gradient}}, &out);
    return olk_call_return(&call, out);
}
