/* The three products of a linear layer, which the output layer's loss also uses. */
#ifndef OLK_OPS_MATMUL_H
#define OLK_OPS_MATMUL_H

#include "runtime/value.h"

/* Two dimensions of a value's memory, with rows that are dense and `stride` apart. */
typedef struct olk_matrix {
    void *data;
    olk_dtype dtype;
    int64_t rows, columns, stride; /* as stored */
    bool transposed;
} olk_matrix;

/* A dense value, with its leading dimensions as the rows. */
olk_matrix olk_matrix_of(const olk_value *value);
olk_matrix olk_matrix_rows(olk_matrix matrix, int64_t first, int64_t count);
olk_matrix olk_matrix_transposed(olk_matrix matrix);

/* c = a b + bias, or c += a b. The inner size is above zero. Does nothing if c has no data. */
void olk_multiply(const olk_call *call, olk_matrix c, olk_matrix a, olk_matrix b, const void *bias,
                  bool accumulate);

/* Checks that input [..., in] suits weight [out, in]. */
bool olk_check_linear(const olk_call *call, const olk_value *input, const olk_value *weight);

#endif
