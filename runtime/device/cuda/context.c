/* Switches the current GPU around each call, and turns CUDA's error codes into device errors. */
#include "runtime/device/cuda/context.h"

#include <dlfcn.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A thread that never chose a GPU reports GPU 0. Switching back to that would create a context there, and
 * every rank on the host would take hundreds of megabytes from one GPU. Only the driver can tell whether GPU
 * 0 is really in use. */
static bool first_gpu_is_unused(void) {
    /* The runtime has loaded the driver by now or never will, and a failed search is slow, so it is
     * remembered. */
    static atomic_bool has_no_driver;
    void *driver = has_no_driver ? NULL : dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    if (!driver) {
        has_no_driver = true;
        return false;
    }
    int (*get_device)(int *, int) = dlsym(driver, "cuDeviceGet");
    int (*get_state)(int, unsigned *, int *) = dlsym(driver, "cuDevicePrimaryCtxGetState");
    int handle, active;
    unsigned flags;
    bool unused = get_device(&handle, 0) == 0 && get_state(handle, &flags, &active) == 0 && !active;
    dlclose(driver);
    return unused;
}

olk_result olk_cuda_enter(olk_device *device, int *previous) {
    int current;
    if (cudaGetDevice(&current) != cudaSuccess)
        current = -1;
    if (current == device->index)
        return OLK_DONE;
    OLK_CUDA_TRY(OLK_CUDA_CALL(device, OLK_STAGE_INITIALISE, cudaSetDevice, device->index));
    if (current != 0 || device->always_restores || !first_gpu_is_unused())
        *previous = current;
    return OLK_DONE;
}

void olk_cuda_leave(const int *previous) {
    if (*previous >= 0)
        cudaSetDevice(*previous);
}

static bool is_sticky(cudaError_t code) {
    switch ((int)code) {
    case cudaErrorECCUncorrectable:
    case 226: /* cudaErrorContained, which early CUDA 12 headers lack */
    case cudaErrorIllegalAddress:
    case cudaErrorLaunchTimeout:
    case cudaErrorAssert:
    case cudaErrorHardwareStackError:
    case cudaErrorIllegalInstruction:
    case cudaErrorMisalignedAddress:
    case cudaErrorInvalidAddressSpace:
    case cudaErrorInvalidPc:
    case cudaErrorLaunchFailure:
    case 721: /* cudaErrorTensorMemoryLeak, likewise */
    case cudaErrorMpsClientTerminated:
    case cudaErrorExternalDevice:
        return true;
    default:
        return false;
    }
}

/* NVIDIA does not say whether these two errors are sticky, so the device is asked again. */
static bool repeats(const olk_device *device, cudaError_t code) {
    if (!device->state || (code != cudaErrorNvlinkUncorrectable && code != cudaErrorUnknown))
        return false;
    bool again = cudaStreamQuery(olk_cuda_stream(device, OLK_STREAM_COMPUTE)) == code;
    cudaGetLastError();
    return again;
}

/* Returns advice for a GPU that cannot run the plug-in's code, and NULL for any other error. */
static const char *advice_on_code(cudaError_t code) {
    switch (code) {
    case cudaErrorNoKernelImageForDevice:
        return "; build with this GPU in CMAKE_CUDA_ARCHITECTURES";
    case cudaErrorJitCompilerNotFound:
    case cudaErrorUnsupportedPtxVersion:
        return "; update the driver, or build with this GPU in CMAKE_CUDA_ARCHITECTURES";
    default:
        return NULL;
    }
}

olk_result olk_cuda_check(olk_device *device, olk_stage stage, const char *call, cudaError_t code) {
    if (code == cudaSuccess)
        return OLK_DONE;
    cudaGetLastError();
    const char *advice = advice_on_code(code);
    olk_status kind = OLK_ERROR_BACKEND;
    if (code == cudaErrorMemoryAllocation)
        kind = OLK_ERROR_OUT_OF_MEMORY;
    else if (advice)
        kind = OLK_ERROR_UNSUPPORTED;
    olk_device_error *error = &device->error;
    *error = (olk_device_error){
        .kind = kind, .stage = stage, .code = (int)code, .sticky = is_sticky(code) || repeats(device, code)};
    snprintf(error->text, sizeof error->text, "%.160s: %s%s", call, cudaGetErrorString(code),
             advice ? advice : "");
    return OLK_FAILED;
}

olk_result olk_cuda_fail(olk_device *device, olk_status kind, olk_stage stage, int code, const char *format,
                         ...) {
    char text[sizeof device->error.text];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);

    if (device->state) {
        cudaError_t health = cudaStreamQuery(olk_cuda_stream(device, OLK_STREAM_COMPUTE));
        if (is_sticky(health) || repeats(device, health))
            return olk_cuda_check(device, stage, text, health);
        cudaGetLastError();
    }
    device->error = (olk_device_error){.kind = kind, .stage = stage, .code = code};
    snprintf(device->error.text, sizeof device->error.text, "%s", text);
    return OLK_FAILED;
}

void olk_cuda_warn(olk_device *device, const char *format, ...) {
    if (device->warning_count == OLK_MAX_DEVICE_WARNINGS)
        return;
    char *text = device->warnings[device->warning_count];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof device->warnings[0], format, arguments);
    va_end(arguments);
    for (int i = 0; i < device->warning_count; i++)
        if (strcmp(device->warnings[i], text) == 0)
            return;
    device->warning_count++;
}

void *olk_cuda_host_memory(olk_device *device, size_t bytes) {
    void *memory = calloc(1, bytes);
    if (!memory)
        olk_cuda_fail(device, OLK_ERROR_OUT_OF_MEMORY, OLK_STAGE_ALLOCATE, 0,
                      "calloc: no host memory for %zu bytes", bytes);
    return memory;
}
