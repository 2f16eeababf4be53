/* The kernels of the tests' custom ops. They are plain loops, which run on the host or on one thread of a
 * GPU. */
#ifndef OLK_TESTS_JOB_EMBEDDED_KERNELS_H
#define OLK_TESTS_JOB_EMBEDDED_KERNELS_H

#include <math.h>
#include <string.h>

#include "oarlock/base.h"

#ifdef __cplusplus
#define KERNEL static __device__
#else
#define KERNEL static inline
#endif

typedef enum op_kind {
    PROJECT, /* "...k, nk -> ...n": a linear layer */
    NORM,    /* "...W, W -> ...W": RMSNorm, which saves its scales and sums in scratch */
    BLEND    /* "rw, rw, w, w, w -> rw, w, rw": a b c + d + e, the column sums of a b, and column indexes */
} op_kind;

typedef struct array {
    void *data;
    int64_t dtype; /* as wide as a pointer, so that the struct has no padding */
} array;

typedef struct kernel_arguments {
    int64_t kind, backward;
    int64_t rows, width, outputs, first_column;
    array in[5], out[3], d_in[5], d_out[3];
    float *scratch, *saved;
} kernel_arguments;

#define NORM_EPSILON 1e-5f

// NOLINTBEGIN(clang-analyzer-core.NullDereference): it cannot know which tensors each op has
KERNEL float get(array values, int64_t i) {
    if (values.dtype == OLK_F32)
        return ((const float *)values.data)[i];
    uint32_t bits = (uint32_t)((const uint16_t *)values.data)[i] << 16;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

KERNEL void put(array values, int64_t i, float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    if (values.dtype == OLK_F32)
        ((float *)values.data)[i] = value;
    else
        ((uint16_t *)values.data)[i] = (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}
// NOLINTEND(clang-analyzer-core.NullDereference)

KERNEL void add(array sums, int64_t i, float term) {
    if (sums.data)
        put(sums, i, get(sums, i) + term);
}

KERNEL void project(const kernel_arguments *a) {
    for (int64_t i = 0; i < a->rows * a->outputs; i++) {
        int64_t row = i / a->outputs * a->width, weights = i % a->outputs * a->width;
        float sum = 0;
        for (int64_t k = 0; k < a->width; k++) {
            sum += get(a->in[0], row + k) * get(a->in[1], weights + k);
            if (!a->backward)
                continue;
            add(a->d_in[0], row + k, get(a->d_out[0], i) * get(a->in[1], weights + k));
            add(a->d_in[1], weights + k, get(a->d_out[0], i) * get(a->in[0], row + k));
        }
        if (!a->backward)
            put(a->out[0], i, sum);
    }
}

KERNEL void norm_forward(const kernel_arguments *a) {
    for (int64_t row = 0; row < a->rows; row++) {
        a->scratch[row] = 0;
        for (int64_t i = row * a->width; i < (row + 1) * a->width; i++)
            a->scratch[row] += get(a->in[0], i) * get(a->in[0], i) / (float)a->width;
        a->saved[row] = 1 / sqrtf(a->scratch[row] + NORM_EPSILON);
        for (int64_t i = row * a->width; i < (row + 1) * a->width; i++)
            put(a->out[0], i, get(a->in[0], i) * a->saved[row] * get(a->in[1], i % a->width));
    }
}

KERNEL void norm_backward(const kernel_arguments *a) {
    for (int64_t row = 0; row < a->rows; row++) {
        float scale = a->saved[row], mean = 0, *weighted = a->scratch + row * a->width;
        for (int64_t k = 0, i = row * a->width; k < a->width; k++, i++) {
            weighted[k] = get(a->d_out[0], i) * get(a->in[1], k);
            mean += weighted[k] * get(a->in[0], i) * scale / (float)a->width;
        }
        for (int64_t k = 0, i = row * a->width; k < a->width; k++, i++) {
            add(a->d_in[0], i, scale * (weighted[k] - get(a->in[0], i) * scale * mean));
            add(a->d_in[1], k, get(a->d_out[0], i) * get(a->in[0], i) * scale);
        }
    }
}

KERNEL void blend_forward(const kernel_arguments *a) {
    for (int64_t k = 0; k < a->width; k++) {
        float sum = 0;
        for (int64_t i = k; i < a->rows * a->width; i += a->width) {
            float product = get(a->in[0], i) * get(a->in[1], i);
            put(a->out[0], i, product * get(a->in[2], k) + get(a->in[3], k) + get(a->in[4], k));
            ((int32_t *)a->out[2].data)[i] = (int32_t)(a->first_column + k);
            sum += product;
        }
        put(a->out[1], k, sum);
    }
}

KERNEL void blend_backward(const kernel_arguments *a) {
    for (int64_t i = 0; i < a->rows * a->width; i++) {
        int64_t k = i % a->width;
        float d_blend = get(a->d_out[0], i), d_product = d_blend * get(a->in[2], k) + get(a->d_out[1], k);
        add(a->d_in[0], i, d_product * get(a->in[1], i));
        add(a->d_in[1], i, d_product * get(a->in[0], i));
        add(a->d_in[2], k, d_blend * get(a->in[0], i) * get(a->in[1], i));
        add(a->d_in[3], k, d_blend);
        add(a->d_in[4], k, d_blend);
    }
}

KERNEL void run_loops(const kernel_arguments *a) {
    if (a->kind == PROJECT)
        project(a);
    else if (a->kind == NORM && a->backward)
        norm_backward(a);
    else if (a->kind == NORM)
        norm_forward(a);
    else if (a->backward)
        blend_backward(a);
    else
        blend_forward(a);
}

#endif
