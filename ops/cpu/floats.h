/* Helpers that let a kernel be written once for f32 and bf16. Kernels compute on spans of floats. An f32
 * array is used in place, and a bf16 array is converted through a small buffer that stays in the cache. */
#ifndef OLK_OPS_CPU_FLOATS_H
#define OLK_OPS_CPU_FLOATS_H

#include "ops/cpu/isa.h"

/* The number of floats in one such buffer, which lives on the stack. */
#define SPAN 512

/* buffer[i] = array[first + i]. */
INLINE void load_floats(float *restrict buffer, olk_dtype dtype, const void *array, int64_t first,
                        int64_t count) {
    if (dtype == OLK_F32) {
        memcpy(buffer, (const float *)array + first, count * sizeof(float));
        return;
    }
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        buffer[i] = olk_from_bf16(((const uint16_t *)array)[first + i]);
}

/* Returns the same values for reading. They are in `buffer` only if they had to be converted. */
INLINE const float *input_floats(float *buffer, olk_dtype dtype, const void *array, int64_t first,
                                 int64_t count) {
    if (dtype == OLK_F32)
        return (const float *)array + first;
    load_floats(buffer, dtype, array, first, count);
    return buffer;
}

/* Returns where to compute the values that store_floats will then put at array[first]. */
INLINE float *output_floats(float *buffer, olk_dtype dtype, void *array, int64_t first) {
    return dtype == OLK_F32 ? (float *)array + first : buffer;
}

/* array[first + i] = values[i], unless they are there already. */
INLINE void store_floats(olk_dtype dtype, void *array, int64_t first, const float *values, int64_t count) {
    if (dtype == OLK_F32) {
        if (values != (float *)array + first)
            memcpy((float *)array + first, values, count * sizeof(float));
        return;
    }
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        ((uint16_t *)array)[first + i] = olk_to_bf16(values[i]);
}

/* `out` may be `a`. */
INLINE void add_floats(float *out, const float *a, const float *b, int64_t count) {
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        out[i] = a[i] + b[i];
}

/* `out` may be `values`. */
INLINE void scale_floats(float *out, const float *values, float scale, int64_t count) {
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        out[i] = values[i] * scale;
}

INLINE float sum_of_lanes(vector lanes) {
    float sum = 0;
    for (int lane = 0; lane < OLK_LANES; lane++)
        sum += lanes[lane];
    return sum;
}

/* Returns the sum of a[i] * b[i], or of a[i] if `b` is NULL, in an order that does not depend on the
 * addresses. Four accumulators hide the latency of an addition. */
INLINE float dot_product(const float *a, const float *b, int64_t count) {
    vector sums[4] = {{0}}, ones = (vector){0} + 1.0f;
    int64_t i = 0;
    while (i + 4 * (int64_t)OLK_LANES <= count)
        for (int part = 0; part < 4; part++, i += OLK_LANES)
            sums[part] += *(const vector *)(a + i) * (b ? *(const vector *)(b + i) : ones);
    for (; i + OLK_LANES <= count; i += OLK_LANES)
        sums[0] += *(const vector *)(a + i) * (b ? *(const vector *)(b + i) : ones);
    float sum = sum_of_lanes(sums[0] + sums[1] + (sums[2] + sums[3]));
    for (; i < count; i++)
        sum += a[i] * (b ? b[i] : 1.0f);
    return sum;
}

INLINE float sum_of_floats(const float *values, int64_t count) {
    return dot_product(values, NULL, count);
}

#endif
