/* Rectangular slices of a global tensor. A checkpoint stores each tensor as chunks, which are slices of
 * limited size, so that any parallel layout can read the part that it needs. */
#ifndef OLK_IO_CHECKPOINT_SLICE_H
#define OLK_IO_CHECKPOINT_SLICE_H

#include "oarlock/tensor.h"

/* The format limits a chunk's size, since a chunk must be read in full to verify its checksum. */
#define OLK_MAX_CHUNK_ELEMENTS ((int64_t)1 << 20)

typedef struct olk_tensor_slice {
    olk_shape shape;
    int64_t start[OLK_MAX_DIMS];
} olk_tensor_slice;

/* Returns the largest chunk made of consecutive elements of `slice`, starting at its row-major index `first`
 * and ending no later than `end`. */
olk_tensor_slice olk_slice_chunk_at(olk_tensor_slice slice, int64_t first, int64_t end);

/* The intersection of two slices of one tensor, which may be empty. */
olk_tensor_slice olk_slice_overlap(const olk_tensor_slice *a, const olk_tensor_slice *b);

/* Copies the elements that two slices share. Each array holds its own slice, in row-major order. */
void olk_slice_copy(float *to, const olk_tensor_slice *to_slice, const float *from,
                    const olk_tensor_slice *from_slice);

#endif
