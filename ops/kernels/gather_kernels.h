/* The kernels that pick elements by index. What ops/kernels/kernels.h says of all kernels holds here. */
#ifndef OLK_OPS_KERNELS_GATHER_KERNELS_H
#define OLK_OPS_KERNELS_GATHER_KERNELS_H

#include "runtime/device/device.h"

/* Which elements of an input [outer, entries, inner] make a result [outer, count, inner]. Result [o, i, j] is
 * input [o, index - first_index, j], if the input has that entry. */
typedef struct olk_gather_indexing {
    const int32_t *indexes; /* shaped as the result, or [count] with `selects_slices` */
    int64_t outer, entries, count, inner, first_index;
    bool selects_slices;
} olk_gather_indexing;

/* Takes any dtype. Where there is no such entry the result is zero. */
typedef struct olk_gather_args {
    olk_dtype dtype;
    void *out;
    const void *input;
    olk_gather_indexing indexing;
} olk_gather_args;

/* Adds each element of d_out to the one of d_input that it was picked from. */
typedef struct olk_gather_backward_args {
    olk_dtype dtype;
    float *d_input;
    const void *d_out;
    olk_gather_indexing indexing;
} olk_gather_backward_args;

#define OLK_GATHER_KERNELS(X) X(gather) X(gather_backward)

#endif
