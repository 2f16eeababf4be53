/* DLPack's structs, laid out as version 1 of its specification says. */
#ifndef OLK_OPS_INTEROP_DLPACK_H
#define OLK_OPS_INTEROP_DLPACK_H

#include <stdint.h>

enum {
    OLK_DL_MAJOR = 1,

    OLK_DL_CPU = 1,
    OLK_DL_CUDA = 2,
    OLK_DL_CUDA_HOST = 3,
    OLK_DL_CUDA_MANAGED = 13,

    OLK_DL_INT = 0,
    OLK_DL_UINT = 1,
    OLK_DL_FLOAT = 2,
    OLK_DL_BFLOAT = 4,
    OLK_DL_COMPLEX = 5,
    OLK_DL_BOOL = 6,

    OLK_DL_READ_ONLY = 1,
    OLK_DL_IS_COPIED = 2
};

typedef struct olk_dl_tensor {
    void *data;
    int32_t device_type, device_id;
    int32_t ndim;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape;
    int64_t *strides; /* in elements; NULL for row-major */
    uint64_t byte_offset;
} olk_dl_tensor;

struct DLManagedTensor {
    olk_dl_tensor dl_tensor;
    void *manager_ctx;
    void (*deleter)(struct DLManagedTensor *self); /* may be NULL */
};

/* With another major version, only the members up to the deleter can be relied on. */
struct DLManagedTensorVersioned {
    uint32_t major, minor;
    void *manager_ctx;
    void (*deleter)(struct DLManagedTensorVersioned *self);
    uint64_t flags;
    olk_dl_tensor dl_tensor;
};

#endif
