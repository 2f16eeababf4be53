// Loads kernels, checks each launch's configuration and arguments, and enqueues it.
#include "tests/sim/launch.h"

#include <algorithm>
#include <dlfcn.h>
#include <map>

#include "tests/sim/memory.h"
#include "tests/sim/streams.h"

namespace sim {
namespace {

struct Function : Compiled {
    size_t shared_limit; // of dynamic shared memory
};

std::map<const void *, std::function<cudaError_t(Compiled &)>> &describers() {
    static auto &all = *new std::map<const void *, std::function<cudaError_t(Compiled &)>>;
    return all;
}

cudaError_t describe(const void *kernel, Compiled &compiled) {
    auto describer = describers().find(kernel);
    return describer == describers().end() ? cudaSuccess : describer->second(compiled);
}

std::map<std::tuple<int, const Gpu *, const void *>, Function> loaded; // by device

// A kernel is loaded on the current device when it is first named, and that waits for all queued work.
template <class Body>
cudaError_t with_loaded(const void *kernel, Body body) {
    std::tuple key{host_thread().device, &gpu(), kernel};
    if (!loaded.count(key)) {
        Function function{};
        if (cudaError_t error = describe(kernel, function))
            return error;
        function.shared_limit = default_shared_bytes - function.static_shared_bytes;
        loaded.emplace(key, function);
        wait_for_device();
    }
    return body(loaded.at(key));
}

uint64_t volume(dim3 shape) {
    return uint64_t(shape.x) * shape.y * shape.z;
}

bool fits(dim3 shape, dim3 limit) {
    return shape.x && shape.y && shape.z && shape.x <= limit.x && shape.y <= limit.y && shape.z <= limit.z;
}

cudaError_t check_resources(const Launch &launch, const Function &function) {
    if (volume(launch.block) > function.max_threads)
        return SIM_REFUSE(cudaErrorInvalidValue, "the block is over this kernel's launch bound, %u threads",
                          function.max_threads);
    if (launch.shared_bytes > function.shared_limit)
        return SIM_REFUSE(cudaErrorInvalidValue,
                          "%zu bytes of shared memory are over this kernel's limit, %zu", launch.shared_bytes,
                          function.shared_limit);
    return cudaSuccess;
}

cudaError_t check_launch(const Launch &launch) {
    dim3 grid = launch.grid, block = launch.block;
    if (launch.device != host_thread().device)
        return SIM_REFUSE(cudaErrorInvalidResourceHandle, "the stream is on device %d, but %d is current",
                          launch.device, host_thread().device);
    if (!fits(grid, {INT32_MAX, 65535, 65535}) || !fits(block, {max_block_threads, max_block_threads, 64}) ||
        volume(block) > max_block_threads)
        return SIM_REFUSE(cudaErrorInvalidConfiguration, "cannot launch %u x %u x %u blocks of %u x %u x %u",
                          grid.x, grid.y, grid.z, block.x, block.y, block.z);
    if (cudaError_t error =
            with_loaded(launch.kernel, [&](Function &function) { return check_resources(launch, function); }))
        return error;
    for (const void *pointer : launch.pointers)
        if (pointer && !check_device_range(pointer, 0, launch.device, "an argument"))
            return cudaErrorInvalidValue;
    if (std::any_of(launch.words.begin(), launch.words.end(), is_pageable_address))
        return SIM_REFUSE(cudaErrorInvalidValue, "a struct argument holds a pointer to host memory");
    return cudaSuccess;
}

} // namespace

cudaError_t enqueue_launch(Launch launch, cudaStream_t stream, const std::function<GridRunner()> &prepare) {
    return stream_call("cudaLaunchKernel", stream, [&](const StreamRef &queue) {
        launch.device = queue->device;
        if (cudaError_t error = check_launch(launch)) {
            name_kernel(launch.kernel);
            return error;
        }
        counters.blocks += volume(launch.grid);
        enqueue_work(queue, OLK_SIM_KERNEL, [queued = std::move(launch), run = prepare()] { run(queued); });
        return cudaSuccess;
    });
}

void register_kernel(const void *kernel, std::function<cudaError_t(Compiled &)> describe) {
    describers()[kernel] = std::move(describe);
}

void name_kernel(const void *kernel) {
    Compiled compiled;
    Dl_info module;
    if (describe(kernel, compiled) == cudaSuccess && !compiled.name.empty())
        complain("that kernel is %s", compiled.name.c_str());
    else if (dladdr(kernel, &module))
        complain("for that kernel's name: addr2line -Cfe %s %#zx", module.dli_fname,
                 uintptr_t(kernel) - uintptr_t(module.dli_fbase));
}

} // namespace sim

using namespace sim;

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *attr, const void *func) {
    return runtime_call(__func__, [&] {
        return with_loaded(func, [&](Function &function) {
            *attr = {};
            attr->maxThreadsPerBlock = function.max_threads;
            attr->sharedSizeBytes = function.static_shared_bytes;
            attr->maxDynamicSharedSizeBytes = function.shared_limit;
            return cudaSuccess;
        });
    });
}

cudaError_t cudaFuncSetAttribute(const void *func, cudaFuncAttribute attr, int value) {
    return runtime_call(__func__, [&] {
        if (attr != cudaFuncAttributeMaxDynamicSharedMemorySize)
            return SIM_REFUSE(cudaErrorInvalidValue, "attribute %d is not simulated", attr);
        return with_loaded(func, [&](Function &function) {
            size_t total = value + function.static_shared_bytes;
            if (value < 0 || total > gpu().max_shared_bytes)
                return SIM_REFUSE(cudaErrorInvalidValue,
                                  "%zu bytes of shared memory are over the device's %zu", total,
                                  gpu().max_shared_bytes);
            function.shared_limit = value;
            return cudaSuccess;
        });
    });
}
