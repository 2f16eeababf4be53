/* The arithmetic of one pooling output, which all back ends share. */
#ifndef OLK_OPS_KERNELS_POOLING_SCALAR_H
#define OLK_OPS_KERNELS_POOLING_SCALAR_H

#include "ops/kernels/image_kernels.h"
#include "runtime/tensor/scalar.h"

/* The input pixels that one output reads along one axis. `padded` is their count with the padding
 * included. */
typedef struct olk_receptive_field {
    int64_t first, end, padded;
} olk_receptive_field;

OLK_SCALAR olk_receptive_field olk_receptive_field_at(const olk_axis_geometry *axis, int64_t position) {
    int64_t first = position * axis->stride - axis->padding, end = first + axis->kernel_size;
    int64_t padded_end = axis->input_size + axis->padding;
    olk_receptive_field field = {olk_max_i64(first, 0), olk_min_i64(end, axis->input_size),
                                 olk_min_i64(end, padded_end) - first};
    return field;
}

OLK_SCALAR float olk_average_divisor(olk_pooling kind, olk_receptive_field vertical,
                                     olk_receptive_field horizontal) {
    return (float)(kind == OLK_POOL_AVERAGE
                       ? vertical.padded * horizontal.padded
                       : (vertical.end - vertical.first) * (horizontal.end - horizontal.first));
}

OLK_SCALAR float olk_pool_sum(const void *plane, olk_dtype dtype, int64_t width, olk_receptive_field vertical,
                              olk_receptive_field horizontal) {
    float sum = 0;
    for (int64_t y = vertical.first; y < vertical.end; y++) {
        float of_line = 0;
        for (int64_t x = horizontal.first; x < horizontal.end; x++)
            of_line += olk_load_float(plane, dtype, y * width + x);
        sum += of_line;
    }
    return sum;
}

/* Applied to the pixels in order, this selects the first maximum or the last NaN, as PyTorch does. */
OLK_SCALAR bool olk_is_new_pool_max(float value, float best) {
    return (value > best) | (value != value);
}

OLK_SCALAR int64_t olk_pool_argmax(const void *plane, olk_dtype dtype, int64_t width,
                                   olk_receptive_field vertical, olk_receptive_field horizontal) {
    int64_t max_index = vertical.first * width + horizontal.first;
    float best = olk_load_float(plane, dtype, max_index);
    for (int64_t y = vertical.first; y < vertical.end; y++) {
        for (int64_t i = y * width + horizontal.first; i < y * width + horizontal.end; i++) {
            float value = olk_load_float(plane, dtype, i);
            /* This selects with bit masks, because a branch would be mispredicted half of the time. */
            int64_t wins = -(int64_t)olk_is_new_pool_max(value, best);
            max_index ^= (max_index ^ i) & wins;
            best = olk_bits_float(olk_float_bits(best) ^
                                  ((olk_float_bits(best) ^ olk_float_bits(value)) & (uint32_t)wins));
        }
    }
    return max_index;
}

#endif
