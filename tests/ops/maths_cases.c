/* The test cases for maths.h. The elementwise ops share one kernel, and only a few of them take the awkward
 * shapes. */
#include "tests/ops/case_macros.h"
#include "tests/ops/maths.h"

/* clang-format off */
#define OVER(...) .axes = {(int)(sizeof((int[]){__VA_ARGS__}) / sizeof(int)), {__VA_ARGS__}}
#define KEPT .keep_dims = true

static const op_case cases[] = {
    {&add_op, "", {IN(7), IN(3, 7)}},
    {&add_op, "", {IN(3, 1, 4), IN(2, 1)}},
    {&add_op, "", {IN(1, 20), IN(3, 20)}},
    {&subtract_op, "", {IN(3, 8), IN(3, 1)}},
    {&subtract_op, "", {SCALAR, IN(5)}},
    {&multiply_op, "", {IN(3, 7), IN(3, 7)}},
    {&multiply_op, "", {IN(2, 1, 2, 1, 3, 1), IN(2, 1, 2, 1, 2)}},
    {&multiply_op, "by itself", {IN(3, 4)}, .uses = 2},
    {&multiply_op, "", {IN(1, 3), IN(0, 1)}},
    {&multiply_op, "", {IN(3, 5, 4, 12), IN(5, 1, 1)}, LARGE},
    {&multiply_op, "", {IN(2, 1031), IN(1031)}, LARGE},
    {&multiply_op, "", {IN(401, 1), IN(259)}, HUGE_CASE},
    {&divide_op, "", {IN(2, 3, 4), AROUND(2, 3, 1)}},
    {&power_op, "", {AROUND(2, 3, 6), SPREAD(2, 6)}},
    {&maximum_op, "", {IN(3, 7), IN(7)}},
    {&minimum_op, "", {IN(3, 1), IN(3, 4)}},

    {&equal_op, "to itself", {IN(5)}, .uses = 2},
    {&not_equal_op, "", {IN(3, 1), IN(4)}},
    {&less_op, "", {IN(3, 7), IN(7)}},
    {&less_op, "", {IN(3, 300), IN(3, 1)}, LARGE},
    {&less_equal_op, "", {IN(2, 4), IN(2, 4)}},
    {&greater_op, "", {IN(9), SCALAR}},
    {&greater_equal_op, "", {IN(2, 1), IN(2, 3)}},
    {&where_op, "", {IN(3, 4), IN(3, 4)}, .shape = DIMS(3, 4)},
    {&where_op, "", {IN(2, 1, 3), SCALAR}, .shape = DIMS(4, 1)},
    {&where_op, "", {IN(3, 201), IN(201)}, LARGE, .shape = DIMS(3, 201)},

    {&scale_op, "", {IN(3, 4)}, .scale = -0.3},
    {&shift_op, "", {IN(3, 5)}, .scale = 0.3},
    {&clip_op, "", {IN(3, 7)}, .low = -0.3, .high = 0.6},
    {&negate_op, "", {IN(2, 3)}},
    {&abs_op, "", {IN(19)}},
    {&square_op, "", {IN(19)}},
    {&sqrt_op, "", {AROUND(2, 19)}},
    {&exp_op, "", {SPREAD(3, 19)}},
    {&exp_op, "", {SPREAD(3, 9001)}, HUGE_CASE},
    {&log_op, "", {AROUND(1.5, 19)}},
    {&sin_op, "", {SPREAD(7, 19)}},
    {&cos_op, "", {SPREAD(7, 19)}},
    {&relu_op, "", {IN(2, 3, 4)}},
    {&relu_op, "", {IN(0, 3)}},
    {&sigmoid_op, "", {SPREAD(5, 19)}},
    {&tanh_op, "", {SPREAD(3, 19)}},
    {&silu_op, "", {SPREAD(5, 19)}},
    {&cast_op, "", {IN(3, 5)}},

    {&sum_op, "", {SCALAR}},
    {&sum_op, "all", {AROUND(0.5, 3, 7)}},
    {&sum_op, "middle, kept", {IN(3, 4, 5)}, OVER(1), KEPT},
    {&sum_op, "apart", {IN(2, 4, 3, 2)}, OVER(-2, 0)},
    {&sum_op, "of nothing", {IN(2, 0)}, OVER(1)},
    {&sum_op, "no results", {IN(0, 3)}, OVER(1)},
    {&sum_op, "rows", {IN(5, 2100)}, LARGE, OVER(1)},
    {&sum_op, "columns", {IN(70, 9)}, LARGE, OVER(0)},
    {&sum_op, "all", {AROUND(0.5, 7, 10001)}, HUGE_CASE},
    {&sum_op, "columns", {IN(131, 515)}, HUGE_CASE, OVER(0)},
    {&mean_op, "rows", {IN(5, 7)}, OVER(-1)},
    {&mean_op, "two, kept", {IN(3, 2, 4)}, OVER(0, 1), KEPT},

    {&max_op, "all", {IN(3, 7)}},
    {&max_op, "middle, kept", {IN(3, 4, 5)}, OVER(1), KEPT},
    {&max_op, "no results", {IN(0, 3)}, OVER(1)},
    {&max_op, "rows", {IN(2, 1100)}, LARGE, OVER(1)},
    {&min_op, "apart", {IN(3, 4, 2)}, OVER(0, 2)},
    {&min_op, "columns", {IN(70, 3)}, LARGE, OVER(0)},
    /* In bf16 the larger ones have many ties. */
    {&argmax_op, "rows", {IN(5, 7)}, OVER(1)},
    {&argmax_op, "apart, kept", {IN(3, 2, 4)}, OVER(2, 0), KEPT},
    {&argmax_op, "rows", {IN(2, 4100)}, LARGE, OVER(1)},
    {&argmax_op, "columns", {IN(1100, 8)}, LARGE, OVER(0)},
    {&argmax_op, "all", {IN(70001)}, HUGE_CASE},
    {&argmin_op, "columns", {IN(5, 7)}, OVER(0)},
    {&argmin_op, "columns", {IN(23000, 3)}, HUGE_CASE, OVER(0)},

    {&softmax_op, "", {SPREAD(3, 3, 8)}, .axis = -1},
    {&softmax_op, "first", {SPREAD(3, 5, 2, 3)}},
    {&softmax_op, "past the range of exp", {AROUND(100, 2, 7)}, .axis = 1},
    {&softmax_op, "", {IN(3, 0)}, .axis = 1},
    {&softmax_op, "", {SPREAD(3, 2, 1031)}, LARGE, .axis = 1},
    {&softmax_op, "", {SPREAD(3, 90, 120)}, HUGE_CASE, .axis = 1},
    {&log_softmax_op, "", {SPREAD(3, 3, 7)}, .axis = 1},
    {&log_softmax_op, "middle", {SPREAD(3, 2, 5, 3)}, .axis = 1},
    {&log_softmax_op, "", {SPREAD(3, 2, 1032)}, LARGE, .axis = 1},

    {&loss_from_op, "", {AROUND(1, 3, 5)}},
    {&loss_from_op, "masked", {AROUND(1, 4, 5)}, .shape = DIMS(4, 5)},
    {&loss_from_op, "rows masked", {AROUND(1, 6, 3)}, .shape = DIMS(6, 1)},
    {&loss_from_op, "masked", {IN(0, 3)}, .shape = DIMS(3)},
    {&mean_squared_error_op, "", {IN(3, 7), IN(3, 7)}},
    {&mean_squared_error_op, "", {IN(0, 2), IN(0, 2)}},
    {&mean_squared_error_op, "", {IN(3, 700), IN(3, 700)}, LARGE},
};
/* clang-format on */

const op_table maths_table = {cases, COUNT_OF(cases)};
