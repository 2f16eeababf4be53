/* What the plug-in's three tables share: an open GPU's streams and properties, the current device, and
 * errors. */
#ifndef OLK_RUNTIME_DEVICE_CUDA_CONTEXT_H
#define OLK_RUNTIME_DEVICE_CUDA_CONTEXT_H

#include <cuda_runtime_api.h>

#include "runtime/device/device.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The properties by which kernels are chosen and sized. They are queried once, when the GPU is opened. */
typedef struct olk_cuda_properties {
    int compute_major; /* 8 is Ampere, and 9 is Hopper */
    int multiprocessors;
    size_t shared_bytes_per_multiprocessor;
} olk_cuda_properties;

/* This is what an open GPU's `state` points to. */
typedef struct olk_cuda_state {
    cudaStream_t streams[2]; /* indexed by olk_stream */
    olk_cuda_properties gpu;
    struct olk_cuda_attention_state *attention;
} olk_cuda_state;

extern const olk_device_table olk_cuda_device_table;
extern const olk_paging_table olk_cuda_paging_table;
extern const struct olk_profiling_table olk_cuda_profiling_table;

static inline cudaStream_t olk_cuda_stream(const olk_device *device, olk_stream stream) {
    return ((const olk_cuda_state *)device->state)->streams[stream];
}

static inline const olk_cuda_properties *olk_cuda_gpu(const olk_device *device) {
    return &((const olk_cuda_state *)device->state)->gpu;
}

/* This equals olk_dtype_size, which the plug-in cannot call because it does not link the library. */
static inline int olk_cuda_element_bytes(olk_dtype dtype) {
    switch (dtype) {
    case OLK_I8:
    case OLK_U8:
        return 1;
    case OLK_BF16:
    case OLK_F16:
        return 2;
    case OLK_F32:
    case OLK_I32:
        return 4;
    default:
        return 8;
    }
}

/* Makes the device the thread's current one until the enclosing block ends, or returns OLK_FAILED. Any thread
 * may call the tables, and the program around the library may be using another GPU. */
#define OLK_CUDA_ENTER(device)                                                                               \
    OLK_CUDA_ENTER_TO_RELEASE(device);                                                                       \
    OLK_CUDA_TRY(entered)
/* Does the same in a function that returns nothing, and goes on even if that fails. */
#define OLK_CUDA_ENTER_TO_RELEASE(device)                                                                    \
    __attribute__((cleanup(olk_cuda_leave))) int callers_device = -1;                                        \
    __attribute__((unused)) const olk_result entered = olk_cuda_enter(device, &callers_device)
/* Sets `previous` if there is a device to go back to. */
olk_result olk_cuda_enter(olk_device *device, int *previous);
void olk_cuda_leave(const int *previous);

/* Returns OLK_DONE for cudaSuccess. Otherwise it fills the device's error, and clears the thread's last CUDA
 * error. */
olk_result olk_cuda_check(olk_device *device, olk_stage stage, const char *call, cudaError_t code);
#define OLK_CUDA_CALL(device, stage, function, ...)                                                          \
    olk_cuda_check(device, stage, #function, function(__VA_ARGS__))

/* Fills the device's error for a failure that is not the CUDA runtime's, and returns OLK_FAILED. cuBLASLt and
 * NCCL hide the runtime's code, so this asks the device whether a sticky error is behind theirs. */
olk_result olk_cuda_fail(olk_device *device, olk_status kind, olk_stage stage, int code, const char *format,
                         ...) __attribute__((format(printf, 5, 6)));

/* Adds a warning to the device's, unless it is a repeat or there is no room. */
void olk_cuda_warn(olk_device *device, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Returns zeroed host memory, or fills the device's error and returns NULL. */
void *olk_cuda_host_memory(olk_device *device, size_t bytes);

/* Returns from the function unless the result is OLK_DONE. */
#define OLK_CUDA_TRY(expression)                                                                             \
    do {                                                                                                     \
        olk_result tried = (expression);                                                                     \
        if (tried != OLK_DONE)                                                                               \
            return tried;                                                                                    \
    } while (0)

#ifdef __cplusplus
}
#endif

#endif
