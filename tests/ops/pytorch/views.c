/* Written by views.py, with PyTorch 2.13.0. */
/* clang-format off */
#include "tests/ops/case_macros.h"

#include <math.h>

extern const op_spec reshape_op, slice_op, transpose_op, third_as_op, fixed_third_as_op; // NOLINT(readability-redundant-declaration)

static const pytorch_case cases[] = {
    {{&reshape_op, "", {{true, DIMS(2, 6)}}, .shape = DIMS(3, -1, 2)}, .output_shape = DIMS(3, 2, 2),
     .operands = {VALUES(-0.0, 1.0625, -1.625, -1.5, -0.75, 0.5625, -0.0625, 1.5625, -0.1875, 0.5, -0.625,
     -0.375)}, .output = VALUES(-0.0, 1.0625, -1.625, -1.5, -0.75, 0.5625, -0.0625, 1.5625, -0.1875, 0.5,
     -0.625, -0.375), .output_gradient = VALUES(-1.9375, -1.3125, -0.8125, 0.0625, 0.8125, 1.1875, -1.375,
     -0.875, 0.75, 1.6875, -0.4375, 1.5), .gradients = {VALUES(-1.9375, -1.3125, -0.8125, 0.0625, 0.8125,
     1.1875, -1.375, -0.875, 0.75, 1.6875, -0.4375, 1.5)}},
    {{&reshape_op, "", {{true, DIMS(1, 1)}}}, .output_shape = {0}, .operands = {VALUES(-0.3125)}, .output =
     VALUES(-0.3125), .output_gradient = VALUES(0.1875), .gradients = {VALUES(0.1875)}},
    {{&slice_op, "", {{true, DIMS(2, 4, 2)}}, .axis = 1, .first = 1, .count = 2}, .output_shape = DIMS(2, 2,
     2), .operands = {VALUES(1.8125, -1.875, -1.25, -0.5, -0.75, 1.75, -1.3125, -0.9375, -1.375, -1.875,
     -1.1875, 1.75, 0.875, 1, 0.125, -1)}, .output = VALUES(-1.25, -0.5, -0.75, 1.75, -1.1875, 1.75, 0.875,
     1), .output_gradient = VALUES(0.3125, -1.875, -1.4375, -1, 1.25, 1.1875, -0.875, -0.0625), .gradients =
     {VALUES(0, 0, 0.3125, -1.875, -1.4375, -1, 0, 0, 0, 0, 1.25, 1.1875, -0.875, -0.0625, 0, 0)}},
    {{&slice_op, "", {{true, DIMS(2, 3)}}, .axis = -1, .first = 3}, .output_shape = DIMS(2, 0), .operands =
     {VALUES(1.25, 2, 0.8125, 0.25, 1.3125, -1.1875)}, .output = VALUES(0), .output_gradient = VALUES(0),
     .gradients = {VALUES(0, 0, 0, 0, 0, 0)}},
    {{&transpose_op, "", {{true, DIMS(2, 3, 2)}}, .other_axis = -1}, .output_shape = DIMS(2, 3, 2), .operands
     = {VALUES(0.375, -1.5625, -1.375, -1.0625, 0.875, 0.8125, -1.1875, 0.625, 1.125, -0.25, 0.0625, 0.4375)},
     .output = VALUES(0.375, -1.1875, -1.375, 1.125, 0.875, 0.0625, -1.5625, 0.625, -1.0625, -0.25, 0.8125,
     0.4375), .output_gradient = VALUES(1.25, 1.9375, -1.5625, -0.75, 0.8125, 1.6875, 1.75, 1.75, 0.375,
     -1.75, 0.1875, -1.25), .gradients = {VALUES(1.25, 1.75, -1.5625, 0.375, 0.8125, 0.1875, 1.9375, 1.75,
     -0.75, -1.75, 1.6875, -1.25)}},
    {{&third_as_op, "bf16", {{true, DIMS(8)}}, .settings = {OLK_BF16}}, .output_shape = DIMS(8), .operands =
     {VALUES(-8, -3, -2.5, -0.0, 2.5, 3, 8, 380)}, .output = VALUES(-2.671875, -1, -0.83203125, -0.0,
     0.83203125, 1, 2.671875, 126.5), .output_gradient = VALUES(-1.875, 1.75, 1.5, -2, 0.375, -0.3125,
     -0.3125, -0.9375), .gradients = {VALUES(-0.625, 0.58333337, 0.5, -0.66666669, 0.125, -0.10416667,
     -0.10416667, -0.3125)}},
    {{&fixed_third_as_op, "f16", {{true, DIMS(8)}}, .settings = {OLK_F16}}, .output_shape = DIMS(8), .operands
     = {VALUES(-8, -3, -2.5, -0.0, 2.5, 3, 8, 380)}, .output = VALUES(-10920, -4096, -3414, -0.0, 3414, 4096,
     10920, 518912)},
    {{&fixed_third_as_op, "i8", {{true, DIMS(8)}}, .settings = {OLK_I8}}, .output_shape = DIMS(8), .operands =
     {VALUES(-8, -3, -2.5, -0.0, 2.5, 3, 8, 380)}, .output = VALUES(-8192, -4096, 0, 0, 0, 4096, 8192,
     516096)},
    {{&fixed_third_as_op, "i32", {{true, DIMS(8)}}, .settings = {OLK_I32}}, .output_shape = DIMS(8), .operands
     = {VALUES(-8, -3, -2.5, -0.0, 2.5, 3, 8, 380)}, .output = VALUES(-8192, -4096, 0, 0, 0, 4096, 8192,
     516096)},
    {{&fixed_third_as_op, "i64", {{true, DIMS(8)}}, .settings = {OLK_I64}}, .output_shape = DIMS(8), .operands
     = {VALUES(-8, -3, -2.5, -0.0, 2.5, 3, 8, 380)}, .output = VALUES(-8192, -4096, 0, 0, 0, 4096, 8192,
     516096)},
};

const pytorch_table pytorch_views = {cases, COUNT_OF(cases)};
