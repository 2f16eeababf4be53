/* Elementwise maths, comparisons, reductions, softmax and losses. What ops.h says of all ops holds here, and
 * docs/reference/ops.md has each one's sharding rule.
 *
 * Operands broadcast as in NumPy: their dimensions pair up from the last, and one that is missing or of size
 * 1 is repeated. They may be views with any strides. NaN, infinities, ties and the gradients at kinks are as
 * in PyTorch. */
#ifndef OARLOCK_MATHS_H
#define OARLOCK_MATHS_H

#include "oarlock/ops.h"

/* A C number as an operand: a replicated tensor of no dimensions, with the job and dtype of `like`, to which
 * it is rounded. olk_greater(x, olk_scalar(x, 0.5)) is x > 0.5. Always local. */
#define olk_scalar(...) olk_scalar_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_scalar_at(OLK_SITE, olk_tensor *like, double value);

/* input * factor, and input + offset. The number is rounded only to f32. */
#define olk_scale(...) olk_scale_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_scale_at(OLK_SITE, olk_tensor *input, double factor);
#define olk_shift(...) olk_shift_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_shift_at(OLK_SITE, olk_tensor *input, double offset);

/* a - b, a * b, a / b, and a to the power b. olk_add is in ops.h. */
#define olk_subtract(...) olk_subtract_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_subtract_at(OLK_SITE, olk_tensor *a, olk_tensor *b);
#define olk_multiply(...) olk_multiply_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_multiply_at(OLK_SITE, olk_tensor *a, olk_tensor *b);
#define olk_divide(...) olk_divide_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_divide_at(OLK_SITE, olk_tensor *a, olk_tensor *b);
#define olk_power(...) olk_power_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_power_at(OLK_SITE, olk_tensor *a, olk_tensor *b);

/* The greater and the lesser of two, or NaN if either is. Equal operands get half the gradient each. */
#define olk_maximum(...) olk_maximum_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_maximum_at(OLK_SITE, olk_tensor *a, olk_tensor *b);
#define olk_minimum(...) olk_minimum_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_minimum_at(OLK_SITE, olk_tensor *a, olk_tensor *b);

/* The input, raised to `low` and then lowered to `high`; either may be infinite, but not NaN. The gradient
 * passes at the bounds too. */
#define olk_clip(...) olk_clip_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_clip_at(OLK_SITE, olk_tensor *input, double low, double high);

/* Functions of each element. The derivative of olk_abs at 0 is 0, and olk_log is the natural logarithm. */
#define olk_negate(...) olk_negate_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_negate_at(OLK_SITE, olk_tensor *input);
#define olk_abs(...) olk_abs_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_abs_at(OLK_SITE, olk_tensor *input);
#define olk_square(...) olk_square_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_square_at(OLK_SITE, olk_tensor *input);
#define olk_sqrt(...) olk_sqrt_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_sqrt_at(OLK_SITE, olk_tensor *input);
#define olk_exp(...) olk_exp_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_exp_at(OLK_SITE, olk_tensor *input);
#define olk_log(...) olk_log_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_log_at(OLK_SITE, olk_tensor *input);
#define olk_sin(...) olk_sin_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_sin_at(OLK_SITE, olk_tensor *input);
#define olk_cos(...) olk_cos_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_cos_at(OLK_SITE, olk_tensor *input);

/* Activations. The derivative of olk_relu at 0 is 0, and olk_silu is input * sigmoid(input). */
#define olk_relu(...) olk_relu_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_relu_at(OLK_SITE, olk_tensor *input);
#define olk_sigmoid(...) olk_sigmoid_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_sigmoid_at(OLK_SITE, olk_tensor *input);
#define olk_tanh(...) olk_tanh_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_tanh_at(OLK_SITE, olk_tensor *input);
#define olk_silu(...) olk_silu_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_silu_at(OLK_SITE, olk_tensor *input);

/* Comparisons give u8, 1 where they hold and 0 elsewhere, with no gradient; olk_cast makes that a number to
 * sum. The operands may have any two dtypes. NaN is unequal to all, and neither less nor greater. */
#define olk_equal(...) olk_equal_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_equal_at(OLK_SITE, olk_tensor *a, olk_tensor *b);
#define olk_not_equal(...) olk_not_equal_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_not_equal_at(OLK_SITE, olk_tensor *a, olk_tensor *b);
#define olk_less(...) olk_less_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_less_at(OLK_SITE, olk_tensor *a, olk_tensor *b);
#define olk_less_equal(...) olk_less_equal_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_less_equal_at(OLK_SITE, olk_tensor *a, olk_tensor *b);
#define olk_greater(...) olk_greater_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_greater_at(OLK_SITE, olk_tensor *a, olk_tensor *b);
#define olk_greater_equal(...) olk_greater_equal_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_greater_equal_at(OLK_SITE, olk_tensor *a, olk_tensor *b);

/* `a` where `condition`, of any integer dtype, is not 0, and `b` elsewhere. `a` and `b` may have any dtype,
 * the same for both. */
#define olk_where(...) olk_where_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_where_at(OLK_SITE, olk_tensor *condition, olk_tensor *a, olk_tensor *b);

/* Some of a tensor's axes, in any order and each once. A negative one counts from the end. With a `count` of
 * 0 it is all of them. */
typedef struct olk_axes {
    int count;              /* how many are named */
    int axis[OLK_MAX_DIMS]; /* their numbers */
} olk_axes;

/* OLK_AXES(0, -1) is the first and the last, and OLK_ALL_AXES is all of them. */
#ifdef __cplusplus
extern "C++" template <typename... Axes>
constexpr olk_axes olk_axes_of(Axes... axes) {
    return {sizeof...(axes), {static_cast<int>(axes)...}};
}
#define OLK_AXES(...) olk_axes_of(__VA_ARGS__)
#define OLK_ALL_AXES (olk_axes{0, {0}})
#else
#define OLK_AXES(...) ((olk_axes){(int)(sizeof((int[]){__VA_ARGS__}) / sizeof(int)), {__VA_ARGS__}})
#define OLK_ALL_AXES ((olk_axes){0, {0}})
#endif

/* Reductions drop their axes, or with `keep_dims` leave them of size 1.
 *
 * On a sharded tensor they reduce the global tensor, and a sum or mean over the sharded dimension is
 * OLK_PARTIAL. On a local tensor they reduce only this rank's values, with no communication: use
 * olk_loss_from for a mean over all ranks' samples. */

/* Over no elements the sum is 0, and the mean NaN. */
#define olk_sum(...) olk_sum_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_sum_at(OLK_SITE, olk_tensor *input, olk_axes axes, bool keep_dims);
#define olk_mean(...) olk_mean_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_mean_at(OLK_SITE, olk_tensor *input, olk_axes axes, bool keep_dims);

/* NaN if any element is. Elements that tie share the gradient equally. An empty axis is an error. */
#define olk_max(...) olk_max_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_max_at(OLK_SITE, olk_tensor *input, olk_axes axes, bool keep_dims);
#define olk_min(...) olk_min_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_min_at(OLK_SITE, olk_tensor *input, olk_axes axes, bool keep_dims);

/* The i64 index of the first NaN, or else of the first greatest or least element. Over several axes it counts
 * their elements in row-major order. An empty axis is an error. */
#define olk_argmax(...) olk_argmax_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_argmax_at(OLK_SITE, olk_tensor *input, olk_axes axes, bool keep_dims);
#define olk_argmin(...) olk_argmin_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_argmin_at(OLK_SITE, olk_tensor *input, olk_axes axes, bool keep_dims);

/* Softmax and losses. */

/* exp(input) over its sum along an axis, and the logarithm of that. An element may be -inf, but not all of
 * those along the axis; that, +inf or NaN makes them all NaN. */
#define olk_softmax(...) olk_softmax_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_softmax_at(OLK_SITE, olk_tensor *input, int axis);
#define olk_log_softmax(...) olk_log_softmax_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_log_softmax_at(OLK_SITE, olk_tensor *input, int axis);

/* Turns unreduced loss terms, such as one for each token, into a loss as ops.h describes it: their sum and
 * their count. Training then minimises their mean over all ranks, however many each has. `mask` is NULL, or
 * has an integer dtype and broadcasts to the terms' shape; where it is 0, a term adds to neither. */
#define olk_loss_from(...) olk_loss_from_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_loss_from_at(OLK_SITE, olk_tensor *terms, olk_tensor *mask);

/* The loss whose terms are (predictions - targets)^2, for two tensors of one shape. */
#define olk_mean_squared_error(...) olk_mean_squared_error_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_mean_squared_error_at(OLK_SITE, olk_tensor *predictions, olk_tensor *targets);

#endif
