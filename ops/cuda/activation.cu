/* GELU and SwiGLU. */
#include "ops/cuda/packet.cuh"

template <class Packet, bool tanh_form>
static __global__ void gelu_kernel(olk_gelu_args args) {
    for (int64_t i = Packet::grid_first(); i < args.count; i += Packet::grid_step()) {
        auto x = Packet::load(args.input, i);
        UNROLL
        for (int k = 0; k < Packet::size; k++)
            x[k] = tanh_form ? olk_gelu_tanh_value(x[k]) : olk_gelu_value(x[k]);
        Packet::store(args.out, i, x);
    }
}

/* The value and the slope share their exponential, so the value costs little even where it is dropped. */
template <class Packet, bool tanh_form>
static __global__ void gelu_backward_kernel(olk_gelu_args args) {
    for (int64_t i = Packet::grid_first(); i < args.count; i += Packet::grid_step()) {
        auto x = Packet::load(args.input, i), gradient = Packet::load(args.d_out, i);
        UNROLL
        for (int k = 0; k < Packet::size; k++) {
            gradient[k] *= tanh_form ? olk_gelu_tanh_slope(x[k]) : olk_gelu_slope(x[k]);
            x[k] = tanh_form ? olk_gelu_tanh_value(x[k]) : olk_gelu_value(x[k]);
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

template <class Packet>
static __global__ void swiglu_kernel(olk_swiglu_args args) {
    for (int64_t i = Packet::grid_first(); i < args.count; i += Packet::grid_step()) {
        auto gate = Packet::load(args.gate, i), out = Packet::load(args.up, i);
        UNROLL
        for (int k = 0; k < Packet::size; k++)
            out[k] *= olk_silu_value(gate[k]);
        Packet::store(args.out, i, out);
    }
}

olk_result olk_cuda_swiglu(olk_device *device, const olk_swiglu_args *args, void *) {
    return with_packet(args->dtype, {args->out, args->gate, args->up}, {args->count}, [&](auto chosen) {
        return run<swiglu_kernel<decltype(chosen)>>(device, thread_each(args->count / chosen.size), *args);
    });
}

template <class Packet>
static __global__ void swiglu_backward_kernel(olk_swiglu_backward_args args) {
    for (int64_t i = Packet::grid_first(); i < args.count; i += Packet::grid_step()) {
        auto gate = Packet::load(args.gate, i), up = Packet::load(args.up, i),
             d_out = Packet::load(args.d_out, i);
        typename Packet::values d_gate, d_up, out;
        UNROLL
        for (int k = 0; k < Packet::size; k++) {
            d_gate[k] = d_out[k] * up[k] * olk_silu_slope(gate[k]);
            d_up[k] = d_out[k] * olk_silu_value(gate[k]);
            out[k] = up[k] * olk_silu_value(gate[k]);
        }
        Packet::store(args.d_gate, i, d_gate);
        Packet::store(args.d_up, i, d_up);
        if (args.remade)
            Packet::store(args.remade, i, out);
    }
}

olk_result olk_cuda_swiglu_backward(olk_device *device, const olk_swiglu_backward_args *args, void *) {
    pointer_list arrays = {args->d_gate, args->d_up, args->d_out, args->gate, args->up, args->remade};
    return with_packet(args->dtype, arrays, {args->count}, [&](auto chosen) {
        grid_shape shape = thread_each(args->count / chosen.size);
        return run<swiglu_backward_kernel<decltype(chosen)>>(device, shape, *args);
    });
}
