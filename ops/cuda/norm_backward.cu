/* The gradients of RMSNorm and LayerNorm. With n the normalised input and g = d_out * weight,
 *
 *     d_input = scale * (g - mean(g) - n * mean(g * n)),
 *
 * where RMSNorm has no mean(g). A thread takes one packet of columns down a band of rows, so all three
 * gradients come from one pass over memory. Rows that are wider than a block take a pass before that, for the
 * two means. */
#include "ops/cuda/column_sum.cuh"
#include "ops/cuda/packet.cuh"
#include "ops/cuda/reduce.cuh"

constexpr int MAX_THREADS = 512, ROWS_AT_ONCE = 2;

/* Over a row, or a part of one. */
using gradient_sums = vector_of<float, 2>;
enum {
    OF_G,
    OF_GN
};

/* A packet of one row. */
template <class Packet>
struct row_part {
    using values = typename Packet::values;
    values n, d_out, old_d_input;
    float scale;

    /* It has no branch, so that the loads of several rows can be under way together. */
    __device__ void load(const olk_norm_backward_args &args, int64_t row, int64_t column) {
        int64_t index = row * args.width + column;
        n = Packet::load(args.input, index);
        d_out = Packet::load(args.d_out, index);
        old_d_input = Packet::load(args.d_input && args.accumulate ? args.d_input : args.d_out, index);
        scale = args.scales[row];
        float mean = args.means ? args.means[row] : 0;
        UNROLL
        for (int k = 0; k < Packet::size; k++)
            n[k] = (n[k] - mean) * scale;
    }

    __device__ gradient_sums sums(const values &weight) const {
        gradient_sums total = {};
        UNROLL
        for (int k = 0; k < Packet::size; k++)
            total += {d_out[k] * weight[k], d_out[k] * weight[k] * n[k]};
        return total;
    }

    __device__ values d_input(const olk_norm_backward_args &args, const values &weight,
                              gradient_sums of_row) const {
        float share = 1 / (float)args.width;
        float mean_g = args.means ? of_row[OF_G] * share : 0, mean_gn = of_row[OF_GN] * share;
        values result;
        UNROLL
        for (int k = 0; k < Packet::size; k++)
            result[k] = (args.accumulate ? old_d_input[k] : 0) +
                        scale * (d_out[k] * weight[k] - mean_g - n[k] * mean_gn);
        return result;
    }
};

template <class Packet>
static __global__ void row_sums_kernel(olk_norm_backward_args args, gradient_sums *row_sums) {
    for (int64_t row = warp_index(); row < args.rows; row += warp_count()) {
        gradient_sums total = {};
        for (int64_t i = lane_index() * Packet::size; i < args.width; i += WARP * Packet::size) {
            row_part<Packet> part;
            part.load(args, row, i);
            total += part.sums(Packet::load(args.weight, i));
        }
        total = across_lanes<sum_of>(total);
        if (lane_index() == 0)
            row_sums[row] = total;
    }
}

/* Where the kernels meet, in scratch. */
struct partial_sums {
    float *d_weight, *d_bias; /* a row for each band */
    gradient_sums *of_rows;   /* NULL if a block finds them itself */
};

/* Past the last row or column a thread reads the last one again, and drops what it finds. */
template <class Packet>
static __device__ void descend_band(const olk_norm_backward_args &args, const row_bands &bands,
                                    partial_sums partial, int64_t band, int64_t wanted_column) {
    int64_t end = bands.end_of(band), column = olk_clamp(wanted_column, 0, args.width - Packet::size);
    bool inside = column == wanted_column;
    typename Packet::values weight = Packet::load(args.weight, column), d_weight = {}, d_bias = {};
    for (int64_t first = band * bands.height; first < end; first += ROWS_AT_ONCE) {
        row_part<Packet> parts[ROWS_AT_ONCE];
        vector_of<gradient_sums, ROWS_AT_ONCE> sums;
        UNROLL
        for (int i = 0; i < ROWS_AT_ONCE; i++) {
            parts[i].load(args, first + i < end ? first + i : first, column);
            gradient_sums own = parts[i].sums(weight);
            sums[i] = {inside ? own[OF_G] : 0, inside ? own[OF_GN] : 0};
        }
        if (!partial.of_rows)
            sums = across_block<sum_of>(sums);
        UNROLL
        for (int i = 0; i < ROWS_AT_ONCE; i++) {
            if (!inside || first + i >= end)
                break;
            if (partial.of_rows)
                sums[i] = partial.of_rows[first + i];
            if (args.d_input)
                Packet::store(args.d_input, (first + i) * args.width + column,
                              parts[i].d_input(args, weight, sums[i]));
            d_bias += parts[i].d_out;
            UNROLL
            for (int k = 0; k < Packet::size; k++)
                d_weight[k] += parts[i].d_out[k] * parts[i].n[k];
        }
    }
    if (inside && args.d_weight)
        Packet::f32::store(partial.d_weight, band * args.width + column, d_weight);
    if (inside && args.d_bias)
        Packet::f32::store(partial.d_bias, band * args.width + column, d_bias);
}

template <class Packet>
static __global__ void __launch_bounds__(MAX_THREADS, 1)
    norm_backward_kernel(olk_norm_backward_args args, row_bands bands, partial_sums partial, int64_t strips) {
    for (int64_t piece = blockIdx.x; piece < bands.count * strips; piece += gridDim.x)
        descend_band<Packet>(args, bands, partial, piece / strips,
                             (piece % strips * blockDim.x + threadIdx.x) * Packet::size);
}

/* Enough bands to fill a large GPU, but tall enough that their sums are little beside the rows. */
static row_bands bands_of(const olk_norm_backward_args *args) {
    constexpr int LEAST_HEIGHT = 16, MAX_BANDS = 512;
    return {args->rows, args->width, LEAST_HEIGHT, MAX_BANDS};
}

size_t olk_cuda_norm_backward_scratch(const olk_device *, const olk_norm_backward_args *args) {
    return (size_t)(2 * bands_of(args).count * args->width) * sizeof(float) +
           (size_t)args->rows * sizeof(gradient_sums);
}

template <class Packet>
static olk_result descend_bands(olk_device *device, const olk_norm_backward_args &args, row_bands bands,
                                partial_sums partial) {
    int64_t packets = args.width / Packet::size, strips = divide_up(packets, MAX_THREADS);
    if (strips == 1)
        partial.of_rows = nullptr;
    else
        OLK_CUDA_TRY(run<row_sums_kernel<Packet>>(device, warp_each(args.rows), args, partial.of_rows));
    grid_shape shape = {bands.count * strips, threads_for(divide_up(packets, strips), MAX_THREADS)};
    return run<norm_backward_kernel<Packet>>(device, shape, args, bands, partial, strips);
}

olk_result olk_cuda_norm_backward(olk_device *device, const olk_norm_backward_args *args, void *scratch) {
    row_bands bands = bands_of(args);
    float *floats = static_cast<float *>(scratch);
    int64_t each = bands.count * args->width;
    partial_sums partial = {floats, floats + each, reinterpret_cast<gradient_sums *>(floats + 2 * each)};
    pointer_list arrays = {args->d_input, args->d_out, args->input, args->weight};
    OLK_CUDA_TRY(with_packet(args->dtype, arrays, {args->width}, [&](auto chosen) {
        return descend_bands<decltype(chosen)>(device, *args, bands, partial);
    }));
    if (args->d_weight)
        OLK_CUDA_TRY(olk_cuda_add_band_sums(device, args->d_weight, partial.d_weight, bands));
    return args->d_bias ? olk_cuda_add_band_sums(device, args->d_bias, partial.d_bias, bands) : OLK_DONE;
}
