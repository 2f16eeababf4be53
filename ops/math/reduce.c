/* sum, mean, max, min, argmax and argmin over any axes. */
#include "ops/math/reduce.h"

#include "oarlock/maths.h"
#include "ops/math/broadcast.h"
#include "ops/op.h"

/* For shorter rows, the general reduction is faster than the kernel for bias gradients. */
#define MIN_BIAS_COLUMNS 16

static bool has_dim(unsigned dims, int dim) {
    return dims >> dim & 1;
}

/* Folds a shape into the kernel's [outer, length, inner]. Returns false if the reduced dimensions are not
 * adjacent. */
static bool measure(const olk_shape *shape, unsigned dims, olk_reduce_args *args) {
    bool together = true;
    args->outer = args->length = args->inner = 1;
    for (int dim = 0; dim < shape->dims; dim++) {
        int64_t size = shape->size[dim];
        together = together && (!has_dim(dims, dim) || size == 1 || args->inner == 1);
        if (has_dim(dims, dim))
            args->length *= size;
        else if (args->length == 1)
            args->outer *= size;
        else
            args->inner *= size;
    }
    return together;
}

/* Returns a view with the reduced dimensions last. The kept and the reduced dimensions each stay in their
 * order. */
static olk_value with_dims_last(const olk_value *value, unsigned dims) {
    olk_value view = *value;
    int next = 0;
    for (int reduced = 0; reduced < 2; reduced++) {
        for (int dim = 0; dim < value->shape.dims; dim++) {
            if (has_dim(dims, dim) != reduced)
                continue;
            view.shape.size[next] = value->shape.size[dim];
            view.stride[next++] = value->stride[dim];
        }
    }
    return view;
}

/* The sum of no elements is 0, and their mean is NaN. */
static void sum_nothing(const olk_call *call, const olk_value *out, double divisor) {
    olk_call filling = olk_call_nested(call);
    olk_value one = olk_value_from_host(&filling, &(float){divisor == 0 ? NAN : 0}, OLK_F32, (olk_shape){0});
    olk_value all = olk_value_repeated(&one, &out->shape);
    olk_copy(call, out, &all);
    olk_call_end(&filling);
}

void olk_reduce_into(const olk_call *call, const olk_value *out, const olk_value *input, olk_reducing how) {
    olk_reduce_args args = {.kind = how.kind,
                            .dtype = input->dtype,
                            .out_dtype = how.dtype,
                            .out = olk_value_data(out),
                            .input = olk_value_data(input),
                            .divisor = how.divisor};
    if (!olk_ok(call) || !args.out)
        return;
    bool together = measure(&input->shape, how.dims, &args);
    if (args.length == 0) {
        sum_nothing(call, out, how.divisor);
    } else if (together && olk_value_is_dense(input)) {
        olk_launch_reduce(call, &args);
    } else {
        olk_call copying = olk_call_nested(call);
        olk_value rows = olk_dense(&copying, with_dims_last(input, how.dims));
        args.input = olk_value_data(&rows);
        args.outer *= args.inner;
        args.inner = 1;
        olk_launch_reduce(call, &args);
        olk_call_end(&copying);
    }
}

void olk_gradient_add_summed(olk_call *call, olk_gradient *gradient, const olk_value *term) {
    if (!gradient || !olk_ok(call))
        return;
    const olk_shape *own = &gradient->sum.shape;
    int missing = term->shape.dims - own->dims;
    olk_reducing how = {OLK_REDUCE_SUM, 0, OLK_F32, 1};
    for (int dim = 0; dim < term->shape.dims; dim++)
        if (dim < missing || own->size[dim - missing] != term->shape.size[dim])
            how.dims |= 1U << dim;
    olk_reduce_args sizes;
    bool together = measure(&term->shape, how.dims, &sizes);
    if (sizes.length == 1) {
        olk_gradient_add(call, gradient, olk_value_reshaped(*term, *own));
    } else if (together && sizes.length > 0 && sizes.outer == 1 && sizes.inner >= MIN_BIAS_COLUMNS) {
        olk_gradient_add_rows(call, gradient, term);
    } else {
        olk_value sum = olk_value_create(call, OLK_F32, *own);
        olk_reduce_into(call, &sum, term, how);
        olk_gradient_add(call, gradient, sum);
    }
}

static olk_shape reduced_shape(const olk_shape *shape, unsigned dims, bool keep_dims) {
    olk_shape reduced = {0};
    for (int dim = 0; dim < shape->dims; dim++)
        if (keep_dims || !has_dim(dims, dim))
            reduced.size[reduced.dims++] = has_dim(dims, dim) ? 1 : shape->size[dim];
    return reduced;
}

enum {
    DIMS,
    DIVISOR
};

/* Views a result or its gradient as if with keep_dims, so that it broadcasts against the input. */
static olk_value as_kept(const olk_node *node, const olk_value *reduced) {
    return olk_value_reshaped(*reduced,
                              reduced_shape(&node->inputs[0]->sum.shape,
                                            (unsigned)node->settings[DIMS].integer, /*keep_dims=*/true));
}

static void sum_backward(olk_call *call, olk_node *node, const olk_value *d_out) {
    olk_gradient *d_in = node->inputs[0];
    olk_value share = as_kept(node, d_out);
    double divisor = node->settings[DIVISOR].real;
    if (divisor > 1)
        share = olk_map(call, olk_gradient_dtype(d_in), &share.shape,
                        &(olk_map_expression){OLK_MAP_SCALE, {&share}, .first = (float)(1 / divisor)});
    olk_gradient_add(call, d_in, olk_value_repeated(&share, &d_in->sum.shape));
}

/* Elements that tie for the maximum or minimum share its gradient equally, as in torch.amax. */
static void extreme_backward(olk_call *call, olk_node *node, const olk_value *d_out) {
    const olk_value *in = &node->saved[0];
    olk_value extreme = as_kept(node, &node->saved[1]), share = as_kept(node, d_out);
    olk_value ties = olk_map(call, in->dtype, &in->shape,
                             &(olk_map_expression){OLK_MAP_EQUAL, .operands = {in, &extreme}});
    olk_value count = olk_value_create(call, OLK_F32, extreme.shape);
    olk_reduce_into(call, &count, &ties,
                    (olk_reducing){OLK_REDUCE_SUM, (unsigned)node->settings[DIMS].integer, OLK_F32, 1});
    share = olk_map(call, OLK_F32, &extreme.shape,
                    &(olk_map_expression){OLK_MAP_DIVIDE, .operands = {&share, &count}});
    olk_gradient_add(call, node->inputs[0],
                     olk_map(call, olk_gradient_dtype(node->inputs[0]), &in->shape,
                             &(olk_map_expression){OLK_MAP_MULTIPLY, .operands = {&share, &ties}}));
}

static unsigned read_axes(const olk_call *call, const olk_value *input, const olk_axes *axes) {
    if (axes->count < 0 || axes->count > OLK_MAX_DIMS)
        olk_fail(call, OLK_ERROR_AXIS, "there are %d axes, but must be 1 to %d, or 0 for all", axes->count,
                 OLK_MAX_DIMS);
    unsigned dims = axes->count == 0 ? OLK_EVERY_DIM : 0;
    for (int i = 0; olk_ok(call) && i < axes->count; i++) {
        int axis = axes->axis[i];
        if (!olk_check_axis(call, input, &axis))
            break;
        if (has_dim(dims, axis))
            olk_fail(call, OLK_ERROR_AXIS, "axis %d of input %s is named twice", axis,
                     OLK_SHAPE_TEXT(olk_global_shape(input)));
        dims |= 1U << axis;
    }
    return dims;
}

/* A sum may run over a sharded dimension, which leaves a partial sum. A maximum or minimum all-gathers that
 * dimension first. */
static olk_placements place_reduction(olk_call *call, olk_value *input, const olk_reducing *how,
                                      bool keep_dims) {
    bool sums = how->kind == OLK_REDUCE_SUM;
    char of_input[OLK_MAX_DIMS + 1] = {0}, of_result[OLK_MAX_DIMS + 1] = {0};
    for (int dim = 0, next = 0; dim < input->shape.dims; dim++) {
        bool reduced = has_dim(how->dims, dim);
        of_input[dim] = (char)(reduced && !sums ? '_' : 'a' + dim);
        if (keep_dims || !reduced)
            of_result[next++] = (char)(reduced ? '_' : 'a' + dim);
    }
    return OLK_PLACE(call, of_result, {input, "input", of_input, sums ? OLK_ADDEND : OLK_FACTOR});
}

typedef enum outcome {
    VALUE,
    MEAN,
    INDEX
} outcome;

static olk_tensor *reduction(olk_call *call, olk_reduce_kind kind, outcome wanted, olk_tensor *input,
                             const olk_axes *axes, bool keep_dims) {
    olk_value in = olk_operand(call, input, "input", NULL);
    olk_reducing how = {kind, read_axes(call, &in, axes), wanted == INDEX ? OLK_I64 : in.dtype, 1};
    olk_shape global = olk_global_shape(&in);
    olk_reduce_args sizes;
    measure(&global, how.dims, &sizes);
    if (sizes.length == 0 && kind != OLK_REDUCE_SUM)
        olk_fail(call, OLK_ERROR_SHAPE,
                 "input %s is empty along an axis that is reduced, so it has no %s there",
                 OLK_SHAPE_TEXT(global), kind == OLK_REDUCE_MAX ? "maximum" : "minimum");
    how.divisor = wanted == MEAN ? (double)sizes.length : 1;

    olk_placements placements = place_reduction(call, &in, &how, keep_dims);
    olk_value out =
        olk_result_value(call, how.dtype, reduced_shape(&in.shape, how.dims, keep_dims), placements);
    olk_reduce_into(call, &out, &in, how);
    if (wanted == INDEX && out.storage) {
        out.storage->contents.ids.known = true;
        out.storage->contents.ids.highest = sizes.length - 1;
    } else if (in.gradient) {
        olk_node node = {sum_backward, .inputs = {in.gradient},
                         .settings = {[DIMS] = {how.dims}, [DIVISOR] = {.real = how.divisor}}};
        if (kind != OLK_REDUCE_SUM) {
            node.backward = extreme_backward;
            node.saved[0] = in;
            node.saved[1] = out;
        }
        olk_tape_record(call, &node, &out);
    }
    return olk_call_return(call, out);
}

// NOLINTBEGIN(bugprone-macro-parentheses)
#define DEFINE_REDUCTION(name, kind, wanted)                                                                 \
    olk_tensor *olk_##name##_at(OLK_SITE, olk_tensor *input, olk_axes axes, bool keep_dims) {                \
        return reduction(&OLK_CALL(OLK_JOB_OF(input), "olk_" #name), kind, wanted, input, &axes, keep_dims); \
    }
// NOLINTEND(bugprone-macro-parentheses)

DEFINE_REDUCTION(sum, OLK_REDUCE_SUM, VALUE)
DEFINE_REDUCTION(mean, OLK_REDUCE_SUM, MEAN)
DEFINE_REDUCTION(max, OLK_REDUCE_MAX, VALUE)
DEFINE_REDUCTION(min, OLK_REDUCE_MIN, VALUE)
DEFINE_REDUCTION(argmax, OLK_REDUCE_MAX, INDEX)
DEFINE_REDUCTION(argmin, OLK_REDUCE_MIN, INDEX)
