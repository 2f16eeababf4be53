/* A back end is three tables of functions: the device, the collectives and the kernels. The cuda back end is
 * a plug-in, so that the same installation also starts on a host without CUDA. */
#ifndef OLK_OPS_KERNELS_BACKEND_H
#define OLK_OPS_KERNELS_BACKEND_H

#include "comm/channel.h"
#include "ops/kernels/kernels.h"
#include "runtime/device/device.h"

typedef struct olk_backend {
    const olk_device_table *device;
    const olk_channel_table *channels;
    const olk_kernel_table *kernels;
    olk_inject_fault_function *inject_fault;
    /* Lists them with their versions, for ranks to compare. */
    void (*name_libraries)(char *text, size_t size);
} olk_backend;

/* Increase this with any change to the tables or to their arguments. */
#define OLK_PLUGIN_VERSION 9

/* The plug-in's one exported function. Returns NULL if it was built for another version. */
#define OLK_PLUGIN_ENTRY "olk_cuda_backend"
typedef const olk_backend *olk_plugin_entry(int version);

/* Returns the cpu kernels for the best instruction set that this processor has, or for the one that
 * OARLOCK_CPU_ISA names (baseline, avx2, avx512) if that is lower. Sets `isa` to its name, and `fast_bf16` to
 * whether its bf16 matmuls are faster than its f32 ones. */
const olk_kernel_table *olk_cpu_kernels(const char **isa, bool *fast_bf16);

#endif
