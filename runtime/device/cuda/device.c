/* The device table for CUDA's runtime API. An olk_device_event is a cudaEvent_t. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/device/cuda/context.h"

static olk_result count_devices(olk_device *device, int *count) {
    *count = 0;
    cudaError_t code = cudaGetDeviceCount(count);
    if (olk_cuda_check(device, OLK_STAGE_ENUMERATE, "cudaGetDeviceCount", code) == OLK_DONE)
        return OLK_DONE;
    *count = 0;
    if (code != cudaErrorInsufficientDriver)
        return code == cudaErrorNoDevice || code == cudaErrorStubLibrary ? OLK_DONE : OLK_FAILED;

    /* A missing driver and an old one have the same code. */
    int driver = 0;
    cudaDriverGetVersion(&driver);
    char *text = device->error.text;
    if (driver == 0) {
        snprintf(text, sizeof device->error.text, "cudaGetDeviceCount: no NVIDIA driver is installed");
        return OLK_DONE;
    }
    snprintf(text, sizeof device->error.text,
             "cudaGetDeviceCount: the NVIDIA driver supports CUDA %d.%d, and the plug-in was built with CUDA "
             "%d.%d; update the driver, or build with an older toolkit",
             driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10);
    return OLK_FAILED;
}

static olk_result describe_device(olk_device *device, int index, olk_device_info *info) {
    struct cudaDeviceProp properties;
    OLK_CUDA_TRY(OLK_CUDA_CALL(device, OLK_STAGE_QUERY, cudaGetDeviceProperties, &properties, index));
    *info = (olk_device_info){.fast_bf16 = properties.major >= 8,
                              .logits_chunk_bytes =
                                  olk_gpu_logits_chunk_bytes((int64_t)properties.totalGlobalMem)};
    snprintf(info->name, sizeof info->name, "%.*s", (int)sizeof info->name - 1, properties.name);
    memcpy(info->uuid, properties.uuid.bytes, sizeof info->uuid);
    OLK_CUDA_TRY(
        OLK_CUDA_CALL(device, OLK_STAGE_QUERY, cudaDeviceGetPCIBusId, info->pci, sizeof info->pci, index));
    for (char *digit = info->pci; *digit; digit++)
        *digit = (char)tolower((unsigned char)*digit);
    return OLK_DONE;
}

static olk_result read_properties(olk_device *device, olk_cuda_properties *gpu) {
    struct cudaDeviceProp properties;
    OLK_CUDA_TRY(OLK_CUDA_CALL(device, OLK_STAGE_QUERY, cudaGetDeviceProperties, &properties, device->index));
    *gpu = (olk_cuda_properties){.compute_major = properties.major,
                                 .multiprocessors = properties.multiProcessorCount,
                                 .shared_bytes_per_multiprocessor = properties.sharedMemPerMultiprocessor};
    return OLK_DONE;
}

static olk_result open_device(olk_device *device) {
    OLK_CUDA_ENTER(device);
    OLK_CUDA_TRY(OLK_CUDA_CALL(device, OLK_STAGE_INITIALISE, cudaSetDevice, device->index));
    olk_cuda_state *state = olk_cuda_host_memory(device, sizeof *state);
    if (!state)
        return OLK_FAILED;
    device->state = state;

    /* The communication stream has the higher priority, so that other ranks do not wait while a long kernel
     * here occupies the whole GPU. */
    int priorities[2];
    OLK_CUDA_TRY(OLK_CUDA_CALL(device, OLK_STAGE_INITIALISE, cudaDeviceGetStreamPriorityRange,
                               &priorities[OLK_STREAM_COMPUTE], &priorities[OLK_STREAM_COMM]));
    for (int i = 0; i < 2; i++)
        OLK_CUDA_TRY(OLK_CUDA_CALL(device, OLK_STAGE_INITIALISE, cudaStreamCreateWithPriority,
                                   &state->streams[i], cudaStreamNonBlocking, priorities[i]));
    return read_properties(device, &state->gpu);
}

static void close_device(olk_device *device) {
    olk_cuda_state *state = device->state;
    if (!state)
        return;
    OLK_CUDA_ENTER_TO_RELEASE(device);
    for (int i = 0; i < 2; i++)
        if (state->streams[i])
            cudaStreamDestroy(state->streams[i]);
    free(state);
    device->state = NULL;
}

static olk_result free_memory(olk_device *device, int64_t *bytes) {
    OLK_CUDA_ENTER(device);
    size_t available, total;
    OLK_CUDA_TRY(OLK_CUDA_CALL(device, OLK_STAGE_QUERY, cudaMemGetInfo, &available, &total));
    *bytes = (int64_t)available;
    return OLK_DONE;
}

static olk_result allocate(olk_device *device, size_t bytes, void **memory) {
    OLK_CUDA_ENTER(device);
    return OLK_CUDA_CALL(device, OLK_STAGE_ALLOCATE, cudaMalloc, memory, bytes);
}

static void release(olk_device *device, void *memory, size_t bytes) {
    (void)bytes;
    OLK_CUDA_ENTER_TO_RELEASE(device);
    cudaFree(memory);
}

static olk_result allocate_pinned(olk_device *device, size_t bytes, void **memory) {
    OLK_CUDA_ENTER(device);
    return OLK_CUDA_CALL(device, OLK_STAGE_ALLOCATE, cudaMallocHost, memory, bytes);
}

static void release_pinned(olk_device *device, void *memory) {
    OLK_CUDA_ENTER_TO_RELEASE(device);
    cudaFreeHost(memory);
}

static olk_result copy_in(olk_device *device, void *to, const void *from, size_t bytes) {
    OLK_CUDA_ENTER(device);
    return OLK_CUDA_CALL(device, OLK_STAGE_COPY_IN, cudaMemcpyAsync, to, from, bytes, cudaMemcpyHostToDevice,
                         olk_cuda_stream(device, OLK_STREAM_COMPUTE));
}

static olk_result copy_out(olk_device *device, void *to, const void *from, size_t bytes) {
    OLK_CUDA_ENTER(device);
    return OLK_CUDA_CALL(device, OLK_STAGE_COPY_OUT, cudaMemcpyAsync, to, from, bytes, cudaMemcpyDeviceToHost,
                         olk_cuda_stream(device, OLK_STREAM_COMPUTE));
}

static olk_result fill(olk_device *device, void *memory, int byte, size_t bytes) {
    OLK_CUDA_ENTER(device);
    return OLK_CUDA_CALL(device, OLK_STAGE_LAUNCH, cudaMemsetAsync, memory, byte, bytes,
                         olk_cuda_stream(device, OLK_STREAM_COMPUTE));
}

static olk_result event_create(olk_device *device, olk_device_event **event) {
    OLK_CUDA_ENTER(device);
    cudaEvent_t created;
    OLK_CUDA_TRY(OLK_CUDA_CALL(device, OLK_STAGE_ALLOCATE, cudaEventCreateWithFlags, &created,
                               cudaEventDisableTiming));
    *event = (olk_device_event *)created;
    return OLK_DONE;
}

static void event_destroy(olk_device *device, olk_device_event *event) {
    OLK_CUDA_ENTER_TO_RELEASE(device);
    cudaEventDestroy((cudaEvent_t)event);
}

static olk_result event_record(olk_device *device, olk_device_event *event, olk_stream stream) {
    OLK_CUDA_ENTER(device);
    return OLK_CUDA_CALL(device, OLK_STAGE_SYNCHRONISE, cudaEventRecord, (cudaEvent_t)event,
                         olk_cuda_stream(device, stream));
}

static olk_result event_record_foreign(olk_device *device, olk_device_event *event, void *stream) {
    OLK_CUDA_ENTER(device);
    return OLK_CUDA_CALL(device, OLK_STAGE_SYNCHRONISE, cudaEventRecord, (cudaEvent_t)event, stream);
}

static olk_result event_query(olk_device *device, olk_device_event *event) {
    OLK_CUDA_ENTER(device);
    cudaError_t code = cudaEventQuery((cudaEvent_t)event);
    if (code == cudaErrorNotReady)
        return OLK_PENDING;
    return olk_cuda_check(device, OLK_STAGE_SYNCHRONISE, "cudaEventQuery", code);
}

static olk_result stream_wait(olk_device *device, olk_stream stream, olk_device_event *event) {
    OLK_CUDA_ENTER(device);
    return OLK_CUDA_CALL(device, OLK_STAGE_SYNCHRONISE, cudaStreamWaitEvent, olk_cuda_stream(device, stream),
                         (cudaEvent_t)event, cudaEventWaitDefault);
}

static olk_result current_device(olk_device *device, int *index) {
    return OLK_CUDA_CALL(device, OLK_STAGE_QUERY, cudaGetDevice, index);
}

/* A program that links CUDA's runtime statically has a last error of its own, which only it can report. */
static olk_result run_foreign(olk_device *device, olk_foreign_work *work, void *context) {
    OLK_CUDA_ENTER(device);
    cudaGetLastError(); /* clears any earlier error, which is not this work's */
    cudaError_t reported = (cudaError_t)work(context, olk_cuda_stream(device, OLK_STREAM_COMPUTE));
    return olk_cuda_check(device, OLK_STAGE_LAUNCH, "the op's kernel",
                          reported != cudaSuccess ? reported : cudaGetLastError());
}

const olk_device_table olk_cuda_device_table = {
    .count = count_devices,
    .describe = describe_device,
    .open = open_device,
    .close = close_device,
    .free_memory = free_memory,
    .allocate = allocate,
    .release = release,
    .paging = &olk_cuda_paging_table,
    .allocate_pinned = allocate_pinned,
    .release_pinned = release_pinned,
    .copy_in = copy_in,
    .copy_out = copy_out,
    .fill = fill,
    .event_create = event_create,
    .event_destroy = event_destroy,
    .event_record = event_record,
    .event_record_foreign = event_record_foreign,
    .event_query = event_query,
    .stream_wait = stream_wait,
    .profiling = &olk_cuda_profiling_table,
    .current = current_device,
    .run_foreign = run_foreign,
};
