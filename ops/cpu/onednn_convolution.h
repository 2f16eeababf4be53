/* One pass of a convolution of one shape, as a list of oneDNN primitives: reorders into the memory formats
 * that oneDNN prefers, the convolution, and a reorder back. The reordered copies and the scratchpad all live
 * in the kernel's scratch. */
#ifndef OLK_OPS_CPU_ONEDNN_CONVOLUTION_H
#define OLK_OPS_CPU_ONEDNN_CONVOLUTION_H

#include <oneapi/dnnl/dnnl.h>

#include "ops/kernels/kernels.h"

typedef struct olk_onednn_step {
    dnnl_primitive_t primitive;
    int operand_count;
    dnnl_exec_arg_t operands[5];
    int64_t locations[5]; /* where each operand is: a caller's array, or an offset in scratch */
} olk_onednn_step;

typedef struct olk_onednn_convolution {
    olk_convolve_args shape; /* the cache key; its pointers are never dereferenced */
    size_t scratch_bytes;    /* 0 if oneDNN has nothing fast for this shape */
    int step_count;
    olk_onednn_step steps[4];
} olk_onednn_convolution;

/* After a failure or `destroy`, the struct is all zeros: it matches nothing, and may be destroyed again. */
dnnl_status_t olk_onednn_convolution_create(olk_onednn_convolution *cached, dnnl_engine_t engine,
                                            const olk_convolve_args *args);
void olk_onednn_convolution_destroy(olk_onednn_convolution *cached);

bool olk_onednn_convolution_matches(const olk_onednn_convolution *cached, const olk_convolve_args *args);
dnnl_status_t olk_onednn_convolution_run(const olk_onednn_convolution *cached, dnnl_stream_t stream,
                                         const olk_convolve_args *args, void *scratch);

#endif
