/* Macros that keep the cases in the tables short. */
#ifndef OLK_TESTS_OPS_CASE_MACROS_H
#define OLK_TESTS_OPS_CASE_MACROS_H

#include "tests/ops/op_case.h"

/* clang-format off */
#define DIMS(...) {(int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), {__VA_ARGS__}}
#define IN(...) {true, DIMS(__VA_ARGS__)}
#define SPREAD(amplitude, ...) {true, DIMS(__VA_ARGS__), amplitude}
#define AROUND(offset, ...) {true, DIMS(__VA_ARGS__), 1, offset}
#define SCALAR {true}
#define ABSENT {false}
#define LARGE .size = SIZE_LARGE
#define HUGE_CASE .size = SIZE_HUGE
#define VALUES(...) (const double[]){__VA_ARGS__}
/* clang-format on */

#endif
