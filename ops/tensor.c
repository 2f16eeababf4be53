/* Tensors from and to the caller's memory. */
#include "ops/op.h"

olk_tensor *olk_tensor_from_at(OLK_SITE, olk_job *job, const void *data, olk_dtype dtype, olk_shape shape,
                               olk_placement placement) {
    olk_call call = OLK_CALL(job, "olk_tensor_from");
    olk_check_present(&call, job, "the job");
    if (placement != OLK_REPLICATED && placement != OLK_LOCAL && placement != OLK_PARTIAL)
        olk_fail(&call, OLK_ERROR_PLACEMENT,
                 "the placement is %s, but must be replicated, local or partial; olk_redistribute and "
                 "olk_from_shard make shards",
                 olk_placement_name(placement));
    olk_value value = olk_value_from_host(&call, data, dtype, shape);
    value.layout.along[OLK_AXIS_DATA] = OLK_UNCUT(placement);
    if (olk_ok(&call))
        value.storage->made_in = OLK_DURABLE;
    return olk_call_return(&call, value);
}

olk_tensor *olk_zeros_at(OLK_SITE, olk_job *job, olk_dtype dtype, olk_shape shape) {
    olk_call call = OLK_CALL(job, "olk_zeros");
    olk_check_present(&call, job, "the job");
    olk_value value = olk_value_zeros(&call, dtype, shape);
    if (olk_ok(&call)) {
        value.storage->has_bounds = true;
        value.storage->made_in = OLK_DURABLE;
    }
    return olk_call_return(&call, value);
}

olk_status olk_tensor_read_at(OLK_SITE, olk_tensor *tensor, void *data, olk_dtype dtype, int64_t count) {
    olk_call call = OLK_CALL(OLK_JOB_OF(tensor), "olk_tensor_read");
    olk_value value = olk_input(&call, tensor, "the tensor");
    if (count != olk_shape_count(value.shape))
        olk_fail(&call, OLK_ERROR_SHAPE, "%s %s has %" PRId64 " elements, but the count is %" PRId64,
                 olk_shape_equal(value.shape, olk_whole_shape(&value)) ? "the tensor" : "this rank's shard",
                 OLK_SHAPE_TEXT(value.shape), olk_shape_count(value.shape), count);
    if (!data && count > 0)
        olk_fail(&call, OLK_ERROR_ARGUMENT, "data is NULL");
    olk_value_to_host(&call, value, data, dtype);
    return olk_call_status(&call);
}
