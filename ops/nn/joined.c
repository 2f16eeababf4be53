/* Creates values that lie side by side in memory, and recognises them. See joined.h. */
#include "ops/nn/joined.h"

#include "ops/shape/copy.h"
#include "ops/shape/strided_rows.h"
#include "runtime/tensor/shape.h"

olk_value olk_joined_slice(olk_call *call, const olk_value *joined, int dim, int64_t first, int64_t count) {
    olk_storage *storage = olk_value_create(call, joined->dtype, OLK_SHAPE(0)).storage;
    if (!storage)
        return (olk_value){0};
    olk_storage_retain(joined->storage);
    storage->kind = OLK_STORAGE_SLICE;
    storage->parent = joined->storage;
    storage->memory = joined->storage->memory;
    olk_value slice = olk_value_sliced(*joined, dim, first, count);
    slice.storage = storage;
    return slice;
}

void olk_create_joined(olk_call *call, const olk_value *like, int count, int dim, olk_value *slices) {
    olk_shape shape = like[0].shape;
    for (int i = 1; i < count; i++)
        shape.size[dim] += like[i].shape.size[dim];
    olk_value joined = olk_value_create(call, like[0].dtype, shape);
    int64_t first = 0;
    for (int i = 0; i < count; first += like[i++].shape.size[dim])
        slices[i] = olk_joined_slice(call, &joined, dim, first, like[i].shape.size[dim]);
}

void olk_mark_spent(const olk_value *value) {
    if (olk_is_joined_slice(value))
        value->storage->parent->contents.partly_spent = true;
}

olk_value olk_apart_from_spent(olk_call *call, olk_value value) {
    bool beside_spent =
        value.gradient && olk_is_joined_slice(&value) && value.storage->parent->contents.partly_spent;
    return beside_spent ? olk_duplicate(call, value, value.dtype) : value;
}

bool olk_is_joined_slice(const olk_value *value) {
    return value->storage && value->storage->kind == OLK_STORAGE_SLICE;
}

static const olk_storage *memory_owner(const olk_value *value) {
    return olk_is_joined_slice(value) ? value->storage->parent : value->storage;
}

static bool have_like_rows(const olk_value *a, const olk_value *b, int dim) {
    if (dim < 0 || a->dtype != b->dtype || a->shape.dims != b->shape.dims || !olk_lies_in_rows(a, dim) ||
        !olk_lies_in_rows(b, dim) || olk_shape_count(a->shape) == 0 || olk_shape_count(b->shape) == 0)
        return false;
    for (int i = 0; i < a->shape.dims; i++)
        if (i != dim &&
            (a->shape.size[i] != b->shape.size[i] || (a->shape.size[i] > 1 && a->stride[i] != b->stride[i])))
            return false;
    return true;
}

bool olk_join(olk_value *value, const olk_value *next, int dim) {
    if (!value->storage || !next->storage)
        return value->storage == next->storage;
    if (memory_owner(value) != memory_owner(next) || !have_like_rows(value, next, dim))
        return false;
    olk_value both = *value;
    both.shape.size[dim] += next->shape.size[dim];
    /* A dimension of size 1 may have any stride. This takes the dense one. */
    both.stride[dim] = olk_value_reshaped(both, both.shape).stride[dim];
    if (next->offset != value->offset + value->shape.size[dim] * both.stride[dim] ||
        !olk_lies_in_rows(&both, dim))
        return false;
    *value = both;
    return true;
}

static bool can_accumulate_jointly(const olk_gradient *gradient) {
    return olk_is_parameter_gradient(gradient) && gradient->access == OLK_GRADIENT_ACCEPTING;
}

bool olk_join_gradients(olk_gradient *gradient, const olk_gradient *next) {
    if (gradient->references == 0 && next->references == 0)
        return true;
    return can_accumulate_jointly(gradient) && can_accumulate_jointly(next) &&
           gradient->written == next->written && olk_join(&gradient->sum, &next->sum, 0);
}
