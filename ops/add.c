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

/* Partial sums add to a partial sum. Any other term would be counted once for each rank. */
static olk_layout sum_layout(const olk_call *call, const olk_value *a, const olk_value *b) {
    olk_layout layout = OLK_ROWWISE_LAYOUT(a, b);
    for (int axis = 0; axis < OLK_MESH_AXES; axis++) {
        olk_placement of_a = a->layout.along[axis], of_b = b->layout.along[axis];
        if (of_a == of_b)
            layout.along[axis] = of_a;
        else if (of_a == OLK_PARTIAL || of_b == OLK_PARTIAL)
            olk_fail(call, OLK_ERROR_PLACEMENT, "a is %s and b is %s, but a partial sum adds only to another",
                     olk_placement_name(of_a), olk_placement_name(of_b));
    }
    return layout;
}

olk_tensor *olk_add_at(OLK_SITE, olk_tensor *a, olk_tensor *b) {
    olk_call call = OLK_CALL(OLK_JOB_OF(a, b), "olk_add");
    olk_value left = olk_input(&call, a, "a"), right = olk_input(&call, b, "b");
    if (olk_check_arithmetic(&call, &left, "a", NULL) && olk_check_arithmetic(&call, &right, "b", &left) &&
        !ends_with(left.shape, right.shape))
        olk_fail(&call, OLK_ERROR_SHAPE, "b is %s, but must have the shape of a %s or of its last dimensions",
                 OLK_SHAPE_TEXT(right.shape), OLK_SHAPE_TEXT(left.shape));

    olk_value out = olk_result_value(&call, left.dtype, left.shape, sum_layout(&call, &left, &right));
    left = olk_dense(&call, left);
    right = olk_dense(&call, right);
    if (olk_value_data(&out))
        OLK_LAUNCH(&call, add, .dtype = out.dtype, .out = olk_value_data(&out), .a = olk_value_data(&left),
                   .b = olk_value_data(&right), .count = olk_shape_count(left.shape),
                   .period = olk_shape_count(right.shape));
    olk_tape_record(&call, &(olk_node){add_backward, .inputs = {left.gradient, right.gradient}}, &out);
    return olk_call_return(&call, out);
}
