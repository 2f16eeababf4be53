/* cuDNN's backend API: loading the library, describing an operation graph, and building and running its
 * execution plan. Nothing here calls CUDA, so that a test can have the real library validate a graph on a
 * host with no GPU. */
#ifndef OLK_OPS_CUDA_CUDNN_GRAPH_H
#define OLK_OPS_CUDA_CUDNN_GRAPH_H

#include <cudnn_graph.h>
#include <stdbool.h>

// clang-format off
#define OLK_CUDNN_FUNCTIONS(X) \
    X(cudnnGetVersion) \
    X(cudnnGetLastErrorString) \
    X(cudnnCreate) \
    X(cudnnDestroy) \
    X(cudnnSetStream) \
    X(cudnnBackendCreateDescriptor) \
    X(cudnnBackendDestroyDescriptor) \
    X(cudnnBackendSetAttribute) \
    X(cudnnBackendGetAttribute) \
    X(cudnnBackendFinalize) \
    X(cudnnBackendExecute)
// clang-format on

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define OLK_CUDNN_MEMBER(name) __typeof__(name) *name;
typedef struct olk_cudnn {
    OLK_CUDNN_FUNCTIONS(OLK_CUDNN_MEMBER)
} olk_cudnn;

/* This variable names another library file to load. */
#define OLK_CUDNN_VARIABLE "OARLOCK_CUDNN"

/* Returns NULL, or the loader's reason for failing. The library is never unloaded. */
const char *olk_cudnn_load(olk_cudnn *cudnn);

enum {
    OLK_CUDNN_MAX_DESCRIPTORS = 200,
    OLK_CUDNN_MAX_OPERATIONS = 48,
    OLK_CUDNN_MAX_BOUND = 32,
    OLK_CUDNN_MAX_ENGINES = 8
};

/* A graph records the first call that fails, and later calls do nothing. */
typedef struct olk_cudnn_graph {
    const olk_cudnn *cudnn;
    cudnnStatus_t status;
    char failure[200];
    /* Because the descriptors refer to each other, all of them live as long as the execution plan. */
    cudnnBackendDescriptor_t descriptors[OLK_CUDNN_MAX_DESCRIPTORS];
    cudnnBackendDescriptor_t operations[OLK_CUDNN_MAX_OPERATIONS];
    int descriptor_count, operation_count;
    /* The tensors that are given an address for each run. */
    int64_t ids[OLK_CUDNN_MAX_BOUND];
    int slots[OLK_CUDNN_MAX_BOUND], bound_count;
    cudnnBackendDescriptor_t plan;
} olk_cudnn_graph;

/* A tensor's dtype, sizes and strides. */
typedef struct olk_cudnn_format {
    cudnnDataType_t type;
    int64_t size[4], stride[4];
    /* In a ragged tensor, the int64 tensor of where each index of the first dimension starts, in elements. */
    cudnnBackendDescriptor_t offsets;
} olk_cudnn_format;

typedef struct olk_cudnn_tensor {
    cudnnBackendDescriptor_t descriptor;
    olk_cudnn_format format;
} olk_cudnn_tensor;

olk_cudnn_format olk_cudnn_dense(cudnnDataType_t type, const int64_t size[4]);
/* Returns the same elements with the last two dimensions swapped. */
olk_cudnn_format olk_cudnn_transposed(olk_cudnn_format format);

/* A `slot` is an index into the addresses that a run is given. An array's address is device memory aligned to
 * 16 bytes, and a scalar's is a float on the host. A virtual tensor exists only inside the fused kernel. */
olk_cudnn_tensor olk_cudnn_array(olk_cudnn_graph *graph, int slot, olk_cudnn_format format);
olk_cudnn_tensor olk_cudnn_scalar(olk_cudnn_graph *graph, int slot);
olk_cudnn_tensor olk_cudnn_virtual(olk_cudnn_graph *graph, olk_cudnn_format format);

/* Each of the functions below adds an operation to the graph, and returns its `result`. */
typedef struct olk_cudnn_pointwise_args {
    cudnnPointwiseMode_t mode;
    cudnnDataType_t maths;
    olk_cudnn_tensor x, b, condition; /* the last two only if the mode has them */
    int64_t axis;                     /* of CUDNN_POINTWISE_GEN_INDEX */
} olk_cudnn_pointwise_args;
olk_cudnn_tensor olk_cudnn_pointwise(olk_cudnn_graph *graph, olk_cudnn_pointwise_args args,
                                     olk_cudnn_tensor result);
typedef struct olk_cudnn_matmul_args {
    olk_cudnn_tensor a, b;
    olk_cudnn_tensor m, n, k; /* optional: a smaller size for each index of the first dimension, in int32 */
} olk_cudnn_matmul_args;
olk_cudnn_tensor olk_cudnn_matmul(olk_cudnn_graph *graph, olk_cudnn_matmul_args args,
                                  olk_cudnn_tensor result);
olk_cudnn_tensor olk_cudnn_reduce(olk_cudnn_graph *graph, cudnnReduceTensorOp_t reduction, olk_cudnn_tensor x,
                                  olk_cudnn_tensor result);
olk_cudnn_tensor olk_cudnn_reshape(olk_cudnn_graph *graph, olk_cudnn_tensor x, olk_cudnn_tensor result);

/* Finalises the graph, and returns the number of engines that cuDNN's heuristics propose, best first. They
 * are for the GPU of `handle` or, if that is NULL, for the GPU that a DEVICEPROP descriptor describes. */
int olk_cudnn_find_engines(olk_cudnn_graph *graph, cudnnHandle_t handle, cudnnBackendDescriptor_t gpu,
                           cudnnBackendDescriptor_t engines[OLK_CUDNN_MAX_ENGINES]);

/* Finalises the graph, and builds an execution plan with the first engine that compiles and needs no more
 * than `workspace_bytes`. This compiles and loads kernels. */
bool olk_cudnn_plan(olk_cudnn_graph *graph, cudnnHandle_t handle, int64_t workspace_bytes);

/* Enqueues the execution plan. It may be called again after it has failed. */
bool olk_cudnn_run(olk_cudnn_graph *graph, cudnnHandle_t handle, void *const addresses[], void *workspace);

void olk_cudnn_graph_clear(olk_cudnn_graph *graph);

#endif
