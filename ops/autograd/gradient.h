/* How an op's backward function adds to its inputs' gradients. An input that needs no gradient has NULL, for
 * which these functions do nothing. */
#ifndef OLK_OPS_AUTOGRAD_GRADIENT_H
#define OLK_OPS_AUTOGRAD_GRADIENT_H

#include "runtime/tensor/value.h"

/* Adds a value with the gradient's shape, and any strides and float dtype. The first contribution is
 * shared, not copied. */
void olk_gradient_add(olk_call *call, olk_gradient *gradient, olk_value contribution);

/* Memory in which a kernel can put its contribution: the gradient's own where possible, to save a pass over
 * memory. */
typedef struct olk_gradient_target {
    olk_value value; /* dense; absent for a NULL gradient */
    bool accumulate; /* add to it; else overwrite it */
    olk_gradient *gradient;
    bool temporary;
} olk_gradient_target;

/* For a kernel that writes `dtype`. One that can only add uses olk_gradient_open_sum. */
olk_gradient_target olk_gradient_open(olk_call *call, olk_gradient *gradient, olk_dtype dtype);
olk_gradient_target olk_gradient_open_sum(olk_call *call, olk_gradient *gradient, olk_dtype dtype);
void olk_gradient_close(olk_call *call, const olk_gradient_target *target);

/* The sum so far, dense; zeros if nothing was added. */
olk_value olk_gradient_value(olk_call *call, const olk_gradient *gradient);

/* The gradient's own dtype; f32 for NULL. */
olk_dtype olk_gradient_dtype(const olk_gradient *gradient);

/* Adds the sum of a dense value over its leading dimensions, as for a bias. */
void olk_gradient_add_rows(olk_call *call, olk_gradient *gradient, const olk_value *rows);

#endif
