/* olk_matmul when the right operand is a vector or a batch of matrices: broadcasting, as in torch.matmul,
 * over a strided batched GEMM. */
#include <string.h>

#include "ops/math/reduce.h"
#include "ops/nn/matmul.h"
#include "ops/op.h"

/* A value described as a strided batch of matrices. It is `usable` if a kernel can read it without a copy. */
typedef struct matrices {
    bool usable, transposed;
    int64_t count, batch_stride, stride;
} matrices;

static matrices matrices_in(const olk_value *value) {
    int row = value->shape.dims - 2, column = row + 1;
    const int64_t *size = value->shape.size, *stride = value->stride;
    matrices found = {.transposed = size[column] > 1 && stride[column] != 1, .count = 1};
    int outer = found.transposed ? column : row;
    int inner = found.transposed ? row : column;
    found.stride = size[outer] > 1 ? stride[outer] : size[inner];
    found.usable = (size[inner] == 1 || stride[inner] == 1) && found.stride >= size[inner];
    for (int dim = row - 1; dim >= 0; dim--) {
        if (size[dim] == 1)
            continue;
        if (found.count == 1)
            found.batch_stride = stride[dim];
        found.usable = found.usable && stride[dim] == found.count * found.batch_stride;
        found.count *= size[dim];
    }
    return found;
}

void olk_multiply_batch(olk_call *call, const olk_value *c, olk_value a, olk_value b, bool accumulate) {
    if (!olk_ok(call) || !olk_value_data(c))
        return;
    if (!matrices_in(&a).usable)
        a = olk_duplicate(call, a, a.dtype);
    if (!matrices_in(&b).usable)
        b = olk_duplicate(call, b, b.dtype);
    if (!olk_ok(call))
        return;
    matrices of_a = matrices_in(&a), of_b = matrices_in(&b);
    int64_t m = c->shape.size[c->shape.dims - 2], n = olk_shape_columns(c->shape);
    OLK_LAUNCH(call, batched_matmul,
               .first = {.dtype = a.dtype,
                         .c_dtype = c->dtype,
                         .c = olk_value_data(c),
                         .a = olk_value_data(&a),
                         .b = olk_value_data(&b),
                         .m = m,
                         .n = n,
                         .k = olk_shape_columns(a.shape),
                         .a_stride = of_a.stride,
                         .b_stride = of_b.stride,
                         .c_stride = n,
                         .transpose_a = of_a.transposed,
                         .transpose_b = of_b.transposed,
                         .accumulate = accumulate},
               .count = of_a.count, .a_batch_stride = of_a.batch_stride, .b_batch_stride = of_b.batch_stride,
               .c_batch_stride = m * n);
}

/* Returns a view with a dimension of size 1 inserted before `dim`, as torch.unsqueeze does. */
static olk_value with_unit_dim(olk_value value, int dim) {
    for (int i = value.shape.dims++; i > dim; i--) {
        value.shape.size[i] = value.shape.size[i - 1];
        value.stride[i] = value.stride[i - 1];
    }
    value.shape.size[dim] = 1;
    value.stride[dim] = 0;
    return value;
}

/* Views both operands as batches of matrices with the same number of dimensions. */
static void align(olk_value *a, olk_value *b) {
    if (b->shape.dims == 1)
        *b = with_unit_dim(*b, 1);
    while (a->shape.dims < b->shape.dims)
        *a = with_unit_dim(*a, 0);
    while (b->shape.dims < a->shape.dims)
        *b = with_unit_dim(*b, 0);
}

/* Returns the output's shape, for aligned operands that broadcast. */
static olk_shape output_shape(olk_shape a, olk_shape b) {
    for (int dim = 0; dim < a.dims; dim++)
        if (dim == a.dims - 1 || (dim < a.dims - 2 && a.size[dim] == 1))
            a.size[dim] = b.size[dim];
    return a;
}

/* Broadcasts an aligned operand, so that it has one matrix for each matrix of the output. */
static olk_value repeated(olk_value value, olk_shape output) {
    for (int dim = 0; dim < output.dims - 2; dim++) {
        value.stride[dim] = value.shape.size[dim] == output.size[dim] ? value.stride[dim] : 0;
        value.shape.size[dim] = output.size[dim];
    }
    return value;
}

static olk_value flipped(olk_value value) {
    return olk_value_transposed(value, value.shape.dims - 2, value.shape.dims - 1);
}

/* Adds left times right to the gradient of an operand whose aligned shape is `own`, summed over the
 * dimensions along which that operand was broadcast. */
static void add_matmuls_to_gradient(olk_call *call, olk_gradient *gradient, olk_shape own, olk_value left,
                                    olk_value right) {
    if (!gradient || olk_shape_count(own) == 0)
        return;
    olk_shape shape = output_shape(left.shape, right.shape);
    if (olk_shape_equal(shape, own)) {
        olk_gradient_target target = olk_gradient_open(call, gradient, olk_gradient_dtype(gradient));
        olk_value sum = olk_value_reshaped(target.value, own);
        olk_multiply_batch(call, &sum, left, right, target.accumulate);
        olk_gradient_close(call, &target);
        return;
    }
    olk_value terms = olk_value_create(call, OLK_F32, shape);
    olk_multiply_batch(call, &terms, left, right, /*accumulate=*/false);
    olk_reducing over_repeats = {OLK_REDUCE_SUM, 0, OLK_F32, 1};
    for (int dim = 0; dim < own.dims; dim++)
        if (own.size[dim] != shape.size[dim])
            over_repeats.dims |= 1U << dim;
    olk_value sum = olk_value_create(call, OLK_F32, gradient->sum.shape);
    olk_reduce_into(call, &sum, &terms, over_repeats);
    olk_gradient_add(call, gradient, sum);
}

static void batch_backward(olk_call *call, olk_node *node, const olk_value *d_out) {
    olk_value a = node->saved[0], b = node->saved[1];
    olk_shape shape = output_shape(a.shape, b.shape);
    olk_value d_output = olk_value_reshaped(*d_out, shape);
    add_matmuls_to_gradient(call, node->inputs[0], a.shape, d_output, flipped(repeated(b, shape)));
    add_matmuls_to_gradient(call, node->inputs[1], b.shape, flipped(repeated(a, shape)), d_output);
}

static olk_value shape_unless(bool needed, olk_value value) {
    return needed ? value : (olk_value){.shape = value.shape};
}

/* Names an operand's dimensions for the sharding rule. The batch dimensions take the result's names, or `_`
 * where this operand is broadcast. */
static void name_dims(char *names, const char *batch, olk_shape own, olk_shape other, const char *matrix) {
    int leading = own.dims > 2 ? own.dims - 2 : 0;
    memcpy(names, batch + strlen(batch) - leading, (size_t)leading);
    for (int dim = 0, twin = other.dims - own.dims; dim < leading; dim++, twin++)
        if (own.size[dim] == 1 && twin >= 0 && other.size[twin] != 1)
            names[dim] = '_';
    memcpy(names + leading, matrix, strlen(matrix) + 1);
}

static void check_batches(const olk_call *call, olk_shape a, olk_shape b) {
    for (int i = a.dims - 3, j = b.dims - 3; i >= 0 && j >= 0; i--, j--)
        if (a.size[i] != b.size[j] && a.size[i] != 1 && b.size[j] != 1)
            olk_fail(call, OLK_ERROR_SHAPE,
                     "the batches of a %s and b %s do not broadcast: %" PRId64 " and %" PRId64
                     " must be equal, or either be 1",
                     OLK_SHAPE_TEXT(a), OLK_SHAPE_TEXT(b), a.size[i], b.size[j]);
}

static olk_placements place_operands(olk_call *call, olk_value *a, olk_value *b) {
    olk_shape of_a = olk_global_shape(a), of_b = olk_global_shape(b);
    check_batches(call, of_a, of_b);
    char result[OLK_MAX_DIMS + 1] = "", of_left[sizeof result], of_right[sizeof result];
    int count = 0;
    for (; count + 2 < of_a.dims || count + 2 < of_b.dims; count++)
        result[count] = (char)('a' + count);
    name_dims(of_left, result, of_a, of_b, of_a.dims > 1 ? "mk" : "k");
    name_dims(of_right, result, of_b, of_a, of_b.dims > 1 ? "kn" : "k");
    if (of_a.dims > 1)
        result[count++] = 'm';
    if (of_b.dims > 1)
        result[count] = 'n';
    return OLK_PLACE(call, result, {a, "a", .dims = of_left}, {b, "b", of_right, OLK_WEIGHT});
}

olk_value olk_batched_matmul_op(olk_call *call, olk_value a, olk_value b) {
    olk_placements placements = place_operands(call, &a, &b);
    if (!olk_ok(call))
        return OLK_NO_VALUE;
    bool has_rows = a.shape.dims > 1, has_columns = b.shape.dims > 1;
    align(&a, &b);
    olk_shape shape = output_shape(a.shape, b.shape);
    olk_value output = olk_result_value(call, a.dtype, shape, placements);
    if (olk_shape_columns(a.shape) == 0)
        olk_value_clear(call, &output);
    else
        olk_multiply_batch(call, &output, repeated(a, shape), repeated(b, shape), /*accumulate=*/false);

    /* The dimension that was added to a vector is dropped from the result. */
    if (!has_rows) {
        shape.size[shape.dims - 2] = shape.size[shape.dims - 1];
        shape.dims--;
    }
    if (!has_columns)
        shape.dims--;
    if (!olk_ok(call))
        return OLK_NO_VALUE;
    olk_value out = olk_value_reshaped(output, shape);
    olk_node node = {batch_backward, .inputs = {a.gradient, b.gradient},
                     .saved = {shape_unless(b.gradient, a), shape_unless(a.gradient, b)}};
    olk_tape_record(call, &node, &out);
    return out;
}
