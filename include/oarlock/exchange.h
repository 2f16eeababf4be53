/* Exchanging tensors with other libraries: strided arrays on the host, and DLPack. Everything here is local,
 * and the tensors that are returned belong to the innermost open scope. `placement` is as for
 * olk_tensor_from. */
#ifndef OARLOCK_EXCHANGE_H
#define OARLOCK_EXCHANGE_H

#include "oarlock/tensor.h"

/* Copies an array of `data_dtype` to a tensor of `dtype`, converting as olk_cast does, so that doubles can
 * arrive as f32. Element (i, j, ...) is data[i * strides[0] + j * strides[1] + ...]. Strides count elements,
 * and may be negative or zero; NULL means row-major. */
#define olk_tensor_from_strided(...) olk_tensor_from_strided_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_tensor_from_strided_at(OLK_SITE, olk_job *job, const void *data, olk_dtype data_dtype,
                                               olk_shape shape, const int64_t *strides, olk_dtype dtype,
                                               olk_placement placement);

/* The reverse: waits for this rank's values, whose shape must be `shape`, and writes them without touching
 * the memory between the elements. A dimension of size above 1 cannot have a stride of zero. Returns the
 * job's status. */
#define olk_tensor_read_strided(...) olk_tensor_read_strided_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_status olk_tensor_read_strided_at(OLK_SITE, olk_tensor *tensor, void *data, olk_dtype dtype,
                                              olk_shape shape, const int64_t *strides);

/* Defined by dlpack.h, which may be included before this header, after it, or not at all. */
struct DLManagedTensorVersioned;
struct DLManagedTensor;

/* A tensor on another library's memory, which must not change while Oarlock uses it. What cannot be shared is
 * copied: see docs/reference/tensors.md. It takes ownership of `managed` whatever the result, and calls the
 * deleter once, when the memory is needed no longer: at the latest in olk_job_destroy, unless it was exported
 * again; the deleter must not use the job. `stream` is the cudaStream_t on which a GPU's memory becomes
 * ready, with NULL for the default stream. */
#define olk_from_dlpack(...) olk_from_dlpack_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_from_dlpack_at(OLK_SITE, olk_job *job, struct DLManagedTensorVersioned *managed,
                                       void *stream, olk_placement placement);
#define olk_from_dlpack_legacy(...) olk_from_dlpack_legacy_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_from_dlpack_legacy_at(OLK_SITE, olk_job *job, struct DLManagedTensor *managed,
                                              void *stream, olk_placement placement);

/* Waits for this rank's values and exports their memory, read-only; NULL with the job's error. The caller
 * calls the deleter once, from any thread, even after the job is gone. On cuda, `stream` is the one that will
 * use the memory, with NULL for the default: Oarlock waits for it before it reuses the memory, so it must
 * last as long as the job. */
#define olk_to_dlpack(...) olk_to_dlpack_at(OLK_HERE, __VA_ARGS__)
OLK_API struct DLManagedTensorVersioned *olk_to_dlpack_at(OLK_SITE, olk_tensor *tensor, void *stream);
#define olk_to_dlpack_legacy(...) olk_to_dlpack_legacy_at(OLK_HERE, __VA_ARGS__)
OLK_API struct DLManagedTensor *olk_to_dlpack_legacy_at(OLK_SITE, olk_tensor *tensor, void *stream);

#endif
