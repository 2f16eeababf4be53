/* Checks, measures and prints shapes. */
#ifndef OLK_RUNTIME_TENSOR_SHAPE_H
#define OLK_RUNTIME_TENSOR_SHAPE_H

#include "oarlock/tensor.h"
#include "runtime/core/arithmetic.h"
#include "runtime/core/call.h"

/* Fails unless a tensor of this dtype and shape can exist. No product of its sizes can then overflow. */
bool olk_check_shape(const olk_call *call, olk_dtype dtype, olk_shape shape);

int64_t olk_shape_count(olk_shape shape);
bool olk_shape_equal(olk_shape a, olk_shape b);

/* These view a shape as a matrix. Its columns are the last dimension, and its rows are the product of the
 * others. */
int64_t olk_shape_columns(olk_shape shape);
int64_t olk_shape_rows(olk_shape shape);

/* OLK_SHAPE_TEXT(shape) gives text such as "[2, 3]", which is valid until the end of the full expression. */
typedef struct olk_shape_text {
    char text[OLK_MAX_DIMS * 22 + 3];
} olk_shape_text;
olk_shape_text olk_shape_format(olk_shape shape);
#define OLK_SHAPE_TEXT(shape) (olk_shape_format(shape).text)

#endif
