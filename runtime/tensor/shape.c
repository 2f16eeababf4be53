/* Validates shapes, and does their arithmetic. */
#include "runtime/tensor/shape.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "runtime/memory/pool.h"

bool olk_check_shape(const olk_call *call, olk_dtype dtype, olk_shape shape) {
    int64_t bytes = (int64_t)olk_dtype_size(dtype);
    if (bytes == 0)
        return olk_fail(call, OLK_ERROR_DTYPE, "%d is not a dtype", (int)dtype);
    if (shape.dims < 0 || shape.dims > OLK_MAX_DIMS)
        return olk_fail(call, OLK_ERROR_SHAPE, "a shape has 0 to %d dimensions, not %d", OLK_MAX_DIMS,
                        shape.dims);
    for (int i = 0; i < shape.dims; i++) {
        if (shape.size[i] < 0)
            return olk_fail(call, OLK_ERROR_SHAPE, "shape %s has a negative size", OLK_SHAPE_TEXT(shape));
        if (shape.size[i] > 0 &&
            (__builtin_mul_overflow(bytes, shape.size[i], &bytes) || bytes > OLK_MAX_BYTES))
            return olk_fail(call, OLK_ERROR_OVERFLOW, "%s %s is beyond the limit of 2^56 bytes",
                            olk_dtype_name(dtype), OLK_SHAPE_TEXT(shape));
    }
    return olk_ok(call);
}

int64_t olk_shape_count(olk_shape shape) {
    int64_t count = 1;
    for (int i = 0; i < shape.dims; i++)
        count *= shape.size[i];
    return count;
}

bool olk_shape_equal(olk_shape a, olk_shape b) {
    return a.dims == b.dims && memcmp(a.size, b.size, (size_t)a.dims * sizeof *a.size) == 0;
}

int64_t olk_shape_columns(olk_shape shape) {
    return shape.dims > 0 ? shape.size[shape.dims - 1] : 1;
}

int64_t olk_shape_rows(olk_shape shape) {
    int64_t rows = 1;
    for (int i = 0; i < shape.dims - 1; i++)
        rows *= shape.size[i];
    return rows;
}

olk_shape_text olk_shape_format(olk_shape shape) {
    olk_shape_text out = {"["};
    size_t length = 1;
    for (int i = 0; i < shape.dims && i < OLK_MAX_DIMS; i++)
        length += (size_t)snprintf(out.text + length, sizeof out.text - length, "%s%" PRId64, i ? ", " : "",
                                   shape.size[i]);
    out.text[length] = ']';
    return out;
}
