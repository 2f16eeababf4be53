/* Linear layers and matmul, which differ only in whether the right operand is stored transposed. */
#include "ops/matmul.h"

#include "ops/op.h"
#include "ops/remake.h"

olk_matrix olk_matrix_of(const olk_value *value) {
    int64_t columns = olk_shape_width(value->shape);
    return (olk_matrix){
        olk_value_data(value), value->dtype, olk_shape_rows(value->shape), columns, columns, false};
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
                   .transpose_a = a.transposed, .transpose_b = b.transposed, .accumulate = accumulate);
}

static void add_product(olk_call *call, olk_gradient *gradient, olk_matrix a, olk_matrix b) {
    olk_gradient_target target = olk_gradient_open(call, gradient, olk_gradient_dtype(gradient));
    olk_multiply_matrices(call, olk_matrix_of(&target.value), a, b, NULL, target.accumulate);
    olk_gradient_close(call, &target);
}

static void product_backward(olk_call *call, olk_node *node, const olk_value *d_out) {
    bool transposed = node->settings[0].integer;
    olk_matrix weight = olk_matrix_of(&node->saved[1]), d_product = olk_matrix_of(d_out);
    add_product(call, node->inputs[0], d_product, transposed ? weight : olk_matrix_transposed(weight));
    if (node->inputs[1]) {
        olk_value kept = node->saved[0].storage ? node->saved[0] : olk_remade(call, node->inputs[0]);
        olk_matrix input = olk_matrix_of(&kept);
        add_product(call, node->inputs[1], olk_matrix_transposed(transposed ? d_product : input),
                    transposed ? input : d_product);
    }
    olk_gradient_add_rows(call, node->inputs[2], d_out);
}

void olk_fill_with_bias(const olk_call *call, const olk_value *out, olk_value bias, int dim) {
    if (!bias.storage) {
        olk_value_clear(call, out);
        return;
    }
    bias = olk_value_reshaped(bias, out->shape);
    for (int i = 0; i < out->shape.dims; i++)
        bias.stride[i] = i == dim;
    olk_copy(call, out, &bias);
}

/* Makes the operands dense. */
static olk_tensor *product(olk_call *call, olk_value *input, olk_value *weight, olk_value *bias,
                           const olk_layout *layout, bool transposed) {
    olk_value *operands[] = {input, weight, bias};
    for (int i = 0; i < 3; i++)
        if (!olk_value_is_dense(operands[i]))
            *operands[i] = olk_dense(call, *operands[i]);
    if (!olk_ok(call))
        return olk_call_return(call, OLK_NO_VALUE);
    olk_shape shape = input->shape;
    shape.size[shape.dims - 1] = weight->shape.size[transposed ? 0 : 1];
    olk_value out = olk_value_create(call, input->dtype, shape);
    out.layout = *layout;

    olk_matrix left = olk_matrix_of(input), right = olk_matrix_of(weight);
    right.transposed = transposed;
    if (left.columns == 0)
        olk_fill_with_bias(call, &out, *bias, shape.dims - 1);
    else
        olk_multiply_matrices(call, olk_matrix_of(&out), left, right, olk_value_data(bias), false);

    if (input->gradient || weight->gradient || bias->gradient) {
        olk_node node = {product_backward, .inputs = {input->gradient, weight->gradient, bias->gradient},
                         .settings = {{transposed}}};
        if (weight->gradient && !olk_can_remake(call, input))
            node.saved[0] = *input;
        if (input->gradient)
            node.saved[1] = *weight;
        olk_tape_record(call, &node, &out);
    }
    return olk_call_return(call, out);
}

bool olk_check_linear(const olk_call *call, const olk_value *input, const olk_value *weight) {
    olk_shape of_input = olk_whole_shape(input), of_weight = olk_whole_shape(weight);
    if (olk_check_dims(call, input, "input", 1, OLK_MAX_DIMS, "[..., in]") &&
        olk_check_dims(call, weight, "weight", 2, 2, "[out, in]") &&
        olk_shape_width(of_input) != of_weight.size[1])
        olk_fail(call, OLK_ERROR_SHAPE, "input %s has %" PRId64 " features, weight %s expects %" PRId64,
                 OLK_SHAPE_TEXT(of_input), olk_shape_width(of_input), OLK_SHAPE_TEXT(of_weight),
                 of_weight.size[1]);
    return olk_ok(call);
}

/* An input that had to be gathered or completed replaces `shared`, so that the next layer on it need not. */
static olk_tensor *linear(olk_call *call, olk_value *shared, olk_tensor *weight, olk_tensor *bias) {
    olk_value in = *shared, matrix = olk_operand(call, weight, "weight", &in);
    olk_value offset = olk_optional_operand(call, bias, "bias", &in);
    olk_check_linear(call, &in, &matrix);
    olk_check_same_shape(call, &offset, "bias", OLK_SHAPE(olk_whole_shape(&matrix).size[0]), &matrix,
                         "weight");
    olk_layout layout = OLK_PLACE(call, "...n", {&in, "input", .dims = "...k"},
                                  {&matrix, "weight", "nk", OLK_WEIGHT}, {&offset, "bias", "n", OLK_ADDEND});
    if (olk_ok(call) && in.layout.along[OLK_AXIS_TENSOR].placement == OLK_REPLICATED) {
        olk_value before = *shared;
        *shared = olk_value_retain(in);
        olk_value_release(call->job, &before);
    }
    return product(call, &in, &matrix, &offset, &layout, true);
}

static void linear_layers(olk_call *call, olk_tensor *input, int count, olk_tensor *const *weights,
                          olk_tensor *const *biases, olk_tensor **outputs) {
    olk_value shared = olk_value_retain(olk_operand(call, input, "input", NULL));
    for (int i = 0; i < count; i++)
        outputs[i] = linear(call, &shared, weights ? weights[i] : NULL, biases ? biases[i] : NULL);
    olk_value_release(call->job, &shared);
}

olk_tensor *olk_linear_at(OLK_SITE, olk_tensor *input, olk_tensor *weight, olk_tensor *bias) {
    olk_tensor *output;
    linear_layers(&OLK_CALL(OLK_JOB_OF(input, weight, bias), "olk_linear"), input, 1, &weight, &bias,
                  &output);
    return output;
}

void olk_linear_many_at(OLK_SITE, olk_tensor *input, int count, olk_tensor *const *weights,
                        olk_tensor *const *biases, olk_tensor **outputs) {
    olk_call call = OLK_CALL(OLK_JOB_OF(input, weights && count > 0 ? weights[0] : NULL), "olk_linear_many");
    if (count < 1)
        olk_fail(&call, OLK_ERROR_ARGUMENT, "the count is %d, but must be at least 1", count);
    olk_check_present(&call, weights, "weights");
    olk_check_present(&call, outputs, "outputs");
    if (outputs)
        linear_layers(&call, input, count, weights, biases, outputs);
    for (int i = 0; outputs && i < count && !olk_ok(&call); i++)
        outputs[i] = olk_call_return(&call, OLK_NO_VALUE);
}

olk_tensor *olk_matmul_at(OLK_SITE, olk_tensor *a, olk_tensor *b) {
    olk_call call = OLK_CALL(OLK_JOB_OF(a, b), "olk_matmul");
    olk_value left = olk_operand(&call, a, "a", NULL), right = olk_operand(&call, b, "b", &left);
    olk_shape of_a = olk_whole_shape(&left), of_b = olk_whole_shape(&right);
    int64_t depth = of_b.size[of_b.dims > 1 ? of_b.dims - 2 : 0];
    if (olk_check_dims(&call, &left, "a", 1, OLK_MAX_DIMS, "[..., k]") &&
        olk_check_dims(&call, &right, "b", 1, OLK_MAX_DIMS, "[..., k, n] or [k]") &&
        olk_shape_width(of_a) != depth)
        olk_fail(&call, OLK_ERROR_SHAPE, "a %s has %" PRId64 " columns, but b %s has %" PRId64 " rows",
                 OLK_SHAPE_TEXT(of_a), olk_shape_width(of_a), OLK_SHAPE_TEXT(of_b), depth);
    if (olk_ok(&call) && of_b.dims != 2)
        return olk_call_return(&call, olk_batched_product(&call, left, right));
    olk_layout layout =
        OLK_PLACE(&call, "...n", {&left, "a", .dims = "...k"}, {&right, "b", "kn", OLK_WEIGHT});
    return product(&call, &left, &right, &OLK_NO_VALUE, &layout, false);
}
