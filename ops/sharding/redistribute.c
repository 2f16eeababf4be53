/* The differentiable redistribution, and the public functions that change a tensor's placement. */
#include "ops/sharding/redistribute.h"

#include "ops/op.h"
#include "ops/sharding/move.h"

olk_axis_placement olk_gradient_placement(olk_axis_placement along) {
    if (along.placement == OLK_REPLICATED)
        return OLK_UNSHARDED(OLK_PARTIAL);
    if (along.placement == OLK_PARTIAL)
        return OLK_UNSHARDED(OLK_REPLICATED);
    return along;
}

enum {
    BEFORE,
    AFTER
};

static void redistribute_backward(olk_call *call, olk_node *node, const olk_value *d_out) {
    olk_axis axis = (olk_axis)node->settings[0].integer;
    olk_value gradient = *d_out;
    gradient.placements.along[axis] = olk_gradient_placement(node->saved[AFTER].placements.along[axis]);
    gradient =
        olk_move(call, gradient, axis, olk_gradient_placement(node->saved[BEFORE].placements.along[axis]));
    olk_gradient_add(call, node->inputs[0], gradient);
}

olk_value olk_redistributed(olk_call *call, olk_value value, olk_axis axis, olk_axis_placement to) {
    if (!olk_check_dim_is_unsharded(call, &value.placements, axis, to))
        return OLK_NO_VALUE;
    olk_value out = olk_move(call, value, axis, to);
    /* If the elements did not move, the gradient need not move either, and a parameter's gradient still
     * accumulates in f32. */
    if (out.storage == value.storage) {
        out.gradient = value.gradient;
        return out;
    }
    olk_node node = {
        redistribute_backward, .inputs = {value.gradient},
        .saved = {[BEFORE] = {.placements = value.placements}, [AFTER] = {.placements = out.placements}},
        .settings = {{axis}}, .collective = true};
    olk_tape_record(call, &node, &out);
    return out;
}

olk_value olk_unshard_dim(olk_call *call, olk_value value, int dim) {
    int axis = olk_axis_sharding_dim(&value.placements, dim);
    return axis < 0 ? value : olk_redistributed(call, value, axis, OLK_UNSHARDED(OLK_REPLICATED));
}

olk_value olk_as_local(olk_value value, bool partial_too) {
    for (int axis = 0; axis < OLK_MESH_AXES; axis++) {
        olk_placement placement = value.placements.along[axis].placement;
        if (placement == OLK_SHARDED || (placement == OLK_PARTIAL && partial_too))
            value.placements.along[axis] = OLK_UNSHARDED(OLK_LOCAL);
    }
    return value;
}

static bool check_tensor_axis(const olk_call *call, olk_axis axis) {
    if ((unsigned)axis >= OLK_MESH_AXES)
        olk_fail(call, OLK_ERROR_AXIS,
                 "the axis is %d, but a tensor lies along the data, tensor and pipeline axes", (int)axis);
    return olk_ok(call);
}

olk_tensor *olk_redistribute_at(OLK_SITE, olk_tensor *input, olk_axis axis, olk_sharding to) {
    olk_call call = OLK_CALL(OLK_JOB_OF(input), "olk_redistribute");
    olk_value value = olk_input(&call, input, "input");
    olk_axis_placement along;
    if (!check_tensor_axis(&call, axis) || !olk_read_sharding(&call, to, olk_global_shape(&value), &along))
        return olk_call_return(&call, OLK_NO_VALUE);
    if (value.placements.along[axis].placement == OLK_LOCAL)
        olk_fail(&call, OLK_ERROR_PLACEMENT,
                 "input is local on the %s axis, so there is no global tensor to make %s; olk_from_shard "
                 "declares one",
                 olk_axis_name(axis), OLK_PLACEMENT_TEXT(along));
    return olk_call_return(&call, olk_redistributed(&call, value, axis, along));
}

olk_tensor *olk_replicate_at(OLK_SITE, olk_tensor *input) {
    olk_call call = OLK_CALL(OLK_JOB_OF(input), "olk_replicate");
    olk_value value = olk_input(&call, input, "input");
    for (int axis = 0; axis < OLK_MESH_AXES; axis++)
        if (value.placements.along[axis].placement != OLK_LOCAL)
            value = olk_redistributed(&call, value, axis, OLK_UNSHARDED(OLK_REPLICATED));
    return olk_call_return(&call, value);
}

olk_tensor *olk_local_shard_at(OLK_SITE, olk_tensor *input) {
    olk_call call = OLK_CALL(OLK_JOB_OF(input), "olk_local_shard");
    return olk_call_return(&call, olk_as_local(olk_input(&call, input, "input"), /*partial_too=*/true));
}

static void check_shard_size(const olk_call *call, const olk_value *shard, olk_axis axis,
                             olk_axis_placement sharding) {
    int64_t expected = olk_own_shard(call->job, axis, sharding).count;
    if (shard->shape.size[sharding.dim] != expected)
        olk_fail(call, OLK_ERROR_SHAPE,
                 "the shard is %s, but rank %d of the %s axis has %" PRId64 " of the %" PRId64
                 " indexes of dimension %d",
                 OLK_SHAPE_TEXT(shard->shape), call->job->rank[axis], olk_axis_name(axis), expected,
                 sharding.units * sharding.unit, sharding.dim);
}

olk_tensor *olk_from_shard_at(OLK_SITE, olk_tensor *shard, olk_axis axis, olk_sharding sharding,
                              int64_t size) {
    olk_call call = OLK_CALL(OLK_JOB_OF(shard), "olk_from_shard");
    olk_value value = olk_input(&call, shard, "the shard");
    olk_shape full = olk_global_shape(&value);
    if (sharding.placement == OLK_SHARDED && sharding.dim >= -full.dims && sharding.dim < full.dims)
        full.size[(sharding.dim + full.dims) % full.dims] = size;
    olk_axis_placement along;
    if (!check_tensor_axis(&call, axis) || !olk_check_shape(&call, value.dtype, full) ||
        !olk_read_sharding(&call, sharding, full, &along) ||
        !olk_check_dim_is_unsharded(&call, &value.placements, axis, along))
        return olk_call_return(&call, OLK_NO_VALUE);
    olk_axis_placement *own = &value.placements.along[axis];
    if (own->placement != OLK_LOCAL && own->placement != OLK_REPLICATED)
        olk_fail(&call, OLK_ERROR_PLACEMENT,
                 "the shard is already %s on the %s axis; olk_redistribute makes it %s",
                 OLK_PLACEMENT_TEXT(*own), olk_axis_name(axis), OLK_PLACEMENT_TEXT(along));
    if (along.placement == OLK_SHARDED)
        check_shard_size(&call, &value, axis, along);
    *own = along;
    return olk_call_return(&call, value);
}
