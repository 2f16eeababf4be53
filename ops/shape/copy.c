/* Strided copies and casts, and uploads and downloads of values. */
#include "ops/shape/copy.h"

#include <stdlib.h>

#include "ops/kernels/launch.h"
#include "ops/nn/id_runs.h"
#include "runtime/tensor/scalar.h"
#include "runtime/tensor/shape.h"

static void launch_copy(const olk_call *call, const olk_value *to, const olk_value *from, bool accumulate) {
    if (!olk_ok(call) || olk_shape_count(to->shape) == 0)
        return;
    olk_copy_args args = {.to = olk_value_data(to),
                          .from = olk_value_data(from),
                          .to_dtype = to->dtype,
                          .from_dtype = from->dtype,
                          .size = {1},
                          .to_stride = {1},
                          .from_stride = {1},
                          .accumulate = accumulate};
    for (int i = 0; i < to->shape.dims; i++) {
        int64_t size = to->shape.size[i];
        if (size == 1)
            continue;
        int last = args.dims - 1;
        if (last >= 0 && args.to_stride[last] == size * to->stride[i] &&
            args.from_stride[last] == size * from->stride[i])
            size *= args.size[last];
        else
            last = args.dims++;
        args.size[last] = size;
        args.to_stride[last] = to->stride[i];
        args.from_stride[last] = from->stride[i];
    }
    if (args.dims == 0)
        args.dims = 1; /* a single element */
    olk_launch_copy(call, &args);
}

void olk_copy(const olk_call *call, const olk_value *to, const olk_value *from) {
    launch_copy(call, to, from, /*accumulate=*/false);
}

void olk_accumulate(const olk_call *call, const olk_value *to, const olk_value *from) {
    launch_copy(call, to, from, /*accumulate=*/true);
}

olk_value olk_duplicate(olk_call *call, olk_value value, olk_dtype dtype) {
    olk_value copy = olk_value_create(call, dtype, value.shape);
    olk_copy(call, &copy, &value);
    if (!olk_ok(call))
        return (olk_value){0};
    copy.placements = value.placements;
    copy.gradient = value.gradient;
    if (value.storage->contents.ids.known && olk_is_integer(dtype)) {
        /* A narrowing cast saturates, which moves a value toward zero. The bounds must therefore include
         * zero. */
        copy.storage->contents.ids.known = true;
        copy.storage->contents.ids.lowest = olk_min_i64(value.storage->contents.ids.lowest, 0);
        copy.storage->contents.ids.highest = olk_max_i64(value.storage->contents.ids.highest, 0);
        olk_take_id_runs(&copy, &value);
    }
    return copy;
}

olk_value olk_dense_as(olk_call *call, olk_value value, olk_dtype dtype) {
    if (!value.storage || (value.dtype == dtype && olk_value_is_dense(&value)))
        return value;
    return olk_duplicate(call, value, dtype);
}

olk_value olk_dense(olk_call *call, olk_value value) {
    return olk_dense_as(call, value, value.dtype);
}

olk_value olk_in_place_of(olk_call *call, const olk_value *spent) {
    if (olk_storage_is_private(spent->storage))
        return *spent;
    olk_value room = olk_value_create(call, spent->dtype, spent->shape);
    room.placements = spent->placements;
    return room;
}

void olk_take_bounds(const olk_value *made, const olk_value *sources, int count) {
    olk_storage *storage = made->storage;
    storage->contents.ids.known = true;
    storage->contents.ids.lowest = storage->contents.ids.highest = 0;
    for (int i = 0; i < count; i++) {
        const olk_storage *source = sources[i].storage;
        storage->contents.ids.known = storage->contents.ids.known && source->contents.ids.known;
        storage->contents.ids.lowest = olk_min_i64(source->contents.ids.lowest, storage->contents.ids.lowest);
        storage->contents.ids.highest =
            olk_max_i64(source->contents.ids.highest, storage->contents.ids.highest);
    }
}

static void note_integers(const olk_value *made, const void *data) {
    olk_storage *storage = made->storage;
    int64_t count = olk_shape_count(made->shape);
    olk_note_id_runs(made, data);
    storage->contents.ids.known = true;
    storage->contents.ids.lowest = storage->contents.ids.highest = 0;
    for (int64_t i = 0; data && i < count; i++) {
        int64_t value = olk_load_integer(data, made->dtype, i);
        storage->contents.ids.lowest = olk_min_i64(value, storage->contents.ids.lowest);
        storage->contents.ids.highest = olk_max_i64(value, storage->contents.ids.highest);
    }
}

olk_value olk_value_from_host(olk_call *call, const void *data, olk_dtype dtype, olk_shape shape) {
    if (olk_check_shape(call, dtype, shape) && !data && olk_shape_count(shape) > 0)
        olk_fail(call, OLK_ERROR_ARGUMENT, "the data for a tensor of shape %s is NULL",
                 OLK_SHAPE_TEXT(shape));
    olk_value value = olk_value_create(call, dtype, shape);
    if (olk_upload(call, olk_value_data(&value), data, (size_t)olk_value_bytes(&value)) &&
        olk_is_integer(dtype))
        note_integers(&value, data);
    return value;
}

void *olk_filling_begin(const olk_call *call, const olk_value *value) {
    if (!olk_ok(call) || !olk_value_data(value) || call->job->device_info.shapes_only)
        return NULL;
    return call->job->device_info.host_memory ? olk_value_data(value)
                                              : olk_host_allocate(call, 1, (size_t)olk_value_bytes(value));
}

void olk_filling_end(const olk_call *call, const olk_value *value, void *elements) {
    if (olk_ok(call) && olk_is_integer(value->dtype))
        note_integers(value, elements);
    if (!elements || call->job->device_info.host_memory)
        return;
    olk_upload(call, olk_value_data(value), elements, (size_t)olk_value_bytes(value));
    free(elements);
}

bool olk_value_to_host(const olk_call *call, olk_value value, void *data, olk_dtype dtype) {
    olk_call reading = olk_call_nested(call);
    value = olk_dense_as(&reading, value, dtype);
    bool read = olk_download(&reading, data, olk_value_data(&value), (size_t)olk_value_bytes(&value));
    olk_call_end(&reading);
    return read;
}
