/* Collectives need parts of one size, in rank order. Shards that are uneven, or cut along an inner dimension,
 * so travel packed: each dense, and padded to the first rank's size. */
#include "ops/sharding/move.h"

#include "comm/comm.h"
#include "ops/op.h"

/* A value along a cut: `outer` runs, each of the cut's units, each of `unit` elements. */
typedef struct sharded_view {
    olk_axis axis;
    int ranks;
    int64_t outer, units, unit;
    int64_t shard_elements; /* elements in the largest shard */
} sharded_view;

static sharded_view view_along(const olk_job *job, olk_shape shape, olk_axis axis,
                               olk_axis_placement sharding) {
    sharded_view view = {axis, job->ranks[axis], 1, sharding.units, sharding.unit, 0};
    for (int i = 0; i < shape.dims; i++)
        if (i != sharding.dim)
            *(i < sharding.dim ? &view.outer : &view.unit) *= shape.size[i];
    view.shard_elements = view.outer * ((view.units + view.ranks - 1) / view.ranks) * view.unit;
    return view;
}

static bool is_even(const sharded_view *view) {
    return view->units % view->ranks == 0;
}

static bool full_is_packed(const sharded_view *view) {
    return is_even(view) && view->outer == 1;
}

static olk_value strided(olk_value dense, int64_t offset, olk_shape shape, int64_t shard_stride,
                         int64_t run_stride) {
    olk_value view = olk_value_reshaped(dense, shape);
    view.offset += offset;
    view.stride[0] = shard_stride;
    view.stride[1] = run_stride;
    return view;
}

/* One copy serves the larger shards, and one the smaller. */
static void repack(const olk_call *call, const sharded_view *view, olk_value full, olk_value packed,
                   bool packs) {
    int64_t larger = view->units % view->ranks, smaller_run = view->units / view->ranks * view->unit;
    for (int group = 0; group < 2; group++) {
        int64_t first = group ? larger : 0, run = group ? smaller_run : smaller_run + view->unit;
        olk_shape shape = OLK_SHAPE(group ? view->ranks - larger : larger, view->outer, run);
        olk_value in_full =
            strided(full, first * (smaller_run + view->unit), shape, run, view->units * view->unit);
        olk_value in_packed = strided(packed, first * view->shard_elements, shape, view->shard_elements, run);
        olk_copy(call, packs ? &in_packed : &in_full, packs ? &in_full : &in_packed);
    }
}

static olk_value create_packed(olk_call *call, const sharded_view *view, olk_dtype dtype) {
    return (is_even(view) ? olk_value_create
                          : olk_value_zeros)(call, dtype, OLK_SHAPE(view->ranks * view->shard_elements));
}

static olk_value own_shard(const olk_job *job, const sharded_view *view, olk_value packed) {
    return olk_value_sliced(packed, 0, job->rank[view->axis] * view->shard_elements, view->shard_elements);
}

olk_transfer olk_transfer_between(olk_transfer_kind kind, const olk_value *from, const olk_value *to) {
    return (olk_transfer){kind,
                          to->dtype,
                          OLK_SUM,
                          olk_value_data(from),
                          olk_value_data(to),
                          .count = olk_shape_count((kind == OLK_ALL_GATHER ? from : to)->shape)};
}

void olk_transfer_now(const olk_call *call, olk_axis axis, olk_transfer_kind kind, const olk_value *from,
                      const olk_value *to, olk_shape shape) {
    olk_await(call,
              olk_post(call, axis, olk_transfer_between(kind, from, to), shape, from->storage, to->storage));
}

static void all_gather(olk_call *call, const sharded_view *view, olk_value shard, const olk_value *full) {
    olk_value packed = full_is_packed(view) ? *full : create_packed(call, view, shard.dtype);
    if (olk_shape_count(shard.shape) < view->shard_elements || !olk_value_is_dense(&shard)) {
        olk_value padded = own_shard(call->job, view, olk_value_flat(packed));
        olk_value start = olk_value_reshaped(padded, shard.shape);
        olk_copy(call, &start, &shard);
        shard = padded;
    }
    olk_transfer_now(call, view->axis, OLK_ALL_GATHER, &shard, &packed,
                     OLK_SHAPE(view->outer, view->units, view->unit));
    if (!full_is_packed(view))
        repack(call, view, *full, packed, false);
}

static void reduce_scatter(olk_call *call, const sharded_view *view, olk_value full, const olk_value *shard) {
    olk_value packed = full = olk_dense(call, full);
    if (!full_is_packed(view)) {
        packed = create_packed(call, view, full.dtype);
        repack(call, view, full, packed, true);
    }
    bool padded = olk_shape_count(shard->shape) < view->shard_elements;
    olk_value sum = padded ? own_shard(call->job, view, packed) : *shard;
    olk_transfer_now(call, view->axis, OLK_REDUCE_SCATTER, &packed, &sum,
                     OLK_SHAPE(view->outer, view->units, view->unit));
    sum = olk_value_reshaped(sum, shard->shape);
    if (padded)
        olk_copy(call, shard, &sum);
}

static olk_value shard_in(const olk_job *job, olk_value full, olk_axis axis, olk_axis_placement sharding) {
    olk_range shard = olk_own_shard(job, axis, sharding);
    return olk_value_sliced(full, sharding.dim, shard.first, shard.count);
}

static olk_value from_shards(olk_call *call, olk_call *scratch, olk_value shard, olk_axis axis,
                             olk_placement to) {
    olk_axis_placement sharding = shard.placements.along[axis];
    olk_shape shape = shard.shape;
    shape.size[sharding.dim] = sharding.units * sharding.unit;
    olk_value full = (to == OLK_PARTIAL ? olk_value_zeros : olk_value_create)(call, shard.dtype, shape);
    if (!olk_ok(call))
        return full;
    olk_value own = shard_in(call->job, full, axis, sharding);
    sharded_view view = view_along(call->job, shape, axis, sharding);
    if (to == OLK_PARTIAL)
        olk_copy(call, &own, &shard);
    else
        all_gather(scratch, &view, shard, &full);
    return full;
}

/* A shard is a copy, so that the whole can be freed. */
static olk_value to_shards(olk_call *call, olk_call *scratch, olk_value full, bool partial, olk_axis axis,
                           olk_axis_placement sharding) {
    olk_value own = shard_in(call->job, full, axis, sharding);
    if (!partial)
        return olk_duplicate(call, own, own.dtype);
    olk_value shard = olk_value_create(call, own.dtype, own.shape);
    sharded_view view = view_along(call->job, full.shape, axis, sharding);
    reduce_scatter(scratch, &view, full, &shard);
    return shard;
}

static olk_value moved_elements(olk_call *call, olk_call *scratch, olk_value value, olk_axis axis,
                                olk_axis_placement to) {
    olk_placement from = value.placements.along[axis].placement;
    if (to.placement == OLK_SHARDED) {
        if (from == OLK_SHARDED)
            value = from_shards(scratch, scratch, value, axis, OLK_REPLICATED);
        return olk_ok(call) ? to_shards(call, scratch, value, from == OLK_PARTIAL, axis, to) : OLK_NO_VALUE;
    }
    if (from == OLK_SHARDED)
        return from_shards(call, scratch, value, axis, to.placement);
    if (to.placement == OLK_PARTIAL)
        return call->job->rank[axis] == 0 ? value : olk_value_zeros(call, value.dtype, value.shape);
    olk_value sum = olk_value_create(call, value.dtype, value.shape);
    value = olk_dense(scratch, value);
    olk_transfer_now(call, axis, OLK_ALL_REDUCE, &value, &sum, value.shape);
    return sum;
}

olk_value olk_move(olk_call *call, olk_value value, olk_axis axis, olk_axis_placement to) {
    olk_placements placements = value.placements;
    if (olk_ok(call) && call->job->ranks[axis] > 1 && !olk_axis_placement_equal(placements.along[axis], to)) {
        olk_call scratch = olk_call_nested(call);
        value = moved_elements(call, &scratch, value, axis, to);
        olk_call_end(&scratch);
    }
    value.placements = placements;
    value.placements.along[axis] = to;
    value.gradient = NULL;
    return olk_ok(call) ? value : OLK_NO_VALUE;
}
