/* Elementwise maths, comparisons and `where`. Each op is one map kernel, and its gradients are maps too,
 * listed in one table. */
#include "ops/math/elementwise.h"

#include "oarlock/maths.h"
#include "ops/math/reduce.h"
#include "ops/op.h"

/* What a derivative reads. Apart from NOTHING, each is also an index, from 1, of the node's saved values. */
typedef enum source {
    NOTHING,
    FIRST,
    SECOND,
    THIRD,
    RESULT
} source;

/* An operand's gradient is `function` of the output's gradient and of `reads`, summed to the operand's
 * shape. */
typedef struct derivative {
    olk_map_function function;
    source reads[2];
} derivative;

/* The derivative of each function by each operand. An entry that is left out is OLK_MAP_COPY, which passes
 * the gradient on unchanged. */
/* clang-format off */
static const derivative derivatives[OLK_MAP_FUNCTIONS][OLK_MAP_OPERANDS] = {
    [OLK_MAP_WHERE] = {[1] = {OLK_MAP_KEEP_IF, {FIRST}}, [2] = {OLK_MAP_KEEP_UNLESS, {FIRST}}},
    [OLK_MAP_KEEP_IF] = {{OLK_MAP_KEEP_IF, {SECOND}}},
    [OLK_MAP_SUBTRACT] = {[1] = {OLK_MAP_NEGATE, {NOTHING}}},
    [OLK_MAP_MULTIPLY] = {{OLK_MAP_MULTIPLY, {SECOND}}, {OLK_MAP_MULTIPLY, {FIRST}}},
    [OLK_MAP_DIVIDE] = {{OLK_MAP_DIVIDE, {SECOND}}, {OLK_MAP_DIVISOR_BACKWARD, {FIRST, SECOND}}},
    [OLK_MAP_POWER] = {{OLK_MAP_BASE_BACKWARD, {FIRST, SECOND}}, {OLK_MAP_EXPONENT_BACKWARD, {FIRST, SECOND}}},
    [OLK_MAP_MAXIMUM] = {{OLK_MAP_GREATER_BACKWARD, {FIRST, SECOND}}, {OLK_MAP_GREATER_BACKWARD, {SECOND, FIRST}}},
    [OLK_MAP_MINIMUM] = {{OLK_MAP_GREATER_BACKWARD, {SECOND, FIRST}}, {OLK_MAP_GREATER_BACKWARD, {FIRST, SECOND}}},
    [OLK_MAP_SQUARED_ERROR] = {{OLK_MAP_SQUARED_ERROR_BACKWARD, {FIRST, SECOND}},
                               {OLK_MAP_SQUARED_ERROR_BACKWARD, {SECOND, FIRST}}},
    [OLK_MAP_SCALE] = {{OLK_MAP_SCALE, {NOTHING}}},
    [OLK_MAP_CLIP] = {{OLK_MAP_CLIP_BACKWARD, {FIRST}}},
    [OLK_MAP_NEGATE] = {{OLK_MAP_NEGATE, {NOTHING}}},
    [OLK_MAP_ABS] = {{OLK_MAP_ABS_BACKWARD, {FIRST}}},
    [OLK_MAP_SQUARE] = {{OLK_MAP_SQUARE_BACKWARD, {FIRST}}},
    [OLK_MAP_SQRT] = {{OLK_MAP_SQRT_BACKWARD, {RESULT}}},
    [OLK_MAP_EXP] = {{OLK_MAP_MULTIPLY, {RESULT}}},
    [OLK_MAP_LOG] = {{OLK_MAP_DIVIDE, {FIRST}}},
    [OLK_MAP_SIN] = {{OLK_MAP_SIN_BACKWARD, {FIRST}}},
    [OLK_MAP_COS] = {{OLK_MAP_COS_BACKWARD, {FIRST}}},
    [OLK_MAP_RELU] = {{OLK_MAP_RELU_BACKWARD, {RESULT}}},
    [OLK_MAP_SIGMOID] = {{OLK_MAP_SIGMOID_BACKWARD, {RESULT}}},
    [OLK_MAP_TANH] = {{OLK_MAP_TANH_BACKWARD, {RESULT}}},
    [OLK_MAP_SILU] = {{OLK_MAP_SILU_BACKWARD, {FIRST}}},
};
/* clang-format on */

static void elementwise_backward(olk_call *call, olk_node *node, const olk_value *d_out) {
    for (int i = 0; i < OLK_MAP_OPERANDS; i++) {
        olk_gradient *gradient = node->inputs[i];
        if (!gradient)
            continue;
        const derivative *own = &derivatives[node->settings[0].integer][i];
        olk_map_expression expression = {
            own->function, {d_out}, (float)node->settings[1].real, (float)node->settings[2].real};
        for (int read = 0; read < 2 && own->reads[read]; read++)
            expression.operands[1 + read] = &node->saved[own->reads[read] - FIRST];
        /* The gradient of a broadcast operand stays in f32 until it has been summed. */
        bool repeated = olk_shape_count(gradient->sum.shape) != olk_shape_count(d_out->shape);
        olk_dtype dtype = repeated ? OLK_F32 : olk_gradient_dtype(gradient);
        olk_value term =
            own->function == OLK_MAP_COPY ? *d_out : olk_map(call, dtype, &d_out->shape, &expression);
        olk_gradient_add_summed(call, gradient, &term);
    }
}

/* Records the op on the tape, and saves only the values that the needed gradients read. */
static void record(const olk_call *call, const olk_elementwise *op, olk_value *out) {
    olk_node node = {elementwise_backward,
                     .settings = {{op->function}, {.real = op->first}, {.real = op->second}}};
    for (int i = 0; i < op->count; i++) {
        node.inputs[i] = op->terms[i].value->gradient;
        const source *reads = derivatives[op->function][i].reads;
        for (int read = 0; read < 2 && node.inputs[i] && reads[read]; read++)
            node.saved[reads[read] - FIRST] =
                reads[read] == RESULT ? *out : *op->terms[reads[read] - FIRST].value;
    }
    olk_tape_record(call, &node, out);
}

olk_value olk_apply(olk_call *call, const olk_elementwise *op) {
    olk_shape shape;
    olk_placements placements = olk_place_broadcast(call, op->terms, op->count, &shape);
    olk_map_expression expression = {.function = op->function, .first = op->first, .second = op->second};
    bool differentiable = false;
    for (int i = 0; i < op->count; i++) {
        expression.operands[i] = op->terms[i].value;
        differentiable = differentiable || op->terms[i].value->gradient;
    }
    olk_value out = olk_map(call, op->dtype, &shape, &expression);
    out.placements = placements;
    if (differentiable && olk_is_arithmetic(op->dtype))
        record(call, op, &out);
    return out;
}

/* A linear function can be applied to each rank's share of a partial sum, with no all-reduce first. */
static olk_role role_in(olk_map_function function) {
    bool linear = function == OLK_MAP_ADD || function == OLK_MAP_SUBTRACT || function == OLK_MAP_NEGATE ||
                  function == OLK_MAP_SCALE;
    return linear ? OLK_ADDEND : OLK_FACTOR;
}

static olk_tensor *unary_op(olk_call *call, olk_map_function function, olk_tensor *input, double first,
                            double second) {
    olk_value in = olk_input(call, input, "input");
    olk_check_arithmetic(call, &in, "input", NULL);
    olk_elementwise op = {.function = function,
                          .dtype = in.dtype,
                          .count = 1,
                          .terms = {{&in, "input", .role = role_in(function)}},
                          .first = (float)first,
                          .second = (float)second};
    return olk_call_return(call, olk_apply(call, &op));
}

static olk_tensor *binary_op(olk_call *call, olk_map_function function, olk_tensor *a, olk_tensor *b) {
    olk_value left = olk_input(call, a, "a"), right = olk_input(call, b, "b");
    bool compares = olk_is_comparison(function);
    if (!compares && olk_check_arithmetic(call, &left, "a", NULL))
        olk_check_arithmetic(call, &right, "b", &left);
    olk_role role = role_in(function);
    olk_elementwise op = {function, compares ? OLK_U8 : left.dtype, 2,
                          .terms = {{&left, "a", .role = role}, {&right, "b", .role = role}}};
    return olk_call_return(call, olk_apply(call, &op));
}

// NOLINTBEGIN(bugprone-macro-parentheses)
#define DEFINE_UNARY(name, function)                                                                         \
    olk_tensor *olk_##name##_at(OLK_SITE, olk_tensor *input) {                                               \
        return unary_op(&OLK_CALL(OLK_JOB_OF(input), "olk_" #name), OLK_MAP_##function, input, 0, 0);        \
    }

#define DEFINE_BINARY(name, function)                                                                        \
    olk_tensor *olk_##name##_at(OLK_SITE, olk_tensor *a, olk_tensor *b) {                                    \
        return binary_op(&OLK_CALL(OLK_JOB_OF(a, b), "olk_" #name), OLK_MAP_##function, a, b);               \
    }
// NOLINTEND(bugprone-macro-parentheses)

DEFINE_UNARY(negate, NEGATE)
DEFINE_UNARY(abs, ABS)
DEFINE_UNARY(square, SQUARE)
DEFINE_UNARY(sqrt, SQRT)
DEFINE_UNARY(exp, EXP)
DEFINE_UNARY(log, LOG)
DEFINE_UNARY(sin, SIN)
DEFINE_UNARY(cos, COS)
DEFINE_UNARY(relu, RELU)
DEFINE_UNARY(sigmoid, SIGMOID)
DEFINE_UNARY(tanh, TANH)
DEFINE_UNARY(silu, SILU)

DEFINE_BINARY(add, ADD)
DEFINE_BINARY(subtract, SUBTRACT)
DEFINE_BINARY(multiply, MULTIPLY)
DEFINE_BINARY(divide, DIVIDE)
DEFINE_BINARY(power, POWER)
DEFINE_BINARY(maximum, MAXIMUM)
DEFINE_BINARY(minimum, MINIMUM)
DEFINE_BINARY(equal, EQUAL)
DEFINE_BINARY(not_equal, NOT_EQUAL)
DEFINE_BINARY(less, LESS)
DEFINE_BINARY(less_equal, LESS_EQUAL)
DEFINE_BINARY(greater, GREATER)
DEFINE_BINARY(greater_equal, GREATER_EQUAL)

olk_tensor *olk_scale_at(OLK_SITE, olk_tensor *input, double factor) {
    return unary_op(&OLK_CALL(OLK_JOB_OF(input), "olk_scale"), OLK_MAP_SCALE, input, factor, 0);
}

olk_tensor *olk_shift_at(OLK_SITE, olk_tensor *input, double offset) {
    return unary_op(&OLK_CALL(OLK_JOB_OF(input), "olk_shift"), OLK_MAP_SHIFT, input, offset, 0);
}

olk_tensor *olk_clip_at(OLK_SITE, olk_tensor *input, double low, double high) {
    olk_call call = OLK_CALL(OLK_JOB_OF(input), "olk_clip");
    if (isnan(low) || isnan(high))
        olk_fail(&call, OLK_ERROR_ARGUMENT,
                 "the bounds are %g and %g, but may not be NaN; INFINITY is no bound", low, high);
    return unary_op(&call, OLK_MAP_CLIP, input, low, high);
}

olk_value olk_condition(const olk_call *call, olk_tensor *tensor, const char *name) {
    olk_value value = olk_input(call, tensor, name);
    if (!olk_is_integer(value.dtype))
        olk_fail(call, OLK_ERROR_DTYPE,
                 "%s is %s, but must have an integer dtype, as a comparison's result has", name,
                 olk_dtype_name(value.dtype));
    return value;
}

olk_tensor *olk_where_at(OLK_SITE, olk_tensor *condition, olk_tensor *a, olk_tensor *b) {
    olk_call call = OLK_CALL(OLK_JOB_OF(condition, a, b), "olk_where");
    olk_value chosen = olk_condition(&call, condition, "the condition");
    olk_value left = olk_input(&call, a, "a"), right = olk_input(&call, b, "b");
    if (left.dtype != right.dtype)
        olk_fail(&call, OLK_ERROR_DTYPE, "b is %s, but a is %s; olk_cast converts either",
                 olk_dtype_name(right.dtype), olk_dtype_name(left.dtype));
    olk_elementwise op = {
        OLK_MAP_WHERE, left.dtype, 3,
        .terms = {{&chosen, .name = "the condition"}, {&left, .name = "a"}, {&right, .name = "b"}}};
    return olk_call_return(&call, olk_apply(&call, &op));
}

olk_tensor *olk_scalar_at(OLK_SITE, olk_tensor *like, double value) {
    olk_call call = OLK_CALL(OLK_JOB_OF(like), "olk_scalar");
    olk_dtype dtype = olk_input_lazy(&call, like, "the tensor").dtype;
    _Alignas(double) char element[sizeof(double)];
    olk_store_real(element, dtype, 0, value);
    if (olk_is_integer(dtype) && olk_load_real(element, dtype, 0) != value)
        olk_fail(&call, OLK_ERROR_DTYPE, "the tensor is %s, which cannot hold %g; olk_cast converts it",
                 olk_dtype_name(dtype), value);
    olk_value scalar = olk_value_from_host(&call, element, dtype, (olk_shape){0});
    if (olk_ok(&call))
        scalar.storage->contents.made_in = OLK_DURABLE;
    return olk_call_return(&call, scalar);
}
