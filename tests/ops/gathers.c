/* The test cases for concatenation, gathers and batched matmul, and reference implementations in double
 * precision. */
#include "tests/ops/case_macros.h"

static int axis_of(const op_problem *problem) {
    int axis = problem->params->axis;
    return axis < 0 ? axis + problem->operands[0].shape.dims : axis;
}

/* The product of the sizes after a dimension. */
static int64_t stride_of(olk_shape shape, int dim) {
    int64_t stride = 1;
    while (++dim < shape.dims)
        stride *= shape.size[dim];
    return stride;
}

static int64_t coordinate(olk_shape shape, int64_t element, int dim) {
    return element / stride_of(shape, dim) % shape.size[dim];
}

static olk_tensor *call_concatenate(const op_inputs *in) {
    int count = 0;
    while (count < MAX_OPERANDS && in->operands[count])
        count++;
    return olk_concatenate(count, in->operands, in->params->axis);
}

static array concatenate(const op_problem *problem) {
    int axis = axis_of(problem);
    olk_shape shape = problem->operands[0].shape;
    for (int i = 1; i < MAX_OPERANDS && problem->operands[i].at; i++)
        shape.size[axis] += problem->operands[i].shape.size[axis];
    array out = array_new(shape);
    for (int64_t outer = 0, done = 0; done < out.count; outer++) {
        for (int i = 0; i < MAX_OPERANDS && problem->operands[i].at; i++) {
            int64_t run = stride_of(problem->operands[i].shape, axis - 1);
            for (int64_t j = 0; j < run; j++)
                out.at[done++] = problem->operands[i].at[outer * run + j];
        }
    }
    return out;
}

/* The first is the axis's last index. */
static void prepare_indexes(op_problem *problem) {
    int64_t entries = problem->operands[0].shape.size[axis_of(problem)];
    array indexes = problem->indexes = array_new(problem->params->shape);
    for (int64_t i = 0; i < indexes.count; i++)
        indexes.at[i] = (double)(i == 0 || problem->params->pattern == IDS_ALL_EQUAL
                                     ? entries - 1
                                     : test_random_below(&problem->random, entries));
}

static olk_tensor *call_gather(const op_inputs *in) {
    return olk_gather(in->operands[0], in->params->axis, in->indexes);
}

static array gather(const op_problem *problem) {
    array input = problem->operands[0], out = array_new(problem->indexes.shape);
    for (int64_t i = 0; i < out.count; i++) {
        int64_t at = 0;
        for (int dim = 0; dim < out.shape.dims; dim++)
            at = at * input.shape.size[dim] +
                 (dim == axis_of(problem) ? (int64_t)problem->indexes.at[i] : coordinate(out.shape, i, dim));
        out.at[i] = input.at[at];
    }
    return out;
}

static olk_tensor *call_index_select(const op_inputs *in) {
    return olk_index_select(in->operands[0], in->params->axis, in->indexes);
}

static array index_select(const op_problem *problem) {
    array input = problem->operands[0], indexes = problem->indexes;
    int axis = axis_of(problem);
    olk_shape shape = {0};
    for (int dim = 0; dim < input.shape.dims; dim++)
        for (int i = 0; i < (dim == axis ? indexes.shape.dims : 1); i++)
            shape.size[shape.dims++] = dim == axis ? indexes.shape.size[i] : input.shape.size[dim];
    array out = array_new(shape);
    int64_t inner = stride_of(input.shape, axis);
    for (int64_t i = 0; i < out.count; i++) {
        int64_t outer = i / inner / indexes.count, entry = (int64_t)indexes.at[i / inner % indexes.count];
        out.at[i] = input.at[(outer * input.shape.size[axis] + entry) * inner + i % inner];
    }
    return out;
}

static olk_tensor *call_batched_matmul(const op_inputs *in) {
    return olk_matmul(in->operands[0], in->operands[1]);
}

/* The dimensions before the last two. */
static olk_shape batch_of(olk_shape shape) {
    shape.dims = shape.dims > 2 ? shape.dims - 2 : 0;
    return shape;
}

/* An operand's matrix for one of the result's. */
static int64_t matrix_for(olk_shape own, olk_shape batch, int64_t matrix) {
    int64_t index = 0;
    for (int dim = 0; dim < own.dims; dim++)
        index =
            index * own.size[dim] + coordinate(batch, matrix, dim + batch.dims - own.dims) % own.size[dim];
    return index;
}

static array batched_matmul(const op_problem *problem) {
    array a = problem->operands[0], b = problem->operands[1];
    int64_t m = a.shape.dims > 1 ? a.shape.size[a.shape.dims - 2] : 1, k = array_columns(a);
    int64_t n = b.shape.dims > 1 ? array_columns(b) : 1;
    olk_shape of_a = batch_of(a.shape), of_b = batch_of(b.shape);
    olk_shape batch = of_a.dims > of_b.dims ? of_a : of_b, other = of_a.dims > of_b.dims ? of_b : of_a;
    for (int i = 1; i <= other.dims; i++)
        if (batch.size[batch.dims - i] == 1)
            batch.size[batch.dims - i] = other.size[other.dims - i];
    olk_shape shape = batch;
    if (a.shape.dims > 1)
        shape.size[shape.dims++] = m;
    if (b.shape.dims > 1)
        shape.size[shape.dims++] = n;
    array out = array_new(shape);
    for (int64_t i = 0; i < out.count; i++) {
        const double *row = a.at + (matrix_for(of_a, batch, i / n / m) * m + i / n % m) * k;
        const double *matrix = b.at + matrix_for(of_b, batch, i / n / m) * k * n;
        for (int64_t j = 0; j < k; j++)
            out.at[i] += row[j] * matrix[j * n + i % n];
    }
    return out;
}

const op_spec concatenate_op = {
    "concatenate",       NULL, call_concatenate, concatenate, .refuses_mismatched_shardings = true,
    .gathers_axis = true};
const op_spec gather_op = {"gather", prepare_indexes, call_gather, gather};
const op_spec index_select_op = {"index_select", prepare_indexes, call_index_select, index_select};
const op_spec batched_matmul_op = {"batched_matmul", NULL, call_batched_matmul, batched_matmul};

/* clang-format off */
static const op_case cases[] = {
    {&concatenate_op, "alone", {IN(2, 3)}},
    {&concatenate_op, "", {IN(3), IN(1), IN(4)}},
    {&concatenate_op, "columns", {IN(2, 3, 2), IN(2, 3, 0), IN(2, 3, 5), IN(2, 3, 1), IN(2, 3, 2)}, .axis = -1},
    {&concatenate_op, "channels", {IN(2, 1, 4), IN(2, 3, 4)}, .axis = 1},
    {&concatenate_op, "to itself", {IN(3, 2)}, .uses = 4, .axis = 1},
    {&concatenate_op, "", {IN(0, 2), IN(0, 3)}, .axis = 1},

    {&gather_op, "", {IN(5)}, .shape = DIMS(9)},
    {&gather_op, "one a row", {IN(4, 7)}, .axis = -1, .shape = DIMS(4, 1)},
    {&gather_op, "middle", {IN(2, 3, 4)}, .axis = 1, .shape = DIMS(2, 5, 4)},
    {&gather_op, "a corner", {IN(3, 4, 3)}, .axis = 1, .shape = DIMS(2, 2, 2)},
    {&gather_op, "the first rows", {IN(4, 3)}, .axis = 1, .shape = DIMS(2, 4)},
    {&gather_op, "long lines", {IN(2, 37)}, LARGE, .axis = 1, .shape = DIMS(2, 300)},
    {&gather_op, "", {IN(9, 1100)}, HUGE_CASE, .shape = DIMS(70, 1100)},
    {&gather_op, "", {IN(0, 3)}, .axis = 1, .shape = DIMS(0, 2)},
    {&gather_op, "no indexes", {IN(2, 0)}, .axis = 1, .shape = DIMS(2, 0)},

    {&index_select_op, "rows", {IN(5, 3)}, .shape = DIMS(7)},
    {&index_select_op, "columns", {IN(2, 3, 4)}, .axis = -1, .shape = DIMS(3)},
    {&index_select_op, "by a matrix", {IN(2, 5, 2)}, .axis = 1, .shape = DIMS(2, 3)},
    {&index_select_op, "one index", {IN(2, 4, 3)}, .axis = 1},
    {&index_select_op, "one index often", {IN(2, 3, 5)}, LARGE, .axis = 1, .shape = DIMS(200), .pattern = IDS_ALL_EQUAL},
    {&index_select_op, "", {IN(3, 7, 530)}, HUGE_CASE, .axis = 1, .shape = DIMS(64)},
    {&index_select_op, "no indexes", {IN(3, 2)}, .shape = DIMS(0)},
    {&index_select_op, "", {IN(0, 3)}, .axis = 1, .shape = DIMS(2)},

    {&batched_matmul_op, "", {IN(3, 2, 4), IN(3, 4, 5)}},
    {&batched_matmul_op, "", {IN(2, 3, 1, 2), IN(2, 3, 2, 1)}},
    {&batched_matmul_op, "", {IN(3, 4), IN(2, 4, 2)}},
    {&batched_matmul_op, "", {IN(4, 2, 3), IN(1, 3, 2)}},
    {&batched_matmul_op, "", {IN(2, 1, 2, 3), IN(3, 3, 2)}},
    {&batched_matmul_op, "", {IN(2, 1, 2, 1, 1, 2), IN(1, 2, 2, 3, 2, 2)}},
    {&batched_matmul_op, "", {IN(5), IN(5)}},
    {&batched_matmul_op, "", {IN(2, 3, 4), IN(4)}},
    {&batched_matmul_op, "", {IN(4), IN(2, 4, 3)}},
    {&batched_matmul_op, "by itself", {IN(2, 3, 3)}, .uses = 2},
    {&batched_matmul_op, "", {IN(5, 19, 40), IN(5, 40, 33)}, LARGE},
    {&batched_matmul_op, "", {IN(0, 2, 3), IN(1, 3, 2)}},
    {&batched_matmul_op, "", {IN(2, 3, 0), IN(2, 0, 2)}},
};
/* clang-format on */

const op_table gather_table = {cases, COUNT_OF(cases)};
