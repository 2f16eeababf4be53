/* Redistribution, as a differentiable op.
 *
 * The gradient of a replicated value is a partial sum: each rank has the terms from its own uses of it. That
 * of a partial sum is replicated, and that of a shard is a shard. No op's backward then needs to know of
 * placements, and that of a redistribution is the one between these duals. */
#ifndef OLK_OPS_SHARDING_REDISTRIBUTE_H
#define OLK_OPS_SHARDING_REDISTRIBUTE_H

#include "runtime/tensor/value.h"

/* How the gradient lies, of a value that lies so. */
olk_axis_placement olk_gradient_placement(olk_axis_placement along);

/* As olk_move, and recorded on the tape. */
olk_value olk_redistributed(olk_call *call, olk_value value, olk_axis axis, olk_axis_placement to);

/* The value, gathered along whichever axis cuts a dimension. */
olk_value olk_unshard_dim(olk_call *call, olk_value value, int dim);

/* The same elements as this rank's own, along each axis where they are a part of something. */
olk_value olk_as_local(olk_value value, bool partial_too);

#endif
