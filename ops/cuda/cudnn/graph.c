/* A thin layer over cuDNN's backend API, which builds descriptors and keeps the first error. See graph.h. */
#include "ops/cuda/cudnn/graph.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* This library has the entire backend API. libcudnn.so.9 only forwards to it, and ends the process if it
 * cannot. */
#ifndef OLK_CUDNN_LIBRARY
#define OLK_CUDNN_LIBRARY "libcudnn_graph.so.9"
#endif

const char *olk_cudnn_load(olk_cudnn *cudnn) {
    const char *named = getenv(OLK_CUDNN_VARIABLE);
    void *library = dlopen(named && *named ? named : OLK_CUDNN_LIBRARY, RTLD_NOW | RTLD_LOCAL);
    bool found = library != NULL;
#define FIND(name) found = found && (cudnn->name = dlsym(library, #name));
    OLK_CUDNN_FUNCTIONS(FIND)
    return found ? NULL : dlerror();
}

static bool succeeded(const olk_cudnn_graph *graph) {
    return graph->status == CUDNN_STATUS_SUCCESS;
}

static bool check(olk_cudnn_graph *graph, const char *call, cudnnStatus_t status) {
    graph->status = status;
    if (succeeded(graph))
        return true;
    char reason[140] = "";
    graph->cudnn->cudnnGetLastErrorString(reason, sizeof reason);
    snprintf(graph->failure, sizeof graph->failure, "%.32s: status %d%s%.*s", call, (int)status,
             *reason ? ", " : "", (int)strcspn(reason, "\n"), reason);
    return false;
}

#define CALL(graph, function, ...)                                                                           \
    (succeeded(graph) && check(graph, #function, (graph)->cudnn->function(__VA_ARGS__)))

static void set(olk_cudnn_graph *graph, cudnnBackendDescriptor_t descriptor, cudnnBackendAttributeName_t name,
                cudnnBackendAttributeType_t type, int64_t count, const void *values) {
    (void)CALL(graph, cudnnBackendSetAttribute, descriptor, name, type, count, values);
}

/* Leaves the attribute unset if `other` is NULL. */
static void refer(olk_cudnn_graph *graph, cudnnBackendDescriptor_t descriptor,
                  cudnnBackendAttributeName_t name, cudnnBackendDescriptor_t other) {
    if (other)
        set(graph, descriptor, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &other);
}

static cudnnBackendDescriptor_t create(olk_cudnn_graph *graph, cudnnBackendDescriptorType_t type) {
    cudnnBackendDescriptor_t descriptor;
    if (!CALL(graph, cudnnBackendCreateDescriptor, type, &descriptor))
        return NULL;
    graph->descriptors[graph->descriptor_count++] = descriptor;
    return descriptor;
}

static cudnnBackendDescriptor_t finish(olk_cudnn_graph *graph, cudnnBackendDescriptor_t descriptor) {
    return CALL(graph, cudnnBackendFinalize, descriptor) ? descriptor : NULL;
}

static void keep_descriptors(olk_cudnn_graph *graph, int count) {
    while (graph->descriptor_count > count)
        graph->cudnn->cudnnBackendDestroyDescriptor(graph->descriptors[--graph->descriptor_count]);
}

void olk_cudnn_graph_clear(olk_cudnn_graph *graph) {
    keep_descriptors(graph, 0);
    *graph = (olk_cudnn_graph){.cudnn = graph->cudnn};
}

olk_cudnn_format olk_cudnn_dense(cudnnDataType_t type, const int64_t size[4]) {
    return (olk_cudnn_format){type,
                              {size[0], size[1], size[2], size[3]},
                              {size[1] * size[2] * size[3], size[2] * size[3], size[3], 1},
                              NULL};
}

olk_cudnn_format olk_cudnn_transposed(olk_cudnn_format format) {
    const int64_t *size = format.size, *stride = format.stride;
    return (olk_cudnn_format){format.type,
                              {size[0], size[1], size[3], size[2]},
                              {stride[0], stride[1], stride[3], stride[2]},
                              format.offsets};
}

#define NO_SLOT (-1)

static olk_cudnn_tensor add_tensor(olk_cudnn_graph *graph, int slot, olk_cudnn_format format, bool by_value) {
    cudnnBackendDescriptor_t tensor = create(graph, CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    const int64_t id = graph->descriptor_count, alignment = 16;
    const bool is_virtual = slot == NO_SLOT;
    set(graph, tensor, CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &format.type);
    set(graph, tensor, CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, 4, format.size);
    set(graph, tensor, CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, 4, format.stride);
    set(graph, tensor, CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, 1, &id);
    set(graph, tensor, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, 1, &alignment);
    set(graph, tensor, CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, 1, &is_virtual);
    set(graph, tensor, CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, 1, &by_value);
    refer(graph, tensor, CUDNN_ATTR_TENSOR_RAGGED_OFFSET_DESC, format.offsets);
    if (!is_virtual) {
        graph->ids[graph->bound_count] = id;
        graph->slots[graph->bound_count++] = slot;
    }
    return (olk_cudnn_tensor){finish(graph, tensor), format};
}

olk_cudnn_tensor olk_cudnn_array(olk_cudnn_graph *graph, int slot, olk_cudnn_format format) {
    return add_tensor(graph, slot, format, /*by_value=*/false);
}

olk_cudnn_tensor olk_cudnn_scalar(olk_cudnn_graph *graph, int slot) {
    return add_tensor(graph, slot, olk_cudnn_dense(CUDNN_DATA_FLOAT, (int64_t[]){1, 1, 1, 1}),
                      /*by_value=*/true);
}

olk_cudnn_tensor olk_cudnn_virtual(olk_cudnn_graph *graph, olk_cudnn_format format) {
    return add_tensor(graph, NO_SLOT, format, /*by_value=*/false);
}

static olk_cudnn_tensor add_operation(olk_cudnn_graph *graph, cudnnBackendDescriptor_t operation,
                                      cudnnBackendAttributeName_t result_name, olk_cudnn_tensor result) {
    refer(graph, operation, result_name, result.descriptor);
    graph->operations[graph->operation_count++] = finish(graph, operation);
    return result;
}

static const cudnnDataType_t f32 = CUDNN_DATA_FLOAT;

olk_cudnn_tensor olk_cudnn_pointwise(olk_cudnn_graph *graph, olk_cudnn_pointwise_args args,
                                     olk_cudnn_tensor result) {
    cudnnBackendDescriptor_t maths = create(graph, CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
    set(graph, maths, CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, 1, &args.mode);
    set(graph, maths, CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, 1, &args.maths);
    if (args.mode == CUDNN_POINTWISE_GEN_INDEX)
        set(graph, maths, CUDNN_ATTR_POINTWISE_AXIS, CUDNN_TYPE_INT64, 1, &args.axis);
    cudnnBackendDescriptor_t operation = create(graph, CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
    refer(graph, operation, CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, finish(graph, maths));
    refer(graph, operation, CUDNN_ATTR_OPERATION_POINTWISE_XDESC, args.x.descriptor);
    refer(graph, operation, CUDNN_ATTR_OPERATION_POINTWISE_BDESC, args.b.descriptor);
    refer(graph, operation, CUDNN_ATTR_OPERATION_POINTWISE_TDESC, args.condition.descriptor);
    return add_operation(graph, operation, CUDNN_ATTR_OPERATION_POINTWISE_YDESC, result);
}

olk_cudnn_tensor olk_cudnn_matmul(olk_cudnn_graph *graph, olk_cudnn_matmul_args args,
                                  olk_cudnn_tensor result) {
    cudnnBackendDescriptor_t maths = create(graph, CUDNN_BACKEND_MATMUL_DESCRIPTOR);
    set(graph, maths, CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &f32);
    cudnnBackendDescriptor_t operation = create(graph, CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR);
    refer(graph, operation, CUDNN_ATTR_OPERATION_MATMUL_DESC, finish(graph, maths));
    refer(graph, operation, CUDNN_ATTR_OPERATION_MATMUL_ADESC, args.a.descriptor);
    refer(graph, operation, CUDNN_ATTR_OPERATION_MATMUL_BDESC, args.b.descriptor);
    refer(graph, operation, CUDNN_ATTR_OPERATION_MATMUL_GEMM_M_OVERRIDE_DESC, args.m.descriptor);
    refer(graph, operation, CUDNN_ATTR_OPERATION_MATMUL_GEMM_N_OVERRIDE_DESC, args.n.descriptor);
    refer(graph, operation, CUDNN_ATTR_OPERATION_MATMUL_GEMM_K_OVERRIDE_DESC, args.k.descriptor);
    return add_operation(graph, operation, CUDNN_ATTR_OPERATION_MATMUL_CDESC, result);
}

olk_cudnn_tensor olk_cudnn_reduce(olk_cudnn_graph *graph, cudnnReduceTensorOp_t reduction, olk_cudnn_tensor x,
                                  olk_cudnn_tensor result) {
    cudnnBackendDescriptor_t maths = create(graph, CUDNN_BACKEND_REDUCTION_DESCRIPTOR);
    set(graph, maths, CUDNN_ATTR_REDUCTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &f32);
    set(graph, maths, CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, 1, &reduction);
    cudnnBackendDescriptor_t operation = create(graph, CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR);
    refer(graph, operation, CUDNN_ATTR_OPERATION_REDUCTION_DESC, finish(graph, maths));
    refer(graph, operation, CUDNN_ATTR_OPERATION_REDUCTION_XDESC, x.descriptor);
    return add_operation(graph, operation, CUDNN_ATTR_OPERATION_REDUCTION_YDESC, result);
}

olk_cudnn_tensor olk_cudnn_reshape(olk_cudnn_graph *graph, olk_cudnn_tensor x, olk_cudnn_tensor result) {
    cudnnBackendDescriptor_t operation = create(graph, CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR);
    refer(graph, operation, CUDNN_ATTR_OPERATION_RESHAPE_XDESC, x.descriptor);
    return add_operation(graph, operation, CUDNN_ATTR_OPERATION_RESHAPE_YDESC, result);
}

int olk_cudnn_find_engines(olk_cudnn_graph *graph, cudnnHandle_t handle, cudnnBackendDescriptor_t gpu,
                           cudnnBackendDescriptor_t engines[OLK_CUDNN_MAX_ENGINES]) {
    cudnnBackendDescriptor_t operation_graph = create(graph, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
    set(graph, operation_graph, CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR,
        graph->operation_count, graph->operations);
    /* Deprecated, but still how NVIDIA's own front end names the GPU. */
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
    if (handle)
        set(graph, operation_graph, CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, 1, &handle);
#pragma GCC diagnostic pop

    const cudnnBackendHeurMode_t mode = CUDNN_HEUR_MODE_A;
    cudnnBackendDescriptor_t heuristics = create(graph, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    refer(graph, heuristics, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, finish(graph, operation_graph));
    refer(graph, heuristics, CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, gpu);
    set(graph, heuristics, CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, 1, &mode);
    finish(graph, heuristics);
    for (int i = 0; i < OLK_CUDNN_MAX_ENGINES; i++)
        engines[i] = create(graph, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    int64_t count = 0;
    if (!CALL(graph, cudnnBackendGetAttribute, heuristics, CUDNN_ATTR_ENGINEHEUR_RESULTS,
              CUDNN_TYPE_BACKEND_DESCRIPTOR, OLK_CUDNN_MAX_ENGINES, &count, engines))
        return 0;
    if (count == 0) {
        graph->status = CUDNN_STATUS_NOT_SUPPORTED;
        snprintf(graph->failure, sizeof graph->failure, "it has no engine for that on this GPU");
    }
    return count < OLK_CUDNN_MAX_ENGINES ? (int)count : OLK_CUDNN_MAX_ENGINES;
}

static bool plan_with(olk_cudnn_graph *graph, cudnnBackendDescriptor_t engine, int64_t workspace_bytes) {
    graph->status = CUDNN_STATUS_SUCCESS;
    graph->plan = create(graph, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    refer(graph, graph->plan, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, engine);
    finish(graph, graph->plan);
    int64_t count, wanted = 0;
    if (CALL(graph, cudnnBackendGetAttribute, graph->plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE,
             CUDNN_TYPE_INT64, 1, &count, &wanted) &&
        wanted > workspace_bytes) {
        graph->status = CUDNN_STATUS_NOT_SUPPORTED;
        snprintf(graph->failure, sizeof graph->failure,
                 "it wants %" PRId64 " bytes of workspace, and is allowed %" PRId64, wanted, workspace_bytes);
    }
    return succeeded(graph);
}

bool olk_cudnn_plan(olk_cudnn_graph *graph, cudnnHandle_t handle, int64_t workspace_bytes) {
    cudnnBackendDescriptor_t engines[OLK_CUDNN_MAX_ENGINES];
    int count = olk_cudnn_find_engines(graph, handle, NULL, engines), kept = graph->descriptor_count;
    for (int i = 0; i < count; i++) {
        if (plan_with(graph, engines[i], workspace_bytes))
            return true;
        keep_descriptors(graph, kept);
    }
    graph->plan = NULL;
    return false;
}

bool olk_cudnn_run(olk_cudnn_graph *graph, cudnnHandle_t handle, void *const addresses[], void *workspace) {
    void *bound[OLK_CUDNN_MAX_BOUND];
    for (int i = 0; i < graph->bound_count; i++)
        bound[i] = addresses[graph->slots[i]];
    int kept = graph->descriptor_count;
    graph->status = CUDNN_STATUS_SUCCESS;
    cudnnBackendDescriptor_t pack = create(graph, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    set(graph, pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, graph->bound_count, bound);
    set(graph, pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, graph->bound_count, graph->ids);
    set(graph, pack, CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, 1, &workspace);
    finish(graph, pack);
    bool enqueued = CALL(graph, cudnnBackendExecute, handle, graph->plan, pack);
    keep_descriptors(graph, kept);
    return enqueued;
}
