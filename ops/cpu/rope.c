/* The cpu kernel for rotary position embedding. A token's sines and cosines are computed once for all of its
 * heads. */
#include "ops/cpu/floats.h"

static void find_sincos(const olk_rope_args *args, int64_t token, float *restrict cosines,
                        float *restrict sines) {
    float position = (float)(args->positions ? args->positions[token] : token % args->tokens);
    float signed_position = args->inverse ? -position : position;
    const float *frequencies = args->frequencies;
    for (int64_t i = 0, half = args->head_dim / 2; i < half; i++) {
        olk_sincos angles = olk_sincos_of(signed_position * frequencies[i]);
        cosines[i] = angles.cosine;
        sines[i] = angles.sine;
    }
}

static void rotate_tokens(const void *context, olk_share share) {
    const olk_rope_args *args = context;
    int64_t head_dim = args->head_dim, half = head_dim / 2, token_elements = args->heads * head_dim;
    float *cosines = share.scratch, *sines = cosines + half, *buffer = cosines + head_dim;
    for (int64_t token = share.first; token < share.end; token++) {
        find_sincos(args, token, cosines, sines);
        int64_t from = token * (token_elements + args->input_gap),
                to = token * (token_elements + args->out_gap);
        const float *x = input_floats(buffer, args->dtype, args->input, from, token_elements);
        float *out = output_floats(buffer, args->dtype, args->out, to);
        for (int64_t head = 0; head < token_elements; head += head_dim) {
#pragma omp simd
            for (int64_t i = 0; i < half; i++) {
                float low = x[head + i], high = x[head + half + i];
                out[head + i] = low * cosines[i] - high * sines[i];
                out[head + half + i] = high * cosines[i] + low * sines[i];
            }
        }
        store_floats(args->dtype, args->out, to, out, token_elements);
    }
}

static olk_work rope_work(const olk_rope_args *args) {
    return (olk_work){args->batch_size * args->tokens, (args->heads + 4) * args->head_dim,
                      (args->heads + 1) * args->head_dim};
}

size_t ISA(rope_scratch)(const olk_device *device, const olk_rope_args *args) {
    return olk_work_scratch(device, rope_work(args));
}

olk_result ISA(rope)(olk_device *device, const olk_rope_args *args, void *scratch) {
    olk_work_run(device, rope_work(args), rotate_tokens, args, scratch);
    return OLK_DONE;
}
