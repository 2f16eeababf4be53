/* Validates placements, and computes which indexes each rank's shard holds. */
#include "runtime/tensor/sharding.h"

#include <inttypes.h>
#include <stdio.h>

#include "runtime/core/arithmetic.h"
#include "runtime/core/job.h"
#include "runtime/tensor/shape.h"

int olk_mesh_stride(const olk_job *job, olk_axis axis) {
    if (axis == OLK_AXIS_PIPELINE)
        return job->ranks[OLK_AXIS_TENSOR] * job->ranks[OLK_AXIS_DATA];
    return axis == OLK_AXIS_DATA ? job->ranks[OLK_AXIS_TENSOR] : 1;
}

bool olk_axis_placement_equal(olk_axis_placement a, olk_axis_placement b) {
    return a.placement == b.placement && a.dim == b.dim && a.unit == b.unit && a.units == b.units;
}

bool olk_read_sharding(const olk_call *call, olk_sharding sharding, olk_shape global,
                       olk_axis_placement *along) {
    *along = OLK_UNSHARDED(sharding.placement);
    if ((unsigned)sharding.placement > OLK_PARTIAL)
        return olk_fail(call, OLK_ERROR_PLACEMENT,
                        "the placement is %s, but must be replicated, sharded or partial",
                        olk_placement_name(sharding.placement));
    if (sharding.placement != OLK_SHARDED || !olk_ok(call))
        return olk_ok(call);
    if (sharding.dim < -global.dims || sharding.dim >= global.dims)
        return olk_fail(call, OLK_ERROR_AXIS, "%s has no dimension %d to shard", OLK_SHAPE_TEXT(global),
                        sharding.dim);
    along->dim = sharding.dim < 0 ? sharding.dim + global.dims : sharding.dim;
    along->unit = sharding.unit ? sharding.unit : 1;
    if (along->unit < 0 || global.size[along->dim] % along->unit != 0)
        return olk_fail(call, OLK_ERROR_SHAPE, "units of %" PRId64 " do not divide dimension %d of %s",
                        along->unit, along->dim, OLK_SHAPE_TEXT(global));
    along->units = global.size[along->dim] / along->unit;
    return true;
}

int olk_axis_sharding_dim(const olk_placements *placements, int dim) {
    for (int axis = 0; axis < OLK_MESH_AXES; axis++)
        if (placements->along[axis].placement == OLK_SHARDED && placements->along[axis].dim == dim)
            return axis;
    return -1;
}

bool olk_has_replicas(const olk_job *job, const olk_placements *placements) {
    for (int axis = 0; axis < OLK_MESH_AXES; axis++)
        if (placements->along[axis].placement == OLK_REPLICATED && job->ranks[axis] > 1 &&
            !(axis == OLK_AXIS_PIPELINE && olk_in_block(job)))
            return true;
    return false;
}

bool olk_check_dim_is_unsharded(const olk_call *call, const olk_placements *placements, olk_axis axis,
                                olk_axis_placement to) {
    int other = to.placement == OLK_SHARDED ? olk_axis_sharding_dim(placements, to.dim) : -1;
    if (other >= 0 && other != (int)axis)
        olk_fail(call, OLK_ERROR_PLACEMENT,
                 "a tensor that is %s on the %s axis cannot also be %s on the %s axis",
                 OLK_PLACEMENT_TEXT(placements->along[other]), olk_axis_name(other), OLK_PLACEMENT_TEXT(to),
                 olk_axis_name(axis));
    return olk_ok(call);
}

olk_range olk_shard_of(olk_axis_placement sharded, int ranks, int rank) {
    olk_range units;
    olk_split(sharded.units, ranks, rank, &units.first, &units.count);
    return (olk_range){units.first * sharded.unit, units.count * sharded.unit};
}

olk_range olk_own_shard(const olk_job *job, olk_axis axis, olk_axis_placement sharded) {
    return olk_shard_of(sharded, job->ranks[axis], job->rank[axis]);
}

olk_range olk_overlap(olk_range a, olk_range b) {
    int64_t first = olk_max_i64(a.first, b.first);
    int64_t end = olk_min_i64(a.first + a.count, b.first + b.count);
    return (olk_range){first, olk_max_i64(end - first, 0)};
}

int64_t olk_first_index(const olk_job *job, const olk_placements *placements, int dim) {
    int axis = olk_axis_sharding_dim(placements, dim);
    return axis < 0 ? 0 : olk_own_shard(job, axis, placements->along[axis]).first;
}

olk_status olk_shard_range(const olk_job *job, olk_axis axis, int64_t size, int64_t unit, int64_t *first,
                           int64_t *count) {
    if (unit == 0)
        unit = 1;
    olk_status status = OLK_OK;
    olk_range shard = {0, 0};
    if (!job)
        status = OLK_ERROR_ARGUMENT;
    else if ((unsigned)axis >= OLK_MESH_AXES)
        status = OLK_ERROR_AXIS;
    else if (size < 0 || unit < 0 || size % unit != 0)
        status = OLK_ERROR_SHAPE;
    else
        shard = olk_own_shard(
            job, axis, (olk_axis_placement){.placement = OLK_SHARDED, .unit = unit, .units = size / unit});
    if (first)
        *first = shard.first;
    if (count)
        *count = shard.count;
    return status;
}

const char *olk_placement_name(olk_placement placement) {
    static const char *const names[] = {"replicated", "sharded", "partial", "local"};
    return (unsigned)placement <= OLK_LOCAL ? names[placement] : "invalid";
}

const char *olk_axis_name(olk_axis axis) {
    static const char *const names[] = {"data", "tensor", "pipeline"};
    return names[axis];
}

olk_placement_text olk_placement_format(olk_axis_placement along) {
    olk_placement_text out;
    if (along.placement != OLK_SHARDED)
        snprintf(out.text, sizeof out.text, "%s", olk_placement_name(along.placement));
    else if (along.unit == 1)
        snprintf(out.text, sizeof out.text, "sharded along dimension %d", along.dim);
    else
        snprintf(out.text, sizeof out.text, "sharded along dimension %d in units of %" PRId64, along.dim,
                 along.unit);
    return out;
}
