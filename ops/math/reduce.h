/* Reductions over a rank's local shard of a value, with no gradient and no communication. */
#ifndef OLK_OPS_MATH_REDUCE_H
#define OLK_OPS_MATH_REDUCE_H

#include "ops/kernels/maths_kernels.h"
#include "runtime/tensor/value.h"

typedef struct olk_reducing {
    olk_reduce_kind kind;
    unsigned dims;   /* a bit for each reduced dimension; for a max or min, none may be empty */
    olk_dtype dtype; /* of the result: i64 for argmax and argmin */
    double divisor;  /* of a sum */
} olk_reducing;

#define OLK_EVERY_DIM (~0U)

/* Sets `out`, which is dense and has as many elements as the dimensions that remain. */
void olk_reduce_into(const olk_call *call, const olk_value *out, const olk_value *input, olk_reducing how);

/* Adds a dense contribution to a gradient, summed over the dimensions along which the value was broadcast. */
void olk_gradient_add_summed(olk_call *call, olk_gradient *gradient, const olk_value *term);

#endif
