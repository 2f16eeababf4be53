/* The CUDA kernels for GELU and SwiGLU. An element's value and derivative share one exponential, and nothing
 * branches on an element, which keeps the kernels bound by memory bandwidth. */
#include "ops/cuda/vector_access.cuh"

struct activated {
    float value, slope;
};

/* A result that is stored as bf16 has no use for the last bits of an f32. */
template <class Vec>
constexpr bool uses_fast_math = sizeof(typename Vec::element) < sizeof(float);

template <class Vec>
static __device__ float sigmoid(float x) {
    return uses_fast_math<Vec> ? 1.0f / (1.0f + Vec::exponential(-x)) : olk_sigmoid_value(x);
}

template <class Vec>
static __device__ activated silu(float x) {
    float gate = sigmoid<Vec>(x);
    return {x * gate, olk_silu_slope_given(x, gate)};
}

template <class Vec, bool tanh_form>
static __device__ activated gelu(float x) {
    if constexpr (tanh_form) {
        float gate = sigmoid<Vec>(olk_gelu_tanh_logit(x));
        return {x * gate, olk_gelu_tanh_slope_given(x, gate)};
    } else if constexpr (uses_fast_math<Vec>) {
        float bell = Vec::exponential(-0.5f * x * x), gate = olk_normal_cdf_given(x, bell);
        return {x * gate, olk_gelu_slope_given(x, gate, bell)};
    } else {
        return {olk_gelu_value(x), olk_gelu_slope(x)};
    }
}

template <class Vec, bool tanh_form>
static __global__ void gelu_kernel(olk_gelu_args args) {
    for (int64_t i = Vec::grid_first(); i < args.count; i += Vec::grid_step()) {
        auto x = Vec::load(args.input, i);
        UNROLL
        for (int k = 0; k < Vec::size; k++)
            x[k] = gelu<Vec, tanh_form>(x[k]).value;
        Vec::store(args.out, i, x);
    }
}

template <class Vec, bool tanh_form>
static __global__ void gelu_backward_kernel(olk_gelu_args args) {
    for (int64_t i = Vec::grid_first(); i < args.count; i += Vec::grid_step()) {
        auto x = Vec::load(args.input, i), gradient = Vec::load(args.d_out, i);
        UNROLL
        for (int k = 0; k < Vec::size; k++) {
            activated active = gelu<Vec, tanh_form>(x[k]);
            gradient[k] *= active.slope;
            x[k] = active.value;
        }
        Vec::store(args.out, i, gradient);
        if (args.rematerialized)
            Vec::store(args.rematerialized, i, x);
    }
}

template <class Vec, bool tanh_form>
static olk_result run_gelu(olk_device *device, const olk_gelu_args &args) {
    grid_shape shape = thread_each(args.count / Vec::size);
    if (args.d_out)
        return run<gelu_backward_kernel<Vec, tanh_form>>(device, shape, args);
    return run<gelu_kernel<Vec, tanh_form>>(device, shape, args);
}

olk_result olk_cuda_gelu(olk_device *device, const olk_gelu_args *args, void *) {
    pointer_list arrays = {args->out, args->input, args->d_out, args->rematerialized};
    return with_widest_vector(args->dtype, arrays, {args->count}, [&](auto chosen) {
        using Vec = decltype(chosen);
        if (args->tanh_form)
            return run_gelu<Vec, /*tanh_form=*/true>(device, *args);
        return run_gelu<Vec, /*tanh_form=*/false>(device, *args);
    });
}

/* A grid-stride loop that calls visit(i, olk_offset_in_runs(runs, i)) for this thread's vectors, with no
 * division inside the loop. */
template <class Vec, class Visit>
static __device__ void each_vector_in(olk_runs runs, int64_t count, Visit visit) {
    /* One grid's worth of elements fits in 32 bits, where division is several times faster. */
    const auto length = (uint32_t)olk_clamp(runs.length, 1, UINT32_MAX);
    const auto first = (uint32_t)Vec::grid_first(), step = (uint32_t)Vec::grid_step();
    int64_t column = first % length, in_runs = first + first / length * runs.gap;
    for (int64_t i = first; i < count; i += step) {
        visit(i, in_runs);
        column += step % length;
        in_runs += step + step / length * runs.gap;
        if (column >= runs.length) {
            column -= runs.length;
            in_runs += runs.gap;
        }
    }
}

template <class Vec>
static __global__ void swiglu_kernel(olk_swiglu_args args) {
    each_vector_in<Vec>(args.runs, args.count, [&](int64_t i, int64_t in_runs) {
        auto gate = Vec::load(args.gate, in_runs), out = Vec::load(args.up, in_runs);
        UNROLL
        for (int k = 0; k < Vec::size; k++)
            out[k] *= silu<Vec>(gate[k]).value;
        Vec::store(args.out, i, out);
    });
}

olk_result olk_cuda_swiglu(olk_device *device, const olk_swiglu_args *args, void *) {
    size_list sizes = {args->count, args->runs.length, args->runs.gap};
    return with_widest_vector(args->dtype, {args->out, args->gate, args->up}, sizes, [&](auto chosen) {
        return run<swiglu_kernel<decltype(chosen)>>(device, thread_each(args->count / chosen.size), *args);
    });
}

template <class Vec>
static __global__ void swiglu_backward_kernel(olk_swiglu_backward_args args) {
    each_vector_in<Vec>(args.runs, args.count, [&](int64_t i, int64_t in_runs) {
        auto gate = Vec::load(args.gate, in_runs), up = Vec::load(args.up, in_runs),
             d_out = Vec::load(args.d_out, i);
        typename Vec::values d_gate, d_up, out;
        UNROLL
        for (int k = 0; k < Vec::size; k++) {
            activated active = silu<Vec>(gate[k]);
            d_gate[k] = d_out[k] * up[k] * active.slope;
            d_up[k] = d_out[k] * active.value;
            out[k] = up[k] * active.value;
        }
        Vec::store(args.d_gate, in_runs, d_gate);
        Vec::store(args.d_up, in_runs, d_up);
        if (args.rematerialized)
            Vec::store(args.rematerialized, i, out);
    });
}

olk_result olk_cuda_swiglu_backward(olk_device *device, const olk_swiglu_backward_args *args, void *) {
    pointer_list arrays = {args->d_gate, args->d_up, args->d_out, args->gate, args->up, args->rematerialized};
    size_list sizes = {args->count, args->runs.length, args->runs.gap};
    return with_widest_vector(args->dtype, arrays, sizes, [&](auto chosen) {
        grid_shape shape = thread_each(args->count / chosen.size);
        return run<swiglu_backward_kernel<decltype(chosen)>>(device, shape, *args);
    });
}
