/* The products of linear layers and of batches, which other ops are also made of. */
#ifndef OLK_OPS_NN_MATMUL_H
#define OLK_OPS_NN_MATMUL_H

#include "runtime/tensor/tape.h"

/* Two dimensions of a value's memory, with rows that are dense and `stride` apart. */
typedef struct olk_matrix {
    void *data;
    olk_dtype dtype;
    int64_t rows, columns, stride; /* as stored */
    bool transposed;
    bool tunable; /* as a result: see olk_matmul_args */
} olk_matrix;

/* A value that lies in rows of its last dimension: see ops/shape/strided_rows.h. */
olk_matrix olk_matrix_of(const olk_value *value);
olk_matrix olk_matrix_rows(olk_matrix matrix, int64_t first, int64_t count);
olk_matrix olk_matrix_transposed(olk_matrix matrix);

/* c = a b + bias, or c += a b. The inner size is above zero. Does nothing if c has no data. */
void olk_multiply_matrices(const olk_call *call, olk_matrix c, olk_matrix a, olk_matrix b, const void *bias,
                           bool accumulate);

/* c = a b, or c += a b, for each of a batch. All three have the same leading dimensions, c is dense, and the
 * inner size is above zero. An operand is copied only if no one step leads from each matrix to the next. */
void olk_multiply_batch(olk_call *call, const olk_value *c, olk_value a, olk_value b, bool accumulate);

/* olk_matmul, for operands whose inner sizes have been checked. */
olk_value olk_batched_matmul_op(olk_call *call, olk_value a, olk_value b);

/* Sets a dense value to a bias that runs along one dimension, or to zero if the bias is absent. */
void olk_fill_with_bias(const olk_call *call, const olk_value *out, olk_value bias, int dim);

/* input [..., k] times weight [k, n], or its transpose, plus a bias [n] unless that is absent. The operands
 * have been checked and placed, and `placements` are the result's. */
typedef struct olk_matmul_op {
    olk_value input, weight, bias;
    olk_placements placements;
    bool transposed;
} olk_matmul_op;

/* The places in a product's node: of its inputs and saved values, and of its settings. */
enum {
    OLK_MATMUL_INPUT,
    OLK_MATMUL_WEIGHT,
    OLK_MATMUL_BIAS
};
enum {
    OLK_MATMUL_TRANSPOSED,
    OLK_MATMUL_SETTINGS
};

/* The functions after it need dense operands. */
void olk_matmul_op_make_dense(olk_call *call, olk_matmul_op *op);

/* Ends the call with the result, and puts the product on the tape. */
olk_tensor *olk_matmul_op_return(olk_call *call, const olk_matmul_op *op);

/* The parts of that: the result alone, the node, and its backward. */
olk_value olk_matmul_op_forward(olk_call *call, const olk_matmul_op *op);
olk_node olk_matmul_op_node(const olk_call *call, const olk_matmul_op *op);
olk_backward_function olk_matmul_op_backward;

/* Checks that input [..., in] suits weight [out, in]. */
bool olk_check_linear(const olk_call *call, const olk_value *input, const olk_value *weight);

#endif
