/* The arguments of the gather kernel and of its gradient, a scatter-add. The conventions at the top of
 * ops/kernels/kernels.h apply. */
#ifndef OLK_OPS_KERNELS_GATHER_KERNELS_H
#define OLK_OPS_KERNELS_GATHER_KERNELS_H

#include "runtime/device/device.h"

/* Maps an input of [outer, entries, inner] to a result of [outer, count, inner]. result[o, i, j] is input[o,
 * index - first_index, j], if the input has that entry. A shard of the input starts at `first_index`, and
 * lacks some entries. */
typedef struct olk_gather_indexing {
    const int32_t *indexes; /* with the result's shape, or [count] with `selects_slices` */
    int64_t outer, entries, count, inner, first_index;
    bool selects_slices; /* as in index_select: one index serves all of `outer` and `inner` */
} olk_gather_indexing;

/* Takes any dtype. The result is zero where the input lacks the entry. */
typedef struct olk_gather_args {
    olk_dtype dtype;
    void *out;
    const void *input;
    olk_gather_indexing indexing;
} olk_gather_args;

/* Adds each element of d_out to the element of d_input that it was gathered from. */
typedef struct olk_gather_backward_args {
    olk_dtype dtype;
    float *d_input;
    const void *d_out;
    olk_gather_indexing indexing;
} olk_gather_backward_args;

#define OLK_GATHER_KERNELS(X) X(gather) X(gather_backward)

#endif
