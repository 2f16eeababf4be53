/* The host functions behind the cuda kernel table. Each expects its device to be the current one. */
#ifndef OLK_OPS_CUDA_LAUNCHERS_H
#define OLK_OPS_CUDA_LAUNCHERS_H

#include "ops/kernels/kernels.h"
#include "runtime/device/cuda/context.h"

#ifdef __cplusplus
extern "C" {
#endif

#define OLK_CUDA_KERNELS_WITH_SCRATCH(X)                                                                     \
    X(column_sum)                                                                                            \
    X(norm_backward) X(attention) X(attention_backward) X(cross_entropy) X(sum_squares) X(reduce)

#define OLK_CUDA_DECLARE(name)                                                                               \
    olk_result olk_cuda_##name(olk_device *device, const olk_##name##_args *args, void *scratch);
#define OLK_CUDA_DECLARE_SCRATCH(name)                                                                       \
    size_t olk_cuda_##name##_scratch(const olk_device *device, const olk_##name##_args *args);
OLK_KERNELS(OLK_CUDA_DECLARE)
OLK_CUDA_KERNELS_WITH_SCRATCH(OLK_CUDA_DECLARE_SCRATCH)

olk_inject_fault_function olk_cuda_inject_fault;

/* A device's `kernel_state`. */
typedef struct olk_cuda_kernel_state {
    struct olk_cuda_matmul_state *matmul;
} olk_cuda_kernel_state;

static inline olk_cuda_kernel_state *olk_cuda_kernels_of(const olk_device *device) {
    return (olk_cuda_kernel_state *)device->kernel_state;
}

/* These set up and free cuBLASLt's handle, its workspace and the cache of algorithms. */
olk_result olk_cuda_matmul_open(olk_device *device);
void olk_cuda_matmul_close(olk_device *device);

/* These set up and free the results of attention's self-tests, and cuDNN's execution plans. */
olk_result olk_cuda_attention_open(olk_device *device);
void olk_cuda_attention_close(olk_device *device);

/* A __global__ function, in the list of all that the plug-in can launch. */
typedef struct olk_cuda_function {
    const void *address;
    size_t shared_bytes; /* of dynamic shared memory */
    const struct olk_cuda_function *next;
} olk_cuda_function;

/* This is called while the plug-in is loaded. `function` must outlive the plug-in's use. */
void olk_cuda_list_function(olk_cuda_function *function);

#ifdef __cplusplus
}
#endif

#endif
