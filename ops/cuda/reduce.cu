/* The CUDA kernel for sums, maxima and minima, in a fixed order and without atomics. One thread computes each
 * result, and its neighbours take the next columns so that loads coalesce. If there are few columns, a warp
 * computes each result. A reduction with too few results to fill the GPU is split along its length, and a
 * second launch merges the splits. */
#include <type_traits>

#include "ops/cuda/vector_access.cuh"
#include "ops/kernels/maths_scalar.h"

constexpr int64_t WANTED_THREADS = 1 << 17, MIN_ROWS_PER_THREAD = 32, FEW_COLUMNS = 8;

/* One launch, which reduces [outer, length, inner] to [outer, splits, inner]. */
struct reduce_pass {
    const void *rows;
    /* NULL in the last pass, which has one split. */
    olk_reduced *partials;
    int64_t length, height, splits;
    int lanes; /* 1 or WARP, for each result */
};

/* Reduces one thread's share: rows `row` to `end - 1`, `step` apart, of the column that starts at `at`. */
template <class Element>
static __device__ olk_reduced reduce_rows(const olk_reduce_args &args, const void *rows, int64_t at,
                                          int64_t row, int64_t end, int step) {
    olk_reduced all = olk_reduce_start(args.kind);
    if constexpr (std::is_same_v<Element, olk_reduced>) {
        for (; row < end; row += step)
            all = olk_reduce_merge(args.kind, all, static_cast<const Element *>(rows)[at + row * args.inner]);
    } else if (args.kind == OLK_REDUCE_SUM) {
        for (; row < end; row += step)
            all.value += vector_access<Element, 1>::load(rows, at + row * args.inner)[0];
    } else {
        float best = -INFINITY, sign = olk_reduce_sign(args.kind);
        all.index = row < end ? row : all.index;
        for (; row < end; row += step) {
            float value = sign * vector_access<Element, 1>::load(rows, at + row * args.inner)[0];
            all.index = olk_is_new_max(value, best) ? row : all.index;
            best = olk_is_new_max(value, best) ? value : best;
        }
        all.value = best;
    }
    return all;
}

template <class Element>
static __global__ void reduce_kernel(olk_reduce_args args, reduce_pass pass) {
    int lane = pass.lanes == 1 ? 0 : lane_index();
    int64_t results = args.outer * pass.splits * args.inner;
    for (int64_t result = thread_index() / pass.lanes; result < results;
         result += thread_count() / pass.lanes) {
        int64_t strip = result / args.inner, top = strip % pass.splits * pass.height;
        int64_t at = strip / pass.splits * pass.length * args.inner + result % args.inner;
        olk_reduced all = reduce_rows<Element>(args, pass.rows, at, top + lane,
                                               olk_clamp(top + pass.height, 0, pass.length), pass.lanes);
        for (int distance = pass.lanes / 2; distance > 0; distance /= 2) {
            olk_reduced other = {__shfl_xor_sync(FULL_WARP, all.value, distance), 0};
            if (args.kind != OLK_REDUCE_SUM)
                other.index = __shfl_xor_sync(FULL_WARP, all.index, distance);
            all = olk_reduce_merge(args.kind, all, other);
        }
        if (lane == 0 && pass.partials)
            pass.partials[result] = all;
        else if (lane == 0)
            olk_reduce_store(&args, result, all);
    }
}

static reduce_pass first_pass(const olk_reduce_args *args, void *scratch) {
    int lanes = args->inner < FEW_COLUMNS && args->length >= WARP ? WARP : 1;
    int64_t max_splits = olk_clamp(args->length / (lanes * MIN_ROWS_PER_THREAD), 1, INT64_MAX);
    int64_t height = olk_divide_up(
        args->length, olk_clamp(WANTED_THREADS / lanes / (args->outer * args->inner), 1, max_splits));
    int64_t splits = olk_divide_up(args->length, height);
    olk_reduced *partials = splits > 1 ? static_cast<olk_reduced *>(scratch) : nullptr;
    return {args->input, partials, args->length, height, splits, lanes};
}

template <class Element>
static olk_result run_pass(olk_device *device, const olk_reduce_args *args, reduce_pass pass) {
    return run<reduce_kernel<Element>>(
        device, thread_each(args->outer * pass.splits * args->inner * pass.lanes), *args, pass);
}

size_t olk_cuda_reduce_scratch(const olk_device *, const olk_reduce_args *args) {
    int64_t splits = first_pass(args, nullptr).splits;
    return splits == 1 ? 0 : (size_t)(args->outer * splits * args->inner) * sizeof(olk_reduced);
}

olk_result olk_cuda_reduce(olk_device *device, const olk_reduce_args *args, void *scratch) {
    reduce_pass first = first_pass(args, scratch);
    if (args->dtype == OLK_BF16)
        OLK_CUDA_TRY(run_pass<uint16_t>(device, args, first));
    else
        OLK_CUDA_TRY(run_pass<float>(device, args, first));
    if (first.splits == 1)
        return OLK_DONE;
    reduce_pass merge = {};
    merge.rows = scratch;
    merge.length = first.splits;
    merge.height = first.splits;
    merge.splits = 1;
    merge.lanes = first.splits >= WARP ? WARP : 1;
    return run_pass<olk_reduced>(device, args, merge);
}
