// cuDNN's backend API. Every graph has two engines, and the first wants more workspace than anyone has.
#include "tests/sim/cudnn.h"

#include <algorithm>
#include <cstring>

#include "tests/sim/limits.h"
#include "tests/sim/memory.h"
#include "tests/sim/settings.h"
#include "tests/sim/streams.h"

using namespace sim;

struct cudnnContext {
    int device;
    cudaStream_t stream = nullptr;
    Resource resource{};
};

namespace {

constexpr cudnnStatus_t success = CUDNN_STATUS_SUCCESS, invalid = CUDNN_STATUS_BAD_PARAM;
constexpr int64_t engine_workspaces[] = {int64_t(1) << 40, 4096};

// What a cudnnBackendDescriptor_t points to.
struct Owned {
    DescriptorRef descriptor;
    Resource resource{};
};

const DescriptorRef &descriptor_of(cudnnBackendDescriptor_t handle) {
    return static_cast<Owned *>(handle)->descriptor;
}

int64_t read_number(cudnnBackendAttributeType_t type, const void *values, int64_t index) {
    bool is_wide = type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_VOID_PTR || type == CUDNN_TYPE_HANDLE;
    size_t bytes = is_wide ? 8 : 4;
    if (type == CUDNN_TYPE_BOOLEAN)
        bytes = 1;
    int64_t number = 0;
    memcpy(&number, static_cast<const char *>(values) + index * bytes, bytes);
    return number;
}

int64_t workspace_of(const Descriptor &plan) {
    return plan.reference(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG)
        .number(CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE);
}

const Descriptor &graph_of(const Descriptor &plan) {
    return plan.reference(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG)
        .reference(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
}

template <class Pointer>
Pointer pointer_in(const Descriptor &descriptor, int name, size_t index = 0) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return reinterpret_cast<Pointer>(descriptor.numbers.at(name).at(index));
}

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
StreamRef stream_of(const Descriptor &plan) {
    return find_stream(pointer_in<cudnnHandle_t>(graph_of(plan), CUDNN_ATTR_OPERATIONGRAPH_HANDLE)->stream);
}

// Checks the address that a pack gives for a tensor, and notes it. A scalar is read now. How far a ragged
// tensor reaches is known only when it runs.
bool bind(const Tensor &tensor, const Descriptor &pack, Bindings &bindings) {
    Tensor &known = bindings.tensors.try_emplace(tensor.id, tensor).first->second;
    known.offset_factor = std::max(known.offset_factor, tensor.offset_factor);
    if (tensor.is_virtual)
        return true;
    const std::vector<int64_t> &ids = pack.numbers.at(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
    size_t place = std::find(ids.begin(), ids.end(), tensor.id) - ids.begin();
    if (place == ids.size())
        return SIM_REFUSE(false, "tensor %d has no address", int(tensor.id));
    void *address = pointer_in<void *>(pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, place);
    if (tensor.by_value) {
        bindings.scalars[tensor.id] = *static_cast<float *>(address);
        return true;
    }
    bindings.arrays[tensor.id] = address;
    if (uintptr_t(address) % 16 != 0)
        return SIM_REFUSE(false, "tensor %d is not aligned", int(tensor.id));
    return check_device_range(address, tensor.offsets ? 1 : tensor.bytes(), bindings.device, "a tensor");
}

bool bind_all(const std::vector<DescriptorRef> &operations, const Descriptor &pack, Bindings &bindings) {
    for (const DescriptorRef &operation : operations)
        for (const Tensor &tensor : tensors_of(*operation))
            if (!bind(tensor, pack, bindings) ||
                (tensor.offsets && !bind(Tensor(*tensor.offsets), pack, bindings)))
                return false;
    return true;
}

// On compute capabilities 8 and 12, a matmul cannot sum into a ragged f32 tensor.
bool suits_gpu(const Descriptor &graph) {
    for (const DescriptorRef &operation : graph.references.at(CUDNN_ATTR_OPERATIONGRAPH_OPS))
        for (const Tensor &tensor : tensors_of(*operation))
            if (operation->type == CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR && tensor.offsets &&
                tensor.type == CUDNN_DATA_FLOAT)
                return gpu().major != 8 && gpu().major != 12;
    return true;
}

cudnnStatus_t execute(const StreamRef &queue, const Descriptor &plan, const Descriptor &pack) {
    std::vector<DescriptorRef> operations = graph_of(plan).references.at(CUDNN_ATTR_OPERATIONGRAPH_OPS);
    Bindings bindings;
    bindings.device = queue->device;
    if (!bind_all(operations, pack, bindings))
        return invalid;
    void *workspace = pointer_in<void *>(pack, CUDNN_ATTR_VARIANT_PACK_WORKSPACE);
    size_t bytes = workspace_of(plan);
    if (!check_device_range(workspace, bytes, queue->device, "the workspace"))
        return invalid;
    enqueue_work(queue, OLK_SIM_KERNEL, [=] {
        fill_with_garbage(workspace, bytes);
        run_operations(operations, bindings);
    });
    return success;
}

} // namespace

size_t cudnnGetVersion() {
    if (goes_wrong("version"))
        return 90100;
    return goes_wrong("older") ? 91700 : 91900;
}

void cudnnGetLastErrorString(char *message, size_t) {
    *message = 0;
}

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle) {
    return gate(__func__, [&] {
        *handle = new cudnnContext{host_thread().device};
        return success;
    });
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
    return gate(__func__, [&] {
        delete handle;
        return success;
    });
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t streamId) {
    return gate(__func__, [&] {
        handle->stream = streamId;
        return success;
    });
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t descriptorType,
                                           cudnnBackendDescriptor_t *descriptor) {
    return gate(__func__, [&] {
        *descriptor = new Owned{std::make_shared<Descriptor>(Descriptor{descriptorType})};
        return success;
    });
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
    return gate(__func__, [&] {
        delete static_cast<Owned *>(descriptor);
        return success;
    });
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t attributeName,
                                       cudnnBackendAttributeType_t attributeType, int64_t elementCount,
                                       const void *arrayOfElements) {
    return gate(__func__, [&] {
        Descriptor &target = *descriptor_of(descriptor);
        if (target.finalized)
            return SIM_REFUSE(invalid, "the descriptor is finalized");
        for (int64_t i = 0; i < elementCount; i++) {
            if (attributeType != CUDNN_TYPE_BACKEND_DESCRIPTOR) {
                target.numbers[attributeName].push_back(read_number(attributeType, arrayOfElements, i));
                continue;
            }
            DescriptorRef part =
                descriptor_of(static_cast<const cudnnBackendDescriptor_t *>(arrayOfElements)[i]);
            if (!part->finalized)
                return SIM_REFUSE(invalid, "attribute %d is not finalized", attributeName);
            target.references[attributeName].push_back(part);
        }
        return success;
    });
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
    return gate(__func__, [&] {
        Descriptor &target = *descriptor_of(descriptor);
        if (target.type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR && has_busy_neighbour(stream_of(target)))
            return SIM_REFUSE(invalid, "a plan loads its kernels, which could wait behind a collective");
        target.finalized = true;
        return success;
    });
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t const descriptor,
                                       cudnnBackendAttributeName_t attributeName, cudnnBackendAttributeType_t,
                                       int64_t requestedElementCount, int64_t *elementCount,
                                       void *arrayOfElements) {
    return gate(__func__, [&] {
        const Descriptor &source = *descriptor_of(descriptor);
        if (source.finalized && attributeName == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE) {
            *elementCount = 1;
            *static_cast<int64_t *>(arrayOfElements) = workspace_of(source);
            return success;
        }
        if (!source.finalized || attributeName != CUDNN_ATTR_ENGINEHEUR_RESULTS)
            return SIM_REFUSE(invalid, "attribute %d is not there to be read", attributeName);
        bool has_none =
            goes_wrong("engines") || !suits_gpu(source.reference(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH));
        int64_t engines = goes_wrong("workspace") ? 1 : 2;
        if (has_none)
            engines = 0;
        *elementCount = std::min(engines, requestedElementCount);
        for (int64_t i = 0; i < *elementCount; i++) {
            Descriptor &engine = *descriptor_of(static_cast<cudnnBackendDescriptor_t *>(arrayOfElements)[i]);
            engine.references = source.references;
            engine.numbers[CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE] = {engine_workspaces[i]};
            engine.finalized = true;
        }
        return success;
    });
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t executionPlan,
                                  cudnnBackendDescriptor_t variantPack) {
    return gate(__func__, [&] {
        StreamRef queue = find_stream(handle->stream);
        if (!queue || sticky_error)
            return CUDNN_STATUS_EXECUTION_FAILED;
        if (handle->device != queue->device || host_thread().device != queue->device)
            return SIM_REFUSE(invalid, "the handle's device or the stream's is not current");
        const Descriptor &plan = *descriptor_of(executionPlan), &pack = *descriptor_of(variantPack);
        return plan.finalized && pack.finalized
                   ? execute(queue, plan, pack)
                   : SIM_REFUSE(invalid, "the plan or the pack is not finalized");
    });
}
