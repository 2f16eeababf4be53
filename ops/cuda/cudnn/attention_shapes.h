/* Which passes of attention cuDNN supports, and the shape of the execution plan for each. */
#ifndef OLK_OPS_CUDA_CUDNN_ATTENTION_SHAPES_H
#define OLK_OPS_CUDA_CUDNN_ATTENTION_SHAPES_H

#include "ops/cuda/attention_paths.h"
#include "ops/cuda/cudnn/attention_graphs.h"

/* Returns whether cuDNN might run a pass with these sizes and addresses on some GPU. */
bool olk_cudnn_takes(const olk_device *device, const olk_attention_pass *pass);

/* `major` is the major version of the GPU's compute capability. */
olk_cudnn_attention olk_cudnn_shape_of(const olk_device *device, const olk_attention_pass *pass, int major);

/* Returns why this GPU or this version of cuDNN is not given the shape, or NULL if it is. */
const char *olk_cudnn_unsupported_reason(const olk_cudnn_attention *shape, int major, size_t version);

/* Returns the most documents that cuDNN is given. Beyond that they are so short that our own kernels run
 * them. */
int64_t olk_cudnn_max_documents(const olk_attention_pass *pass, int major);

/* The number of documents changes with every micro-batch. This sets one pass for each execution plan that the
 * same sizes may come to need, and returns how many there are. */
#define OLK_CUDNN_MAX_BUCKETS 6
int olk_cudnn_buckets(const olk_attention_pass *pass, int major,
                      olk_attention_pass buckets[OLK_CUDNN_MAX_BUCKETS]);

/* Sets the bytes of each slot that is scratch, as multiples of OLK_ALIGNMENT, and returns their sum. */
size_t olk_cudnn_scratch_parts(const olk_cudnn_attention *shape, const olk_attention_pass *pass,
                               int64_t bytes[OLK_CUDNN_SLOTS]);

#endif
