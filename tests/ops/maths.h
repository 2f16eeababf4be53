/* The ops of maths.h, for the tables. */
#ifndef OLK_TESTS_OPS_MATHS_H
#define OLK_TESTS_OPS_MATHS_H

#include "tests/ops/op_case.h"

extern const op_spec subtract_op, multiply_op, divide_op, power_op, maximum_op, minimum_op, equal_op,
    not_equal_op, less_op, less_equal_op, greater_op, greater_equal_op, where_op, scale_op, shift_op, clip_op,
    negate_op, abs_op, square_op, sqrt_op, exp_op, log_op, sin_op, cos_op, relu_op, sigmoid_op, tanh_op,
    silu_op, sum_op, mean_op, max_op, min_op, argmax_op, argmin_op, softmax_op, log_softmax_op, loss_from_op,
    mean_squared_error_op, cast_op;

#endif
