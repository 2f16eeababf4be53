/* Runs one pass of attention through its cuDNN execution plan, with the work that must come before and
 * after. */
#ifndef OLK_OPS_CUDA_CUDNN_ATTENTION_RUN_H
#define OLK_OPS_CUDA_CUDNN_ATTENTION_RUN_H

#include "ops/cuda/cudnn/attention_shapes.h"

typedef struct olk_cudnn_attention_plan {
    olk_cudnn_attention shape;
    olk_cudnn_graph graph; /* empty for a shape that cuDNN does not support */
} olk_cudnn_attention_plan;

olk_result olk_cudnn_run_attention(olk_device *device, cudnnHandle_t handle, olk_cudnn_attention_plan *plan,
                                   const olk_attention_pass *pass, void *scratch);

/* Reports the graph's failure as the device's error, and returns OLK_FAILED. */
olk_result olk_cudnn_fail_in(olk_device *device, olk_stage stage, const olk_cudnn_attention_plan *plan);

#endif
