/* Everything that an op's source file needs. Each op does four things: it checks its arguments, places them
 * by the sharding rule, launches its kernels, and records its backward function on the autograd tape. */
#ifndef OLK_OPS_OP_H
#define OLK_OPS_OP_H

#include <inttypes.h>

#include "oarlock/ops.h"
#include "ops/autograd/gradient.h"
#include "ops/checks.h"
#include "ops/kernels/launch.h"
#include "ops/kernels/maths_scalar.h"
#include "ops/shape/copy.h"
#include "ops/sharding/redistribute.h"
#include "ops/sharding/rule.h"
#include "runtime/tensor/shape.h"

/* An absent value: what an op returns once it has failed, and what stands for an optional operand. */
#define OLK_NO_VALUE ((olk_value){0})

#endif
