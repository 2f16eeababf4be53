/* The per-element arithmetic of the kernels in maths_kernels.h, which all back ends share. It compiles as C,
 * C++ and CUDA. */
#ifndef OLK_OPS_KERNELS_MATHS_SCALAR_H
#define OLK_OPS_KERNELS_MATHS_SCALAR_H

#include "ops/kernels/maths_kernels.h"
#include "runtime/tensor/scalar.h"

/* Because a call to libm would keep a loop from vectorising, each of these functions has a `fast` form with
 * no branch and no call. It is within 5e-7 of the true value, and returns NaN for the rare arguments that it
 * cannot handle. The kernel then computes those elements again with libm. */

OLK_SCALAR float olk_exp_value(float x, bool fast) {
    if (!fast)
        return expf(x);
    return fabsf(x) <= 87.0f || x < -104.0f ? olk_quick_exp(x) : NAN;
}

OLK_SCALAR bool olk_is_positive_normal(float x) {
    return x >= 0x1p-126f && x < INFINITY;
}

OLK_SCALAR float olk_log_value(float x, bool fast) {
    if (!fast)
        return logf(x);
    return olk_is_positive_normal(x) ? olk_quick_log(x) : NAN;
}

/* Range reduction leaves an error of 2^-52 times the angle, which must be small compared with the result. */
OLK_SCALAR float olk_nan_if_imprecise(float result, float angle) {
    return (fabsf(angle) <= 1e8f) & (fabsf(result) >= fabsf(angle) * 0x1p-28f) ? result : NAN;
}

OLK_SCALAR float olk_sin_value(float x, bool fast) {
    return fast ? olk_nan_if_imprecise(olk_sincos_of(x).sine, x) : sinf(x);
}

OLK_SCALAR float olk_cos_value(float x, bool fast) {
    return fast ? olk_nan_if_imprecise(olk_sincos_of(x).cosine, x) : cosf(x);
}

OLK_SCALAR float olk_tanh_value(float x, bool fast) {
    if (!fast)
        return tanhf(x);
    /* A Taylor series is used near 0, where the exponential form suffers from cancellation. */
    float s = x * x, high = 62.0f / 2835 + s * (-1382.0f / 155925 + s * (21844.0f / 6081075));
    float near = x + x * s * (-1.0f / 3 + s * (2.0f / 15 + s * (-17.0f / 315 + s * high)));
    float far = 1.0f - 2.0f / (olk_quick_exp(2.0f * (fabsf(x) < 20.0f ? fabsf(x) : 20.0f)) + 1.0f);
    return copysignf(fabsf(x) >= 0.45f ? far : near, x);
}

/* Works like olk_quick_log, but in base 2 and accurate to 1e-12. */
OLK_SCALAR double olk_precise_log2(float x) {
    const uint32_t root_half = 0x3f3504f3u;
    uint32_t moved = olk_float_bits(x) + (0x3f800000u - root_half);
    double m = olk_bits_float((moved & 0x7fffffu) + root_half), r = (m - 1) / (m + 1), s = r * r;
    double high = 1.0 / 7 + s * (1.0 / 9 + s * (1.0 / 11 + s * (1.0 / 13)));
    return ((int32_t)(moved >> 23) - 127) +
           2.8853900817779268 * r * (1 + s * (1.0 / 3 + s * (0.2 + s * high)));
}

/* Computes in double precision, so that 3 to the power 2 is exactly 9. CUDA's powf may be off by 4 units in
 * the last place. */
OLK_SCALAR float olk_power_value(float x, float y, bool fast) {
    if (!fast)
        return (float)pow((double)x, (double)y);
    /* Adding 1.5 * 2^23 leaves the nearest integer in the low bits. */
    const float shift = 0x1.8p23f;
    double power = y * olk_precise_log2(fabsf(x));
    float shifted = (float)power + shift, shifted_y = y + shift;
    double r = (power - (shifted - shift)) * 0.69314718055994531;
    double high = 1.0 / 120 + r * (1.0 / 720 + r * (1.0 / 5040 + r * (1.0 / 40320 + r * (1.0 / 362880))));
    double series = 1 + r * (1 + r * (0.5 + r * (1.0 / 6 + r * (1.0 / 24 + r * high))));
    uint32_t sign = x < 0 ? olk_float_bits(shifted_y) << 31 : 0u;
    float size = (float)series * olk_bits_float(sign | (olk_float_bits(shifted) + 127u) << 23);
    bool has_sign = (x > 0) | ((fabsf(y) < 0x1p22f) & (shifted_y - shift == y));
    return has_sign & olk_is_positive_normal(fabsf(x)) & (fabsf((float)power) < 125.0f) ? size : NAN;
}

/* The elementwise functions. Each has a name, and a value in terms of the operands x, y and z and the
 * constants `first` and `second`. In a _BACKWARD function, x is the output's gradient. NaN and points with no
 * derivative are treated as in PyTorch. The conditionals compile to vector selects. */
/* clang-format off */
#define OLK_PLAIN_MAPS(X)                                                                                    \
    X(COPY, x)                                                                                               \
    X(EQUAL, x == y ? 1.0f : 0.0f)                                                                           \
    X(NOT_EQUAL, x != y ? 1.0f : 0.0f)                                                                       \
    X(LESS, x < y ? 1.0f : 0.0f)                                                                             \
    X(LESS_EQUAL, x <= y ? 1.0f : 0.0f)                                                                      \
    X(GREATER, x > y ? 1.0f : 0.0f)                                                                          \
    X(GREATER_EQUAL, x >= y ? 1.0f : 0.0f)                                                                   \
    X(NOT_ZERO, x != 0 ? 1.0f : 0.0f)                                                                        \
    X(WHERE, x != 0 ? y : z)                                                                                 \
    X(KEEP_IF, y != 0 ? x : 0.0f)                                                                            \
    X(KEEP_UNLESS, y != 0 ? 0.0f : x)                                                                        \
    X(ADD, x + y)                                                                                            \
    X(SUBTRACT, x - y)                                                                                       \
    X(MULTIPLY, x * y)                                                                                       \
    X(DIVIDE, x / y)                                                                                         \
    X(DIVISOR_BACKWARD, -x * (y / z / z))                                                                       \
    X(MAXIMUM, (x > y) | (x != x) ? x : y)                                                                   \
    X(MINIMUM, (x < y) | (x != x) ? x : y)                                                                   \
    X(GREATER_BACKWARD, y < z ? 0.0f : y == z ? 0.5f * x : x)                                                   \
    X(SQUARED_ERROR, (x - y) * (x - y))                                                                      \
    X(SQUARED_ERROR_BACKWARD, 2.0f * (y - z) * x)                                                               \
    X(SCALE, x * first)                                                                                      \
    X(SHIFT, x + first)                                                                                      \
    X(CLIP, (x < first ? first : x) > second ? second : x < first ? first : x)                               \
    X(CLIP_BACKWARD, (y >= first) & (y <= second) ? x : 0.0f)                                                   \
    X(NEGATE, -x)                                                                                            \
    X(ABS, fabsf(x))                                                                                         \
    X(ABS_BACKWARD, x * (y > 0 ? 1.0f : y < 0 ? -1.0f : 0.0f))                                                  \
    X(SQUARE, x * x)                                                                                         \
    X(SQUARE_BACKWARD, x * (2.0f * y))                                                                          \
    X(SQRT, sqrtf(x))                                                                                        \
    X(SQRT_BACKWARD, x / (2.0f * y))                                                                            \
    X(RELU, x < 0 ? 0.0f : x)                                                                                \
    X(RELU_BACKWARD, y <= 0 ? 0.0f : x)                                                                         \
    X(SIGMOID, olk_sigmoid_value(x))                                                                         \
    X(SIGMOID_BACKWARD, x * (1.0f - y) * y)                                                                     \
    X(TANH, olk_tanh_value(x, fast))                                                                        \
    X(TANH_BACKWARD, x * (1.0f - y * y))                                                                        \
    X(SILU, olk_silu_value(x))                                                                               \
    X(SILU_BACKWARD, x * olk_silu_slope(y))

/* The functions whose NaN may only mean that the fast form gave up. */
#define OLK_LIBM_MAPS(X)                                                                                     \
    X(EXP, olk_exp_value(x, fast))                                                                          \
    X(LOG, olk_log_value(x, fast))                                                                          \
    X(SIN, olk_sin_value(x, fast))                                                                          \
    X(SIN_BACKWARD, x * olk_cos_value(y, fast))                                                                \
    X(COS, olk_cos_value(x, fast))                                                                          \
    X(COS_BACKWARD, x * -olk_sin_value(y, fast))                                                               \
    X(POWER, olk_power_value(x, y, fast))                                                                   \
    X(BASE_BACKWARD, z == 0 ? 0.0f : x * (z * olk_power_value(y, z - 1.0f, fast)))                             \
    X(EXPONENT_BACKWARD, x * ((y == 0) & (z >= 0) ? 0.0f : olk_power_value(y, z, fast) * olk_log_value(y, fast)))
/* clang-format on */

#define OLK_MAP_NAME(name, value) OLK_MAP_##name,
typedef enum olk_map_function {
    OLK_PLAIN_MAPS(OLK_MAP_NAME) OLK_LIBM_MAPS(OLK_MAP_NAME) OLK_MAP_FUNCTIONS
} olk_map_function;

OLK_SCALAR bool olk_is_comparison(int function) {
    return function >= OLK_MAP_EQUAL && function <= OLK_MAP_GREATER_EQUAL;
}

OLK_SCALAR bool olk_is_arithmetic(olk_dtype dtype) {
    return dtype == OLK_F32 || dtype == OLK_BF16;
}

/* Returns whether a map compares or selects values that a float may not hold exactly, such as i64. Such a map
 * goes through olk_map_exactly. */
OLK_SCALAR bool olk_map_is_exact(const olk_map_args *args) {
    if (olk_is_comparison(args->function))
        return !olk_is_arithmetic(args->operands[0].dtype) || !olk_is_arithmetic(args->operands[1].dtype);
    return args->function == OLK_MAP_WHERE && !olk_is_arithmetic(args->dtype);
}

typedef struct olk_map_offsets {
    int64_t offset[OLK_MAP_OPERANDS];
} olk_map_offsets;

/* Returns the offset in each operand of the element that out[index] is computed from. */
OLK_SCALAR olk_map_offsets olk_map_locate(const olk_map_args *args, int64_t index) {
    olk_map_offsets position = {{0, 0, 0}};
    /* With fixed bounds the loops unroll, which keeps the arrays in a GPU's parameter memory. */
    for (int dim = OLK_MAX_DIMS - 1; dim >= 0; dim--) {
        if (dim >= args->dims)
            continue;
        int64_t rest = dim > 0 ? index / args->size[dim] : 0;
        for (int i = 0; i < OLK_MAP_OPERANDS; i++)
            position.offset[i] += (index - rest * args->size[dim]) * args->operands[i].stride[dim];
        index = rest;
    }
    return position;
}

/* Returns a negative number, zero or a positive number if x[i] is below, equal to or above y[j], and NaN if
 * they are unordered. */
OLK_SCALAR double olk_order(const olk_map_operand *x, int64_t i, const olk_map_operand *y, int64_t j) {
    if (olk_is_integer(x->dtype) && olk_is_integer(y->dtype)) {
        int64_t left = olk_load_integer(x->data, x->dtype, i), right = olk_load_integer(y->data, y->dtype, j);
        if (left == right)
            return 0;
        return left < right ? -1 : 1;
    }
    double left = olk_load_real(x->data, x->dtype, i), right = olk_load_real(y->data, y->dtype, j);
    return left == right ? 0 : left - right;
}

OLK_SCALAR bool olk_comparison_holds(int function, double order) {
    switch (function) {
    case OLK_MAP_EQUAL:
        return order == 0;
    case OLK_MAP_NOT_EQUAL:
        return order != 0;
    case OLK_MAP_LESS:
        return order < 0;
    case OLK_MAP_LESS_EQUAL:
        return order <= 0;
    case OLK_MAP_GREATER:
        return order > 0;
    default:
        return order >= 0;
    }
}

OLK_SCALAR void olk_map_exactly(const olk_map_args *args, int64_t index) {
    const olk_map_operand *x = &args->operands[0], *y = &args->operands[1], *z = &args->operands[2];
    olk_map_offsets at = olk_map_locate(args, index);
    int function = args->function;
    if (function == OLK_MAP_WHERE) {
        bool chosen = olk_load_integer(x->data, x->dtype, at.offset[0]) != 0;
        olk_convert(args->out, args->dtype, index, chosen ? y->data : z->data, args->dtype,
                    chosen ? at.offset[1] : at.offset[2]);
        return;
    }
    double order = olk_order(x, at.offset[0], y, at.offset[1]);
    ((uint8_t *)args->out)[index] = olk_comparison_holds(function, order);
}

/* A partial result of a reduction: a sum, or an extreme times olk_reduce_sign, with its index. */
typedef struct olk_reduced {
    double value;
    int64_t index;
} olk_reduced;

/* A minimum is found as the maximum of the negated elements. */
OLK_SCALAR float olk_reduce_sign(olk_reduce_kind kind) {
    return kind == OLK_REDUCE_MIN ? -1.0f : 1.0f;
}

/* NaN counts as the largest value. The bitwise operators keep the function free of branches. */
OLK_SCALAR bool olk_is_new_max(float value, float best) {
    return (value > best) | ((value != value) & (best == best));
}

/* Returns the reduction's identity: its result over no elements. */
OLK_SCALAR olk_reduced olk_reduce_start(olk_reduce_kind kind) {
    olk_reduced none = {kind == OLK_REDUCE_SUM ? 0.0 : -(double)INFINITY, INT64_MAX};
    return none;
}

OLK_SCALAR olk_reduced olk_reduce_merge(olk_reduce_kind kind, olk_reduced a, olk_reduced b) {
    if (kind == OLK_REDUCE_SUM) {
        a.value += b.value;
        return a;
    }
    float of_a = (float)a.value, of_b = (float)b.value;
    return olk_is_new_max(of_b, of_a) || (!olk_is_new_max(of_a, of_b) && b.index < a.index) ? b : a;
}

OLK_SCALAR void olk_reduce_store(const olk_reduce_args *args, int64_t at, olk_reduced all) {
    double value =
        args->kind == OLK_REDUCE_SUM ? all.value / args->divisor : all.value * olk_reduce_sign(args->kind);
    if (args->out_dtype == OLK_I64)
        ((int64_t *)args->out)[at] = all.index;
    else if (args->out_dtype == OLK_F32)
        ((float *)args->out)[at] = (float)value;
    else
        ((uint16_t *)args->out)[at] = olk_to_bf16((float)value);
}

/* A softmax makes two passes over a row. The first sums one term for each element, and turns the sum into a
 * factor. The second computes each result from that factor. In the forward pass `x` is an input minus the
 * row's maximum, and in the backward pass it is the forward result. */

typedef struct olk_softmax_form {
    bool logarithm, backward;
} olk_softmax_form;

OLK_SCALAR float olk_softmax_term(olk_softmax_form form, float x, float gradient) {
    if (!form.backward)
        return olk_quick_exp(x);
    return form.logarithm ? gradient : gradient * x;
}

OLK_SCALAR float olk_softmax_factor(olk_softmax_form form, double sum) {
    if (form.backward)
        return (float)sum;
    return form.logarithm ? logf((float)sum) : 1.0f / (float)sum;
}

OLK_SCALAR float olk_softmax_result(olk_softmax_form form, float x, float gradient, float factor) {
    if (!form.backward)
        return form.logarithm ? x - factor : olk_quick_exp(x) * factor;
    return form.logarithm ? gradient - olk_quick_exp(x) * factor : x * (gradient - factor);
}

#endif
