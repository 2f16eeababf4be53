/* The collectives behind a redistribution. All-gather and reduce-scatter need equal chunks in rank order.
 * Shards that are uneven, or that split an inner dimension, are therefore packed for the transfer: each is
 * made dense and padded to the size of the first rank's shard. */
#include "ops/sharding/move.h"

#include "comm/comm.h"
#include "ops/op.h"

/* A global tensor seen as [outer, units, unit], where the middle dimension is the sharded one. */
typedef struct sharded_view {
    olk_axis axis;
    int ranks;
    int64_t outer, units, unit;
    int64_t shard_elements; /* in the largest shard, which is the size of a packed chunk */
} sharded_view;

static sharded_view view_along(const olk_job *job, olk_shape shape, olk_axis axis,
                               olk_axis_placement sharding) {
    sharded_view view = {
        .axis = axis, .ranks = job->ranks[axis], .outer = 1, .units = sharding.units, .unit = sharding.unit};
    for (int i = 0; i < shape.dims; i++)
        if (i < sharding.dim)
            view.outer *= shape.size[i];
        else if (i > sharding.dim)
            view.unit *= shape.size[i];
    view.shard_elements = view.outer * olk_divide_up(view.units, view.ranks) * view.unit;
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

typedef enum repack_direction {
    PACK,
    UNPACK
} repack_direction;

/* Copies between the full tensor and its packed form. One copy serves all of the larger shards, and another
 * all of the smaller ones. */
static void repack(const olk_call *call, const sharded_view *view, olk_value full, olk_value packed,
                   repack_direction direction) {
    int64_t larger = view->units % view->ranks, smaller_run = view->units / view->ranks * view->unit;
    for (int group = 0; group < 2; group++) {
        int64_t first = group ? larger : 0, run = group ? smaller_run : smaller_run + view->unit;
        olk_shape shape = OLK_SHAPE(group ? view->ranks - larger : larger, view->outer, run);
        olk_value in_full =
            strided(full, first * (smaller_run + view->unit), shape, run, view->units * view->unit);
        olk_value in_packed = strided(packed, first * view->shard_elements, shape, view->shard_elements, run);
        if (direction == PACK)
            olk_copy(call, &in_packed, &in_full);
        else
            olk_copy(call, &in_full, &in_packed);
    }
}

static olk_value create_packed(olk_call *call, const sharded_view *view, olk_dtype dtype) {
    olk_shape shape = OLK_SHAPE(view->ranks * view->shard_elements);
    if (is_even(view))
        return olk_value_create(call, dtype, shape);
    return olk_value_zeros(call, dtype, shape); /* the padding is sent too */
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
        repack(call, view, *full, packed, UNPACK);
}

static void reduce_scatter(olk_call *call, const sharded_view *view, olk_value full, const olk_value *shard) {
    full = olk_dense(call, full);
    olk_value packed = full;
    if (!full_is_packed(view)) {
        packed = create_packed(call, view, full.dtype);
        repack(call, view, full, packed, PACK);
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
    olk_value full = to == OLK_PARTIAL ? olk_value_zeros(call, shard.dtype, shape)
                                       : olk_value_create(call, shard.dtype, shape);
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

/* The shard is a copy, and not a view, so that the full tensor can be freed. */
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
        if (!olk_ok(call))
            return OLK_NO_VALUE;
        return to_shards(call, scratch, value, /*partial=*/from == OLK_PARTIAL, axis, to);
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
