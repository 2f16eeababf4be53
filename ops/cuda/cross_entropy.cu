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
        sum *= olk_quick_exp(peak - higher);
        peak = higher;
    }
};

/* The quick one is far more exact than bf16 needs, and takes a fifth of the instructions. */
template <class Packet>
static __device__ float exponential(float x) {
    return sizeof(typename Packet::element) < sizeof(float) ? quick_exp2(x * 1.44269504f) : olk_quick_exp(x);
}

/* Calls visit(column, logits) for this thread's share of a row's columns from `first` to `end`. It asks for
 * several packets before it uses any, to keep the memory busy. */
template <class Packet, bool backwards, class Visit>
static __device__ void each_packet(const olk_cross_entropy_args &args, int64_t row, int64_t first,
                                   int64_t end, Visit visit) {
    constexpr int AT_ONCE = 4;
    auto column_at = [&](int64_t i) { return backwards ? end - Packet::size - i : first + i; };
    int64_t i = threadIdx.x * Packet::size, step = blockDim.x * Packet::size;
    NO_UNROLL
    for (; i + (AT_ONCE - 1) * step < end - first; i += AT_ONCE * step) {
        typename Packet::values x[AT_ONCE];
        UNROLL
        for (int k = 0; k < AT_ONCE; k++)
            x[k] = Packet::load(args.logits, row * args.stride + column_at(i + k * step));
        UNROLL
        for (int k = 0; k < AT_ONCE; k++)
            visit(column_at(i + k * step), x[k]);
    }
    NO_UNROLL
    for (; i < end - first; i += step)
        visit(column_at(i), Packet::load(args.logits, row * args.stride + column_at(i)));
}

template <class Packet>
static __device__ void add_exponentials(exponential_sum &total, const olk_cross_entropy_args &args,
                                        int64_t row, int64_t first, int64_t end) {
    each_packet<Packet, false>(args, row, first, end, [&](int64_t, auto x) {
        float peak = total.peak;
        UNROLL
        for (int k = 0; k < Packet::size; k++)
            peak = fmaxf(peak, x[k]);
        total.sum *= exponential<Packet>(total.peak - peak);
        total.peak = peak;
        UNROLL
        for (int k = 0; k < Packet::size; k++)
            total.sum += exponential<Packet>(x[k] - peak);
    });
}

/* Backwards, since the end of the row is the likeliest to be in the cache still. */
template <class Packet>
static __device__ void write_gradient(exponential_sum total, const olk_cross_entropy_args &args, int64_t row,
                                      int64_t first, int64_t end) {
    if (args.targets[row] < 0) {
        NO_UNROLL
        for (int64_t i = first + threadIdx.x * Packet::size; i < end; i += blockDim.x * Packet::size)
            Packet::store(args.d_logits, row * args.stride + i, {});
        return;
    }
    int64_t target = args.targets[row] - args.first_class;
    float d_loss = args.d_loss[0], inverse_sum = 1 / total.sum;
    each_packet<Packet, true>(args, row, first, end, [&](int64_t column, auto x) {
        int place = (int)olk_clamp(target - column, -1, Packet::size);
        UNROLL
        for (int k = 0; k < Packet::size; k++)
            x[k] =
                (exponential<Packet>(x[k] - total.peak) * inverse_sum - (k == place ? 1.0f : 0.0f)) * d_loss;
        Packet::store(args.d_logits, row * args.stride + column, x);
    });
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
