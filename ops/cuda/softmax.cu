/* Softmax, its logarithm, and their gradients. A block takes a row. */
#include "ops/cuda/reduce.cuh"
#include "ops/kernels/maths_scalar.h"

constexpr int MAX_THREADS = 512, PACKETS_A_THREAD = 4;

template <class Packet>
static __device__ float greatest_in_row(const void *input, int64_t first, int64_t end, int step) {
    float greatest = -INFINITY;
    for (int64_t i = first; i < end; i += step) {
        auto x = Packet::load(input, i);
        UNROLL
        for (int k = 0; k < Packet::size; k++)
            greatest = olk_higher(x[k], greatest);
    }
    return across_block<largest_of>(greatest);
}

template <class Packet>
static __global__ void __launch_bounds__(MAX_THREADS, 1) softmax_kernel(olk_softmax_args args) {
    const olk_softmax_form form = {args.logarithm, args.d_out != nullptr};
    const int step = (int)blockDim.x * Packet::size;
    for (int64_t row = blockIdx.x; row < args.rows; row += gridDim.x) {
        int64_t first = row * args.width + (int64_t)threadIdx.x * Packet::size, end = (row + 1) * args.width;
        float peak = form.backward ? 0.0f : greatest_in_row<Packet>(args.input, first, end, step);
        double sum = 0;
        for (int64_t i = first; i < end; i += step) {
            auto x = Packet::load(args.input, i), gradient = form.backward ? Packet::load(args.d_out, i) : x;
            float of_packet = 0;
            UNROLL
            for (int k = 0; k < Packet::size; k++)
                of_packet += olk_softmax_term(form, x[k] - peak, gradient[k]);
            sum += of_packet;
        }
        float factor = olk_softmax_factor(form, across_block<sum_of>(sum));
        for (int64_t i = first; i < end; i += step) {
            auto x = Packet::load(args.input, i), gradient = form.backward ? Packet::load(args.d_out, i) : x;
            UNROLL
            for (int k = 0; k < Packet::size; k++)
                x[k] = olk_softmax_result(form, x[k] - peak, gradient[k], factor);
            Packet::store(args.out, i, x);
        }
    }
}

olk_result olk_cuda_softmax(olk_device *device, const olk_softmax_args *args, void *) {
    return with_packet(args->dtype, {args->out, args->input, args->d_out}, {args->width}, [&](auto chosen) {
        int threads = threads_for(args->width / (chosen.size * PACKETS_A_THREAD), MAX_THREADS);
        return run<softmax_kernel<decltype(chosen)>>(device, {args->rows, threads}, *args);
    });
}
