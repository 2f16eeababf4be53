#include "runtime/tensor/sharding.h"

#include <inttypes.h>
#include <stdio.h>

#include "runtime/core/job.h"
#include "runtime/tensor/shape.h"

bool olk_axis_placement_equal(olk_axis_placement a, olk_axis_placement b) {
    return a.placement == b.placement && a.dim == b.dim && a.unit == b.unit && a.units == b.units;
}

bool olk_read_sharding(const olk_call *call, olk_sharding sharding, olk_shape whole,
                       olk_axis_placement *along) {
    *along = OLK_UNSHARDED(sharding.placement);
    if ((unsigned)sharding.placement > OLK_PARTIAL)
        return olk_fail(call, OLK_ERROR_PLACEMENT,
                        "the placement is %s, but must be replicated, sharded or partial",
                        olk_placement_name(sharding.placement));
    if (sharding.placement != OLK_SHARDED || !olk_ok(call))
        return olk_ok(call);
    if (sharding.dim < -whole.dims || sharding.dim >= whole.dims)
        return olk_fail(call, OLK_ERROR_AXIS, "%s has no dimension %d to cut", OLK_SHAPE_TEXT(whole),
                        sharding.dim);
    along->dim = sharding.dim < 0 ? sharding.dim + whole.dims : sharding.dim;
    along->unit = sharding.unit ? sharding.unit : 1;
    if (along->unit < 0 || whole.size[along->dim] % along->unit != 0)
        return olk_fail(call, OLK_ERROR_SHAPE, "units of %" PRId64 " do not divide dimension %d of %s",
                        along->unit, along->dim, OLK_SHAPE_TEXT(whole));
    along->units = whole.size[along->dim] / along->unit;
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
            !(axis == OLK_AXIS_PIPELINE && job->block))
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

olk_range olk_shard_of(olk_axis_placement cut, int ranks, int rank) {
    olk_range units;
    olk_split(cut.units, ranks, rank, &units.first, &units.count);
    return (olk_range){units.first * cut.unit, units.count * cut.unit};
}

olk_range olk_own_shard(const olk_job *job, olk_axis axis, olk_axis_placement cut) {
    return olk_shard_of(cut, job->ranks[axis], job->rank[axis]);
}

olk_range olk_overlap(olk_range a, olk_range b) {
    int64_t first = a.first > b.first ? a.first : b.first;
    int64_t end = a.first + a.count < b.first + b.count ? a.first + a.count : b.first + b.count;
    return (olk_range){first, end > first ? end - first : 0};
}

int64_t olk_first_index(const olk_job *job, const olk_placements *placements, int dim) {
    int axis = olk_axis_sharding_dim(placements, dim);
    return axis < 0 ? 0 : olk_own_shard(job, axis, placements->along[axis]).first;
}

olk_status olk_shard_range(const olk_job *job, olk_axis axis, int64_t size, int64_t unit, int64_t *first,
                           int64_t *count) {
    unit += unit == 0;
    olk_status status = !job                                       ? OLK_ERROR_ARGUMENT
                        : (unsigned)axis >= OLK_MESH_AXES          ? OLK_ERROR_AXIS
                        : size < 0 || unit < 0 || size % unit != 0 ? OLK_ERROR_SHAPE
                                                                   : OLK_OK;
    olk_range shard = {0, 0};
    if (status == OLK_OK)
        shard = olk_own_shard(job, axis, (olk_axis_placement){OLK_SHARDED, 0, unit, size / unit});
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
