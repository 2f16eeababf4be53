/* Redistribution as a differentiable op, like DTensor's redistribute.
 *
 * The gradient of a replicated value is a partial sum, because each rank has only the contributions of its
 * own uses. The gradient of a partial sum is replicated, and the gradient of a shard is a shard. No other
 * op's backward pass then needs to know about placements, and the backward pass of a redistribution is the
 * redistribution between those gradient placements. An all-gather thus gets a reduce-scatter as its gradient,
 * as in Megatron's sequence parallelism. */
#ifndef OLK_OPS_SHARDING_REDISTRIBUTE_H
#define OLK_OPS_SHARDING_REDISTRIBUTE_H

#include "runtime/tensor/value.h"

/* Returns the placement of the gradient of a value with this placement. */
olk_axis_placement olk_gradient_placement(olk_axis_placement along);

/* Does what olk_move does, and records it on the tape. */
olk_value olk_redistributed(olk_call *call, olk_value value, olk_axis axis, olk_axis_placement to);

/* Returns the value, all-gathered along the mesh axis that shards `dim`, if there is one. */
olk_value olk_unshard_dim(olk_call *call, olk_value value, int dim);

/* Returns the same elements as a local value, along each mesh axis where they are a shard or, with
 * `partial_too`, a partial sum. */
olk_value olk_as_local(olk_value value, bool partial_too);

#endif
