#include "scheduler/checkpoint/local_shard.h"

#include "ops/op.h"

static olk_box box_of(const olk_job *job, const olk_value *value) {
    olk_box box = {.shape = value->shape};
    for (int dim = 0; dim < box.shape.dims; dim++)
        box.start[dim] = olk_first_index(job, &value->placements, dim);
    return box;
}

olk_holding olk_parameter_holding(const olk_parameter *parameter, const olk_optimizer *optimizer,
                                  olk_range of_bucket) {
    const olk_bucket *bucket = parameter->bucket;
    olk_range own = olk_overlap(of_bucket, (olk_range){parameter->offset, olk_shape_count(parameter->box)});
    olk_holding holding = {box_of(parameter->model->job, &parameter->weight),
                           {own.first - parameter->offset, own.count},
                           {olk_piece_part(bucket, &bucket->masters, own)},
                           olk_arrays_of(optimizer, parameter)};
    OLK_FOR_EACH_ARRAY (array, holding.present & ~OLK_ONLY_VALUES)
        holding.arrays[array] = olk_piece_part(
            bucket, &optimizer->of_bucket[bucket - parameter->model->buckets].arrays[array], own);
    return holding;
}

olk_holding olk_value_holding(const olk_job *job, const olk_value *value) {
    return (olk_holding){
        box_of(job, value), {0, olk_shape_count(value->shape)}, {olk_value_flat(*value)}, OLK_ONLY_VALUES};
}

bool olk_next_piece(const olk_holding *holding, olk_held_piece *piece) {
    piece->range.first += piece->range.count;
    if (piece->range.first == holding->range.count)
        return false;
    piece->box = olk_piece_at(holding->box, holding->range.first + piece->range.first,
                              holding->range.first + holding->range.count);
    piece->range.count = olk_shape_count(piece->box.shape);
    return true;
}

olk_value olk_piece_values(const olk_holding *holding, const olk_held_piece *piece, olk_array array) {
    return olk_value_sliced(holding->arrays[array], 0, piece->range.first, piece->range.count);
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

bool olk_check_trainees(olk_call *call, const olk_model *model, const olk_optimizer *optimizer) {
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
