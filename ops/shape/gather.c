/* olk_gather and olk_index_select. If the input is sharded along the indexed axis, each rank gathers the
 * elements that it has and writes zeros for the others. The result is a partial sum. */
#include "ops/op.h"

enum {
    INDEXES,
    SOURCE /* only a shape is saved: that of the part of the input that the indexes reach */
};

enum {
    AXIS,
    FIRST_INDEX,
    SELECTS_SLICES
};

static olk_gather_indexing indexing_of(const olk_node *node) {
    const olk_value *indexes = &node->saved[INDEXES];
    olk_shape source = node->saved[SOURCE].shape;
    int axis = (int)node->settings[AXIS].integer;
    olk_gather_indexing indexing = {.indexes = olk_value_data(indexes),
                                    .outer = 1,
                                    .entries = source.size[axis],
                                    .inner = 1,
                                    .first_index = node->settings[FIRST_INDEX].integer,
                                    .selects_slices = node->settings[SELECTS_SLICES].integer};
    indexing.count = indexing.selects_slices ? olk_shape_count(indexes->shape) : indexes->shape.size[axis];
    for (int dim = 0; dim < source.dims; dim++)
        if (dim < axis)
            indexing.outer *= source.size[dim];
        else if (dim > axis)
            indexing.inner *= source.size[dim];
    return indexing;
}

static void gather_backward(olk_call *call, olk_node *node, const olk_value *d_out) {
    olk_gradient_target d_input = olk_gradient_open_sum(call, node->inputs[0], OLK_F32);
    if (!d_input.gradient)
        return;
    olk_value reached = d_input.value;
    reached.shape = node->saved[SOURCE].shape;
    bool in_place = olk_value_is_dense(&reached);
    olk_value sums = in_place ? reached : olk_value_zeros(call, OLK_F32, reached.shape);
    OLK_LAUNCH(call, gather_backward, .dtype = d_out->dtype, .d_input = olk_value_data(&sums),
               .d_out = olk_value_data(d_out), .indexing = indexing_of(node));
    if (!in_place)
        olk_accumulate(call, &reached, &sums);
    olk_gradient_close(call, &d_input);
}

static olk_tensor *run_gather(olk_call *call, olk_value source, int axis, olk_value indexes,
                              bool selects_slices, olk_shape shape, olk_placements placements) {
    olk_value out = olk_result_value(call, source.dtype, shape, placements);
    source = olk_dense(call, source);
    indexes = olk_dense(call, indexes);
    if (!olk_ok(call))
        return olk_call_return(call, OLK_NO_VALUE);
    olk_node node = {gather_backward, .inputs = {source.gradient},
                     .saved = {[INDEXES] = indexes, [SOURCE] = {.shape = source.shape}},
                     .settings = {[AXIS] = {axis},
                                  [FIRST_INDEX] = {olk_first_index(call->job, &source.placements, axis)},
                                  [SELECTS_SLICES] = {selects_slices}}};
    if (!olk_value_data(&source))
        olk_value_clear(call, &out);
    else if (olk_value_data(&out))
        OLK_LAUNCH(call, gather, .dtype = out.dtype, .out = olk_value_data(&out),
                   .input = olk_value_data(&source), .indexing = indexing_of(&node));
    olk_take_bounds(&out, &source, 1);
    olk_tape_record(call, &node, &out);
    return olk_call_return(call, out);
}

/* Because only f32 and bf16 can be partial sums, other dtypes cannot stay sharded along the indexed axis. */
static char name_of_axis(const olk_value *input) {
    return olk_is_arithmetic(input->dtype) ? 'v' : '_';
}

static olk_value checked_indexes(olk_call *call, const olk_value *input, int *axis, olk_tensor *indexes) {
    if (!olk_check_axis(call, input, axis))
        return OLK_NO_VALUE;
    return olk_indexes(call, indexes, "indexes", 0, olk_global_shape(input).size[*axis]);
}

olk_tensor *olk_gather_at(OLK_SITE, olk_tensor *input, int axis, olk_tensor *indexes) {
    olk_call call = OLK_CALL(OLK_JOB_OF(input, indexes), "olk_gather");
    olk_value source = olk_input(&call, input, "input");
    olk_value index_values = checked_indexes(&call, &source, &axis, indexes);
    olk_shape of_input = olk_global_shape(&source), of_indexes = olk_global_shape(&index_values);
    char input_dims[OLK_MAX_DIMS + 1] = "", index_dims[OLK_MAX_DIMS + 1] = "";
    for (int dim = 0; dim < of_input.dims; dim++) {
        if (of_indexes.dims != of_input.dims || (dim != axis && of_indexes.size[dim] > of_input.size[dim]))
            olk_fail(&call, OLK_ERROR_SHAPE,
                     "indexes is %s, but must have the dimensions of input %s, and be no larger except along "
                     "axis %d",
                     OLK_SHAPE_TEXT(of_indexes), OLK_SHAPE_TEXT(of_input), axis);
        index_dims[dim] = (char)(dim == axis || of_indexes.size[dim] == of_input.size[dim] ? 'a' + dim : '_');
        input_dims[dim] = (char)(dim == axis ? name_of_axis(&source) : index_dims[dim]);
    }
    if (!olk_ok(&call))
        return olk_call_return(&call, OLK_NO_VALUE);
    olk_placements placements = OLK_PLACE(&call, index_dims, {&source, "input", input_dims, OLK_WEIGHT},
                                          {&index_values, "indexes", .dims = index_dims});
    for (int dim = 0; dim < of_input.dims; dim++)
        if (dim != axis)
            source.shape.size[dim] = index_values.shape.size[dim];
    return run_gather(&call, source, axis, index_values, /*selects_slices=*/false, index_values.shape,
                      placements);
}

olk_tensor *olk_index_select_at(OLK_SITE, olk_tensor *input, int axis, olk_tensor *indexes) {
    olk_call call = OLK_CALL(OLK_JOB_OF(input, indexes), "olk_index_select");
    olk_value source = olk_input(&call, input, "input");
    olk_value index_values = checked_indexes(&call, &source, &axis, indexes);
    int added = index_values.shape.dims;
    olk_shape shape = {.dims = source.shape.dims - 1 + added};
    if (shape.dims > OLK_MAX_DIMS)
        olk_fail(&call, OLK_ERROR_SHAPE, "input %s and indexes %s make %d dimensions, but the most is %d",
                 OLK_SHAPE_TEXT(olk_global_shape(&source)), OLK_SHAPE_TEXT(olk_global_shape(&index_values)),
                 shape.dims, OLK_MAX_DIMS);
    if (!olk_ok(&call))
        return olk_call_return(&call, OLK_NO_VALUE);

    char result[OLK_MAX_DIMS + 1] = "", input_dims[sizeof result] = "", index_dims[sizeof result] = "";
    for (int dim = 0; dim < shape.dims; dim++) {
        result[dim] = (char)('a' + dim);
        if (dim < axis)
            input_dims[dim] = result[dim];
        else if (dim < axis + added)
            index_dims[dim - axis] = result[dim];
        else
            input_dims[dim - added + 1] = result[dim];
    }
    input_dims[axis] = name_of_axis(&source);
    olk_placements placements = OLK_PLACE(&call, result, {&source, "input", input_dims, OLK_WEIGHT},
                                          {&index_values, "indexes", .dims = index_dims});
    for (int dim = 0; dim < shape.dims; dim++)
        if (dim < axis)
            shape.size[dim] = source.shape.size[dim];
        else if (dim < axis + added)
            shape.size[dim] = index_values.shape.size[dim - axis];
        else
            shape.size[dim] = source.shape.size[dim - added + 1];
    return run_gather(&call, source, axis, index_values, /*selects_slices=*/true, shape, placements);
}
