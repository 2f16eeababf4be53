/* Broadcasting: shapes pair their dimensions from the last, and one that is missing or of size 1 is repeated.
 */
#ifndef OLK_OPS_MATH_BROADCAST_H
#define OLK_OPS_MATH_BROADCAST_H

#include "ops/kernels/maths_scalar.h"
#include "ops/sharding/rule.h"

/* Widens `shape` to that of its broadcast with `other`. Returns false if there is none. */
bool olk_broadcast_shapes(olk_shape *shape, const olk_shape *other);

/* A view of a value in a shape that it broadcasts to. */
olk_value olk_value_repeated(const olk_value *value, const olk_shape *shape);

/* Checks that the terms' whole shapes broadcast, and places them by the sharding rule, naming their
 * dimensions itself. One that is repeated must be whole. Returns the result's placements, and the shape of
 * this rank's part. */
olk_placements olk_place_broadcast(olk_call *call, const olk_term *terms, int count, olk_shape *shape);

/* A function of up to OLK_MAP_OPERANDS values, the rest being NULL, and of two constants. */
typedef struct olk_mapping {
    olk_map_function function;
    const olk_value *operands[OLK_MAP_OPERANDS];
    float first, second;
} olk_mapping;

/* A new replicated value, in a shape that the operands broadcast to, with no gradient. */
olk_value olk_map(olk_call *call, olk_dtype dtype, const olk_shape *shape, const olk_mapping *mapping);

#endif
