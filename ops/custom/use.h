/* One use of a custom op, from its forward pass to its backward pass, like the `ctx` of a
 * torch.autograd.Function. */
#ifndef OLK_OPS_CUSTOM_USE_H
#define OLK_OPS_CUSTOM_USE_H

#include "oarlock/custom.h"
#include "runtime/tensor/tape.h"

/* A use holds a reference to each of its values. */
typedef struct olk_custom_use {
    olk_attachment attachment;
    int references; /* the call that applies the op has one, as has each node */
    olk_custom_op op;
    int input_count, output_count;
    olk_value inputs[OLK_CUSTOM_MAX_TENSORS]; /* placed and dense */
    olk_value outputs[OLK_CUSTOM_MAX_TENSORS];
    olk_value d_outputs[OLK_CUSTOM_MAX_TENSORS]; /* absent until backward brings them */
    olk_value saved;
    int64_t forward_scratch_bytes, backward_scratch_bytes;
    bool idle; /* this rank's shard is empty, and no kernel runs */
    max_align_t settings[];
} olk_custom_use;

/* Returns a use with copies of the op and its settings and with one reference, or NULL if the job has
 * failed. */
olk_custom_use *olk_custom_use_create(const olk_call *call, const olk_custom_op *op, const void *settings);
void olk_custom_use_release(olk_job *job, olk_custom_use *use);

/* Returns the op's kernels for the job's device. */
olk_custom_kernels olk_custom_kernels_of(const olk_job *job, const olk_custom_op *op);

/* The argument of a callback, with everything that it points to. */
typedef struct olk_custom_frame {
    olk_custom_call call;
    olk_custom_tensor inputs[OLK_CUSTOM_MAX_TENSORS], outputs[OLK_CUSTOM_MAX_TENSORS];
    olk_error error;
} olk_custom_frame;

/* Fills a frame from the use as it stands. Values with no storage give tensors with no data. */
void olk_custom_frame_fill(const olk_job *job, const olk_custom_use *use, olk_custom_frame *frame);
olk_custom_tensor olk_custom_tensor_of(const olk_job *job, const olk_value *value);

/* olk_custom_ask calls `describe` or `reserve`, unless it is NULL, and olk_custom_launch calls a kernel.
 * `name` names the callback in errors. Both return olk_ok. */
bool olk_custom_ask(const olk_call *call, olk_custom_function *function, const char *name,
                    olk_custom_frame *frame);
bool olk_custom_launch(const olk_call *call, olk_custom_function *kernel, const char *name,
                       int64_t scratch_bytes, olk_custom_frame *frame);

/* Records the use on the tape if any input needs a gradient. Sets `outputs` to the use's outputs, with their
 * gradients. */
void olk_custom_record(const olk_call *call, olk_custom_use *use, olk_value *outputs);

#endif
