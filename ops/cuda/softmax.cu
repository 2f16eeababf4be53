/* The CUDA kernel for softmax, log-softmax and their gradients. Each block takes one row at a time. */
#include "ops/cuda/reduce.cuh"
#include "ops/kernels/maths_scalar.h"

constexpr int MAX_THREADS = 512, VECTORS_PER_THREAD = 4;

template <class Vec>
static __device__ float max_of_row(const void *input, int64_t first, int64_t end, int step) {
    float row_max = -INFINITY;
    for (int64_t i = first; i < end; i += step) {
        auto x = Vec::load(input, i);
        UNROLL
        for (int k = 0; k < Vec::size; k++)
            row_max = olk_higher(x[k], row_max);
    }
    return across_block<max_of>(row_max);
}

template <class Vec>
static __global__ void __launch_bounds__(MAX_THREADS, 1) softmax_kernel(olk_softmax_args args) {
    const olk_softmax_form form = {args.logarithm, args.d_out != nullptr};
    const int step = (int)blockDim.x * Vec::size;
    for (int64_t row = blockIdx.x; row < args.rows; row += gridDim.x) {
        int64_t first = row * args.columns + (int64_t)threadIdx.x * Vec::size, end = (row + 1) * args.columns;
        float row_max = form.backward ? 0.0f : max_of_row<Vec>(args.input, first, end, step);
        double sum = 0;
        for (int64_t i = first; i < end; i += step) {
            auto x = Vec::load(args.input, i), gradient = form.backward ? Vec::load(args.d_out, i) : x;
            float of_vector = 0;
            UNROLL
            for (int k = 0; k < Vec::size; k++)
                of_vector += olk_softmax_term(form, x[k] - row_max, gradient[k]);
            sum += of_vector;
        }
        float factor = olk_softmax_factor(form, across_block<sum_of>(sum));
        for (int64_t i = first; i < end; i += step) {
            auto x = Vec::load(args.input, i), gradient = form.backward ? Vec::load(args.d_out, i) : x;
            UNROLL
            for (int k = 0; k < Vec::size; k++)
                x[k] = olk_softmax_result(form, x[k] - row_max, gradient[k], factor);
            Vec::store(args.out, i, x);
        }
    }
}

olk_result olk_cuda_softmax(olk_device *device, const olk_softmax_args *args, void *) {
    return with_widest_vector(
        args->dtype, {args->out, args->input, args->d_out}, {args->columns}, [&](auto chosen) {
            int threads = threads_for(args->columns / (chosen.size * VECTORS_PER_THREAD), MAX_THREADS);
            return run<softmax_kernel<decltype(chosen)>>(device, {args->rows, threads}, *args);
        });
}
