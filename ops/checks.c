/* The argument checks that ops share: dtypes, shapes, axes and the bounds of indexes. */
#include "ops/checks.h"

#include <inttypes.h>
#include <stdlib.h>

#include "ops/shape/copy.h"
#include "runtime/tensor/handles.h"
#include "runtime/tensor/scalar.h"
#include "runtime/tensor/shape.h"

bool olk_check_arithmetic(const olk_call *call, const olk_value *value, const char *name,
                          const olk_value *like) {
    if (value->dtype != OLK_F32 && value->dtype != OLK_BF16)
        return olk_fail(call, OLK_ERROR_DTYPE, "%s is %s, but must be f32 or bf16; olk_cast converts it",
                        name, olk_dtype_name(value->dtype));
    if (like && value->dtype != like->dtype)
        return olk_fail(call, OLK_ERROR_DTYPE,
                        "%s is %s, but the first operand is %s; olk_cast converts either", name,
                        olk_dtype_name(value->dtype), olk_dtype_name(like->dtype));
    return olk_ok(call);
}

olk_value olk_operand(const olk_call *call, olk_tensor *tensor, const char *name, const olk_value *like) {
    olk_value value = olk_input(call, tensor, name);
    return olk_check_arithmetic(call, &value, name, like) ? value : (olk_value){0};
}

olk_value olk_optional_operand(const olk_call *call, olk_tensor *tensor, const char *name,
                               const olk_value *like) {
    return tensor ? olk_operand(call, tensor, name, like) : (olk_value){0};
}

/* The slow path, which waits for the device. It is used when a value's bounds are unknown, or are outside the
 * allowed range. */
static void check_each_index(const olk_call *call, const olk_value *value, const char *name, int64_t lowest,
                             int64_t end) {
    int64_t count = olk_shape_count(value->shape);
    int64_t *indexes = olk_host_allocate(call, (size_t)count, sizeof *indexes);
    if (indexes && olk_value_to_host(call, *value, indexes, OLK_I64))
        for (int64_t i = 0; i < count && olk_ok(call); i++)
            if (indexes[i] < lowest || indexes[i] >= end)
                olk_fail(call, OLK_ERROR_INDEX,
                         "element %" PRId64 " of %s is %" PRId64 ", but must be %s %" PRId64, i, name,
                         indexes[i], indexes[i] < lowest ? "at least" : "below",
                         indexes[i] < lowest ? lowest : end);
    free(indexes);
}

olk_value olk_indexes(olk_call *call, olk_tensor *tensor, const char *name, int64_t lowest, int64_t end) {
    olk_value value = olk_input(call, tensor, name);
    if (!olk_is_integer(value.dtype))
        olk_fail(call, OLK_ERROR_DTYPE, "%s is %s, but must have an integer dtype", name,
                 olk_dtype_name(value.dtype));
    for (int axis = 0; axis < OLK_MESH_AXES; axis++)
        if (value.placements.along[axis].placement == OLK_PARTIAL)
            olk_fail(call, OLK_ERROR_PLACEMENT,
                     "%s is partial on the %s axis; olk_redistribute all-reduces a partial sum", name,
                     olk_axis_name(axis));
    if (!olk_ok(call))
        return (olk_value){0};
    end = olk_min_i64(end, (int64_t)INT32_MAX + 1);
    const olk_storage *storage = value.storage;
    if (!storage->contents.ids.known || storage->contents.ids.lowest < lowest ||
        storage->contents.ids.highest >= end)
        check_each_index(call, &value, name, lowest, end);
    return olk_dense_as(call, value, OLK_I32);
}

bool olk_check_dims(const olk_call *call, const olk_value *value, const char *name, int min_dims,
                    int max_dims, const char *meaning) {
    if (olk_ok(call) && (value->shape.dims < min_dims || value->shape.dims > max_dims))
        olk_fail(call, OLK_ERROR_SHAPE, "%s is %s, but must be %s", name,
                 OLK_SHAPE_TEXT(olk_global_shape(value)), meaning);
    return olk_ok(call);
}

bool olk_check_same_shape(const olk_call *call, const olk_value *value, const char *name, olk_shape expected,
                          const olk_value *reason, const char *reason_name) {
    if (olk_ok(call) && value->storage && !olk_shape_equal(olk_global_shape(value), expected))
        olk_fail(call, OLK_ERROR_SHAPE, "%s is %s, but %s %s needs it to be %s", name,
                 OLK_SHAPE_TEXT(olk_global_shape(value)), reason_name,
                 OLK_SHAPE_TEXT(olk_global_shape(reason)), OLK_SHAPE_TEXT(expected));
    return olk_ok(call);
}

bool olk_check_axis(const olk_call *call, const olk_value *value, int *axis) {
    int dims = value->shape.dims;
    if (*axis < -dims || *axis >= dims)
        return olk_fail(call, OLK_ERROR_AXIS, "input %s has no axis %d",
                        OLK_SHAPE_TEXT(olk_global_shape(value)), *axis);
    if (*axis < 0)
        *axis += dims;
    return olk_ok(call);
}

olk_value olk_result_value(olk_call *call, olk_dtype dtype, olk_shape shape, olk_placements placements) {
    olk_value value = olk_value_create(call, dtype, shape);
    value.placements = placements;
    return value;
}
