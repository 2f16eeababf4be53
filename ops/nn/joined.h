/* Joined values lie side by side in memory, so that one kernel can serve them all. This is how separate Q, K
 * and V weights get a fused QKV matmul, and gate and up a fused one too.
 *
 * A bucket's parameters are joined, and so are the outputs of one matmul over them. Ops read such slices with
 * strides, and write their gradients side by side as well. An op that could serve several values at once asks
 * olk_join, and otherwise serves each alone. Nothing is ever copied in order to be joined. */
#ifndef OLK_OPS_NN_JOINED_H
#define OLK_OPS_NN_JOINED_H

#include "runtime/tensor/value.h"

/* Returns a slice of a new value, which from then on is held only through slices that do not overlap. Each
 * slice has its own storage record, which is a temporary of the call, so that it can be overwritten in place
 * while the others are in use. */
olk_value olk_joined_slice(olk_call *call, const olk_value *joined, int dim, int64_t first, int64_t count);

/* Sets `slices` to new values that lie side by side along `dim`, with the shapes and dtype of `like`. */
void olk_create_joined(olk_call *call, const olk_value *like, int count, int dim, olk_value *slices);

bool olk_is_joined_slice(const olk_value *value);

/* Records that an op has written a value's successor elsewhere, and will not need the value in the backward
 * pass. */
void olk_mark_spent(const olk_value *value);
/* Returns a value to save for the backward pass. It is a copy if saving the value itself would keep its spent
 * neighbours in memory. */
olk_value olk_apart_from_spent(olk_call *call, olk_value value);

/* Extends `value` over `next`, and returns true, if `next` starts where `value` ends along `dim` and together
 * they form strided rows from that dimension on. The result is a view that must not outlive either. Two
 * absent values also join. */
bool olk_join(olk_value *value, const olk_value *next, int dim);

/* Does the same along the first dimension, for copies of two parameters' gradient records that are in the
 * same state. A zeroed record is absent. The caller that adds to the joined copy must mark the originals as
 * written. */
bool olk_join_gradients(olk_gradient *gradient, const olk_gradient *next);

#endif
