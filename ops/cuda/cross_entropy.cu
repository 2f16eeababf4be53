/* A block takes a row of logits: one pass for the softmax's denominator, and one to write the gradient. The
 * rows' losses go to scratch, and one block adds them up. Vocabularies are often odd, so a row is whole
 * packets and then single elements. */
#include <float.h>

#include "ops/cuda/packet.cuh"
#include "ops/cuda/reduce.cuh"
#include "ops/parts.h"

constexpr int MAX_ROW_THREADS = 512;

/* The sum of exp(x - peak). The peak starts finite, so that a logit of -inf adds 0 and not NaN. */
struct exponential_sum {
    float peak = -FLT_MAX, sum = 0;

    __device__ void raise_peak(float higher) {
        sum *= olk_exp(peak - higher);
        peak = higher;
    }
};

/* Each of these takes this thread's share of the row's columns from `first` to `end`. */

template <class Packet>
static __device__ void add_exponentials(exponential_sum &total, const olk_cross_entropy_args &args,
                                        int64_t row, int64_t first, int64_t end) {
    for (int64_t i = first + threadIdx.x * Packet::size; i < end; i += blockDim.x * Packet::size) {
        auto x = Packet::load(args.logits, row * args.stride + i);
        float peak = total.peak;
        UNROLL
        for (int k = 0; k < Packet::size; k++)
            peak = fmaxf(peak, x[k]);
        if (peak > total.peak)
            total.raise_peak(peak);
        UNROLL
        for (int k = 0; k < Packet::size; k++)
            total.sum += olk_exp(x[k] - peak);
    }
}

template <class Packet>
static __device__ void write_gradient(exponential_sum total, const olk_cross_entropy_args &args, int64_t row,
                                      int64_t first, int64_t end) {
    bool has_target = args.targets[row] >= 0;
    int64_t target = args.targets[row] - args.first_class;
    float d_loss = args.d_loss[0], inverse_sum = 1 / total.sum;
    for (int64_t i = first + threadIdx.x * Packet::size; i < end; i += blockDim.x * Packet::size) {
        typename Packet::values gradient = {};
        if (has_target) {
            auto x = Packet::load(args.logits, row * args.stride + i);
            UNROLL
            for (int k = 0; k < Packet::size; k++)
                gradient[k] =
                    (olk_exp(x[k] - total.peak) * inverse_sum - (i + k == target ? 1.0f : 0.0f)) * d_loss;
        }
        Packet::store(args.d_logits, row * args.stride + i, gradient);
    }
}

/* Every thread gets the row's, and has passed a barrier. */
template <class Packet>
static __device__ exponential_sum row_total(const olk_cross_entropy_args &args, int64_t row, int64_t whole) {
    exponential_sum total;
    if (args.parts > 0) {
        olk_softmax_summary joined = olk_join_summaries(&args, row);
        total.peak = joined.peak;
        total.sum = joined.sum;
        __syncthreads();
        return total;
    }
    add_exponentials<Packet>(total, args, row, 0, whole);
    add_exponentials<typename Packet::single>(total, args, row, whole, args.classes);
    total.raise_peak(across_block<largest_of>(total.peak));
    total.sum = across_block<sum_of>(total.sum);
    return total;
}

template <class Packet>
static __global__ void __launch_bounds__(MAX_ROW_THREADS, 2)
    cross_entropy_kernel(olk_cross_entropy_args args, float *row_losses) {
    using Single = typename Packet::single;
    int64_t whole = args.classes / Packet::size * Packet::size;
    for (int64_t row = blockIdx.x; row < args.rows; row += gridDim.x) {
        int64_t target = olk_index_among(args.targets[row], args.first_class, args.classes);
        exponential_sum total;
        if (args.targets[row] >= 0) {
            /* Read before the barrier, after which the gradient may overwrite it. */
            float target_logit = target < 0 ? 0 : Single::load(args.logits, row * args.stride + target)[0];
            total = row_total<Packet>(args, row, whole);
            if (args.summary && threadIdx.x == 0)
                args.summary[row] = {total.peak, total.sum};
            if (args.loss && target >= 0 && threadIdx.x == 0)
                row_losses[row] = (total.peak - target_logit) + logf(total.sum);
        }
        if (args.d_logits) {
            write_gradient<Packet>(total, args, row, 0, whole);
            write_gradient<Single>(total, args, row, whole, args.classes);
        }
    }
}

static __global__ void add_losses_kernel(olk_cross_entropy_args args, const float *row_losses) {
    double sum = 0, count = 0;
    for (int64_t row = threadIdx.x; row < args.rows; row += blockDim.x) {
        if (olk_index_among(args.targets[row], args.first_class, args.classes) >= 0) {
            sum += row_losses[row];
            count += 1;
        }
    }
    sum = across_block<sum_of>(sum);
    count = across_block<sum_of>(count);
    if (threadIdx.x == 0) {
        args.loss[0] = (float)(args.loss[0] + sum);
        args.loss[1] = (float)(args.loss[1] + count);
    }
}

size_t olk_cuda_cross_entropy_scratch(const olk_device *, const olk_cross_entropy_args *args) {
    return args->loss ? (size_t)args->rows * sizeof(float) : 0;
}

olk_result olk_cuda_cross_entropy(olk_device *device, const olk_cross_entropy_args *args, void *scratch) {
    float *row_losses = static_cast<float *>(scratch);
    OLK_CUDA_TRY(with_packet(args->dtype, {args->logits, args->d_logits}, {args->stride}, [&](auto chosen) {
        constexpr int PACKETS_A_THREAD = 4;
        int threads = threads_for(args->classes / chosen.size / PACKETS_A_THREAD, MAX_ROW_THREADS);
        return run<cross_entropy_kernel<decltype(chosen)>>(device, {args->rows, threads}, *args, row_losses);
    }));
    if (!args->loss)
        return OLK_DONE;
    return run<add_losses_kernel>(device, {1, threads_for(args->rows, BLOCK)}, *args, row_losses);
}
