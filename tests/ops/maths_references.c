/* The call of each op in maths.h, beside a reference implementation in double precision. */
#include "tests/ops/maths.h"

#include <math.h>

static int64_t size_from_last(olk_shape shape, int back) {
    return back <= shape.dims ? shape.size[shape.dims - back] : 1;
}

static olk_shape broadcast_shape(olk_shape a, olk_shape b) {
    olk_shape both = {.dims = a.dims > b.dims ? a.dims : b.dims};
    for (int back = 1; back <= both.dims; back++)
        both.size[both.dims - back] = size_from_last(size_from_last(a, back) == 1 ? b : a, back);
    return both;
}

/* Returns the index in `source` of element `index` of `target`, to which it is broadcast. */
static int64_t index_in(olk_shape source, olk_shape target, int64_t index) {
    int64_t found = 0, stride = 1;
    for (int back = 1; back <= target.dims; back++) {
        found += index % size_from_last(target, back) % size_from_last(source, back) * stride;
        index /= size_from_last(target, back);
        stride *= size_from_last(source, back);
    }
    return found;
}

static double repeated(array values, olk_shape target, int64_t index) {
    return values.at[values.count == shape_count(target) ? index : index_in(values.shape, target, index)];
}

/* Defines an op whose elements are `value`, an expression of the operands' x and y and of the case's
 * `params`. */
#define ELEMENTWISE(op, arguments, value, ...)                                                               \
    static olk_tensor *call_##op(const op_inputs *in) {                                                      \
        return olk_##op arguments;                                                                           \
    }                                                                                                        \
    static array op##_reference(const op_problem *problem) {                                                 \
        __attribute__((unused)) const op_case *params = problem->params;                                     \
        array a = problem->operands[0], b = problem->operands[problem->operands[1].at ? 1 : 0];              \
        array out = array_new(broadcast_shape(a.shape, b.shape));                                            \
        for (int64_t i = 0; i < out.count; i++) {                                                            \
            __attribute__((unused)) double x = repeated(a, out.shape, i), y = repeated(b, out.shape, i);     \
            out.at[i] = (value);                                                                             \
        }                                                                                                    \
        return out;                                                                                          \
    }                                                                                                        \
    const op_spec op##_op = {#op, NULL, call_##op, op##_reference, __VA_ARGS__}

#define OF_ONE(op, value, ...) ELEMENTWISE(op, (in->operands[0]), value, __VA_ARGS__)
#define OF_TWO(op, value, ...)                                                                               \
    ELEMENTWISE(op, (in->operands[0], in->operands[1]), value, .refuses_mismatched_shardings = true,         \
                .broadcasts = true, __VA_ARGS__)

OF_TWO(add, x + y);
OF_TWO(subtract, x - y);
OF_TWO(multiply, x *y);
OF_TWO(divide, x / y);
OF_TWO(power, pow(x, y));
OF_TWO(maximum, fmax(x, y));
OF_TWO(minimum, fmin(x, y));
OF_TWO(equal, x == y, .integer_result = OLK_U8);
OF_TWO(not_equal, x != y, .integer_result = OLK_U8);
OF_TWO(less, x < y, .integer_result = OLK_U8);
OF_TWO(less_equal, x <= y, .integer_result = OLK_U8);
OF_TWO(greater, x > y, .integer_result = OLK_U8);
OF_TWO(greater_equal, x >= y, .integer_result = OLK_U8);

ELEMENTWISE(scale, (in->operands[0], in->params->scale), x * params->scale);
ELEMENTWISE(shift, (in->operands[0], in->params->scale), x + params->scale);
ELEMENTWISE(clip, (in->operands[0], in->params->low, in->params->high),
            fmin(fmax(x, params->low), params->high));
OF_ONE(negate, -x);
OF_ONE(abs, fabs(x));
OF_ONE(square, x *x);
OF_ONE(log, log(x));
OF_ONE(sin, sin(x));
OF_ONE(cos, cos(x));
OF_ONE(relu, fmax(x, 0));
OF_ONE(silu, x / (1 + exp(-x)));
/* These compute their derivatives from their results, which the last two subtract from 1. */
OF_ONE(sqrt, sqrt(x), .backward_roundings = 1);
OF_ONE(exp, exp(x), .backward_roundings = 1);
OF_ONE(sigmoid, 1 / (1 + exp(-x)), .backward_roundings = 1, .backward_cancelled = 0.5);
OF_ONE(tanh, tanh(x), .backward_roundings = 1, .backward_cancelled = 1);

/* A condition or mask of the case's shape, in which any value but 0 is true. */
static void prepare_condition(op_problem *problem) {
    if (problem->params->op->is_loss && problem->params->shape.dims == 0)
        return;
    problem->indexes = array_new(problem->params->shape);
    for (int64_t i = 0; i < problem->indexes.count; i++)
        problem->indexes.at[i] = (double)(test_random_below(&problem->random, 3) - 1);
}

static olk_tensor *call_where(const op_inputs *in) {
    return olk_where(in->indexes, in->operands[0], in->operands[1]);
}

static array where(const op_problem *problem) {
    const array *operands = problem->operands;
    array out = array_new(
        broadcast_shape(problem->indexes.shape, broadcast_shape(operands[0].shape, operands[1].shape)));
    for (int64_t i = 0; i < out.count; i++)
        out.at[i] = repeated(operands[repeated(problem->indexes, out.shape, i) != 0 ? 0 : 1], out.shape, i);
    return out;
}

const op_spec where_op = {
    "where", prepare_condition, call_where, where, .refuses_mismatched_shardings = true, .broadcasts = true};

static olk_shape reduced_shape(olk_shape shape, olk_axes axes, bool keep_dims) {
    olk_shape reduced = {0};
    for (int dim = 0; dim < shape.dims; dim++) {
        bool named = axes.count == 0;
        for (int i = 0; i < axes.count; i++)
            named |= (axes.axis[i] + shape.dims) % shape.dims == dim;
        if (keep_dims || !named)
            reduced.size[reduced.dims++] = named ? 1 : shape.size[dim];
    }
    return reduced;
}

/* Of the elements that go to each result. The extreme is the greatest once they are multiplied by a sign. */
typedef struct summaries {
    array count, sum, extreme, index;
} summaries;

static summaries summarise(array in, olk_axes axes, bool keep_dims, double sign) {
    olk_shape kept = reduced_shape(in.shape, axes, true), shape = reduced_shape(in.shape, axes, keep_dims);
    summaries all = {array_new(shape), array_new(shape), array_new(shape), array_new(shape)};
    for (int64_t i = 0; i < in.count; i++) {
        int64_t at = index_in(kept, in.shape, i);
        if (all.count.at[at] == 0 || sign * in.at[i] > sign * all.extreme.at[at]) {
            all.extreme.at[at] = in.at[i];
            all.index.at[at] = all.count.at[at];
        }
        all.sum.at[at] += in.at[i];
        all.count.at[at]++;
    }
    return all;
}

static summaries summarise_case(const op_problem *problem, double sign) {
    return summarise(problem->operands[0], problem->params->axes, problem->params->keep_dims, sign);
}

static array means(summaries all) {
    for (int64_t i = 0; i < all.sum.count; i++)
        all.sum.at[i] /= all.count.at[i];
    return all.sum;
}

/* Finite differences fail at ties. The first of each set of tied extremes is therefore made to stand out. */
static void break_ties(op_problem *problem) {
    array in = problem->operands[0];
    double sign = problem->params->op == &min_op ? -1 : 1;
    array extremes = summarise(in, problem->params->axes, true, sign).extreme;
    for (int64_t i = 0; i < in.count; i++) {
        double *extreme = &extremes.at[index_in(extremes.shape, in.shape, i)];
        if (in.at[i] == *extreme) {
            in.at[i] = round_to(problem->dtype, in.at[i] + sign / 4);
            *extreme = NAN;
        }
    }
}

#define REDUCTION(op, prepare, value, ...)                                                                   \
    static olk_tensor *call_##op(const op_inputs *in) {                                                      \
        return olk_##op(in->operands[0], in->params->axes, in->params->keep_dims);                           \
    }                                                                                                        \
    static array op##_reference(const op_problem *problem) {                                                 \
        return value;                                                                                        \
    }                                                                                                        \
    const op_spec op##_op = {#op, prepare, call_##op, op##_reference, __VA_ARGS__}

REDUCTION(sum, NULL, summarise_case(problem, 1).sum);
REDUCTION(mean, NULL, means(summarise_case(problem, 1)));
REDUCTION(max, break_ties, summarise_case(problem, 1).extreme);
REDUCTION(min, break_ties, summarise_case(problem, -1).extreme);
REDUCTION(argmax, NULL, summarise_case(problem, 1).index, .integer_result = OLK_I64);
REDUCTION(argmin, NULL, summarise_case(problem, -1).index, .integer_result = OLK_I64);

static olk_tensor *call_softmax(const op_inputs *in) {
    return in->params->op == &softmax_op ? olk_softmax(in->operands[0], in->params->axis)
                                         : olk_log_softmax(in->operands[0], in->params->axis);
}

static array softmax(const op_problem *problem) {
    array in = problem->operands[0], out = array_new(in.shape);
    olk_axes axes = OLK_AXES(problem->params->axis);
    for (int64_t i = 0; i < in.count; i++)
        out.at[i] = exp(in.at[i]);
    array sums = summarise(out, axes, true, 1).sum;
    for (int64_t i = 0; i < in.count; i++) {
        double sum = repeated(sums, in.shape, i);
        out.at[i] = problem->params->op == &softmax_op ? out.at[i] / sum : in.at[i] - log(sum);
    }
    return out;
}

/* Their gradients come from their results. A logarithm's rounding grows with it, and is then an exponent's.
 */
const op_spec softmax_op = {"softmax", NULL, call_softmax, softmax, .backward_roundings = 2};
const op_spec log_softmax_op = {"log_softmax", NULL, call_softmax, softmax, .backward_roundings = 4};

static olk_tensor *call_loss_from(const op_inputs *in) {
    return olk_loss_from(in->operands[0], in->indexes);
}

static array loss_from(const op_problem *problem) {
    array terms = problem->operands[0], loss = array_new(OLK_SHAPE(2));
    for (int64_t i = 0; i < terms.count; i++) {
        bool counts = !problem->indexes.at || repeated(problem->indexes, terms.shape, i) != 0;
        loss.at[0] += counts ? terms.at[i] : 0;
        loss.at[1] += counts;
    }
    return loss;
}

static olk_tensor *call_mean_squared_error(const op_inputs *in) {
    return olk_mean_squared_error(in->operands[0], in->operands[1]);
}

static array mean_squared_error(const op_problem *problem) {
    array loss = array_new(OLK_SHAPE(2));
    for (int64_t i = 0; i < problem->operands[0].count; i++, loss.at[1]++)
        loss.at[0] += pow(problem->operands[0].at[i] - problem->operands[1].at[i], 2);
    return loss;
}

const op_spec loss_from_op = {"loss_from",       prepare_condition, call_loss_from,
                              loss_from,         .is_loss = true,   .refuses_mismatched_shardings = true,
                              .broadcasts = true};
const op_spec mean_squared_error_op = {"mean_squared_error",    NULL,
                                       call_mean_squared_error, mean_squared_error,
                                       .is_loss = true,         .refuses_mismatched_shardings = true};

static olk_tensor *call_cast(const op_inputs *in) {
    return olk_cast(olk_cast(in->operands[0], OLK_F32), olk_tensor_dtype(in->operands[0]));
}

static array unchanged(const op_problem *problem) {
    return array_copy(problem->operands[0]);
}

const op_spec cast_op = {"cast to f32 and back", NULL, call_cast, unchanged};

/* The last two round, which leaves PyTorch as their only reference. They cast a third of each value to the
 * dtype in settings[0]. */
static olk_tensor *cast_third(const op_inputs *in) {
    return olk_cast(olk_scale(olk_cast(in->operands[0], OLK_F32), 1.0 / 3),
                    (olk_dtype)in->params->settings[0]);
}

static olk_tensor *call_third_as(const op_inputs *in) {
    return olk_cast(cast_third(in), olk_tensor_dtype(in->operands[0]));
}

/* In 4096ths, which show every bit of these f16s. */
static olk_tensor *call_fixed_third_as(const op_inputs *in) {
    return olk_cast(olk_scale(olk_cast(cast_third(in), OLK_F32), 4096), OLK_I64);
}

const op_spec third_as_op = {"cast", NULL, call_third_as};
const op_spec fixed_third_as_op = {"cast", NULL, call_fixed_third_as, .integer_result = OLK_I64};
