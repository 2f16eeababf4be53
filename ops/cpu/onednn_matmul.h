/* One shape's matmul primitive. All that differs between oneDNN's versions 2 and 3 is behind this header. */
#ifndef OLK_OPS_CPU_ONEDNN_MATMUL_H
#define OLK_OPS_CPU_ONEDNN_MATMUL_H

#include <oneapi/dnnl/dnnl.h>

#include "ops/kernels/kernels.h"

typedef struct olk_onednn_plan {
    olk_matmul_args shape;      /* its pointers are never followed */
    dnnl_primitive_t primitive; /* NULL if oneDNN has nothing fast for this shape */
    size_t scratchpad_bytes;
    dnnl_exec_arg_t operands[5];
    int operand_count;
} olk_onednn_plan;

/* After a failure or `destroy`, a plan is all zeros: it fits nothing, and may be destroyed again. */
dnnl_status_t olk_onednn_plan_create(olk_onednn_plan *plan, dnnl_engine_t engine,
                                     const olk_matmul_args *args);
void olk_onednn_plan_destroy(olk_onednn_plan *plan);

bool olk_onednn_plan_fits(const olk_onednn_plan *plan, const olk_matmul_args *args);
dnnl_status_t olk_onednn_plan_run(const olk_onednn_plan *plan, dnnl_stream_t stream,
                                  const olk_matmul_args *args, void *scratchpad);

#endif
