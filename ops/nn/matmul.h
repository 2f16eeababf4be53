/* The matmuls behind olk_matmul and the linear layers, which the loss and the convolution also use. */
#ifndef OLK_OPS_NN_MATMUL_H
#define OLK_OPS_NN_MATMUL_H

#include "runtime/tensor/tape.h"

/* A value's memory seen as a matrix, with dense rows that are `stride` elements apart (the leading dimension,
 * in BLAS's terms). */
typedef struct olk_matrix {
    void *data;
    olk_dtype dtype;
    int64_t rows, columns, stride; /* as stored */
    bool transposed;
    bool tunable; /* for an output matrix: see olk_matmul_args */
} olk_matrix;

/* The value must lie in strided rows of its last dimension: see ops/shape/strided_rows.h. */
olk_matrix olk_matrix_of(const olk_value *value);
olk_matrix olk_matrix_rows(olk_matrix matrix, int64_t first, int64_t count);
olk_matrix olk_matrix_transposed(olk_matrix matrix);

/* Computes c = a b + bias, or c += a b. The inner size must be above zero. Does nothing if c has no data. */
void olk_multiply_matrices(const olk_call *call, olk_matrix c, olk_matrix a, olk_matrix b, const void *bias,
                           bool accumulate);

/* Computes c = a b, or c += a b, for each matrix of a batch. All three have the same leading dimensions, c is
 * dense, and the inner size is above zero. An operand is copied only if it has no single batch stride. */
void olk_multiply_batch(olk_call *call, const olk_value *c, olk_value a, olk_value b, bool accumulate);

/* The batched form of olk_matmul, for operands whose inner sizes have been checked. */
olk_value olk_batched_matmul_op(olk_call *call, olk_value a, olk_value b);

/* Fills a dense value with a bias that runs along dimension `dim`, or with zeros if the bias is absent. */
void olk_fill_with_bias(const olk_call *call, const olk_value *out, olk_value bias, int dim);

/* One differentiable matmul: input [..., k] times weight [k, n] or its transpose, plus a bias [n] unless that
 * is absent. The operands have been checked and placed, and `placements` are the result's. */
typedef struct olk_matmul_op {
    olk_value input, weight, bias;
    olk_placements placements;
    bool transposed;
} olk_matmul_op;

/* The indexes of a matmul node's inputs and saved values, and then those of its settings. */
enum {
    OLK_MATMUL_INPUT,
    OLK_MATMUL_WEIGHT,
    OLK_MATMUL_BIAS
};
enum {
    OLK_MATMUL_TRANSPOSED,
    OLK_MATMUL_SETTINGS
};

/* Makes the operands dense, which the functions below require. */
void olk_matmul_op_make_dense(olk_call *call, olk_matmul_op *op);

/* Runs the matmul, records it on the tape, and ends the call with its result. */
olk_tensor *olk_matmul_op_return(olk_call *call, const olk_matmul_op *op);

/* The three steps of that function, for fused layers: the forward pass, the tape node, and the backward
 * pass. */
olk_value olk_matmul_op_forward(olk_call *call, const olk_matmul_op *op);
olk_node olk_matmul_op_node(const olk_call *call, const olk_matmul_op *op);
olk_backward_function olk_matmul_op_backward;

/* Checks that input [..., in] suits weight [out, in]. */
bool olk_check_linear(const olk_call *call, const olk_value *input, const olk_value *weight);

#endif
