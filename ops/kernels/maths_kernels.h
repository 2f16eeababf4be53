/* The kernels behind maths.h, on the terms that kernels.h sets out. maths_scalar.h has their scalar maths. */
#ifndef OLK_OPS_KERNELS_MATHS_KERNELS_H
#define OLK_OPS_KERNELS_MATHS_KERNELS_H

#include "oarlock/base.h"

#define OLK_MAP_OPERANDS 3

typedef struct olk_map_operand {
    const void *data; /* NULL if the function has fewer operands */
    olk_dtype dtype;  /* f32 or bf16; any integer for a condition; and any in a comparison or selection */
    int64_t stride[OLK_MAX_DIMS];
} olk_map_operand;

/* out = function(operands, first, second) for each element. `out` is dense. It is f32 or bf16, or u8 for a
 * comparison, unless olk_map_is_exact: then it is u8, or of the dtype that OLK_MAP_WHERE selects. */
typedef struct olk_map_args {
    int function; /* an olk_map_function */
    olk_dtype dtype;
    void *out;
    olk_map_operand operands[OLK_MAP_OPERANDS];
    int dims; /* at least 1; dimensions that can be merged have been */
    int64_t size[OLK_MAX_DIMS], count;
    float first, second;
} olk_map_args;

typedef enum olk_reduce_kind {
    OLK_REDUCE_SUM,
    OLK_REDUCE_MAX,
    OLK_REDUCE_MIN
} olk_reduce_kind;

/* out[outer, inner] from input[outer, length, inner]. A sum is divided by `divisor`, and its error does not
 * grow with the length. An extreme is the first NaN if there is one. `out_dtype` is f32 or bf16, or i64 for
 * the first index of an extreme. The order of a sum depends only on the sizes. */
typedef struct olk_reduce_args {
    olk_reduce_kind kind;
    olk_dtype dtype, out_dtype;
    void *out;
    const void *input;
    int64_t outer, length, inner;
    double divisor;
} olk_reduce_args;

/* out = the softmax of each row of `input`, or its logarithm. With `d_out`, `input` is that result instead,
 * and `out` the gradient of what it came from. */
typedef struct olk_softmax_args {
    olk_dtype dtype;
    void *out;
    const void *input, *d_out;
    int64_t rows, columns;
    bool logarithm;
} olk_softmax_args;

#define OLK_MATHS_KERNELS(X) X(map) X(reduce) X(softmax)

#endif
