/* Differentiable elementwise ops, each of which is one launch of the map kernel. */
#ifndef OLK_OPS_MATH_ELEMENTWISE_H
#define OLK_OPS_MATH_ELEMENTWISE_H

#include "ops/math/broadcast.h"

typedef struct olk_elementwise {
    olk_map_function function;
    olk_dtype dtype; /* of the result */
    int count;
    olk_term terms[OLK_MAP_OPERANDS]; /* their dtypes have been checked; `dims` is not needed */
    float first, second;
} olk_elementwise;

/* Broadcasts and places the operands, applies the function, and records the op on the tape. */
olk_value olk_apply(olk_call *call, const olk_elementwise *op);

/* Reads a condition: an operand of any integer dtype, which is true where it is not 0. */
olk_value olk_condition(const olk_call *call, olk_tensor *tensor, const char *name);

#endif
