/* olk_matmul with a matrix on the right, and the matmul of a linear layer, which differs only in that its
 * weight is stored transposed. */
#include "ops/nn/matmul.h"

#include "ops/autograd/rematerialize.h"
#include "ops/op.h"
#include "ops/shape/strided_rows.h"

olk_matrix olk_matrix_of(const olk_value *value) {
    int64_t columns = olk_shape_columns(value->shape), stride = columns + olk_runs_of(value).gap;
    return (olk_matrix){olk_value_data(value), value->dtype, olk_shape_rows(value->shape), columns,
                        .stride = stride};
}

olk_matrix olk_matrix_rows(olk_matrix matrix, int64_t first, int64_t count) {
    if (matrix.data)
        matrix.data = (char *)matrix.data + first * matrix.stride * (int64_t)olk_dtype_size(matrix.dtype);
    matrix.rows = count;
    return matrix;
}

olk_matrix olk_matrix_transposed(olk_matrix matrix) {
    matrix.transposed = !matrix.transposed;
    return matrix;
}

void olk_multiply_matrices(const olk_call *call, olk_matrix c, olk_matrix a, olk_matrix b, const void *bias,
                           bool accumulate) {
    if (c.data)
        OLK_LAUNCH(call, matmul, .dtype = a.dtype, .c_dtype = c.dtype, .c = c.data, .a = a.data, .b = b.data,
                   .bias = bias, .m = c.rows, .n = c.columns, .k = a.transposed ? a.rows : a.columns,
                   .a_stride = a.stride, .b_stride = b.stride, .c_stride = c.stride,
                   .transpose_a = a.transposed, .transpose_b = b.transposed, .accumulate = accumulate,
                   .tunable = c.tunable);
}

static void add_matmul_to_gradient(olk_call *call, olk_gradient *gradient, olk_matrix a, olk_matrix b) {
    olk_gradient_target target = olk_gradient_open(call, gradient, olk_gradient_dtype(gradient));
    olk_matrix sum = olk_matrix_of(&target.value);
    sum.tunable = true; /* a gradient is a partial sum or a shard, never a replica */
    olk_multiply_matrices(call, sum, a, b, NULL, target.accumulate);
    olk_gradient_close(call, &target);
}

void olk_matmul_op_backward(olk_call *call, olk_node *node, const olk_value *d_out) {
    bool transposed = node->settings[OLK_MATMUL_TRANSPOSED].integer;
    olk_gradient *d_input = node->inputs[OLK_MATMUL_INPUT], *d_weight = node->inputs[OLK_MATMUL_WEIGHT],
                 *d_bias = node->inputs[OLK_MATMUL_BIAS];
    /* The kernel for the bias's gradient needs dense rows. */
    olk_value d_rows = d_bias ? olk_dense(call, *d_out) : olk_in_rows(call, *d_out, d_out->shape.dims - 1);
    if (!olk_ok(call))
        return;
    olk_matrix weight = olk_matrix_of(&node->saved[OLK_MATMUL_WEIGHT]), d_output = olk_matrix_of(&d_rows);
    add_matmul_to_gradient(call, d_input, d_output, transposed ? weight : olk_matrix_transposed(weight));
    if (d_weight) {
        const olk_value *saved = &node->saved[OLK_MATMUL_INPUT];
        olk_value input_value = saved->storage ? *saved : olk_rematerialized(call, d_input);
        olk_matrix input = olk_matrix_of(&input_value);
        if (transposed)
            add_matmul_to_gradient(call, d_weight, olk_matrix_transposed(d_output), input);
        else
            add_matmul_to_gradient(call, d_weight, olk_matrix_transposed(input), d_output);
    }
    olk_gradient_add_rows(call, d_bias, &d_rows);
}

void olk_fill_with_bias(const olk_call *call, const olk_value *out, olk_value bias, int dim) {
    if (!bias.storage) {
        olk_value_clear(call, out);
        return;
    }
    bias = olk_value_reshaped(bias, out->shape);
    for (int i = 0; i < out->shape.dims; i++)
        bias.stride[i] = i == dim ? 1 : 0;
    olk_copy(call, out, &bias);
}

void olk_matmul_op_make_dense(olk_call *call, olk_matmul_op *op) {
    olk_value *operands[] = {&op->input, &op->weight, &op->bias};
    for (int i = 0; i < 3; i++)
        if (!olk_value_is_dense(operands[i]))
            *operands[i] = olk_dense(call, *operands[i]);
}

olk_value olk_matmul_op_forward(olk_call *call, const olk_matmul_op *op) {
    if (!olk_ok(call))
        return OLK_NO_VALUE;
    olk_shape shape = op->input.shape;
    shape.size[shape.dims - 1] = op->weight.shape.size[op->transposed ? 0 : 1];
    olk_value out = olk_value_create(call, op->input.dtype, shape);
    out.placements = op->placements;

    olk_matrix left = olk_matrix_of(&op->input), right = olk_matrix_of(&op->weight);
    right.transposed = op->transposed;
    olk_matrix result = olk_matrix_of(&out);
    result.tunable = !olk_has_replicas(call->job, &out.placements);
    if (left.columns == 0)
        olk_fill_with_bias(call, &out, op->bias, shape.dims - 1);
    else
        olk_multiply_matrices(call, result, left, right, olk_value_data(&op->bias), /*accumulate=*/false);
    return out;
}

olk_node olk_matmul_op_node(const olk_call *call, const olk_matmul_op *op) {
    const olk_value *input = &op->input, *weight = &op->weight;
    olk_node node = {olk_matmul_op_backward, .inputs = {input->gradient, weight->gradient, op->bias.gradient},
                     .settings = {[OLK_MATMUL_TRANSPOSED] = {op->transposed}}, .strided = true};
    if (weight->gradient && !olk_can_rematerialize(call, input))
        node.saved[OLK_MATMUL_INPUT] = *input;
    if (input->gradient)
        node.saved[OLK_MATMUL_WEIGHT] = *weight;
    return node;
}

olk_tensor *olk_matmul_op_return(olk_call *call, const olk_matmul_op *op) {
    olk_value out = olk_matmul_op_forward(call, op);
    if (olk_ok(call) && (op->input.gradient || op->weight.gradient || op->bias.gradient)) {
        olk_node node = olk_matmul_op_node(call, op);
        olk_tape_record(call, &node, &out);
    }
    return olk_call_return(call, out);
}

olk_tensor *olk_matmul_at(OLK_SITE, olk_tensor *a, olk_tensor *b) {
    olk_call call = OLK_CALL(OLK_JOB_OF(a, b), "olk_matmul");
    olk_value left = olk_operand(&call, a, "a", NULL), right = olk_operand(&call, b, "b", &left);
    olk_shape of_a = olk_global_shape(&left), of_b = olk_global_shape(&right);
    int64_t depth = of_b.size[of_b.dims > 1 ? of_b.dims - 2 : 0];
    if (olk_check_dims(&call, &left, "a", 1, OLK_MAX_DIMS, "[..., k]") &&
        olk_check_dims(&call, &right, "b", 1, OLK_MAX_DIMS, "[..., k, n] or [k]") &&
        olk_shape_columns(of_a) != depth)
        olk_fail(&call, OLK_ERROR_SHAPE, "a %s has %" PRId64 " columns, but b %s has %" PRId64 " rows",
                 OLK_SHAPE_TEXT(of_a), olk_shape_columns(of_a), OLK_SHAPE_TEXT(of_b), depth);
    if (olk_ok(&call) && of_b.dims != 2)
        return olk_call_return(&call, olk_batched_matmul_op(&call, left, right));
    olk_placements placements =
        OLK_PLACE(&call, "...n", {&left, "a", .dims = "...k"}, {&right, "b", "kn", OLK_WEIGHT});
    olk_matmul_op op = {left, right, .placements = placements};
    olk_matmul_op_make_dense(&call, &op);
    return olk_matmul_op_return(&call, &op);
}
