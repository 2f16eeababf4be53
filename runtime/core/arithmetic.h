/* The small integer helpers that every layer shares. This header depends on nothing else in the project, and
 * compiles as C, C++ and CUDA. The names carry a type because olk_min and olk_max are tensor ops. For
 * floating-point values, use fmin and fmax. */
#ifndef OLK_RUNTIME_CORE_ARITHMETIC_H
#define OLK_RUNTIME_CORE_ARITHMETIC_H

#include <stddef.h>
#include <stdint.h>

/* Marks a function that both host code and kernels may call, and that must not keep a loop from vectorising.
 */
#ifdef __CUDACC__
#define OLK_SCALAR static inline __host__ __device__
#else
#define OLK_SCALAR static inline __attribute__((always_inline))
#endif

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

OLK_SCALAR int64_t olk_min_i64(int64_t a, int64_t b) {
    return a < b ? a : b;
}

OLK_SCALAR int64_t olk_max_i64(int64_t a, int64_t b) {
    return a > b ? a : b;
}

OLK_SCALAR size_t olk_min_size(size_t a, size_t b) {
    return a < b ? a : b;
}

OLK_SCALAR size_t olk_max_size(size_t a, size_t b) {
    return a > b ? a : b;
}

OLK_SCALAR int64_t olk_clamp(int64_t value, int64_t low, int64_t high) {
    if (value < low)
        return low;
    return olk_min_i64(value, high);
}

/* The quotient rounded up, for a total of 0 or more and a positive divisor. It cannot overflow. */
OLK_SCALAR int64_t olk_divide_up(int64_t total, int64_t divisor) {
    int64_t quotient = total / divisor;
    return total % divisor == 0 ? quotient : quotient + 1;
}

/* The smallest multiple of `multiple` that is not below `value`. */
OLK_SCALAR int64_t olk_round_up(int64_t value, int64_t multiple) {
    return olk_divide_up(value, multiple) * multiple;
}

#endif
