/* Custom ops: a program's own kernels on Oarlock's tensors, with gradients, placements and shared errors.
 * docs/guides/custom-ops.md has examples. */
#ifndef OARLOCK_CUSTOM_H
#define OARLOCK_CUSTOM_H

#include "oarlock/tensor.h"

/* The most inputs that an op can have, and the most outputs. */
#define OLK_CUSTOM_MAX_TENSORS 8

/* This rank's shard of a tensor, dense and row-major. */
typedef struct olk_custom_tensor {
    void *data;                  /* on the job's device, aligned to an element; NULL if `count` is 0 */
    olk_dtype dtype;             /* of the elements */
    int64_t count;               /* of the elements in `shape` */
    olk_shape shape;             /* of this shard */
    olk_shape whole;             /* the global shape, larger than `shape` where sharded */
    int64_t first[OLK_MAX_DIMS]; /* the global index of the first element */
} olk_custom_tensor;

/* What a callback gets. The library owns it and all that it points to, which is valid until the callback
 * returns, and for work that the callback puts on `stream`. */
typedef struct olk_custom_call {
    const void *settings;   /* a copy of the caller's, aligned for any type; NULL if the op has none */
    olk_device_kind device; /* OLK_DEVICE_CPU, on meta too, or OLK_DEVICE_CUDA */
    void *stream;     /* a cudaStream_t, whose GPU is the current one in a kernel's callback; else NULL */
    int threads;      /* that a cpu kernel may use */
    int input_count;  /* the length of `inputs` and of their gradients */
    int output_count; /* the same for `outputs` */
    const olk_custom_tensor *inputs; /* never to be written */
    olk_custom_tensor *outputs;      /* forward writes every element */

    /* In backward, the gradient of each output: zeros if nothing used it, and no data unless it is f32 or
     * bf16. */
    const olk_custom_tensor *output_gradients;
    /* Backward adds to these. They are f32 whatever the input is, and have no data if none is wanted. */
    const olk_custom_tensor *input_gradients;

    /* Device memory, uninitialised and aligned to 256 bytes, in the sizes that `reserve` sets. */
    void *scratch; /* for this callback alone */
    void *saved;   /* what forward leaves for backward */
    int64_t forward_scratch_bytes;
    int64_t backward_scratch_bytes;
    int64_t saved_bytes;

    olk_error *error; /* for olk_error_set */
} olk_custom_call;

/* Returns OLK_OK, or fails as in `return olk_error_set(call->error, OLK_ERROR_SHAPE, "...")`. That becomes
 * the job's error on every rank, with the op's name and the place from which it was applied. A callback runs
 * on the job's thread, may run again under recomputation, and calls nothing that takes the job or its
 * tensors, except olk_report_progress. */
typedef olk_status olk_custom_function(olk_custom_call *call);

/* An op's kernels for one device. Neither runs on meta, or when this rank's outputs are all empty. Nor do
 * they when a dimension that may be sharded is empty on this rank: the outputs that lack it are then
 * zeros. */
typedef struct olk_custom_kernels {
    olk_custom_function *forward;  /* NULL if the op does not run on this device */
    olk_custom_function *backward; /* if it is NULL, backward through the op is an error */
} olk_custom_kernels;

/* The description of an op. */
typedef struct olk_custom_op {
    size_t size;
    const char *name; /* for errors; it must outlive the job, as a string literal does */

    /* The inputs' and outputs' dimensions, which give the outputs' shapes and the placements that the op
     * accepts. A matmul is "...k, kn -> ...n", and a norm with a weight "...W, W -> ...W".
     *
     *   a to z   may be sharded; an output that lacks the letter is a sum over it
     *   A to Z   must not be sharded
     *   ...      any leading dimensions, which may be sharded
     *   _        a dimension of any size, which must not be sharded
     *   *        alone: any shape, which must not be sharded
     *
     * A letter or "..." has the same sizes wherever it appears. Along each axis of the mesh, the first input
     * that is sharded where the op allows it decides the placement, and the others are redistributed to
     * match. */
    const char *dims;

    /* Optional. Checks the inputs, and sets the `dtype` and `shape` of outputs. It sees global shapes and no
     * data. Outputs start with the first input's dtype, and with the sizes that `dims` gives, or else -1. */
    olk_custom_function *describe;
    /* Optional. Sets the three sizes in bytes, which start at 0. It sees this rank's shapes and no data. */
    olk_custom_function *reserve;

    olk_custom_kernels cpu;  /* the kernels for cpu */
    olk_custom_kernels cuda; /* the kernels for cuda */

    size_t settings_bytes; /* how much of `settings` to copy for the callbacks */

    /* In these, bit i stands for input or output i. */
    uint32_t unsaved_inputs;   /* backward does not read their data, so it is not kept */
    uint32_t unsaved_outputs;  /* the same for outputs */
    uint32_t narrow_gradients; /* these inputs' gradients have their dtype, which saves a pass in bf16 */
} olk_custom_op;
#define OLK_CUSTOM_OP_INIT OLK_INIT(olk_custom_op)

/* Applies an op of one output, which belongs to the innermost open scope. `op` and `settings` are copied.
 * Gradients flow between inputs and outputs that are f32 or bf16. As any op, it is local on replicated and
 * local tensors, and collective over the axes along which an input is sharded or partial. */
#define olk_custom(...) olk_custom_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_custom_at(OLK_SITE, const olk_custom_op *op, const void *settings,
                                  olk_tensor *const *inputs, int input_count);

/* The same for any number of outputs. If it fails they are all failed tensors. */
#define olk_custom_many(...) olk_custom_many_at(OLK_HERE, __VA_ARGS__)
OLK_API void olk_custom_many_at(OLK_SITE, const olk_custom_op *op, const void *settings,
                                olk_tensor *const *inputs, int input_count, olk_tensor **outputs,
                                int output_count);

/* What a cuda kernel's callback returns for a cudaError_t, as in `return olk_custom_cuda_status(call,
 * cudaGetLastError())`: OLK_OK for cudaSuccess. The job's error gets CUDA's code and message, and is fatal
 * only if the GPU can no longer be used. Local. */
OLK_API olk_status olk_custom_cuda_status(olk_custom_call *call, int cuda_error);

#endif
