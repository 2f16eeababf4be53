/* The kernel table of one instruction set. */
#include "ops/cpu/dispatch.h"
#include "ops/cpu/isa.h"
#include "ops/cpu/onednn.h"

#define KERNEL(name) .name = ISA(name),
#define SCRATCH(name) .name##_scratch = ISA(name##_scratch)

const olk_kernel_table ISA(kernels) = {.open = olk_cpu_kernels_open,
                                       .close = olk_onednn_close,
                                       .convolve = olk_onednn_convolve,
                                       .convolve_scratch = olk_onednn_convolve_scratch,
                                       SCRATCH(matmul),
                                       SCRATCH(batched_matmul),
                                       SCRATCH(pooling),
                                       SCRATCH(pooling_backward),
                                       SCRATCH(norm),
                                       SCRATCH(norm_backward),
                                       SCRATCH(rope),
                                       SCRATCH(reduce),
                                       SCRATCH(attention),
                                       SCRATCH(attention_backward),
                                       SCRATCH(cross_entropy),
                                       SCRATCH(sum_squares),
                                       OLK_KERNELS(KERNEL)};
