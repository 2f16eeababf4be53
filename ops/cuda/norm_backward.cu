/* The backward CUDA kernels for RMSNorm and LayerNorm. With n the normalised input and g = d_out * weight,
 *
 *     d_input = rstd * (g - mean(g) - n * mean(g * n)),
 *
 * where RMSNorm has no mean(g). A group of threads takes a band of rows, and each thread takes one vector of
 * columns, so that all three gradients come from one pass over memory. A row that is too long for one block
 * is split into strips, and needs an earlier pass for the two means. */
#include "ops/cuda/column_sum.cuh"
#include "ops/cuda/row_group.cuh"
#include "ops/kernels/indexing.h"

/* Because the launch bound limits a thread to 64 registers, this many threads fit on a multiprocessor in
 * blocks of any size. */
constexpr int MAX_THREADS = 1024;

/* The sums of g and of g * n, over a row or a part of one. */
using gradient_sums = vector_of<float, 2>;
enum {
    OF_G,
    OF_GN
};

/* One vector of one row, as it is loaded. */
template <class Vec>
struct row_part {
    using values = typename Vec::values;
    typename Vec::stored input = {}, d_out = {};
    float mean = 0, rstd = 0;

    __device__ void load(const olk_norm_backward_args &args, int64_t row, int64_t at) {
        input = Vec::load_packed(args.input, at);
        d_out = Vec::load_packed(args.d_out, at);
        rstd = args.rstds[row];
        if (args.means)
            mean = args.means[row];
    }

    __device__ values normalised() const {
        values n = Vec::unpack(input);
        UNROLL
        for (int k = 0; k < Vec::size; k++)
            n[k] = (n[k] - mean) * rstd;
        return n;
    }
};

template <int N>
static __device__ vector_of<float, N> times(vector_of<float, N> a, const vector_of<float, N> &b) {
    UNROLL
    for (int k = 0; k < N; k++)
        a[k] *= b[k];
    return a;
}

template <int N>
static __device__ gradient_sums sums_of(const vector_of<float, N> &g, const vector_of<float, N> &n) {
    gradient_sums total = {};
    UNROLL
    for (int k = 0; k < N; k++)
        total += {g[k], g[k] * n[k]};
    return total;
}

template <class Vec>
static __global__ void row_sums_kernel(olk_norm_backward_args args, gradient_sums *row_sums) {
    for (int64_t row = warp_index(); row < args.rows; row += warp_count()) {
        gradient_sums total = {};
        int64_t start = olk_offset_in_runs(args.runs, row * args.hidden_size);
        for (int64_t i = lane_index() * Vec::size; i < args.hidden_size; i += WARP * Vec::size) {
            row_part<Vec> part;
            part.load(args, row, start + i);
            total += sums_of(times(Vec::unpack(part.d_out), Vec::load(args.weight, i)), part.normalised());
        }
        total = across_lanes<sum_of>(total);
        if (lane_index() == 0)
            row_sums[row] = total;
    }
}

/* The intermediate results that the kernels pass to each other in scratch. */
struct partial_sums {
    float *d_weight, *d_bias; /* a row for each band */
    /* NULL if each row group computes them itself. */
    gradient_sums *of_rows;
};

/* This is more than any GPU has. It sizes the scratch, because the planner asks for that size with no GPU
 * open. */
constexpr int MAX_MULTIPROCESSORS = 192;

/* How the rows and columns are divided among blocks. The bands fill the GPU in one wave, unless they would be
 * so short that summing their partial gradients would cost much compared with the rows themselves. */
struct partition {
    static constexpr int MIN_HEIGHT = 8, MAX_BANDS = 4096;
    int strips;
    row_group_shape shape;
    row_bands bands;
    float inverse_hidden_size;
    int rows_in_run;

    partition(const olk_norm_backward_args &args, int vector_size, int multiprocessors)
        : strips((int)olk_divide_up(olk_divide_up(args.hidden_size, vector_size), MAX_THREADS)),
          shape(olk_divide_up(olk_divide_up(args.hidden_size, vector_size), strips), MAX_THREADS),
          bands(args.rows, args.hidden_size, MIN_HEIGHT, max_bands(multiprocessors)),
          inverse_hidden_size(1 / (float)args.hidden_size),
          rows_in_run(args.runs.gap ? (int)(args.runs.length / args.hidden_size) : INT32_MAX) {}

    int64_t max_bands(int multiprocessors) const {
        return olk_clamp(multiprocessors * (MAX_THREADS / shape.threads) / strips, 1, MAX_BANDS);
    }
};

/* A thread past the last row or column has zeros, and stores nothing. */
template <class Vec>
static __device__ void backward_band(const olk_norm_backward_args &args, const partition &work,
                                     partial_sums partial, row_group &group, int band, int64_t column) {
    using values = typename Vec::values;
    int64_t row = band * work.bands.height;
    int own_rows = column < args.hidden_size ? (int)olk_clamp(args.rows - row, 0, work.bands.height) : 0;
    /* The loop steps over the gaps, since a division there would cost too many registers. */
    int64_t at = row * args.hidden_size + row / work.rows_in_run * args.runs.gap + column;
    int left_in_run = work.rows_in_run - (int)(row % work.rows_in_run);
    typename Vec::stored weight = {};
    row_part<Vec> next;
    if (own_rows > 0) {
        weight = Vec::load_packed(args.weight, column);
        next.load(args, row, at);
    }
    /* These accumulators are in shared memory. In registers they would halve the occupancy. */
    values *d_weight = dynamic_shared<values>() + threadIdx.x, *d_bias = d_weight + blockDim.x;
    *d_weight = {};
    if (args.d_bias)
        *d_bias = {};
    NO_UNROLL
    for (int i = 0; i < (int)work.bands.height; i++, row++) {
        values n = next.normalised(), d_out = Vec::unpack(next.d_out);
        values g = times(d_out, Vec::unpack(weight));
        float rstd = next.rstd;
        if (args.d_bias)
            *d_bias += d_out;
        *d_weight += times(d_out, n);

        /* The next row's loads are in flight while the group reduces this row. */
        typename Vec::stored old_d_input = {};
        if (i < own_rows && args.d_input && args.accumulate)
            old_d_input = Vec::load_packed(args.d_input, at);
        int64_t own = at;
        at += args.hidden_size;
        if (--left_in_run == 0) {
            at += args.runs.gap;
            left_in_run = work.rows_in_run;
        }
        next = {};
        if (i + 1 < own_rows)
            next.load(args, row + 1, at);
        if (!args.d_input)
            continue;

        gradient_sums sums = partial.of_rows ? gradient_sums{} : group.sum(sums_of(g, n));
        if (i >= own_rows)
            continue;
        if (partial.of_rows)
            sums = partial.of_rows[row];
        float mean_g = args.means ? sums[OF_G] * work.inverse_hidden_size : 0;
        float mean_gn = sums[OF_GN] * work.inverse_hidden_size;
        values d_input = Vec::unpack(old_d_input);
        UNROLL
        for (int k = 0; k < Vec::size; k++)
            d_input[k] += rstd * (g[k] - mean_g - n[k] * mean_gn);
        Vec::store(args.d_input, own, d_input);
    }
    if (own_rows > 0 && args.d_weight)
        Vec::f32::store(partial.d_weight, band * args.hidden_size + column, *d_weight);
    if (own_rows > 0 && args.d_bias)
        Vec::f32::store(partial.d_bias, band * args.hidden_size + column, *d_bias);
}

template <class Vec>
static __global__ void __launch_bounds__(MAX_THREADS, 1)
    norm_backward_kernel(olk_norm_backward_args args, partition work, partial_sums partial) {
    row_group group(work.shape);
    group.each((int)work.bands.count * work.strips, [&](int tile) {
        int64_t vector = (int64_t)(tile % work.strips) * group.threads + group.member;
        backward_band<Vec>(args, work, partial, group, tile / work.strips, vector * Vec::size);
    });
}

/* The widest vectors give the smallest row groups, and therefore the most bands. */
static int64_t floats_for_band_sums(const olk_norm_backward_args &args) {
    partition finest(args, VECTOR_BYTES / olk_cuda_element_bytes(args.dtype), MAX_MULTIPROCESSORS);
    int64_t low_bands = olk_divide_up(args.rows, partition::MIN_HEIGHT);
    return std::min(low_bands, finest.max_bands(MAX_MULTIPROCESSORS)) * args.hidden_size;
}

size_t olk_cuda_norm_backward_scratch(const olk_device *, const olk_norm_backward_args *args) {
    return (size_t)(2 * floats_for_band_sums(*args)) * sizeof(float) +
           (size_t)args->rows * sizeof(gradient_sums);
}

template <class Vec>
static olk_result backward_bands(olk_device *device, const olk_norm_backward_args &args, float *scratch) {
    int multiprocessors = std::min(olk_cuda_gpu(device)->multiprocessors, MAX_MULTIPROCESSORS);
    partition work(args, Vec::size, multiprocessors);
    int64_t each = floats_for_band_sums(args);
    partial_sums partial = {scratch, scratch + each, nullptr};
    if (work.strips > 1 && args.d_input) {
        partial.of_rows = reinterpret_cast<gradient_sums *>(scratch + 2 * each);
        OLK_CUDA_TRY(run<row_sums_kernel<Vec>>(device, warp_each(args.rows), args, partial.of_rows));
    }
    constexpr size_t sum_bytes = sizeof(typename Vec::values);
    grid_shape grid = work.shape.grid(work.bands.count * work.strips);
    grid.max_shared_bytes = (args.d_bias ? 2 : 1) * grid.threads * sum_bytes;
    olk_result launched =
        run<norm_backward_kernel<Vec>, 2 * MAX_THREADS * sum_bytes>(device, grid, args, work, partial);
    OLK_CUDA_TRY(launched);
    if (args.d_weight)
        OLK_CUDA_TRY(olk_cuda_add_band_sums(device, args.d_weight, partial.d_weight, work.bands));
    return args.d_bias ? olk_cuda_add_band_sums(device, args.d_bias, partial.d_bias, work.bands) : OLK_DONE;
}

olk_result olk_cuda_norm_backward(olk_device *device, const olk_norm_backward_args *args, void *scratch) {
    pointer_list arrays = {args->d_input, args->d_out, args->input, args->weight};
    return with_widest_vector(args->dtype, arrays, {args->hidden_size, args->runs.gap}, [&](auto chosen) {
        return backward_bands<decltype(chosen)>(device, *args, static_cast<float *>(scratch));
    });
}
