/* A tensor as the library sees it: a view of storage, its placements on the mesh, and where its gradient
 * goes.
 *
 * Values are copied freely and own nothing. Code that keeps one beyond the current call must retain it. */
#ifndef OLK_RUNTIME_TENSOR_VALUE_H
#define OLK_RUNTIME_TENSOR_VALUE_H

#include "runtime/memory/pool.h"
#include "runtime/tensor/sharding.h"

typedef struct olk_value {
    olk_storage *storage; /* NULL if the value is absent: an optional input, or the result of a failure */
    int64_t offset;       /* in elements, as the strides are */
    olk_shape shape;      /* of this rank's shard */
    int64_t stride[OLK_MAX_DIMS];
    olk_dtype dtype;
    olk_placements placements;
    struct olk_gradient *gradient; /* NULL if none is wanted */
} olk_value;

/* What a gradient is the gradient of. */
typedef enum olk_gradient_role {
    OLK_GRADIENT_OF_ACTIVATION,      /* its memory is freed once backward has passed it */
    OLK_GRADIENT_OF_TRACKED,         /* the caller will ask for it, as after PyTorch's retain_grad() */
    OLK_GRADIENT_OF_PARAMETER,       /* its memory is a part of the parameter's bucket */
    OLK_GRADIENT_OF_FROZEN_PARAMETER /* the same, but for now ops take the parameter as a constant */
} olk_gradient_role;

/* Whether more can be added to a gradient. */
typedef enum olk_gradient_access {
    OLK_GRADIENT_ACCEPTING,
    OLK_GRADIENT_BEING_WRITTEN, /* a kernel is about to write it, so another contribution needs a temporary */
    OLK_GRADIENT_CLOSED         /* backward has passed it, or its reduction over the ranks has begun */
} olk_gradient_access;

/* Where backward accumulates a value's gradient, like PyTorch's `.grad`. */
typedef struct olk_gradient {
    int references;
    olk_gradient_role role;
    olk_gradient_access access;
    olk_value sum; /* has its dtype and shape from the start, and storage once it is needed */
    bool written;  /* until then, `sum` is garbage that stands for zero */
    bool reached;  /* backward has come this way, as it does on every rank, even one whose shard is empty */
    int64_t step;  /* the index of the step that computed the value */
    struct olk_node *maker; /* the tape's node that can rematerialize the value, or NULL */
} olk_gradient;

/* Dense, uninitialised, replicated, and a temporary of the call. The shape is checked. */
olk_value olk_value_create(olk_call *call, olk_dtype dtype, olk_shape shape);
olk_value olk_value_zeros(olk_call *call, olk_dtype dtype, olk_shape shape);

/* Dense and uninitialised, and the caller's to release. */
olk_value olk_owned_value(const olk_call *call, olk_dtype dtype, olk_shape shape);

/* Zeros that survive a recovery, and that the caller releases. */
olk_value olk_durable_zeros(const olk_call *call, olk_dtype dtype, olk_shape shape);

/* A placeholder is a dense value with no memory of its own, which the caller releases. While it is bound to a
 * value of its size, it and all its views, those on the tape too, use that value's memory. ZeRO keeps its
 * unsharded buffers behind placeholders, much as FSDP resizes a parameter's storage to zero and back. */
olk_value olk_placeholder_create(const olk_call *call, olk_dtype dtype, olk_shape shape);
void olk_placeholder_bind(const olk_value *placeholder, const olk_value *memory);
void olk_placeholder_unbind(const olk_value *placeholder);
bool olk_is_placeholder(const olk_value *value);
bool olk_placeholder_is_bound(const olk_value *placeholder);

/* A gradient for a value, with one reference and nothing added; or NULL with the job's error. */
olk_gradient *olk_gradient_create(const olk_call *call, const olk_value *value);

bool olk_is_parameter_gradient(const olk_gradient *gradient);

/* Ends OLK_GRADIENT_BEING_WRITTEN. A gradient that has been closed stays closed. */
void olk_gradient_end_write(olk_gradient *gradient);

/* Sets a dense value to zero. */
bool olk_value_clear(const olk_call *call, const olk_value *value);

/* Returns the value, with a reference to its storage and gradient. Releasing leaves it absent. */
olk_value olk_value_retain(olk_value value);
void olk_value_release(olk_job *job, olk_value *value);
void olk_gradient_release(olk_job *job, olk_gradient *gradient);

/* NULL for an absent or empty value. */
void *olk_value_data(const olk_value *value);
int64_t olk_value_bytes(const olk_value *value);
bool olk_value_is_dense(const olk_value *value);

/* The global shape, over all shards, which callers see and ops check. */
olk_shape olk_global_shape(const olk_value *value);

/* Views, with no gradient: a dense value in another shape, and part of any value along an axis. */
olk_value olk_value_reshaped(olk_value value, olk_shape shape);
olk_value olk_value_flat(olk_value value);
olk_value olk_value_sliced(olk_value value, int axis, int64_t first, int64_t count);

/* A view with two axes swapped. The placements and the gradient stay as they are. */
olk_value olk_value_transposed(olk_value value, int64_t axis, int64_t other_axis);

#endif
