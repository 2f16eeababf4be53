/* GELU and SwiGLU. An element's value and slope share one exponential, and nothing branches on an element, so
 * that the kernels keep up with memory. */
#include "ops/cuda/vector_access.cuh"

struct activated {
    float value, slope;
};

/* Results that are stored as bf16 have no use for the last bits of an f32. */
template <class Packet>
constexpr bool is_quick = sizeof(typename Packet::element) < sizeof(float);

template <class Packet>
static __device__ float sigmoid(float x) {
    return is_quick<Packet> ? 1.0f / (1.0f + Packet::exponential(-x)) : olk_sigmoid_value(x);
}

template <class Packet>
static __device__ activated silu(float x) {
    float gate = sigmoid<Packet>(x);
    return {x * gate, olk_silu_slope_given(x, gate)};
}

template <class Packet, bool tanh_form>
static __device__ activated gelu(float x) {
    if constexpr (tanh_form) {
        float gate = sigmoid<Packet>(olk_gelu_tanh_logit(x));
        return {x * gate, olk_gelu_tanh_slope_given(x, gate)};
    } else if constexpr (is_quick<Packet>) {
        float bell = Packet::exponential(-0.5f * x * x), gate = olk_normal_cdf_given(x, bell);
        return {x * gate, olk_gelu_slope_given(x, gate, bell)};
    } else {
        return {olk_gelu_value(x), olk_gelu_slope(x)};
    }
}

template <class Packet, bool tanh_form>
static __global__ void gelu_kernel(olk_gelu_args args) {
    for (int64_t i = Packet::grid_first(); i < args.count; i += Packet::grid_step()) {
        auto x = Packet::load(args.input, i);
        UNROLL
        for (int k = 0; k < Packet::size; k++)
            x[k] = gelu<Packet, tanh_form>(x[k]).value;
        Packet::store(args.out, i, x);
    }
}

template <class Packet, bool tanh_form>
static __global__ void gelu_backward_kernel(olk_gelu_args args) {
    for (int64_t i = Packet::grid_first(); i < args.count; i += Packet::grid_step()) {
        auto x = Packet::load(args.input, i), gradient = Packet::load(args.d_out, i);
        UNROLL
        for (int k = 0; k < Packet::size; k++) {
            activated active = gelu<Packet, tanh_form>(x[k]);
            gradient[k] *= active.slope;
            x[k] = active.value;
        }
        Packet::store(args.out, i, gradient);
        if (args.remade)
            Packet::store(args.remade, i, x);
    }
}

template <class Packet, bool tanh_form>
static olk_result run_gelu(olk_device *device, const olk_gelu_args &args) {
    grid_shape shape = thread_each(args.count / Packet::size);
    return args.d_out ? run<gelu_backward_kernel<Packet, tanh_form>>(device, shape, args)
                      : run<gelu_kernel<Packet, tanh_form>>(device, shape, args);
}

olk_result olk_cuda_gelu(olk_device *device, const olk_gelu_args *args, void *) {
    pointer_list arrays = {args->out, args->input, args->d_out, args->remade};
    return with_packet(args->dtype, arrays, {args->count}, [&](auto chosen) {
        using Packet = decltype(chosen);
        return args->tanh_form ? run_gelu<Packet, true>(device, *args)
                               : run_gelu<Packet, false>(device, *args);
    });
}

/* Calls visit(i, olk_spread(runs, i)) for this thread's packets of `count` elements, with no division in the
 * loop. */
template <class Packet, class Visit>
static __device__ void each_packet_in(olk_runs runs, int64_t count, Visit visit) {
    /* A grid's elements are few enough for 32 bits, whose division is several times quicker. */
    const auto length = (uint32_t)olk_clamp(runs.length, 1, UINT32_MAX);
    const auto first = (uint32_t)Packet::grid_first(), step = (uint32_t)Packet::grid_step();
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

template <class Packet>
static __global__ void swiglu_kernel(olk_swiglu_args args) {
    each_packet_in<Packet>(args.runs, args.count, [&](int64_t i, int64_t in_runs) {
        auto gate = Packet::load(args.gate, in_runs), out = Packet::load(args.up, in_runs);
        UNROLL
        for (int k = 0; k < Packet::size; k++)
            out[k] *= silu<Packet>(gate[k]).value;
        Packet::store(args.out, i, out);
    });
}

olk_result olk_cuda_swiglu(olk_device *device, const olk_swiglu_args *args, void *) {
    size_list sizes = {args->count, args->runs.length, args->runs.gap};
    return with_packet(args->dtype, {args->out, args->gate, args->up}, sizes, [&](auto chosen) {
        return run<swiglu_kernel<decltype(chosen)>>(device, thread_each(args->count / chosen.size), *args);
    });
}

template <class Packet>
static __global__ void swiglu_backward_kernel(olk_swiglu_backward_args args) {
    each_packet_in<Packet>(args.runs, args.count, [&](int64_t i, int64_t in_runs) {
        auto gate = Packet::load(args.gate, in_runs), up = Packet::load(args.up, in_runs),
             d_out = Packet::load(args.d_out, i);
        typename Packet::values d_gate, d_up, out;
        UNROLL
        for (int k = 0; k < Packet::size; k++) {
            activated active = silu<Packet>(gate[k]);
            d_gate[k] = d_out[k] * up[k] * active.slope;
            d_up[k] = d_out[k] * active.value;
            out[k] = up[k] * active.value;
        }
        Packet::store(args.d_gate, in_runs, d_gate);
        Packet::store(args.d_up, in_runs, d_up);
        if (args.remade)
            Packet::store(args.remade, i, out);
    });
}

olk_result olk_cuda_swiglu_backward(olk_device *device, const olk_swiglu_backward_args *args, void *) {
    pointer_list arrays = {args->d_gate, args->d_up, args->d_out, args->gate, args->up, args->remade};
    size_list sizes = {args->count, args->runs.length, args->runs.gap};
    return with_packet(args->dtype, arrays, sizes, [&](auto chosen) {
        grid_shape shape = thread_each(args->count / chosen.size);
        return run<swiglu_backward_kernel<decltype(chosen)>>(device, shape, *args);
    });
}
