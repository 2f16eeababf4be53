/* The paging table, built on the CUDA driver's virtual memory management. The driver's functions are fetched
 * through the runtime, so that the plug-in still loads on a host with no driver. */
#include <cuda.h>

#include "runtime/device/cuda/context.h"

#define DRIVER_FUNCTIONS(X)                                                                                  \
    X(cuDeviceGet)                                                                                           \
    X(cuDeviceGetAttribute)                                                                                  \
    X(cuMemGetAllocationGranularity)                                                                         \
    X(cuMemAddressReserve)                                                                                   \
    X(cuMemAddressFree) X(cuMemCreate) X(cuMemRelease) X(cuMemMap) X(cuMemUnmap) X(cuMemSetAccess)

#define DECLARE(name) __typeof__(name) *name; // NOLINT(bugprone-macro-parentheses)

/* Each call fills this in again, because exported memory can be unmapped after its device has closed. */
typedef struct driver {
    DRIVER_FUNCTIONS(DECLARE)
    CUmemAllocationProp properties;
    size_t page_bytes; /* 0 if the GPU cannot map pages */
} driver;

/* The driver and the runtime give their errors the same numbers. */
#define DRIVER_CALL(device, api, function, ...)                                                              \
    olk_cuda_check(device, OLK_STAGE_ALLOCATE, #function, (cudaError_t)(api).function(__VA_ARGS__))

static olk_result find_function(olk_device *device, const char *name, void **function) {
#if CUDART_VERSION >= 12050
    cudaError_t code = cudaGetDriverEntryPointByVersion(name, function, 12000, cudaEnableDefault, NULL);
#else
    cudaError_t code = cudaGetDriverEntryPoint(name, function, cudaEnableDefault, NULL);
#endif
    if (code == cudaSuccess && !*function)
        code = cudaErrorSymbolNotFound;
    return olk_cuda_check(device, OLK_STAGE_LOAD, name, code);
}

static olk_result open_driver(olk_device *device, driver *api) {
    *api = (driver){.properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                   .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device->index}}};
    /* Unlike the runtime's calls, the driver's do not bind a new thread to the GPU's context. */
    cudaSetDevice(device->index);
#define FIND(name) OLK_CUDA_TRY(find_function(device, #name, (void **)&api->name));
    DRIVER_FUNCTIONS(FIND)
    CUdevice gpu;
    int maps_pages;
    OLK_CUDA_TRY(DRIVER_CALL(device, *api, cuDeviceGet, &gpu, device->index));
    OLK_CUDA_TRY(DRIVER_CALL(device, *api, cuDeviceGetAttribute, &maps_pages,
                             CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, gpu));
    if (!maps_pages)
        return OLK_DONE;
    return DRIVER_CALL(device, *api, cuMemGetAllocationGranularity, &api->page_bytes, &api->properties,
                       CU_MEM_ALLOC_GRANULARITY_RECOMMENDED);
}

#define ENTER_DRIVER(device, api)                                                                            \
    OLK_CUDA_ENTER(device);                                                                                  \
    driver api;                                                                                              \
    OLK_CUDA_TRY(open_driver(device, &(api)))

static olk_result measure(olk_device *device, olk_paging *paging) {
    ENTER_DRIVER(device, api);
    size_t available, total;
    OLK_CUDA_TRY(OLK_CUDA_CALL(device, OLK_STAGE_QUERY, cudaMemGetInfo, &available, &total));
    *paging = (olk_paging){.page_bytes = (int64_t)api.page_bytes, .range_bytes = 2 * (int64_t)total};
    return OLK_DONE;
}

static olk_result reserve(olk_device *device, size_t bytes, void **start) {
    ENTER_DRIVER(device, api);
    CUdeviceptr address;
    OLK_CUDA_TRY(DRIVER_CALL(device, api, cuMemAddressReserve, &address, bytes, api.page_bytes, 0, 0));
    *start = (void *)address; // NOLINT(performance-no-int-to-ptr)
    return OLK_DONE;
}

static void unreserve(olk_device *device, void *start, size_t bytes) {
    OLK_CUDA_ENTER_TO_RELEASE(device);
    driver api;
    if (open_driver(device, &api) == OLK_DONE)
        api.cuMemAddressFree((CUdeviceptr)start, bytes);
}

/* Each page is a separate mapping, because part of a mapping cannot be unmapped. The mapping keeps the memory
 * alive, so the handle can be released at once. */
static olk_result map_page(olk_device *device, const driver *api, CUdeviceptr address) {
    CUmemGenericAllocationHandle page;
    OLK_CUDA_TRY(DRIVER_CALL(device, *api, cuMemCreate, &page, api->page_bytes, &api->properties, 0));
    olk_result result = DRIVER_CALL(device, *api, cuMemMap, address, api->page_bytes, 0, page, 0);
    api->cuMemRelease(page);
    return result;
}

static void unmap_pages(const driver *api, void *start, size_t bytes) {
    for (size_t done = 0; done < bytes; done += api->page_bytes)
        api->cuMemUnmap((CUdeviceptr)start + done, api->page_bytes);
}

static olk_result map(olk_device *device, void *start, size_t bytes) {
    ENTER_DRIVER(device, api);
    size_t done = 0;
    while (done < bytes && map_page(device, &api, (CUdeviceptr)start + done) == OLK_DONE)
        done += api.page_bytes;
    const CUmemAccessDesc access = {api.properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    if (done == bytes &&
        DRIVER_CALL(device, api, cuMemSetAccess, (CUdeviceptr)start, bytes, &access, 1) == OLK_DONE)
        return OLK_DONE;
    unmap_pages(&api, start, done);
    return OLK_FAILED;
}

/* Unlike cudaFree, cuMemUnmap does not promise to wait for work that uses the memory. */
static void unmap(olk_device *device, void *start, size_t bytes) {
    OLK_CUDA_ENTER_TO_RELEASE(device);
    driver api;
    cudaDeviceSynchronize();
    if (open_driver(device, &api) == OLK_DONE)
        unmap_pages(&api, start, bytes);
}

const olk_paging_table olk_cuda_paging_table = {
    .measure = measure, .reserve = reserve, .unreserve = unreserve, .map = map, .unmap = unmap};
