/* The cuda kernel table, and the plug-in's entry point. */
#include <cublasLt.h>
#include <nccl.h>
#include <stdio.h>
#include <stdlib.h>

#include "comm/nccl/channel.h"
#include "ops/cuda/launchers.h"
#include "ops/kernels/backend.h"

static const olk_cuda_function *functions;

void olk_cuda_list_function(olk_cuda_function *function) {
    function->next = functions;
    functions = function;
}

/* CUDA loads a function lazily, at its first launch. Loading can wait for the whole GPU, where a collective
 * may be waiting for a rank that has failed. Asking for a function's attributes loads it now instead. */
static olk_result load_function(olk_device *device, const olk_cuda_function *function) {
    struct cudaFuncAttributes attributes;
    OLK_CUDA_TRY(
        OLK_CUDA_CALL(device, OLK_STAGE_LOAD, cudaFuncGetAttributes, &attributes, function->address));
    if (function->shared_bytes == 0)
        return OLK_DONE;
    return OLK_CUDA_CALL(device, OLK_STAGE_LOAD, cudaFuncSetAttribute, function->address,
                         cudaFuncAttributeMaxDynamicSharedMemorySize, (int)function->shared_bytes);
}

static olk_result open_kernels(olk_device *device) {
    OLK_CUDA_ENTER(device);
    for (const olk_cuda_function *function = functions; function; function = function->next)
        OLK_CUDA_TRY(load_function(device, function));
    olk_cuda_kernel_state *state = olk_cuda_host_memory(device, sizeof *state);
    device->kernel_state = state;
    if (!state)
        return OLK_FAILED;
    OLK_CUDA_TRY(olk_cuda_matmul_open(device));
    return olk_cuda_attention_open(device);
}

static void close_kernels(olk_device *device) {
    if (!device->kernel_state)
        return;
    OLK_CUDA_ENTER_TO_RELEASE(device);
    olk_cuda_attention_close(device);
    olk_cuda_matmul_close(device);
    free(device->kernel_state);
    device->kernel_state = NULL;
}

#define DEFINE_ENTRY(name)                                                                                   \
    static olk_result enter_##name(olk_device *device, const olk_##name##_args *args, void *scratch) {       \
        OLK_CUDA_ENTER(device);                                                                              \
        return olk_cuda_##name(device, args, scratch);                                                       \
    }
OLK_KERNELS(DEFINE_ENTRY)

#define ENTRY(name) .name = enter_##name,
#define SCRATCH_ENTRY(name) .name##_scratch = olk_cuda_##name##_scratch,
static const olk_kernel_table kernel_table = {.open = open_kernels,
                                              .close = close_kernels,
                                              OLK_KERNELS(ENTRY)
                                                  OLK_CUDA_KERNELS_WITH_SCRATCH(SCRATCH_ENTRY)};

static void name_libraries(char *text, size_t size) {
    int driver = 0, nccl = 0;
    cudaDriverGetVersion(&driver);
    ncclGetVersion(&nccl);
    snprintf(text, size, "a driver for CUDA %d.%d, cuBLASLt %zu, NCCL %d.%d.%d", driver / 1000,
             driver % 1000 / 10, cublasLtGetVersion(), nccl / 10000, nccl / 100 % 100, nccl % 100);
}

OLK_API olk_plugin_entry olk_cuda_backend;

const olk_backend *olk_cuda_backend(int version) {
    static const olk_backend backend = {&olk_cuda_device_table, &olk_nccl_channel_table, &kernel_table,
                                        olk_cuda_inject_fault, name_libraries};
    return version == OLK_PLUGIN_VERSION ? &backend : NULL;
}
