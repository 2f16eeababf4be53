/* olk_concatenate, for any number of tensors. */
#include <stdio.h>
#include <stdlib.h>

#include "ops/op.h"

/* Because the inputs may outnumber a call's temporaries, they are retained here. */
typedef struct input_list {
    int count;
    olk_value *values;
    olk_term *terms;
    char (*names)[24];
} input_list;

enum {
    INPUT,
    EARLIER_INPUTS
};

/* Because a tape node has only a few inputs, each input gets its own node. That node takes its slice of the
 * gradient, and passes the gradient on to the previous input's node. */
static void input_backward(olk_call *call, olk_node *node, const olk_value *d_out) {
    olk_gradient_add(call, node->inputs[INPUT],
                     olk_value_sliced(*d_out, (int)node->settings[0].integer, node->settings[1].integer,
                                      node->settings[2].integer));
    olk_gradient_add(call, node->inputs[EARLIER_INPUTS], *d_out);
}

static void read_inputs(const olk_call *call, input_list *all, olk_tensor *const *inputs, int *axis) {
    const olk_value *first = &all->values[0];
    olk_shape joined = {0};
    for (int i = 0; i < all->count && olk_ok(call); i++) {
        const char *name = all->names[i];
        snprintf(all->names[i], sizeof all->names[i], "inputs[%d]", i);
        const olk_value *value = &all->values[i];
        all->values[i] = olk_value_retain(olk_input(call, inputs[i], name));
        if (!olk_check_axis(call, first, axis))
            return;
        if (value->dtype != first->dtype)
            olk_fail(call, OLK_ERROR_DTYPE, "%s is %s, but inputs[0] is %s; olk_cast converts either", name,
                     olk_dtype_name(value->dtype), olk_dtype_name(first->dtype));
        olk_shape expected = olk_global_shape(first);
        expected.size[*axis] = *axis < value->shape.dims ? olk_global_shape(value).size[*axis] : 1;
        olk_check_same_shape(call, value, name, expected, first, "inputs[0]");
        expected.size[*axis] += joined.size[*axis];
        joined = expected;
        olk_check_shape(call, first->dtype, joined);
    }
}

static olk_value concatenate(olk_call *call, const input_list *all, int axis) {
    char dims[OLK_MAX_DIMS + 1];
    olk_name_dims_except(dims, all->values[0].shape.dims, axis);
    for (int i = 0; i < all->count; i++)
        all->terms[i] = (olk_term){&all->values[i], all->names[i], dims, OLK_FACTOR};
    olk_placements placements = olk_place_retained(call, dims, all->terms, all->count);

    olk_shape shape = all->values[0].shape;
    for (int i = 1; i < all->count; i++)
        shape.size[axis] += all->values[i].shape.size[axis];
    olk_value out = olk_result_value(call, all->values[0].dtype, shape, placements);
    int64_t first = 0;
    for (const olk_value *input = all->values; input < all->values + all->count && olk_ok(call); input++) {
        int64_t length = input->shape.size[axis];
        olk_value part = olk_value_sliced(out, axis, first, length);
        olk_copy(call, &part, input);
        olk_node node = {input_backward,
                         .inputs = {[INPUT] = input->gradient, [EARLIER_INPUTS] = out.gradient},
                         .settings = {{axis}, {first}, {length}}};
        if (input->gradient)
            olk_tape_record(call, &node, &out);
        first += length;
    }
    if (olk_ok(call))
        olk_take_bounds(&out, all->values, all->count);
    return out;
}

olk_tensor *olk_concatenate_at(OLK_SITE, int count, olk_tensor *const *inputs, int axis) {
    olk_call call = OLK_CALL(olk_job_of(inputs, inputs ? count : 0), "olk_concatenate");
    olk_check_present(&call, inputs, "inputs");
    if (count < 1)
        olk_fail(&call, OLK_ERROR_ARGUMENT, "the count is %d, but must be at least 1", count);
    input_list all = {.count = count};
    all.values = olk_host_allocate(&call, (size_t)count, sizeof *all.values);
    all.terms = olk_host_allocate(&call, (size_t)count, sizeof *all.terms);
    all.names = olk_host_allocate(&call, (size_t)count, sizeof *all.names);
    if (olk_ok(&call))
        read_inputs(&call, &all, inputs, &axis);
    olk_tensor *result =
        olk_call_return(&call, olk_ok(&call) ? concatenate(&call, &all, axis) : OLK_NO_VALUE);
    for (int i = 0; all.values && i < count; i++)
        olk_value_release(call.job, &all.values[i]);
    free(all.values);
    free(all.terms);
    free(all.names);
    return result;
}
