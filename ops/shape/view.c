/* reshape, slice, transpose and cast. Since they are linear and act on each rank's elements alone, they keep
 * any placement. The exception is a sharded dimension that the view would break up, which is all-gathered
 * first. */
#include "ops/op.h"
#include "ops/shape/strided_rows.h"
#include "runtime/tensor/scalar.h"

static void reshape_backward(olk_call *call, olk_node *node, const olk_value *d_out) {
    olk_gradient_add(call, node->inputs[0], olk_reshaped_or_copied(call, *d_out, node->inputs[0]->sum.shape));
}

static int64_t count_ignoring_empty(olk_shape shape, int first, int end) {
    int64_t count = 1;
    for (int i = first; i < end; i++)
        count *= shape.size[i] > 0 ? shape.size[i] : 1;
    return count;
}

/* Resolves a size of -1. If both shapes are empty, it gets the size that it would have with one sample, so
 * that a rank with an empty batch sees the same shapes as the others. */
static bool resolve_shape(const olk_call *call, const olk_value *input, olk_shape *shape) {
    const olk_shape asked = *shape, full = olk_global_shape(input);
    int unknown = -1;
    for (int i = 0; i < shape->dims && i < OLK_MAX_DIMS && unknown < 0; i++)
        if (shape->size[i] == -1)
            unknown = i;
    if (unknown >= 0)
        shape->size[unknown] = 1;
    if (!olk_check_shape(call, input->dtype, *shape))
        return false;
    int64_t count = olk_shape_count(full);
    if (unknown >= 0) {
        bool both_empty = count == 0 && olk_shape_count(*shape) == 0;
        shape->size[unknown] = (both_empty ? count_ignoring_empty(full, 0, full.dims) : count) /
                               count_ignoring_empty(*shape, 0, shape->dims);
    }
    if (olk_shape_count(*shape) != count)
        return olk_fail(call, OLK_ERROR_SHAPE, "input %s has %" PRId64 " elements, which do not make %s",
                        OLK_SHAPE_TEXT(full), count, OLK_SHAPE_TEXT(asked));
    return true;
}

/* A sharding survives a reshape if a dimension of the new shape starts where the sharded one did, and each
 * unit of the sharding is a whole number of its indexes. */
static bool carry_sharding(olk_shape from, olk_shape to, int dim, olk_axis_placement *sharding) {
    int64_t unit = sharding->unit * count_ignoring_empty(from, sharding->dim + 1, from.dims);
    int64_t inner = count_ignoring_empty(to, dim + 1, to.dims);
    if (count_ignoring_empty(to, 0, dim) != count_ignoring_empty(from, 0, sharding->dim) ||
        unit % inner != 0 || to.size[dim] != sharding->units * (unit / inner))
        return false;
    sharding->dim = dim;
    sharding->unit = unit / inner;
    return true;
}

/* All-gathers the input along the mesh axes whose sharding cannot survive, and returns the placements in the
 * new shape. Dimensions of size 1 can offer several choices, and the one that keeps the dimension's index is
 * tried first. */
static olk_placements reshaped_placements(olk_call *call, olk_value *input, olk_shape shape) {
    olk_shape full = olk_global_shape(input);
    olk_placements placements = {0};
    for (int axis = 0; axis < OLK_MESH_AXES; axis++) {
        olk_axis_placement sharding = input->placements.along[axis];
        bool kept = sharding.placement != OLK_SHARDED;
        for (int i = 0; i < shape.dims && !kept; i++) {
            int dim = (sharding.dim + i) % shape.dims;
            kept = olk_axis_sharding_dim(&placements, dim) < 0 && carry_sharding(full, shape, dim, &sharding);
        }
        if (kept)
            placements.along[axis] = sharding;
        else
            *input = olk_unshard_dim(call, *input, sharding.dim);
    }
    return placements;
}

olk_tensor *olk_reshape_at(OLK_SITE, olk_tensor *input, olk_shape shape) {
    olk_call call = OLK_CALL(OLK_JOB_OF(input), "olk_reshape");
    olk_value in = olk_input(&call, input, "input");
    if (!resolve_shape(&call, &in, &shape))
        return olk_call_return(&call, OLK_NO_VALUE);
    olk_placements placements = reshaped_placements(&call, &in, shape);
    for (int axis = 0; axis < OLK_MESH_AXES; axis++)
        if (placements.along[axis].placement == OLK_SHARDED)
            shape.size[placements.along[axis].dim] =
                olk_own_shard(call.job, axis, placements.along[axis]).count;
    olk_value out = olk_reshaped_or_copied(&call, in, shape);
    out.placements = placements;
    olk_tape_record(&call, &(olk_node){reshape_backward, .inputs = {in.gradient}, .strided = true}, &out);
    return olk_call_return(&call, out);
}

static void slice_backward(olk_call *call, olk_node *node, const olk_value *d_out) {
    int axis = (int)node->settings[0].integer;
    olk_gradient_target d_in =
        olk_gradient_open_sum(call, node->inputs[0], olk_gradient_dtype(node->inputs[0]));
    olk_value part = olk_value_sliced(d_in.value, axis, node->settings[1].integer, d_out->shape.size[axis]);
    olk_accumulate(call, &part, d_out);
    olk_gradient_close(call, &d_in);
}

olk_tensor *olk_slice_at(OLK_SITE, olk_tensor *input, int axis, int64_t first, int64_t count) {
    olk_call call = OLK_CALL(OLK_JOB_OF(input), "olk_slice");
    olk_value in = olk_input(&call, input, "input");
    olk_shape full = olk_global_shape(&in);
    if (olk_check_axis(&call, &in, &axis) && (first < 0 || count < 0 || count > full.size[axis] - first))
        olk_fail(&call, OLK_ERROR_INDEX,
                 "%" PRId64 " indexes from %" PRId64 " are not within axis %d of input %s", count, first,
                 axis, OLK_SHAPE_TEXT(full));
    in = olk_unshard_dim(&call, in, axis);
    if (!olk_ok(&call))
        return olk_call_return(&call, OLK_NO_VALUE);
    olk_value out = olk_value_sliced(in, axis, first, count);
    olk_tape_record(
        &call, &(olk_node){slice_backward, .inputs = {in.gradient}, .settings = {{axis}, {first}}}, &out);
    return olk_call_return(&call, out);
}

static void transpose_backward(olk_call *call, olk_node *node, const olk_value *d_out) {
    olk_gradient_add(call, node->inputs[0],
                     olk_value_transposed(*d_out, node->settings[0].integer, node->settings[1].integer));
}

olk_tensor *olk_transpose_at(OLK_SITE, olk_tensor *input, int axis, int other_axis) {
    olk_call call = OLK_CALL(OLK_JOB_OF(input), "olk_transpose");
    olk_value in = olk_input(&call, input, "input");
    if (!olk_check_axis(&call, &in, &axis) || !olk_check_axis(&call, &in, &other_axis))
        return olk_call_return(&call, OLK_NO_VALUE);
    olk_value out = olk_value_transposed(in, axis, other_axis);
    for (olk_axis_placement *sharding = out.placements.along; sharding < out.placements.along + OLK_MESH_AXES;
         sharding++)
        if (sharding->placement == OLK_SHARDED && (sharding->dim == axis || sharding->dim == other_axis))
            sharding->dim = axis + other_axis - sharding->dim;
    olk_node node = {transpose_backward, .inputs = {in.gradient}, .settings = {{axis}, {other_axis}}};
    olk_tape_record(&call, &node, &out);
    return olk_call_return(&call, out);
}

static void cast_backward(olk_call *call, olk_node *node, const olk_value *d_out) {
    olk_gradient_add(call, node->inputs[0], *d_out);
}

olk_tensor *olk_cast_at(OLK_SITE, olk_tensor *input, olk_dtype dtype) {
    olk_call call = OLK_CALL(OLK_JOB_OF(input), "olk_cast");
    olk_value in = olk_input(&call, input, "input");
    /* The ranks' shares of a partial sum would not add up to the converted sum once truncated or saturated.
     * It is therefore all-reduced first. */
    if (olk_is_integer(dtype) && dtype != in.dtype)
        OLK_PLACE(&call, "...", {&in, "input", .dims = "..."});
    olk_value out = in.dtype == dtype ? in : olk_duplicate(&call, in, dtype);
    bool differentiable = olk_is_arithmetic(dtype);
    olk_tape_record(&call, &(olk_node){cast_backward, .inputs = {differentiable ? in.gradient : NULL}}, &out);
    return olk_call_return(&call, out);
}
