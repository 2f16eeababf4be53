/* Moves a value's elements from one placement to another, with no gradient.
 *
 *     sharded -> replicated    all-gather
 *     partial -> replicated    all-reduce
 *     partial -> sharded       reduce-scatter
 *     sharded -> sharded       all-gather, then slice
 *     replicated -> sharded    slice
 *     any -> partial           zeros in place of what other ranks contribute
 *
 * The last two need no communication. */
#ifndef OLK_OPS_SHARDING_MOVE_H
#define OLK_OPS_SHARDING_MOVE_H

#include "comm/channel.h"
#include "runtime/tensor/value.h"

/* Neither placement may be local, and no other mesh axis may shard the dimension that `to` shards. The result
 * is the value itself or a temporary of the call. Collective over the axis, unless the value is replicated or
 * `to` is partial. */
olk_value olk_move(olk_call *call, olk_value value, olk_axis axis, olk_axis_placement to);

/* Describes an all-reduce, reduce-scatter or all-gather between two dense values. */
olk_transfer olk_transfer_between(olk_transfer_kind kind, const olk_value *from, const olk_value *to);

/* Runs such a collective, and orders later work after it. `shape` is what the ranks must agree on. */
void olk_transfer_now(const olk_call *call, olk_axis axis, olk_transfer_kind kind, const olk_value *from,
                      const olk_value *to, olk_shape shape);

#endif
