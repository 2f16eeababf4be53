/* Scalar maths that all back ends share: dtype conversions, activations and random numbers. It compiles as C,
 * C++ and CUDA. */
#ifndef OLK_RUNTIME_TENSOR_SCALAR_H
#define OLK_RUNTIME_TENSOR_SCALAR_H

#include <math.h>
#include <stdint.h>
#include <string.h>

#include "oarlock/base.h"
#include "runtime/core/arithmetic.h"

OLK_SCALAR uint32_t olk_float_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

OLK_SCALAR float olk_bits_float(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

OLK_SCALAR float olk_from_bf16(uint16_t value) {
    return olk_bits_float((uint32_t)value << 16);
}

/* Rounds to nearest, ties to even. */
OLK_SCALAR uint16_t olk_to_bf16(float value) {
    uint32_t bits = olk_float_bits(value);
    uint32_t rounded = bits + 0x7fffu + (bits >> 16 & 1u);
    return (uint16_t)((value != value ? bits | 0x400000u : rounded) >> 16);
}

/* Loads an element of an f32 or bf16 array. */
OLK_SCALAR float olk_load_float(const void *array, olk_dtype dtype, int64_t i) {
    return dtype == OLK_F32 ? ((const float *)array)[i] : olk_from_bf16(((const uint16_t *)array)[i]);
}

OLK_SCALAR float olk_from_f16(uint16_t value) {
    uint32_t sign = (uint32_t)(value & 0x8000u) << 16, rest = value & 0x7fffu;
    uint32_t bits;
    if (rest >= 0x7c00u) /* infinity or NaN */
        bits = rest << 13 | 0x7f800000u;
    else if (rest >= 0x400u) /* a normal number, whose exponent needs f32's bias */
        bits = (rest << 13) + (112u << 23);
    else
        bits = olk_float_bits((float)rest * 0x1p-24f);
    return olk_bits_float(sign | bits);
}

/* Rounds to nearest, ties to even. */
OLK_SCALAR uint16_t olk_to_f16(float value) {
    uint32_t sign = olk_float_bits(value) >> 16 & 0x8000u, rest = olk_float_bits(value) & 0x7fffffffu;
    if (rest >= 143u << 23)
        return (uint16_t)(sign | (rest > 0x7f800000u ? 0x7e00u : 0x7c00u));
    /* Floats near 0.5 are 2^-24 apart, as f16's subnormals are, so the addition does the rounding. */
    if (rest < 113u << 23)
        return (uint16_t)(sign | (olk_float_bits(olk_bits_float(rest) + 0.5f) - olk_float_bits(0.5f)));
    return (uint16_t)(sign | (rest - (112u << 23) + 0xfffu + (rest >> 13 & 1u)) >> 13);
}

OLK_SCALAR bool olk_is_integer(olk_dtype dtype) {
    return dtype == OLK_I8 || dtype == OLK_U8 || dtype == OLK_I32 || dtype == OLK_I64;
}

OLK_SCALAR int64_t olk_load_integer(const void *array, olk_dtype dtype, int64_t i) {
    switch (dtype) {
    case OLK_I8:
        return ((const int8_t *)array)[i];
    case OLK_U8:
        return ((const uint8_t *)array)[i];
    case OLK_I32:
        return ((const int32_t *)array)[i];
    default:
        return ((const int64_t *)array)[i];
    }
}

/* Saturates. */
OLK_SCALAR void olk_store_integer(void *array, olk_dtype dtype, int64_t i, int64_t value) {
    switch (dtype) {
    case OLK_I8:
        ((int8_t *)array)[i] = (int8_t)olk_clamp(value, INT8_MIN, INT8_MAX);
        break;
    case OLK_U8:
        ((uint8_t *)array)[i] = (uint8_t)olk_clamp(value, 0, UINT8_MAX);
        break;
    case OLK_I32:
        ((int32_t *)array)[i] = (int32_t)olk_clamp(value, INT32_MIN, INT32_MAX);
        break;
    default:
        ((int64_t *)array)[i] = value;
    }
}

OLK_SCALAR double olk_load_real(const void *array, olk_dtype dtype, int64_t i) {
    switch (dtype) {
    case OLK_F32:
        return ((const float *)array)[i];
    case OLK_BF16:
        return olk_from_bf16(((const uint16_t *)array)[i]);
    case OLK_F16:
        return olk_from_f16(((const uint16_t *)array)[i]);
    case OLK_F64:
        return ((const double *)array)[i];
    default:
        return (double)olk_load_integer(array, dtype, i);
    }
}

/* Returns `value` if it is a float, and otherwise the neighbouring float whose last bit is set. This avoids
 * double rounding on the way to a narrower dtype: the nearest float could be a tie where `value` is not. */
OLK_SCALAR float olk_round_to_odd(double value) {
    float nearest = (float)value;
    if ((double)nearest == value)
        return nearest;
    uint32_t toward_zero = olk_float_bits(nearest);
    if (fabs((double)nearest) > fabs(value))
        toward_zero--;
    return olk_bits_float(toward_zero | 1u);
}

/* Rounds toward zero and saturates. NaN gives 0. */
OLK_SCALAR int64_t olk_truncate_to_i64(double value) {
    if (value != value)
        return 0;
    if (value >= 0x1p63)
        return INT64_MAX;
    return value <= -0x1p63 ? INT64_MIN : (int64_t)value;
}

OLK_SCALAR void olk_store_real(void *array, olk_dtype dtype, int64_t i, double value) {
    switch (dtype) {
    case OLK_F32:
        ((float *)array)[i] = (float)value;
        break;
    case OLK_BF16:
        ((uint16_t *)array)[i] = olk_to_bf16(olk_round_to_odd(value));
        break;
    case OLK_F16:
        ((uint16_t *)array)[i] = olk_to_f16(olk_round_to_odd(value));
        break;
    case OLK_F64:
        ((double *)array)[i] = value;
        break;
    default:
        olk_store_integer(array, dtype, i, olk_truncate_to_i64(value));
    }
}

/* Sets to[i] = from[j], between any two dtypes. */
OLK_SCALAR void olk_convert(void *to, olk_dtype to_dtype, int64_t i, const void *from, olk_dtype from_dtype,
                            int64_t j) {
    if (olk_is_integer(to_dtype) && olk_is_integer(from_dtype))
        olk_store_integer(to, to_dtype, i, olk_load_integer(from, from_dtype, j));
    else
        olk_store_real(to, to_dtype, i, olk_load_real(from, from_dtype, j));
}

/* Returns `best` unless `value` is higher. Unlike fmaxf, this is one instruction. */
OLK_SCALAR float olk_higher(float value, float best) {
    return value > best ? value : best;
}

/* Computes exp for arguments up to 88, within 2e-7 of the true value, and gives exactly 0 below -87. It has
 * no branch or call, so that loops over it vectorise. */
OLK_SCALAR float olk_quick_exp(float x) {
    float bounded = x > 88.0f ? 88.0f : x;
#ifdef __CUDA_ARCH__
    return expf(x < -87.0f ? -INFINITY : bounded);
#else
    /* Adding 1.5 * 2^23 leaves the nearest integer in the low bits, here with the exponent's bias. */
    float shifted = bounded * 1.44269504f + 12583039.0f, power = shifted - 12583039.0f;
    float r = bounded - power * 0.693359375f + power * 2.12194440e-4f, s = r * r;
    /* This is a minimax fit for |r| <= log(2) / 2, grouped so that its steps can overlap. */
    float tail =
        0.499999934f + r * 0.166665205f + s * (0.0416683899f + r * 0.00836873838f + s * 0.001381457f);
    float series = 1.0f + (r + s * tail);
    float result = series * olk_bits_float(olk_float_bits(shifted) << 23);
    return x < -87.0f ? 0.0f : result;
#endif
}

OLK_SCALAR float olk_sigmoid_value(float x) {
    /* The result is exactly 0 far out, where olk_quick_exp stops growing and the quotient would be
     * subnormal. */
    return (x < -87.0f ? 0.0f : 1.0f) / (1.0f + olk_quick_exp(-x));
}

/* Each activation is x times a gate, and its "slope" is its derivative. The `_given` functions take the gate
 * or the exponential from the caller, which can therefore share it between the value and the slope, or
 * compute it in a faster way. */

/* The gate is the sigmoid of this value, because (1 + tanh(u)) / 2 is sigmoid(2u). 1.5957691 is 2 sqrt(2 /
 * pi). */
OLK_SCALAR float olk_gelu_tanh_logit(float x) {
    return 1.5957691216f * (x + 0.044715f * x * x * x);
}

OLK_SCALAR float olk_gelu_tanh_value(float x) {
    return x * olk_sigmoid_value(olk_gelu_tanh_logit(x));
}

OLK_SCALAR float olk_gelu_tanh_slope_given(float x, float gate) {
    /* In this order, a huge x meets the zero before it can overflow. */
    float bend = x * gate * (1.0f - gate) * 1.5957691216f;
    return gate + bend + bend * x * x * (3 * 0.044715f);
}

OLK_SCALAR float olk_gelu_tanh_slope(float x) {
    return olk_gelu_tanh_slope_given(x, olk_sigmoid_value(olk_gelu_tanh_logit(x)));
}

/* `bell` is exp(-x^2 / 2). erfcf would not vectorise, so this uses a minimax fit of the tail's ratio to
 * `bell`. */
OLK_SCALAR float olk_normal_cdf_given(float x, float bell) {
    float t = 1.0f / (1.0f + 0.25f * fabsf(x));
    float high =
        0.209821761f + t * (-0.217129339f + t * (0.305802193f + t * (-0.157397531f + t * 0.026650338f)));
    float ratio =
        t * (0.0998060459f + t * (0.0983783444f + t * (0.104691125f + t * (0.0293770384f + t * high))));
    float tail = ratio * bell;
    return x < 0 ? tail : 1.0f - tail;
}

/* The absolute error is under 3e-7, and the relative error is under 1e-5 down to x = -12. */
OLK_SCALAR float olk_normal_cdf(float x) {
#ifdef __CUDA_ARCH__
    return 0.5f * erfcf(-0.70710678f * x);
#else
    return olk_normal_cdf_given(x, olk_quick_exp(-0.5f * x * x));
#endif
}

OLK_SCALAR float olk_gelu_value(float x) {
    return x * olk_normal_cdf(x);
}

OLK_SCALAR float olk_gelu_slope_given(float x, float gate, float bell) {
    return gate + x * 0.39894228f * bell;
}

OLK_SCALAR float olk_gelu_slope(float x) {
    return olk_gelu_slope_given(x, olk_normal_cdf(x), olk_quick_exp(-0.5f * x * x));
}

OLK_SCALAR float olk_silu_value(float x) {
    return x * olk_sigmoid_value(x);
}

OLK_SCALAR float olk_silu_slope_given(float x, float gate) {
    return gate + x * gate * (1.0f - gate);
}

OLK_SCALAR float olk_silu_slope(float x) {
    return olk_silu_slope_given(x, olk_sigmoid_value(x));
}

typedef struct olk_sincos {
    float cosine, sine;
} olk_sincos;

/* Computes the cosine and sine of an angle up to 1e8, within 2e-7 of the true values, with no branch or
 * call. */
OLK_SCALAR olk_sincos olk_sincos_of(float angle) {
    /* Adding 1.5 * 2^52 leaves the nearest number of quarter turns in the low bits. */
    double quarters = angle * 0.63661977236758134, shifted = quarters + 0x1.8p52;
    uint64_t bits;
    memcpy(&bits, &shifted, sizeof bits);
    uint32_t quadrant = (uint32_t)bits;
    float r = (float)((quarters - (shifted - 0x1.8p52)) * 1.5707963267948966), s = r * r;
    float sine = r + r * s * (-1.0f / 6 + s * (1.0f / 120 + s * (-1.0f / 5040 + s * (1.0f / 362880))));
    float cosine = 1.0f + s * (-0.5f + s * (1.0f / 24 + s * (-1.0f / 720 + s * (1.0f / 40320))));
    float x = quadrant & 1u ? -sine : cosine, y = quadrant & 1u ? cosine : sine;
    olk_sincos turn = {quadrant & 2u ? -x : x, quadrant & 2u ? -y : y};
    return turn;
}

/* Computes the log of a positive, normal float, with a relative error under 3e-7, and with no branch or
 * call. */
OLK_SCALAR float olk_quick_log(float x) {
    /* x = m * 2^power with m within a factor sqrt(2) of 1, and log(m) = 2 atanh((m - 1) / (m + 1)). */
    const uint32_t root_half = 0x3f3504f3u;
    uint32_t moved = olk_float_bits(x) + (0x3f800000u - root_half);
    float power = (float)((int32_t)(moved >> 23) - 127), m = olk_bits_float((moved & 0x7fffffu) + root_half);
    float r = (m - 1.0f) / (m + 1.0f), s = r * r;
    return power * 0.69314718f +
           r * (2.0f + s * (2.0f / 3 + s * (2.0f / 5 + s * (2.0f / 7 + s * (2.0f / 9)))));
}

typedef struct olk_random_words {
    uint32_t word[4];
} olk_random_words;

/* Philox 4x32-10 (Salmon, Moraes, Dror and Shaw, 2011), on the 128-bit counter (high, low). */
OLK_SCALAR olk_random_words olk_philox(uint64_t key, uint64_t high, uint64_t low) {
    uint32_t a = (uint32_t)low, b = (uint32_t)(low >> 32), c = (uint32_t)high, d = (uint32_t)(high >> 32);
    uint32_t key_low = (uint32_t)key, key_high = (uint32_t)(key >> 32);
#if defined(__GNUC__) && !defined(__CUDACC__)
#pragma GCC unroll 10 /* so that a loop over counters vectorises */
#endif
    for (int round = 0; round < 10; round++) {
        uint64_t first = (uint64_t)0xd2511f53u * a, second = (uint64_t)0xcd9e8d57u * c;
        a = (uint32_t)(second >> 32) ^ b ^ key_low;
        b = (uint32_t)second;
        c = (uint32_t)(first >> 32) ^ d ^ key_high;
        d = (uint32_t)first;
        key_low += 0x9e3779b9u;
        key_high += 0xbb67ae85u;
    }
    olk_random_words words = {{a, b, c, d}};
    return words;
}

/* Returns the index-th standard normal value of a key, by the Box-Muller transform. It avoids libm, whose
 * last bits differ from host to host. */
OLK_SCALAR float olk_normal(uint64_t key, uint64_t index) {
    olk_random_words words = olk_philox(key, 0, index);
    float radius = sqrtf(-2.0f * olk_quick_log((float)((words.word[0] >> 8) + 1u) * 0x1p-24f));
    return radius * olk_sincos_of((float)(words.word[1] >> 8) * (6.2831853f * 0x1p-24f)).cosine;
}

#endif
