/* olk_append, which grows a tensor in amortised constant time, as a KV cache needs. The result has the
 * growing axis outermost in memory, so that all of its spare capacity is at the end. Writing there changes no
 * element of any existing tensor, so that tensors remain immutable. */
#include "ops/op.h"

/* A reallocated result has spare capacity of its length divided by this. */
#define SPARE_DIVISOR 4

static void append_backward(olk_call *call, olk_node *node, const olk_value *d_out) {
    int axis = (int)node->settings[0].integer;
    int64_t seam = node->settings[1].integer;
    olk_gradient_add(call, node->inputs[0], olk_value_sliced(*d_out, axis, 0, seam));
    olk_gradient_add(call, node->inputs[1],
                     olk_value_sliced(*d_out, axis, seam, d_out->shape.size[axis] - seam));
}

static olk_value with_axis_outermost(olk_value value, int axis) {
    int64_t stride = 1;
    for (int dim = value.shape.dims - 1; dim >= 0; dim--) {
        value.stride[dim] = stride;
        if (dim != axis)
            stride *= value.shape.size[dim];
    }
    value.stride[axis] = stride;
    return value;
}

/* Returns whether `more` elements can be appended in place. Memory from before the last commit is never
 * appended to, because recovery must be able to tell what a failure may have left unwritten. */
static bool has_room(const olk_job *job, const olk_value *first, int axis, int64_t more) {
    const olk_storage *storage = first->storage;
    olk_value packed = with_axis_outermost(*first, axis);
    for (int dim = 0; dim < first->shape.dims; dim++)
        if (first->stride[dim] != packed.stride[dim])
            return false;
    return storage->contents.filled > 0 && storage->contents.made_in == job->commits &&
           first->offset + olk_shape_count(first->shape) == storage->contents.filled &&
           more <= storage->contents.room - storage->contents.filled;
}

static olk_value copy_with_room(olk_call *call, const olk_value *first, int axis, int64_t length) {
    olk_shape roomy = first->shape;
    roomy.size[axis] = length + length / SPARE_DIVISOR;
    olk_value out = olk_value_create(call, first->dtype, roomy);
    if (!olk_ok(call))
        return OLK_NO_VALUE;
    out = olk_value_sliced(with_axis_outermost(out, axis), axis, 0, first->shape.size[axis]);
    olk_copy(call, &out, first);
    out.storage->contents.room = olk_shape_count(roomy);
    return out;
}

static olk_value append(olk_call *call, const olk_value *first, const olk_value *more, int axis) {
    int64_t seam = first->shape.size[axis], length = seam + more->shape.size[axis];
    olk_value out = has_room(call->job, first, axis, olk_shape_count(more->shape))
                        ? *first
                        : copy_with_room(call, first, axis, length);
    if (!out.storage)
        return OLK_NO_VALUE;
    out.shape.size[axis] = length;
    out.storage->contents.filled = out.offset + olk_shape_count(out.shape);
    olk_value tail = olk_value_sliced(out, axis, seam, length - seam);
    olk_copy(call, &tail, more);
    return out;
}

olk_tensor *olk_append_at(OLK_SITE, olk_tensor *first, olk_tensor *more, int axis) {
    olk_call call = OLK_CALL(OLK_JOB_OF(first, more), "olk_append");
    olk_value head = olk_operand(&call, first, "first", NULL), tail = olk_operand(&call, more, "more", &head);
    if (!olk_check_axis(&call, &head, &axis))
        return olk_call_return(&call, OLK_NO_VALUE);
    olk_shape expected = olk_global_shape(&head);
    expected.size[axis] = olk_global_shape(&tail).size[axis];
    if (!olk_check_same_shape(&call, &tail, "more", expected, &head, "first"))
        return olk_call_return(&call, OLK_NO_VALUE);

    char dims[OLK_MAX_DIMS + 1];
    olk_name_dims_except(dims, expected.dims, axis);
    olk_placements placements =
        OLK_PLACE(&call, dims, {&head, "first", .dims = dims}, {&tail, "more", .dims = dims});
    if (!olk_ok(&call))
        return olk_call_return(&call, OLK_NO_VALUE);
    olk_value out = append(&call, &head, &tail, axis);
    out.placements = placements;
    olk_node node = {append_backward, .inputs = {head.gradient, tail.gradient},
                     .settings = {{axis}, {head.shape.size[axis]}}};
    olk_tape_record(&call, &node, &out);
    return olk_call_return(&call, out);
}
