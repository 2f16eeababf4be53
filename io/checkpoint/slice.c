#include "io/checkpoint/box.h"

#include <string.h>

#include "runtime/tensor/scalar.h"
#include "runtime/tensor/shape.h"
#include "runtime/tensor/sharding.h"

olk_box olk_piece_at(olk_box box, int64_t first, int64_t end) {
    int64_t room = olk_clamp(end - first, 1, OLK_MAX_PIECE);
    for (int dim = box.shape.dims - 1; dim >= 0; dim--) {
        int64_t size = box.shape.size[dim], index = first % size;
        box.start[dim] += index;
        box.shape.size[dim] = olk_clamp(room, 1, size - index);
        room = index == 0 ? room / size : 0;
        first /= size;
    }
    return box;
}

olk_box olk_box_overlap(const olk_box *a, const olk_box *b) {
    olk_box shared = {.shape = {.dims = a->shape.dims}};
    for (int dim = 0; dim < a->shape.dims; dim++) {
        olk_range range = olk_overlap((olk_range){a->start[dim], a->shape.size[dim]},
                                      (olk_range){b->start[dim], b->shape.size[dim]});
        shared.start[dim] = range.first;
        shared.shape.size[dim] = range.count;
    }
    return shared;
}

/* The row-major index in `box` of element `index` of a part of it. */
static int64_t index_in(const olk_box *box, const olk_box *part, int64_t index) {
    int64_t result = 0, stride = 1;
    for (int dim = box->shape.dims - 1; dim >= 0 && part->shape.size[dim] > 0; dim--) {
        result += (part->start[dim] - box->start[dim] + index % part->shape.size[dim]) * stride;
        index /= part->shape.size[dim];
        stride *= box->shape.size[dim];
    }
    return result;
}

void olk_box_copy(float *to, const olk_box *to_box, const float *from, const olk_box *from_box) {
    olk_box shared = olk_box_overlap(to_box, from_box);
    int64_t count = olk_shape_count(shared.shape),
            run = shared.shape.dims ? olk_shape_columns(shared.shape) : 1;
    for (int64_t done = 0; done < count; done += run)
        memcpy(to + index_in(to_box, &shared, done), from + index_in(from_box, &shared, done),
               (size_t)run * sizeof *to);
}
