/* The cpu kernels for GELU and SwiGLU, forward and backward. */
#include "ops/cpu/floats.h"
#include "ops/kernels/indexing.h"

#define ACTIVATION_COST 4

/* This is inlined with constant functions, which leaves loops that vectorise. */
INLINE void activate(float *out, float *rematerialized, const float *x, const float *d_out, int64_t count,
                     float value(float), float slope(float)) {
    if (rematerialized) {
#pragma omp simd
        for (int64_t i = 0; i < count; i++) {
            float active = value(x[i]), gradient = d_out[i] * slope(x[i]);
            rematerialized[i] = active;
            out[i] = gradient;
        }
    } else if (d_out) {
#pragma omp simd
        for (int64_t i = 0; i < count; i++)
            out[i] = d_out[i] * slope(x[i]);
    } else {
#pragma omp simd
        for (int64_t i = 0; i < count; i++)
            out[i] = value(x[i]);
    }
}

static void gelu_elements(const void *context, olk_share share) {
    const olk_gelu_args *args = context;
    float buffer[SPAN], d_out_buffer[SPAN];
    for (int64_t at = share.first; at < share.end; at += SPAN) {
        int64_t span = olk_min_i64(SPAN, share.end - at);
        const float *x = input_floats(buffer, args->dtype, args->input, at, span);
        const float *d_out =
            args->d_out ? input_floats(d_out_buffer, args->dtype, args->d_out, at, span) : NULL;
        float *out = output_floats(buffer, args->dtype, args->out, at);
        float *rematerialized = d_out && args->rematerialized
                                    ? output_floats(d_out_buffer, args->dtype, args->rematerialized, at)
                                    : NULL;
        if (args->tanh_form)
            activate(out, rematerialized, x, d_out, span, olk_gelu_tanh_value, olk_gelu_tanh_slope);
        else
            activate(out, rematerialized, x, d_out, span, olk_gelu_value, olk_gelu_slope);
        store_floats(args->dtype, args->out, at, out, span);
        if (rematerialized)
            store_floats(args->dtype, args->rematerialized, at, rematerialized, span);
    }
}

olk_result ISA(gelu)(olk_device *device, const olk_gelu_args *args, void *scratch) {
    olk_work_run(device, (olk_work){args->count, ACTIVATION_COST, 0}, gelu_elements, args, scratch);
    return OLK_DONE;
}

/* Returns how many elements from `at` can be taken at once without crossing a gap between runs. */
INLINE int64_t span_at(olk_runs runs, olk_share share, int64_t at) {
    int64_t span = olk_min_i64(SPAN, share.end - at);
    return runs.gap ? olk_min_i64(span, runs.length - at % runs.length) : span;
}

static void swiglu_elements(const void *context, olk_share share) {
    const olk_swiglu_args *args = context;
    float gate_buffer[SPAN], up_buffer[SPAN];
    for (int64_t at = share.first, span; at < share.end; at += span) {
        span = span_at(args->runs, share, at);
        int64_t in_runs = olk_offset_in_runs(args->runs, at);
        const float *gate = input_floats(gate_buffer, args->dtype, args->gate, in_runs, span);
        const float *up = input_floats(up_buffer, args->dtype, args->up, in_runs, span);
        float *out = output_floats(up_buffer, args->dtype, args->out, at);
#pragma omp simd
        for (int64_t i = 0; i < span; i++)
            out[i] = olk_silu_value(gate[i]) * up[i];
        store_floats(args->dtype, args->out, at, out, span);
    }
}

olk_result ISA(swiglu)(olk_device *device, const olk_swiglu_args *args, void *scratch) {
    olk_work_run(device, (olk_work){args->count, ACTIVATION_COST, 0}, swiglu_elements, args, scratch);
    return OLK_DONE;
}

static void swiglu_gradients(const void *context, olk_share share) {
    const olk_swiglu_backward_args *args = context;
    float gate_buffer[SPAN], up_buffer[SPAN], d_out_buffer[SPAN];
    for (int64_t at = share.first, span; at < share.end; at += span) {
        span = span_at(args->runs, share, at);
        int64_t in_runs = olk_offset_in_runs(args->runs, at);
        const float *gate = input_floats(gate_buffer, args->dtype, args->gate, in_runs, span);
        const float *up = input_floats(up_buffer, args->dtype, args->up, in_runs, span);
        const float *d_out = input_floats(d_out_buffer, args->dtype, args->d_out, at, span);
        float *d_gate = output_floats(gate_buffer, args->dtype, args->d_gate, in_runs);
        float *d_up = output_floats(up_buffer, args->dtype, args->d_up, in_runs);
        float *rematerialized = args->rematerialized
                                    ? output_floats(d_out_buffer, args->dtype, args->rematerialized, at)
                                    : d_out_buffer;
#pragma omp simd
        for (int64_t i = 0; i < span; i++) {
            float value = olk_silu_value(gate[i]), slope = olk_silu_slope(gate[i]);
            float factor = up[i], gradient = d_out[i];
            d_gate[i] = gradient * factor * slope;
            d_up[i] = gradient * value;
            rematerialized[i] = value * factor;
        }
        if (args->rematerialized)
            store_floats(args->dtype, args->rematerialized, at, rematerialized, span);
        store_floats(args->dtype, args->d_gate, in_runs, d_gate, span);
        store_floats(args->dtype, args->d_up, in_runs, d_up, span);
    }
}

olk_result ISA(swiglu_backward)(olk_device *device, const olk_swiglu_backward_args *args, void *scratch) {
    olk_work_run(device, (olk_work){args->count, ACTIVATION_COST, 0}, swiglu_gradients, args, scratch);
    return OLK_DONE;
}
