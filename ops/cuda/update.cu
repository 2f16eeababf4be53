/* The CUDA kernels for the optimizer's update and the gradient norm. This file is compiled without fused
 * multiply-adds, so that a weight's update has the same bits on every GPU, with or without vectorised access,
 * and on the cpu. */
#include "ops/cuda/reduce.cuh"
#include "ops/cuda/vector_access.cuh"
#include "ops/kernels/update_scalar.h"

template <class Vec>
static __global__ void update_kernel(olk_update_args args) {
    const int form = olk_update_form(&args);
    for (int64_t i = Vec::grid_first(); i < args.count; i += Vec::grid_step()) {
        auto weights = Vec::load(args.weights, i), gradients = Vec::load(args.gradients, i);
        const decltype(weights) none = {};
        auto exp_avg = args.exp_avg ? Vec::load(args.exp_avg, i) : none;
        auto exp_avg_sq = args.exp_avg_sq ? Vec::load(args.exp_avg_sq, i) : none;
        auto momentum_buffer = args.momentum_buffer ? Vec::load(args.momentum_buffer, i) : none;
        UNROLL
        for (int k = 0; k < Vec::size; k++)
            weights[k] = olk_updated_weight(form, args.rule, weights[k], gradients[k], &exp_avg[k],
                                            &exp_avg_sq[k], &momentum_buffer[k]);
        if (args.exp_avg)
            Vec::store(args.exp_avg, i, exp_avg);
        if (args.exp_avg_sq)
            Vec::store(args.exp_avg_sq, i, exp_avg_sq);
        if (args.momentum_buffer)
            Vec::store(args.momentum_buffer, i, momentum_buffer);
        Vec::store(args.weights, i, weights);
        if (args.bf16_weights)
            vector_access<uint16_t, Vec::size>::store(args.bf16_weights, i, weights);
    }
}

olk_result olk_cuda_update(olk_device *device, const olk_update_args *args, void *) {
    pointer_list arrays = {args->weights,         args->exp_avg,      args->exp_avg_sq,
                           args->momentum_buffer, args->bf16_weights, args->gradients};
    return with_widest_vector_of<float>(arrays, {args->count}, [&](auto chosen) {
        return run<update_kernel<decltype(chosen)>>(device, thread_each(args->count / chosen.size), *args);
    });
}

/* Sums in double precision, which also keeps the squares of large gradients finite. */
static __global__ void sum_squares_kernel(olk_sum_squares_args args, double *block_sums) {
    using Vec = vector_access<float, VECTOR_BYTES / sizeof(float)>;
    double sum = 0;
    for (int64_t i = Vec::grid_first(); i < args.count; i += Vec::grid_step()) {
        auto x = Vec::load(args.values, i);
        UNROLL
        for (int k = 0; k < Vec::size; k++)
            sum += (double)x[k] * x[k];
    }
    sum = across_block<sum_of>(sum);
    if (threadIdx.x == 0)
        block_sums[blockIdx.x] = sum;
}

static __global__ void add_block_sums_kernel(double *total, const double *block_sums, int64_t blocks) {
    double sum = 0;
    for (int64_t i = threadIdx.x; i < blocks; i += blockDim.x)
        sum += block_sums[i];
    sum = across_block<sum_of>(sum);
    if (threadIdx.x == 0)
        *total += sum;
}

/* Returns enough blocks to fill a large GPU, with enough values for each thread to pay for its part in the
 * reduction. */
static grid_shape sum_squares_shape(int64_t count) {
    constexpr int VALUES_PER_THREAD = 32, MAX_SUMS = 1024;
    grid_shape shape = thread_each(olk_divide_up(count, VALUES_PER_THREAD));
    static_assert(MAX_SUMS <= MAX_BLOCKS, "every block that is counted here must run");
    return {olk_clamp(shape.blocks, 1, MAX_SUMS), shape.threads};
}

size_t olk_cuda_sum_squares_scratch(const olk_device *, const olk_sum_squares_args *args) {
    return (size_t)sum_squares_shape(args->count).blocks * sizeof(double);
}

olk_result olk_cuda_sum_squares(olk_device *device, const olk_sum_squares_args *args, void *scratch) {
    grid_shape shape = sum_squares_shape(args->count);
    double *block_sums = static_cast<double *>(scratch);
    OLK_CUDA_TRY(run<sum_squares_kernel>(device, shape, *args, block_sums));
    return run<add_block_sums_kernel>(device, {1, threads_for(shape.blocks, BLOCK)}, args->total, block_sums,
                                      shape.blocks);
}
