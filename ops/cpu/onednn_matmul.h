/* oneDNN's matmul primitive for one shape. This header hides what differs between oneDNN's versions 2 and
 * 3. */
#ifndef OLK_OPS_CPU_ONEDNN_MATMUL_H
#define OLK_OPS_CPU_ONEDNN_MATMUL_H

#include <oneapi/dnnl/dnnl.h>

#include "ops/kernels/kernels.h"

typedef struct olk_onednn_matmul_primitive {
    olk_matmul_args shape;      /* the cache key; its pointers are never dereferenced */
    dnnl_primitive_t primitive; /* NULL if oneDNN has nothing fast for this shape */
    size_t scratchpad_bytes;
    dnnl_exec_arg_t operands[5];
    int operand_count;
} olk_onednn_matmul_primitive;

/* After a failure or `destroy`, the struct is all zeros: it matches nothing, and may be destroyed again. */
dnnl_status_t olk_onednn_matmul_create(olk_onednn_matmul_primitive *cached, dnnl_engine_t engine,
                                       const olk_matmul_args *args);
void olk_onednn_matmul_destroy(olk_onednn_matmul_primitive *cached);

bool olk_onednn_matmul_matches(const olk_onednn_matmul_primitive *cached, const olk_matmul_args *args);
dnnl_status_t olk_onednn_matmul_run(const olk_onednn_matmul_primitive *cached, dnnl_stream_t stream,
                                    const olk_matmul_args *args, void *scratchpad);

#endif
