#include "io/checkpoint/slice.h"

#include <string.h>

#include "runtime/core/arithmetic.h"
#include "runtime/tensor/shape.h"
#include "runtime/tensor/sharding.h"

olk_tensor_slice olk_slice_chunk_at(olk_tensor_slice slice, int64_t first, int64_t end) {
    int64_t room = olk_clamp(end - first, 1, OLK_MAX_CHUNK_ELEMENTS);
    for (int dim = slice.shape.dims - 1; dim >= 0; dim--) {
        int64_t size = slice.shape.size[dim], index = first % size;
        slice.start[dim] += index;
        slice.shape.size[dim] = olk_clamp(room, 1, size - index);
        /* A chunk can grow into the next dimension only if it spans all of this one. */
        room = index == 0 ? room / size : 0;
        first /= size;
    }
    return slice;
}

olk_tensor_slice olk_slice_overlap(const olk_tensor_slice *a, const olk_tensor_slice *b) {
    olk_tensor_slice shared = {.shape = {.dims = a->shape.dims}};
    for (int dim = 0; dim < a->shape.dims; dim++) {
        olk_range range = olk_overlap((olk_range){a->start[dim], a->shape.size[dim]},
                                      (olk_range){b->start[dim], b->shape.size[dim]});
        shared.start[dim] = range.first;
        shared.shape.size[dim] = range.count;
    }
    return shared;
}

/* The row-major index in `slice` of element `index` of a part of it. */
static int64_t index_in(const olk_tensor_slice *slice, const olk_tensor_slice *part, int64_t index) {
    int64_t result = 0, stride = 1;
    for (int dim = slice->shape.dims - 1; dim >= 0 && part->shape.size[dim] > 0; dim--) {
        result += (part->start[dim] - slice->start[dim] + index % part->shape.size[dim]) * stride;
        index /= part->shape.size[dim];
        stride *= slice->shape.size[dim];
    }
    return result;
}

void olk_slice_copy(float *to, const olk_tensor_slice *to_slice, const float *from,
                    const olk_tensor_slice *from_slice) {
    olk_tensor_slice shared = olk_slice_overlap(to_slice, from_slice);
    int64_t count = olk_shape_count(shared.shape),
            run = shared.shape.dims ? olk_shape_columns(shared.shape) : 1;
    for (int64_t done = 0; done < count; done += run)
        memcpy(to + index_in(to_slice, &shared, done), from + index_in(from_slice, &shared, done),
               (size_t)run * sizeof *to);
}
