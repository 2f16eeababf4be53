/* Broadcasting, as in NumPy and PyTorch: two shapes pair their dimensions from the last, and a dimension that
 * is missing or has size 1 is repeated. */
#ifndef OLK_OPS_MATH_BROADCAST_H
#define OLK_OPS_MATH_BROADCAST_H

#include "ops/kernels/maths_scalar.h"
#include "ops/sharding/rule.h"

/* Sets `shape` to its broadcast with `other`. Returns false if the two do not broadcast. */
bool olk_broadcast_shapes(olk_shape *shape, const olk_shape *other);

/* Returns a view of a value in a shape that it broadcasts to, as Tensor.expand does. */
olk_value olk_value_repeated(const olk_value *value, const olk_shape *shape);

/* Checks that the operands' global shapes broadcast, names their dimensions, and places them by the sharding
 * rule. A broadcast dimension cannot be sharded. Returns the result's placements, and sets `shape` to that of
 * this rank's shard. */
olk_placements olk_place_broadcast(olk_call *call, const olk_term *terms, int count, olk_shape *shape);

/* An elementwise function of two constants and up to OLK_MAP_OPERANDS values. Unused operands are NULL. */
typedef struct olk_map_expression {
    olk_map_function function;
    const olk_value *operands[OLK_MAP_OPERANDS];
    float first, second;
} olk_map_expression;

/* Applies the function. The result is a new replicated value with no gradient, in a shape that the operands
 * broadcast to. */
olk_value olk_map(olk_call *call, olk_dtype dtype, const olk_shape *shape,
                  const olk_map_expression *expression);

#endif
