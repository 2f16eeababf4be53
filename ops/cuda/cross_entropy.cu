/* The cuda kernel for cross-entropy, log-probabilities and their gradient.
 *
 * A block takes a row of logits, and reads it twice: once for the softmax's denominator, and once to write
 * the gradient. The rows' losses go to scratch, and one block adds them up. Vocabulary sizes are often odd,
 * so a row is read with vectorised loads as far as it can be, and then as single elements.
 *
 * The second read should not go to DRAM. The start of the row stays in shared memory, and the rest is likely
 * to stay in the L2 cache, since a long row has a multiprocessor to itself. */
#include <float.h>

#include "ops/cuda/reduce.cuh"
#include "ops/cuda/vector_access.cuh"
#include "ops/kernels/indexing.h"

constexpr int MAX_ROW_THREADS = 1024;
/* A thread's vectors in shared memory. The largest block then takes 96 KiB, which every chip has. */
constexpr int HELD_VECTORS = 6, HELD_BYTES = HELD_VECTORS * VECTOR_BYTES;

/* The sum of exp(x - peak). The peak starts finite, so that a logit of -inf adds 0 and not NaN. */
struct exponential_sum {
    float peak = -FLT_MAX, sum = 0;

    __device__ void raise_peak(float higher) {
        sum *= olk_quick_exp(peak - higher);
        peak = higher;
    }
};

/* The columns from `first` to `end` of a row, or of a copy of its start. */
struct logits_span {
    const void *row;
    int64_t first, end;
};

/* Calls visit(column, logits) for this thread's share. It asks for several vectors before it uses any, to
 * keep the memory busy. */
template <class Vec, bool backwards, class Visit>
static __device__ void each_vector(logits_span span, Visit visit) {
    constexpr int AT_ONCE = 4;
    auto column_at = [&](int64_t i) { return backwards ? span.end - Vec::size - i : span.first + i; };
    int step = (int)blockDim.x * Vec::size;
    int64_t length = span.end - span.first;
    NO_UNROLL
    for (int64_t i = threadIdx.x * Vec::size; i < length; i += AT_ONCE * step) {
        int left = (int)olk_clamp(length - i, 0, INT32_MAX);
        typename Vec::stored x[AT_ONCE] = {};
        UNROLL
        for (int k = 0; k < AT_ONCE; k++)
            if (k * step < left)
                x[k] = Vec::load_packed(span.row, column_at(i + k * step));
        UNROLL
        for (int k = 0; k < AT_ONCE; k++)
            if (k * step < left)
                visit(column_at(i + k * step), Vec::unpack(x[k]));
    }
}

template <class Vec>
struct logits_row {
    logits_span held;    /* in shared memory, where going forwards a thread meets only what it copied */
    logits_span vectors; /* the rest of the vectorised loads */
    logits_span singles;

    /* Starts the copies to shared memory. */
    __device__ logits_row(const olk_cross_entropy_args &args, int64_t index) {
        using Element = typename Vec::element;
        const Element *row = static_cast<const Element *>(args.logits) + index * args.stride;
        int64_t vectorised_end = args.classes / Vec::size * Vec::size;
        held = {};
        if constexpr (Vec::size > 1) {
            Element *copy = dynamic_shared<Element>();
            int step = (int)blockDim.x * Vec::size,
                end = (int)olk_clamp(vectorised_end, 0, HELD_VECTORS * step);
            NO_UNROLL
            for (int i = (int)threadIdx.x * Vec::size; i < end; i += step)
                start_copy<VECTOR_BYTES>(copy + i, row + i, true);
            held = {copy, 0, end};
        }
        vectors = {row, held.end, vectorised_end};
        singles = {row, vectorised_end, args.classes};
    }
};

template <class Vec>
static __device__ void add_exponentials(exponential_sum &total, logits_span span) {
    each_vector<Vec, false>(span, [&](int64_t, auto x) {
        float peak = total.peak;
        UNROLL
        for (int k = 0; k < Vec::size; k++)
            peak = fmaxf(peak, x[k]);
        total.sum *= Vec::exponential(total.peak - peak);
        total.peak = peak;
        UNROLL
        for (int k = 0; k < Vec::size; k++)
            total.sum += Vec::exponential(x[k] - peak);
    });
}

/* On return every thread has the row's total, its copies have arrived, and it has passed a barrier. */
template <class Vec>
static __device__ exponential_sum row_total(const olk_cross_entropy_args &args, int64_t row,
                                            const logits_row<Vec> &logits) {
    exponential_sum total;
    if (args.parts > 0) {
        olk_softmax_summary joined = olk_join_summaries(&args, row);
        total.peak = joined.peak;
        total.sum = joined.sum;
        wait_for_copies();
        __syncthreads();
        return total;
    }
    add_exponentials<Vec>(total, logits.vectors);
    add_exponentials<typename Vec::single>(total, logits.singles);
    wait_for_copies();
    add_exponentials<Vec>(total, logits.held);
    total.raise_peak(across_block<max_of>(total.peak));
    total.sum = across_block<sum_of>(total.sum);
    return total;
}

template <class Vec, bool backwards>
static __device__ void write_gradient(exponential_sum total, const olk_cross_entropy_args &args, int64_t row,
                                      logits_span span) {
    int64_t target = args.targets[row] - args.first_class;
    float d_loss = args.d_log_probs ? -args.d_log_probs[row] : args.d_loss[0];
    float inverse_sum = 1 / total.sum;
    each_vector<Vec, backwards>(span, [&](int64_t column, auto x) {
        int place = (int)olk_clamp(target - column, -1, Vec::size);
        UNROLL
        for (int k = 0; k < Vec::size; k++)
            x[k] = (Vec::exponential(x[k] - total.peak) * inverse_sum - (k == place ? 1.0f : 0.0f)) * d_loss;
        Vec::store(args.d_logits, row * args.stride + column, x);
    });
}

template <class Vec>
static __device__ void score_row(const olk_cross_entropy_args &args, int64_t row, float *row_losses) {
    using Single = typename Vec::single;
    logits_row<Vec> logits(args, row);
    int64_t target = olk_index_among(args.targets[row], args.first_class, args.classes);
    /* Read before the barrier, after which the gradient may overwrite it. */
    float target_logit =
        target >= 0 && threadIdx.x == 0 ? Single::load(args.logits, row * args.stride + target)[0] : 0;
    exponential_sum total = row_total(args, row, logits);
    if (args.summary && threadIdx.x == 0)
        args.summary[row] = {total.peak, total.sum};
    if (target >= 0 && threadIdx.x == 0) {
        float loss = (total.peak - target_logit) + logf(total.sum);
        if (args.loss)
            row_losses[row] = loss;
        if (args.log_probs)
            args.log_probs[row] = -loss;
    }
    if (!args.d_logits)
        return;
    /* Backwards, since the end of the row is the likeliest to be in the cache still. */
    write_gradient<Vec, true>(total, args, row, logits.vectors);
    write_gradient<Single, false>(total, args, row, logits.singles);
    write_gradient<Vec, false>(total, args, row, logits.held);
}

template <class Vec>
static __device__ void clear_gradient(const olk_cross_entropy_args &args, int64_t row, int64_t first,
                                      int64_t end) {
    NO_UNROLL
    for (int64_t i = first + threadIdx.x * Vec::size; i < end; i += blockDim.x * Vec::size)
        Vec::store(args.d_logits, row * args.stride + i, {});
}

template <class Vec>
static __global__ void __launch_bounds__(MAX_ROW_THREADS, 1)
    cross_entropy_kernel(olk_cross_entropy_args args, float *row_losses) {
    int64_t vectorised_end = args.classes / Vec::size * Vec::size;
    for (int64_t row = blockIdx.x; row < args.rows; row += gridDim.x) {
        if (args.targets[row] >= 0) {
            score_row<Vec>(args, row, row_losses);
        } else if (args.d_logits) {
            clear_gradient<Vec>(args, row, 0, vectorised_end);
            clear_gradient<typename Vec::single>(args, row, vectorised_end, args.classes);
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
    OLK_CUDA_TRY(
        with_widest_vector(args->dtype, {args->logits, args->d_logits}, {args->stride}, [&](auto chosen) {
            constexpr size_t held_bytes = decltype(chosen)::size > 1 ? HELD_BYTES : 0;
            int threads =
                threads_for(olk_divide_up(args->classes / chosen.size, HELD_VECTORS), MAX_ROW_THREADS);
            return run<cross_entropy_kernel<decltype(chosen)>, MAX_ROW_THREADS * held_bytes>(
                device, {args->rows, threads, threads * held_bytes}, *args, row_losses);
        }));
    if (!args->loss)
        return OLK_DONE;
    return run<add_losses_kernel>(device, {1, threads_for(args->rows, BLOCK)}, *args, row_losses);
}
