/* The gradients of RMSNorm and LayerNorm. With n the normalised input and g = d_out * weight,
 *
 *     d_input = scale * (g - mean(g) - n * mean(g * n)),
 *
 * where RMSNorm has no mean(g). A team takes a band of rows, and each of its threads one packet of columns,
 * so all three gradients come from one pass over memory. Rows that are wider than a block are split into
 * strips, and take a pass before that, for the two means. */
#include "ops/cuda/column_sum.cuh"
#include "ops/cuda/row_group.cuh"
#include "ops/kernels/indexing.h"

/* The launch bound holds a thread to 64 registers, so this many fit on a multiprocessor in blocks of any
 * size.
 */
constexpr int MAX_THREADS = 1024;

/* Over a row, or a part of one. */
using gradient_sums = vector_of<float, 2>;
enum {
    OF_G,
    OF_GN
};

/* A packet of one row, as it is loaded. */
template <class Packet>
struct row_part {
    using values = typename Packet::values;
    typename Packet::stored input = {}, d_out = {};
    float mean = 0, scale = 0;

    __device__ void load(const olk_norm_backward_args &args, int64_t row, int64_t at) {
        input = Packet::load_packed(args.input, at);
        d_out = Packet::load_packed(args.d_out, at);
        scale = args.scales[row];
        if (args.means)
            mean = args.means[row];
    }

    __device__ values normalised() const {
        values n = Packet::unpack(input);
        UNROLL
        for (int k = 0; k < Packet::size; k++)
            n[k] = (n[k] - mean) * scale;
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

template <class Packet>
static __global__ void row_sums_kernel(olk_norm_backward_args args, gradient_sums *row_sums) {
    for (int64_t row = warp_index(); row < args.rows; row += warp_count()) {
        gradient_sums total = {};
        int64_t start = olk_spread(args.runs, row * args.width);
        for (int64_t i = lane_index() * Packet::size; i < args.width; i += WARP * Packet::size) {
            row_part<Packet> part;
            part.load(args, row, start + i);
            total +=
                sums_of(times(Packet::unpack(part.d_out), Packet::load(args.weight, i)), part.normalised());
        }
        total = across_lanes<sum_of>(total);
        if (lane_index() == 0)
            row_sums[row] = total;
    }
}

/* Where the kernels meet, in scratch. */
struct partial_sums {
    float *d_weight, *d_bias; /* a row for each band */
    gradient_sums *of_rows;   /* NULL if a team finds them itself */
};

/* More than any GPU has. Scratch is sized by it, since the planner asks with no GPU open. */
constexpr int MOST_MULTIPROCESSORS = 192;

/* How rows and columns are shared out. The bands fill the GPU once, unless they would be so low that their
 * sums are much beside the rows. */
struct partition {
    static constexpr int LEAST_HEIGHT = 8, MAX_BANDS = 4096;
    int strips;
    team_shape shape;
    row_bands bands;
    float inverse_width;
    int rows_in_run;

    partition(const olk_norm_backward_args &args, int packet_size, int multiprocessors)
        : strips((int)divide_up(divide_up(args.width, packet_size), MAX_THREADS)),
          shape(divide_up(divide_up(args.width, packet_size), strips), MAX_THREADS),
          bands(args.rows, args.width, LEAST_HEIGHT, most_bands(multiprocessors)),
          inverse_width(1 / (float)args.width),
          rows_in_run(args.runs.gap ? (int)(args.runs.length / args.width) : INT32_MAX) {}

    int64_t most_bands(int multiprocessors) const {
        return olk_clamp(multiprocessors * (MAX_THREADS / shape.threads) / strips, 1, MAX_BANDS);
    }
};

/* A thread past the last row or column has zeros, and stores nothing. */
template <class Packet>
static __device__ void descend_band(const olk_norm_backward_args &args, const partition &work,
                                    partial_sums partial, team &peers, int band, int64_t column) {
    using values = typename Packet::values;
    int64_t row = band * work.bands.height;
    int own_rows = column < args.width ? (int)olk_clamp(args.rows - row, 0, work.bands.height) : 0;
    /* The loop steps over the gaps, since a division there would cost too many registers. */
    int64_t at = row * args.width + row / work.rows_in_run * args.runs.gap + column;
    int left_in_run = work.rows_in_run - (int)(row % work.rows_in_run);
    typename Packet::stored weight = {};
    row_part<Packet> next;
    if (own_rows > 0) {
        weight = Packet::load_packed(args.weight, column);
        next.load(args, row, at);
    }
    /* In registers, these would halve the threads that a multiprocessor holds. */
    values *d_weight = dynamic_shared<values>() + threadIdx.x, *d_bias = d_weight + blockDim.x;
    *d_weight = {};
    if (args.d_bias)
        *d_bias = {};
    NO_UNROLL
    for (int i = 0; i < (int)work.bands.height; i++, row++) {
        values n = next.normalised(), d_out = Packet::unpack(next.d_out);
        values g = times(d_out, Packet::unpack(weight));
        float scale = next.scale;
        if (args.d_bias)
            *d_bias += d_out;
        *d_weight += times(d_out, n);

        /* These loads are under way while the team adds up this row. */
        typename Packet::stored old_d_input = {};
        if (i < own_rows && args.d_input && args.accumulate)
            old_d_input = Packet::load_packed(args.d_input, at);
        int64_t own = at;
        at += args.width;
        if (--left_in_run == 0) {
            at += args.runs.gap;
            left_in_run = work.rows_in_run;
        }
        next = {};
        if (i + 1 < own_rows)
            next.load(args, row + 1, at);
        if (!args.d_input)
            continue;

        gradient_sums sums = partial.of_rows ? gradient_sums{} : peers.sum(sums_of(g, n));
        if (i >= own_rows)
            continue;
        if (partial.of_rows)
            sums = partial.of_rows[row];
        float mean_g = args.means ? sums[OF_G] * work.inverse_width : 0;
        float mean_gn = sums[OF_GN] * work.inverse_width;
        values d_input = Packet::unpack(old_d_input);
        UNROLL
        for (int k = 0; k < Packet::size; k++)
            d_input[k] += scale * (g[k] - mean_g - n[k] * mean_gn);
        Packet::store(args.d_input, own, d_input);
    }
    if (own_rows > 0 && args.d_weight)
        Packet::f32::store(partial.d_weight, band * args.width + column, *d_weight);
    if (own_rows > 0 && args.d_bias)
        Packet::f32::store(partial.d_bias, band * args.width + column, *d_bias);
}

template <class Packet>
static __global__ void __launch_bounds__(MAX_THREADS, 1)
    norm_backward_kernel(olk_norm_backward_args args, partition work, partial_sums partial) {
    team peers(work.shape);
    peers.each((int)work.bands.count * work.strips, [&](int piece) {
        int64_t packet = (int64_t)(piece % work.strips) * peers.threads + peers.member;
        descend_band<Packet>(args, work, partial, peers, piece / work.strips, packet * Packet::size);
    });
}

/* The widest packets make the smallest teams, and so the most bands. */
static int64_t floats_for_band_sums(const olk_norm_backward_args &args) {
    partition finest(args, PACKET_BYTES / olk_cuda_element_bytes(args.dtype), MOST_MULTIPROCESSORS);
    int64_t low_bands = divide_up(args.rows, partition::LEAST_HEIGHT);
    return std::min(low_bands, finest.most_bands(MOST_MULTIPROCESSORS)) * args.width;
}

size_t olk_cuda_norm_backward_scratch(const olk_device *, const olk_norm_backward_args *args) {
    return (size_t)(2 * floats_for_band_sums(*args)) * sizeof(float) +
           (size_t)args->rows * sizeof(gradient_sums);
}

template <class Packet>
static olk_result descend_bands(olk_device *device, const olk_norm_backward_args &args, float *scratch) {
    int multiprocessors = std::min(olk_cuda_kernels_of(device)->multiprocessors, MOST_MULTIPROCESSORS);
    partition work(args, Packet::size, multiprocessors);
    int64_t each = floats_for_band_sums(args);
    partial_sums partial = {scratch, scratch + each, nullptr};
    if (work.strips > 1 && args.d_input) {
        partial.of_rows = reinterpret_cast<gradient_sums *>(scratch + 2 * each);
        OLK_CUDA_TRY(run<row_sums_kernel<Packet>>(device, warp_each(args.rows), args, partial.of_rows));
    }
    constexpr size_t sum_bytes = sizeof(typename Packet::values);
    grid_shape grid = work.shape.grid(work.bands.count * work.strips);
    grid.most_shared_bytes = (args.d_bias ? 2 : 1) * grid.threads * sum_bytes;
    olk_result launched =
        run<norm_backward_kernel<Packet>, 2 * MAX_THREADS * sum_bytes>(device, grid, args, work, partial);
    OLK_CUDA_TRY(launched);
    if (args.d_weight)
        OLK_CUDA_TRY(olk_cuda_add_band_sums(device, args.d_weight, partial.d_weight, work.bands));
    return args.d_bias ? olk_cuda_add_band_sums(device, args.d_bias, partial.d_bias, work.bands) : OLK_DONE;
}

olk_result olk_cuda_norm_backward(olk_device *device, const olk_norm_backward_args *args, void *scratch) {
    pointer_list arrays = {args->d_input, args->d_out, args->input, args->weight};
    return with_packet(args->dtype, arrays, {args->width, args->runs.gap}, [&](auto chosen) {
        return descend_bands<decltype(chosen)>(device, *args, static_cast<float *>(scratch));
    });
}
