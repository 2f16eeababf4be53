/* Rematerialization, or selective recomputation: backward computes a cheap output again, such as a norm's or
 * an activation function's, so that the tape need not keep it. An op offers this through its node's
 * `rematerialize`, and an op that would save such an output for backward takes up the offer. */
#ifndef OLK_OPS_AUTOGRAD_REMATERIALIZE_H
#define OLK_OPS_AUTOGRAD_REMATERIALIZE_H

#include "runtime/tensor/value.h"

/* Whether a node that has the value's gradient among its inputs can leave the value itself unsaved. */
bool olk_can_rematerialize(const olk_call *call, const olk_value *value);

/* That value, dense, which lasts until backward has passed its maker. The node that asks has already added
 * its own contribution to the gradient. */
olk_value olk_rematerialized(olk_call *call, const olk_gradient *of_value);

#endif
