/* Tensors, and the scopes that own them. Everything here is local.
 *
 * A function that makes a tensor never returns NULL. If it fails it records the job's error and returns a
 * failed tensor, and whatever is computed from one is failed too, so calls nest with no checks between. */
#ifndef OARLOCK_TENSOR_H
#define OARLOCK_TENSOR_H

#include "oarlock/job.h"

/* A handle, not an address. Using one after its release is an error that is caught. */
typedef struct olk_tensor olk_tensor;

/* The sizes of a tensor's dimensions, outermost first. */
typedef struct olk_shape {
    int dims;                   /* how many there are */
    int64_t size[OLK_MAX_DIMS]; /* of each */
} olk_shape;

/* OLK_SHAPE(2, 3) is the shape [2, 3]. A zeroed olk_shape is a scalar's. */
#ifdef __cplusplus
extern "C++" template <typename... Sizes>
constexpr olk_shape olk_shape_of(Sizes... sizes) {
    return {sizeof...(sizes), {static_cast<int64_t>(sizes)...}};
}
#define OLK_SHAPE(...) olk_shape_of(__VA_ARGS__)
#else
#define OLK_SHAPE(...) ((olk_shape){(int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), {__VA_ARGS__}})
#endif

/* How a tensor is distributed along one axis of the device mesh. */
typedef enum olk_placement {
    OLK_REPLICATED = 0, /* the same on every rank */
    OLK_SHARDED = 1,    /* split along a dimension: see sharding.h */
    OLK_PARTIAL = 2,    /* the sum of the ranks' values, as a loss over local samples is */
    OLK_LOCAL = 3       /* each rank's own, as its samples of a batch are: any number, or none */
} olk_placement;

/* Scopes nest. Ending one releases the tensors made in it; ending the outermost also drops the tape. Tensors
 * made outside any scope last until they are released or the job is destroyed. */
OLK_API void olk_scope_begin(olk_job *job);
#define olk_scope_end(...) olk_scope_end_at(OLK_HERE, __VA_ARGS__)
OLK_API void olk_scope_end_at(OLK_SITE, olk_job *job);

/* Takes a tensor out of its scope and returns it. It then lasts until it is released. */
#define olk_keep(...) olk_keep_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_keep_at(OLK_SITE, olk_tensor *tensor);

/* Releases a tensor now. NULL and failed tensors are allowed. */
#define olk_release(...) olk_release_at(OLK_HERE, __VA_ARGS__)
OLK_API void olk_release_at(OLK_SITE, olk_tensor *tensor);

/* Copies row-major `data`, whose elements are of `dtype`, to the device. `placement` is the tensor's
 * placement on the data-parallel axis: OLK_REPLICATED, OLK_LOCAL or OLK_PARTIAL. `data` may be NULL if the
 * shape has no elements. */
#define olk_tensor_from(...) olk_tensor_from_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_tensor_from_at(OLK_SITE, olk_job *job, const void *data, olk_dtype dtype,
                                       olk_shape shape, olk_placement placement);

/* A replicated tensor of zeros. */
#define olk_zeros(...) olk_zeros_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_zeros_at(OLK_SITE, olk_job *job, olk_dtype dtype, olk_shape shape);

/* Waits for this rank's values and copies them to `data`, row-major, converted to `dtype`. `count` must be
 * their number: for a sharded tensor that of the local shard, so call olk_replicate first to read the global
 * tensor. Returns the job's status. */
#define olk_tensor_read(...) olk_tensor_read_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_status olk_tensor_read_at(OLK_SITE, olk_tensor *tensor, void *data, olk_dtype dtype,
                                      int64_t count);

/* True for a failed, released or NULL tensor, for which the three below return zeros. A sharded tensor's
 * shape is its global shape. */
OLK_API bool olk_tensor_failed(const olk_tensor *tensor);
OLK_API olk_shape olk_tensor_shape(const olk_tensor *tensor);
OLK_API olk_dtype olk_tensor_dtype(const olk_tensor *tensor);
OLK_API olk_placement olk_tensor_placement(const olk_tensor *tensor, olk_axis axis);

#endif
