/* Copies of a value's elements: between strides, between dtypes, and between the host and the device. None of
 * these records anything on the tape. */
#ifndef OLK_OPS_SHAPE_COPY_H
#define OLK_OPS_SHAPE_COPY_H

#include "runtime/tensor/value.h"

/* These compute to = from and to += from, for two values of one shape and any strides and dtypes. */
void olk_copy(const olk_call *call, const olk_value *to, const olk_value *from);
void olk_accumulate(const olk_call *call, const olk_value *to, const olk_value *from);

/* Returns a dense copy, which keeps the value's placements and gradient. */
olk_value olk_duplicate(olk_call *call, olk_value value, olk_dtype dtype);

/* Like Tensor.contiguous, these return the value itself if it is absent, or dense and of that dtype.
 * Otherwise they return a duplicate. */
olk_value olk_dense_as(olk_call *call, olk_value value, olk_dtype dtype);
olk_value olk_dense(olk_call *call, olk_value value);

/* Returns memory for the result of a kernel that is the last reader of `spent`. That is `spent` itself if
 * nothing else holds it, and otherwise a new dense value with its placements. */
olk_value olk_in_place_of(olk_call *call, const olk_value *spent);

/* Gives integer bounds to a new value whose elements are zero or come from `sources`, if all of those have
 * bounds. */
void olk_take_bounds(const olk_value *made, const olk_value *sources, int count);

/* Returns a new value with the elements at `data`. */
olk_value olk_value_from_host(olk_call *call, const void *data, olk_dtype dtype, olk_shape shape);

/* olk_filling_begin returns host memory in which to put a new value's elements. On cpu that is the value's
 * own memory, and it is NULL if there is nothing to fill, as on meta. Pass the result, even if NULL, to
 * olk_filling_end, which uploads the elements. */
void *olk_filling_begin(const olk_call *call, const olk_value *value);
void olk_filling_end(const olk_call *call, const olk_value *value, void *elements);

/* Waits for the elements and copies them to `data` as `dtype`. */
bool olk_value_to_host(const olk_call *call, olk_value value, void *data, olk_dtype dtype);

#endif
