/* Controlling autograd: no-grad and inference modes, detaching, and gradients of inputs. */
#ifndef OARLOCK_GRADIENTS_H
#define OARLOCK_GRADIENTS_H

#include "oarlock/tensor.h"

/* Between these, ops record no tape and their results are constants. Dropout still drops, as under PyTorch's
 * no_grad. Pairs nest, work inside a block and while the job has an error, and are independent of scopes.
 * olk_forward_backward is refused between them. Local. */
OLK_API void olk_no_grad_begin(olk_job *job);
#define olk_no_grad_end(...) olk_no_grad_end_at(OLK_HERE, __VA_ARGS__)
OLK_API void olk_no_grad_end_at(OLK_SITE, olk_job *job);

/* The same, but dropout is also disabled, as in PyTorch's eval mode. Use it for predictions in a loop without
 * blocks. Local. */
OLK_API void olk_inference_begin(olk_job *job);
#define olk_inference_end(...) olk_inference_end_at(OLK_HERE, __VA_ARGS__)
OLK_API void olk_inference_end_at(OLK_SITE, olk_job *job);

/* The input as a constant, in the innermost open scope. It shares the input's memory, so one of a parameter
 * follows the updates. Local. */
#define olk_detach(...) olk_detach_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_detach_at(OLK_SITE, olk_tensor *input);

/* The input, f32 or bf16, as a tensor of the innermost open scope whose gradient is kept, as with PyTorch's
 * requires_grad and retain_grad. Compute with the result, run backward, and give the result to
 * olk_tensor_gradient. Gradients still flow on to whatever the input came from. Like any computed tensor, it
 * is a constant from the next step on. Local. */
#define olk_track(...) olk_track_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_track_at(OLK_SITE, olk_tensor *input);

/* The gradient that backward has accumulated in this step for a result of olk_track, as a constant of its
 * shape and dtype in the innermost open scope; zeros if there is none. It is the gradient of the loss's sum,
 * not divided by the count. Where the tensor is replicated on the data axis the gradient is OLK_LOCAL, and
 * has not been all-reduced. Collective over the tensor axis if the tensor is replicated along it, and
 * otherwise local. */
#define olk_tensor_gradient(...) olk_tensor_gradient_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_tensor_gradient_at(OLK_SITE, olk_tensor *tracked);

#endif
