#include "runtime/tensor/value.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/core/job.h"
#include "runtime/tensor/shape.h"

/* Zeroed a member at a time: GCC clears a struct of this size with a string instruction, which takes longer
 * to start than a tiny op's kernel does to run. */
static void make_absent(olk_value *value) {
    value->storage = NULL;
    value->offset = 0;
    value->shape = (olk_shape){0};
    memset(value->stride, 0, sizeof value->stride);
    value->dtype = OLK_F32;
    value->placements = (olk_placements){0};
    value->gradient = NULL;
}

static void set_dense_shape(olk_value *value, const olk_shape *shape) {
    value->shape.dims = shape->dims;
    int64_t stride = 1;
    for (int i = shape->dims - 1; i >= 0; i--) {
        value->shape.size[i] = shape->size[i];
        value->stride[i] = stride;
        stride *= shape->size[i];
    }
}

olk_value olk_value_create(olk_call *call, olk_dtype dtype, olk_shape shape) {
    if (call->temporary_count == OLK_MAX_TEMPORARIES)
        olk_fail(call, OLK_ERROR_INTERNAL, "one call made over %d temporaries", OLK_MAX_TEMPORARIES);
    if (!olk_check_shape(call, dtype, shape))
        return (olk_value){0};
    olk_storage *storage = olk_storage_create(call, olk_shape_count(shape) * (int64_t)olk_dtype_size(dtype));
    if (!storage)
        return (olk_value){0};
    call->temporaries[call->temporary_count++] = storage;
    olk_value value;
    make_absent(&value);
    value.storage = storage;
    value.dtype = dtype;
    set_dense_shape(&value, &shape);
    return value;
}

olk_value olk_value_zeros(olk_call *call, olk_dtype dtype, olk_shape shape) {
    olk_value value = olk_value_create(call, dtype, shape);
    olk_value_clear(call, &value);
    return value;
}

olk_value olk_owned_value(const olk_call *call, olk_dtype dtype, olk_shape shape) {
    olk_call making = olk_call_nested(call);
    olk_value value = olk_value_retain(olk_value_create(&making, dtype, shape));
    olk_call_end(&making);
    return value;
}

olk_value olk_durable_zeros(const olk_call *call, olk_dtype dtype, olk_shape shape) {
    olk_value value = olk_owned_value(call, dtype, shape);
    olk_value_clear(call, &value);
    if (value.storage)
        value.storage->contents.made_in = OLK_DURABLE;
    return value;
}

olk_value olk_placeholder_create(const olk_call *call, olk_dtype dtype, olk_shape shape) {
    olk_value placeholder = olk_durable_zeros(call, dtype, OLK_SHAPE(0));
    if (!placeholder.storage)
        return placeholder;
    placeholder.storage->kind = OLK_STORAGE_PLACEHOLDER;
    return olk_value_reshaped(placeholder, shape);
}

void olk_placeholder_bind(const olk_value *placeholder, const olk_value *memory) {
    placeholder->storage->memory = olk_value_data(memory);
}

void olk_placeholder_unbind(const olk_value *placeholder) {
    placeholder->storage->memory = NULL;
}

bool olk_is_placeholder(const olk_value *value) {
    return value->storage && value->storage->kind == OLK_STORAGE_PLACEHOLDER;
}

bool olk_placeholder_is_bound(const olk_value *placeholder) {
    return placeholder->storage && placeholder->storage->memory;
}

olk_gradient *olk_gradient_create(const olk_call *call, const olk_value *value) {
    olk_gradient *gradient = olk_host_allocate(call, 1, sizeof *gradient);
    if (!gradient)
        return NULL;
    gradient->references = 1;
    gradient->sum.dtype = value->dtype;
    gradient->sum.shape = value->shape;
    gradient->step = call->job->step.index;
    return gradient;
}

bool olk_is_parameter_gradient(const olk_gradient *gradient) {
    return gradient->role == OLK_GRADIENT_OF_PARAMETER || gradient->role == OLK_GRADIENT_OF_FROZEN_PARAMETER;
}

void olk_gradient_end_write(olk_gradient *gradient) {
    if (gradient->access == OLK_GRADIENT_BEING_WRITTEN)
        gradient->access = OLK_GRADIENT_ACCEPTING;
}

bool olk_value_clear(const olk_call *call, const olk_value *value) {
    size_t bytes = (size_t)olk_value_bytes(value);
    if (bytes == 0)
        return olk_ok(call);
    return OLK_ENQUEUE(call, fill, olk_value_data(value), 0, bytes);
}

olk_value olk_value_retain(olk_value value) {
    olk_storage_retain(value.storage);
    if (value.gradient)
        value.gradient->references++;
    return value;
}

void olk_gradient_release(olk_job *job, olk_gradient *gradient) {
    if (!gradient || --gradient->references > 0)
        return;
    olk_storage_release(job, gradient->sum.storage);
    free(gradient);
}

void olk_value_release(olk_job *job, olk_value *value) {
    olk_storage_release(job, value->storage);
    olk_gradient_release(job, value->gradient);
    make_absent(value);
}

void *olk_value_data(const olk_value *value) {
    if (!value->storage || olk_shape_count(value->shape) == 0)
        return NULL;
    return (char *)value->storage->memory + value->offset * (int64_t)olk_dtype_size(value->dtype);
}

int64_t olk_value_bytes(const olk_value *value) {
    return olk_shape_count(value->shape) * (int64_t)olk_dtype_size(value->dtype);
}

bool olk_value_is_dense(const olk_value *value) {
    bool dense = true;
    int64_t count = 1;
    for (int i = value->shape.dims - 1; i >= 0; i--) {
        dense = dense && (value->shape.size[i] == 1 || value->stride[i] == count);
        count *= value->shape.size[i];
    }
    return dense || count == 0;
}

olk_value olk_value_reshaped(olk_value value, olk_shape shape) {
    value.shape = (olk_shape){0};
    value.gradient = NULL;
    set_dense_shape(&value, &shape);
    return value;
}

olk_value olk_value_sliced(olk_value value, int axis, int64_t first, int64_t count) {
    value.offset += first * value.stride[axis];
    value.shape.size[axis] = count;
    value.gradient = NULL;
    return value;
}

olk_value olk_value_transposed(olk_value value, int64_t axis, int64_t other_axis) {
    olk_value swapped = value;
    swapped.shape.size[axis] = value.shape.size[other_axis];
    swapped.shape.size[other_axis] = value.shape.size[axis];
    swapped.stride[axis] = value.stride[other_axis];
    swapped.stride[other_axis] = value.stride[axis];
    return swapped;
}

olk_value olk_value_flat(olk_value value) {
    return olk_value_reshaped(value, OLK_SHAPE(olk_shape_count(value.shape)));
}

olk_shape olk_global_shape(const olk_value *value) {
    olk_shape shape = value->shape;
    for (int axis = 0; axis < OLK_MESH_AXES; axis++) {
        const olk_axis_placement *along = &value->placements.along[axis];
        if (along->placement == OLK_SHARDED)
            shape.size[along->dim] = along->units * along->unit;
    }
    return shape;
}
