/* The arguments of the elementwise (map), reduction and softmax kernels behind oarlock/maths.h. The
 * conventions at the top of ops/kernels/kernels.h apply, and maths_scalar.h has the arithmetic. */
#ifndef OLK_OPS_KERNELS_MATHS_KERNELS_H
#define OLK_OPS_KERNELS_MATHS_KERNELS_H

#include "oarlock/base.h"

#define OLK_MAP_OPERANDS 3

typedef struct olk_map_operand {
    const void *data; /* NULL if the function has fewer operands */
    olk_dtype dtype;  /* f32 or bf16; a condition is any integer; comparisons and `where` take any dtype */
    int64_t stride[OLK_MAX_DIMS];
} olk_map_operand;

/* out = function(operands, first, second) for each element. `out` is dense, and is f32 or bf16, or u8 for a
 * comparison. If olk_map_is_exact holds, `out` is u8, or has the dtype that OLK_MAP_WHERE selects from. */
typedef struct olk_map_args {
    int function; /* an olk_map_function */
    olk_dtype dtype;
    void *out;
    olk_map_operand operands[OLK_MAP_OPERANDS];
    int dims; /* at least 1; contiguous dimensions are already merged */
    int64_t size[OLK_MAX_DIMS], count;
    float first, second;
} olk_map_args;

typedef enum olk_reduce_kind {
    OLK_REDUCE_SUM,
    OLK_REDUCE_MAX,
    OLK_REDUCE_MIN
} olk_reduce_kind;

/* Reduces input[outer, length, inner] to out[outer, inner]. A sum is divided by `divisor`. Its error does not
 * grow with the length, and its order depends only on the sizes. A maximum or minimum is the first NaN if
 * there is one. `out_dtype` is f32 or bf16, or i64 for argmax and argmin, which give the first such index. */
typedef struct olk_reduce_args {
    olk_reduce_kind kind;
    olk_dtype dtype, out_dtype;
    void *out;
    const void *input;
    int64_t outer, length, inner;
    double divisor;
} olk_reduce_args;

/* out = the softmax or log-softmax of each row of `input`. With `d_out` this is the backward pass: `input` is
 * the forward pass's result, and `out` gets the gradient of that pass's input. */
typedef struct olk_softmax_args {
    olk_dtype dtype;
    void *out;
    const void *input, *d_out;
    int64_t rows, columns;
    bool logarithm;
} olk_softmax_args;

#define OLK_MATHS_KERNELS(X) X(map) X(reduce) X(softmax)

#endif
