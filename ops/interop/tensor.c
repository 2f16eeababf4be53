/* Creates tensors from the caller's arrays, and reads tensors back into them. */
#include "ops/interop/tensor.h"

#include <stdlib.h>

#include "oarlock/exchange.h"
#include "ops/op.h"

bool olk_check_host_placement(const olk_call *call, olk_placement placement) {
    if (placement != OLK_REPLICATED && placement != OLK_LOCAL && placement != OLK_PARTIAL)
        olk_fail(call, OLK_ERROR_PLACEMENT,
                 "the placement is %s, but must be replicated, local or partial; olk_redistribute and "
                 "olk_from_shard make shards",
                 olk_placement_name(placement));
    return olk_ok(call);
}

olk_tensor *olk_return_made(olk_call *call, olk_value value, olk_placement placement) {
    value.placements.along[OLK_AXIS_DATA] = OLK_UNSHARDED(placement);
    if (value.storage && olk_ok(call))
        value.storage->contents.made_in = OLK_DURABLE;
    return olk_call_return(call, value);
}

olk_tensor *olk_tensor_from_at(OLK_SITE, olk_job *job, const void *data, olk_dtype dtype, olk_shape shape,
                               olk_placement placement) {
    olk_call call = OLK_CALL(job, "olk_tensor_from");
    olk_check_present(&call, job, "the job");
    olk_check_host_placement(&call, placement);
    return olk_return_made(&call, olk_value_from_host(&call, data, dtype, shape), placement);
}

bool olk_check_strided(const olk_call *call, const void *data, olk_element_type type, olk_shape shape,
                       const int64_t *steps, olk_strides *strides) {
    if (!olk_ok(call) || olk_shape_count(shape) == 0)
        return olk_ok(call);
    if (!data)
        return olk_fail(call, OLK_ERROR_ARGUMENT, "the data for a tensor of shape %s is NULL",
                        OLK_SHAPE_TEXT(shape));
    if (olk_strides_of(shape, steps, type.width, strides))
        return true;
    return olk_fail(call, OLK_ERROR_OVERFLOW,
                    "the strides spread a tensor of shape %s beyond the limit of 2^56 bytes",
                    OLK_SHAPE_TEXT(shape));
}

olk_value olk_value_gathered(olk_call *call, const void *data, olk_element_type type, olk_shape shape,
                             const olk_strides *strides, olk_dtype dtype) {
    olk_value value = olk_value_create(call, dtype, shape);
    void *elements = olk_filling_begin(call, &value);
    if (elements && !olk_elements_gather(elements, dtype, data, type, strides))
        olk_fail(call, OLK_ERROR_OVERFLOW,
                 "the data has a value of 2^63 or more, which no integer dtype holds");
    olk_filling_end(call, &value, elements);
    return value;
}

olk_tensor *olk_tensor_from_strided_at(OLK_SITE, olk_job *job, const void *data, olk_dtype data_dtype,
                                       olk_shape shape, const int64_t *strides, olk_dtype dtype,
                                       olk_placement placement) {
    olk_call call = OLK_CALL(job, "olk_tensor_from_strided");
    olk_element_type type = olk_element_type_of(data_dtype);
    olk_strides merged;
    if (!olk_check_present(&call, job, "the job") || !olk_check_host_placement(&call, placement) ||
        !olk_check_shape(&call, data_dtype, shape) ||
        !olk_check_strided(&call, data, type, shape, strides, &merged))
        return olk_call_return(&call, OLK_NO_VALUE);
    return olk_return_made(&call, olk_value_gathered(&call, data, type, shape, &merged, dtype), placement);
}

olk_tensor *olk_zeros_at(OLK_SITE, olk_job *job, olk_dtype dtype, olk_shape shape) {
    olk_call call = OLK_CALL(job, "olk_zeros");
    olk_check_present(&call, job, "the job");
    olk_value value = olk_value_zeros(&call, dtype, shape);
    if (olk_ok(&call)) {
        value.storage->contents.ids.known = true;
        value.storage->contents.made_in = OLK_DURABLE;
    }
    return olk_call_return(&call, value);
}

static const char *what_is_read(const olk_value *value) {
    return olk_shape_equal(value->shape, olk_global_shape(value)) ? "the tensor" : "this rank's shard";
}

olk_status olk_tensor_read_at(OLK_SITE, olk_tensor *tensor, void *data, olk_dtype dtype, int64_t count) {
    olk_call call = OLK_CALL(OLK_JOB_OF(tensor), "olk_tensor_read");
    olk_value value = olk_input(&call, tensor, "the tensor");
    if (count != olk_shape_count(value.shape))
        olk_fail(&call, OLK_ERROR_SHAPE, "%s %s has %" PRId64 " elements, but the count is %" PRId64,
                 what_is_read(&value), OLK_SHAPE_TEXT(value.shape), olk_shape_count(value.shape), count);
    if (!data && count > 0)
        olk_fail(&call, OLK_ERROR_ARGUMENT, "data is NULL");
    olk_value_to_host(&call, value, data, dtype);
    return olk_call_status(&call);
}

static void read_scattered(const olk_call *call, olk_value value, void *data, olk_dtype dtype,
                           const olk_strides *strides) {
    if (strides->dims == 1 && strides->step[0] == 1) {
        olk_value_to_host(call, value, data, dtype);
        return;
    }
    int64_t count = olk_shape_count(value.shape);
    void *dense = olk_host_allocate(call, (size_t)count, olk_dtype_size(dtype));
    if (dense && olk_value_to_host(call, value, dense, dtype))
        olk_elements_scatter(data, dtype, strides, 0, dense, olk_element_type_of(dtype), count);
    free(dense);
}

olk_status olk_tensor_read_strided_at(OLK_SITE, olk_tensor *tensor, void *data, olk_dtype dtype,
                                      olk_shape shape, const int64_t *strides) {
    olk_call call = OLK_CALL(OLK_JOB_OF(tensor), "olk_tensor_read_strided");
    olk_value value = olk_input(&call, tensor, "the tensor");
    if (olk_check_shape(&call, dtype, shape) && !olk_shape_equal(shape, value.shape))
        olk_fail(&call, OLK_ERROR_SHAPE, "%s is %s, but the array is %s", what_is_read(&value),
                 OLK_SHAPE_TEXT(value.shape), OLK_SHAPE_TEXT(shape));
    olk_strides merged = {0};
    if (!olk_check_strided(&call, data, olk_element_type_of(dtype), shape, strides, &merged) ||
        olk_shape_count(shape) == 0)
        return olk_call_status(&call);
    for (int i = 0; strides && i < shape.dims; i++)
        if (strides[i] == 0 && shape.size[i] > 1)
            olk_fail(&call, OLK_ERROR_ARGUMENT,
                     "stride %d is 0, which would put %" PRId64 " values in one place", i, shape.size[i]);
    read_scattered(&call, value, data, dtype, &merged);
    return olk_call_status(&call);
}
