// The driver's virtual memory management, whose functions the runtime hands out.
#include <cuda.h>
#include <map>
#include <string_view>
#include <utility>

#include "tests/sim/gate.h"
#include "tests/sim/limits.h"
#include "tests/sim/memory.h"
#include "tests/sim/settings.h"
#include "tests/sim/streams.h"

using namespace sim;

namespace {

constexpr size_t granularity = 2 << 20;

// What cuMemCreate made. It is freed with the last of its handle and its mapping.
struct Physical {
    size_t bytes;
    int device;
    Resource resource{};

    ~Physical() {
        refund_device_bytes(bytes, device);
    }
};

struct Reservation {
    size_t bytes;
    Resource resource{};
};

struct Mapping {
    std::shared_ptr<Physical> memory;
    bool accessible = false;
};

auto &reservations = *new std::map<CUdeviceptr, Reservation>;
auto &handles = *new std::map<CUmemGenericAllocationHandle, std::shared_ptr<Physical>>;
auto &mappings = *new std::map<CUdeviceptr, Mapping>;

char *pointer(CUdeviceptr address) {
    return reinterpret_cast<char *>(address); // NOLINT(performance-no-int-to-ptr)
}

template <class Body>
CUresult driver_call(const char *call, Body body) {
    return gate(call, [&] { return sticky_error ? CUresult(sticky_error) : body(); });
}

#define REFUSE(...) SIM_REFUSE(CUDA_ERROR_INVALID_VALUE, __VA_ARGS__)

bool is_pages(CUdeviceptr address, size_t bytes) {
    return (bytes > 0 && address % granularity == 0 && bytes % granularity == 0) ||
           SIM_REFUSE(false, "%zu bytes at %#llx are not whole pages", bytes, address);
}

bool is_reserved(CUdeviceptr address, size_t bytes) {
    auto after = reservations.upper_bound(address);
    return after != reservations.begin() &&
           address + bytes <= std::prev(after)->first + std::prev(after)->second.bytes;
}

bool has_mapping_within(CUdeviceptr address, size_t bytes) {
    auto after = mappings.lower_bound(address + bytes);
    return after != mappings.begin() &&
           std::prev(after)->first + std::prev(after)->second.memory->bytes > address;
}

CUresult get_device(CUdevice *device, int ordinal) {
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult get_attribute(int *value, CUdevice_attribute attribute, CUdevice /* device */) {
    *value = !goes_wrong("paging");
    return attribute == CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED ? CUDA_SUCCESS
                                                                                : CUDA_ERROR_INVALID_VALUE;
}

CUresult get_granularity(size_t *bytes, const CUmemAllocationProp *, CUmemAllocationGranularity_flags) {
    *bytes = granularity;
    return goes_wrong("paging") ? CUDA_ERROR_NOT_SUPPORTED : CUDA_SUCCESS;
}

CUresult reserve(CUdeviceptr *address, size_t bytes, size_t, CUdeviceptr, unsigned long long) {
    return driver_call("cuMemAddressReserve", [&] {
        if (!is_pages(0, bytes))
            return CUDA_ERROR_INVALID_VALUE;
        *address = CUdeviceptr(reserve_device_addresses(bytes, granularity));
        reservations.emplace(*address, Reservation{bytes});
        return CUDA_SUCCESS;
    });
}

CUresult free_addresses(CUdeviceptr address, size_t bytes) {
    return driver_call("cuMemAddressFree", [&] {
        auto found = reservations.find(address);
        if (found == reservations.end() || found->second.bytes != bytes || has_mapping_within(address, bytes))
            return REFUSE("%zu bytes at %#llx are not an empty reservation", bytes, address);
        reservations.erase(found);
        free_device_addresses(pointer(address), bytes);
        return CUDA_SUCCESS;
    });
}

CUresult create(CUmemGenericAllocationHandle *handle, size_t bytes, const CUmemAllocationProp *properties,
                unsigned long long) {
    return driver_call("cuMemCreate", [&] {
        static CUmemGenericAllocationHandle created;
        counters.allocations++;
        if (!is_pages(0, bytes) || properties->type != CU_MEM_ALLOCATION_TYPE_PINNED ||
            properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE)
            return REFUSE("only whole pages of a device's pinned memory are simulated");
        if (!charge_device_bytes(bytes, properties->location.id))
            return CUDA_ERROR_OUT_OF_MEMORY;
        handles[ *handle = ++created].reset(new Physical{bytes, properties->location.id});
        return CUDA_SUCCESS;
    });
}

CUresult release(CUmemGenericAllocationHandle handle) {
    return driver_call("cuMemRelease",
                       [&] { return handles.erase(handle) ? CUDA_SUCCESS : REFUSE("no such handle"); });
}

CUresult map(CUdeviceptr address, size_t bytes, size_t offset, CUmemGenericAllocationHandle handle,
             unsigned long long) {
    return driver_call("cuMemMap", [&] {
        auto found = handles.find(handle);
        if (found == handles.end() || offset != 0 || bytes != found->second->bytes)
            return REFUSE("the whole of a live handle must be mapped");
        if (!is_pages(address, bytes) || !is_reserved(address, bytes) || has_mapping_within(address, bytes))
            return REFUSE("%zu bytes at %#llx are not reserved and unmapped", bytes, address);
        mappings[address] = {found->second};
        return CUDA_SUCCESS;
    });
}

CUresult set_access(CUdeviceptr address, size_t bytes, const CUmemAccessDesc *access, size_t count) {
    return driver_call("cuMemSetAccess", [&] {
        wait_for_device(); // as the driver may
        for (CUdeviceptr at = address; at < address + bytes;) {
            auto found = mappings.find(at);
            if (found == mappings.end())
                return REFUSE("%#llx does not start a mapping", at);
            const Physical &memory = *found->second.memory;
            if (count != 1 || access->location.id != memory.device ||
                access->flags != CU_MEM_ACCESS_FLAGS_PROT_READWRITE)
                return REFUSE("only full access by the memory's own device is simulated");
            if (!std::exchange(found->second.accessible, true))
                open_device_pages(pointer(at), memory.bytes, memory.device);
            at += memory.bytes;
        }
        return CUDA_SUCCESS;
    });
}

// This waits for nothing. Queued work that still uses the pages will fault.
CUresult unmap(CUdeviceptr address, size_t bytes) {
    return driver_call("cuMemUnmap", [&] {
        auto found = mappings.find(address);
        if (found == mappings.end() || found->second.memory->bytes != bytes)
            return REFUSE("%zu bytes at %#llx are not one whole mapping", bytes, address);
        if (found->second.accessible)
            close_device_pages(pointer(address), bytes);
        mappings.erase(found);
        return CUDA_SUCCESS;
    });
}

// Converting to the driver's own type checks each signature.
#define ENTRY(name, function)                                                                                \
    { #name, reinterpret_cast < void *>(static_cast <decltype(&(name))>(function)) }

cudaError_t find_entry(std::string_view symbol, void **function) {
    const std::pair<std::string_view, void *> entries[] = {
        ENTRY(cuDeviceGet, get_device),
        ENTRY(cuDeviceGetAttribute, get_attribute),
        ENTRY(cuMemGetAllocationGranularity, get_granularity),
        ENTRY(cuMemAddressReserve, reserve),
        ENTRY(cuMemAddressFree, free_addresses),
        ENTRY(cuMemCreate, create),
        ENTRY(cuMemRelease, release),
        ENTRY(cuMemMap, map),
        ENTRY(cuMemSetAccess, set_access),
        ENTRY(cuMemUnmap, unmap)};
    *function = nullptr;
    for (const auto &[name, address] : entries)
        if (name == symbol)
            *function = address;
    return cudaSuccess;
}

} // namespace

#if CUDART_VERSION >= 12050
cudaError_t cudaGetDriverEntryPointByVersion(const char *symbol, void **funcPtr, unsigned /* cudaVersion */,
                                             unsigned long long /* flags */,
                                             cudaDriverEntryPointQueryResult * /* driverStatus */) {
    return find_entry(symbol, funcPtr);
}
#else
cudaError_t cudaGetDriverEntryPoint(const char *symbol, void **funcPtr, unsigned long long /* flags */,
                                    cudaDriverEntryPointQueryResult * /* driverStatus */) {
    return find_entry(symbol, funcPtr);
}
#endif
