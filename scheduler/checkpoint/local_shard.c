#include "scheduler/checkpoint/local_shard.h"

#include "ops/op.h"

static olk_tensor_slice slice_of(const olk_job *job, const olk_value *value) {
    olk_tensor_slice slice = {.shape = value->shape};
    for (int dim = 0; dim < slice.shape.dims; dim++)
        slice.start[dim] = olk_first_index(job, &value->placements, dim);
    return slice;
}

olk_tensor_shard olk_parameter_shard(const olk_parameter *parameter, const olk_optimizer *optimizer,
                                     olk_range of_bucket) {
    const olk_bucket *bucket = parameter->bucket;
    olk_range own =
        olk_overlap(of_bucket, (olk_range){parameter->offset, olk_shape_count(parameter->local_shape)});
    olk_tensor_shard shard = {.slice = slice_of(parameter->model->job, &parameter->weight),
                              .range = {own.first - parameter->offset, own.count},
                              .arrays[OLK_ARRAY_VALUES] = olk_bucket_slice(bucket, &bucket->masters, own),
                              .present = olk_arrays_of(optimizer, parameter)};
    OLK_FOR_EACH_ARRAY (array, shard.present & ~OLK_ONLY_VALUES)
        shard.arrays[array] = olk_bucket_slice(
            bucket, &optimizer->of_bucket[bucket - parameter->model->buckets].arrays[array], own);
    return shard;
}

olk_tensor_shard olk_value_shard(const olk_job *job, const olk_value *value) {
    return (olk_tensor_shard){.slice = slice_of(job, value),
                              .range = {0, olk_shape_count(value->shape)},
                              .arrays[OLK_ARRAY_VALUES] = olk_value_flat(*value),
                              .present = OLK_ONLY_VALUES};
}

bool olk_next_chunk(const olk_tensor_shard *shard, olk_chunk_cursor *chunk) {
    chunk->range.first += chunk->range.count;
    if (chunk->range.first == shard->range.count)
        return false;
    chunk->slice = olk_slice_chunk_at(shard->slice, shard->range.first + chunk->range.first,
                                      shard->range.first + shard->range.count);
    chunk->range.count = olk_shape_count(chunk->slice.shape);
    return true;
}

olk_value olk_chunk_values(const olk_tensor_shard *shard, const olk_chunk_cursor *chunk, olk_array array) {
    return olk_value_sliced(shard->arrays[array], 0, chunk->range.first, chunk->range.count);
}

bool olk_check_savable(const olk_call *call, const olk_value *value, const char *name) {
    for (int axis = 0; axis < OLK_MESH_AXES; axis++) {
        olk_placement placement = value->placements.along[axis].placement;
        if (placement == OLK_PARTIAL || placement == OLK_LOCAL)
            olk_fail(call, OLK_ERROR_PLACEMENT,
                     "%.200s is %s on the %s axis, but a checkpoint holds what is replicated or sharded",
                     name, olk_placement_name(placement), olk_axis_name(axis));
    }
    return olk_check_arithmetic(call, value, name, NULL);
}

bool olk_check_model_and_optimizer(olk_call *call, const olk_model *model, const olk_optimizer *optimizer) {
    if (!olk_ok(call) || (model && !olk_check_built(call, model)))
        return false;
    if (olk_in_block(call->job))
        olk_fail(call, OLK_ERROR_ARGUMENT, "a block cannot save or load a checkpoint");
    if (call->job->device_info.shapes_only)
        olk_fail(call, OLK_ERROR_DEVICE, "the meta device has no values to save or load");
    if ((model && model->job != call->job) || (optimizer && optimizer->model != model))
        olk_fail(call, OLK_ERROR_ARGUMENT, "the model must be the job's, and the optimizer the model's");
    return olk_ok(call);
}
