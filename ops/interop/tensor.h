/* What the functions that create a tensor from outside data have in common. */
#ifndef OLK_OPS_INTEROP_TENSOR_H
#define OLK_OPS_INTEROP_TENSOR_H

#include "runtime/tensor/elements.h"
#include "runtime/tensor/value.h"

bool olk_check_host_placement(const olk_call *call, olk_placement placement);

/* Ends the call with a value that no op computed. Such a value survives recovery. */
olk_tensor *olk_return_made(olk_call *call, olk_value value, olk_placement placement);

/* Checks an array in the caller's memory, whose shape is already known to be valid. Sets `strides` unless the
 * array is empty. */
bool olk_check_strided(const olk_call *call, const void *data, olk_element_type type, olk_shape shape,
                       const int64_t *steps, olk_strides *strides);

/* Returns a new value with the elements of such an array. */
olk_value olk_value_gathered(olk_call *call, const void *data, olk_element_type type, olk_shape shape,
                             const olk_strides *strides, olk_dtype dtype);

#endif
