/* The arithmetic of pooling windows, for every back end's kernels. */
#ifndef OLK_OPS_KERNELS_POOLING_SCALAR_H
#define OLK_OPS_KERNELS_POOLING_SCALAR_H

#include "ops/kernels/image_kernels.h"
#include "runtime/tensor/scalar.h"

/* The pixels under a window along one side, and how many that makes with the padding. */
typedef struct olk_covered {
    int64_t first, end, padded;
} olk_covered;

OLK_SCALAR olk_covered olk_covered_at(const olk_sweep *sweep, int64_t place) {
    int64_t first = place * sweep->stride - sweep->padding, end = first + sweep->taps;
    int64_t padded_end = sweep->length + sweep->padding;
    olk_covered covered = {first < 0 ? 0 : first, end < sweep->length ? end : sweep->length,
                           (end < padded_end ? end : padded_end) - first};
    return covered;
}

OLK_SCALAR float olk_average_divisor(olk_pooling kind, olk_covered down, olk_covered across) {
    return (float)(kind == OLK_POOL_AVERAGE ? down.padded * across.padded
                                            : (down.end - down.first) * (across.end - across.first));
}

OLK_SCALAR float olk_window_sum(const void *plane, olk_dtype dtype, int64_t width, olk_covered down,
                                olk_covered across) {
    float sum = 0;
    for (int64_t y = down.first; y < down.end; y++) {
        float of_line = 0;
        for (int64_t x = across.first; x < across.end; x++)
            of_line += olk_load_float(plane, dtype, y * width + x);
        sum += of_line;
    }
    return sum;
}

/* Taking pixels in order, this finds the first of the largest, or the last NaN. */
OLK_SCALAR bool olk_pixel_wins(float value, float best) {
    return (value > best) | (value != value);
}

OLK_SCALAR int64_t olk_window_winner(const void *plane, olk_dtype dtype, int64_t width, olk_covered down,
                                     olk_covered across) {
    int64_t winner = down.first * width + across.first;
    float best = olk_load_float(plane, dtype, winner);
    for (int64_t y = down.first; y < down.end; y++) {
        for (int64_t i = y * width + across.first; i < y * width + across.end; i++) {
            float value = olk_load_float(plane, dtype, i);
            /* By masks, since a branch would be guessed wrongly half of the time. */
            int64_t wins = -(int64_t)olk_pixel_wins(value, best);
            winner ^= (winner ^ i) & wins;
            best = olk_bits_float(olk_float_bits(best) ^
                                  ((olk_float_bits(best) ^ olk_float_bits(value)) & (uint32_t)wins));
        }
    }
    return winner;
}

#endif
