/* RMSNorm and LayerNorm. A warp takes a row, and its later passes over that row come from the cache. */
#include "ops/cuda/column_sum.cuh"
#include "ops/cuda/reduce.cuh"

/* The mean of a row's (x - centre), or of its square. */
template <class Packet, bool squared>
static __device__ float row_moment(const olk_norm_args &args, int64_t start, float centre) {
    float total = 0;
    for (int64_t i = lane_index() * Packet::size; i < args.width; i += WARP * Packet::size) {
        auto x = Packet::load(args.input, start + i);
        UNROLL
        for (int k = 0; k < Packet::size; k++)
            total += squared ? (x[k] - centre) * (x[k] - centre) : x[k] - centre;
    }
    return across_lanes<sum_of>(total) / (float)args.width;
}

template <class Packet>
static __global__ void norm_kernel(olk_norm_args args) {
    for (int64_t row = warp_index(); row < args.rows; row += warp_count()) {
        int64_t start = row * args.width;
        float mean = args.means ? row_moment<Packet, false>(args, start, 0) : 0;
        float scale = 1 / sqrtf(row_moment<Packet, true>(args, start, mean) + args.epsilon);
        if (lane_index() == 0) {
            args.scales[row] = scale;
            if (args.means)
                args.means[row] = mean;
        }
        /* If nvcc unrolls this, it also splits the 16-byte stores. */
        NO_UNROLL
        for (int64_t i = lane_index() * Packet::size; i < args.width; i += WARP * Packet::size) {
            auto x = Packet::load(args.input, start + i), weight = Packet::load(args.weight, i);
            auto bias = args.bias ? Packet::load(args.bias, i) : typename Packet::values{};
            UNROLL
            for (int k = 0; k < Packet::size; k++)
                x[k] = (x[k] - mean) * scale * weight[k] + bias[k];
            Packet::store(args.out, start + i, x);
        }
    }
}

olk_result olk_cuda_norm(olk_device *device, const olk_norm_args *args, void *) {
    return with_packet(args->dtype, {args->out, args->input, args->weight, args->bias}, {args->width},
                       [&](auto chosen) {
                           return run<norm_kernel<decltype(chosen)>>(device, warp_each(args->rows), *args);
                       });
}

template <class Packet>
static __device__ typename Packet::values normalised(const olk_norm_backward_args &args, int64_t row,
                                                     int64_t index) {
    float mean = args.means ? args.means[row] : 0, scale = args.scales[row];
    auto x = Packet::load(args.input, index);
    UNROLL
    for (int k = 0; k < Packet::size; k++)
        x[k] = (x[k] - mean) * scale;
    return x;
}

/* With n the normalised input and g = d_out * weight, d_input = scale * (g - mean(g) - n * mean(g * n)).
 * RMSNorm has no mean(g). */
template <class Packet>
static __global__ void norm_input_gradient_kernel(olk_norm_backward_args args) {
    for (int64_t row = warp_index(); row < args.rows; row += warp_count()) {
        int64_t start = row * args.width;
        float sum_g = 0, sum_gn = 0;
        for (int64_t i = lane_index() * Packet::size; i < args.width; i += WARP * Packet::size) {
            auto n = normalised<Packet>(args, row, start + i);
            auto d_out = Packet::load(args.d_out, start + i), weight = Packet::load(args.weight, i);
            UNROLL
            for (int k = 0; k < Packet::size; k++) {
                sum_g += d_out[k] * weight[k];
                sum_gn += d_out[k] * weight[k] * n[k];
            }
        }
        float mean_g = args.means ? across_lanes<sum_of>(sum_g) / (float)args.width : 0;
        float mean_gn = across_lanes<sum_of>(sum_gn) / (float)args.width, scale = args.scales[row];

        for (int64_t i = lane_index() * Packet::size; i < args.width; i += WARP * Packet::size) {
            auto n = normalised<Packet>(args, row, start + i);
            auto d_out = Packet::load(args.d_out, start + i), weight = Packet::load(args.weight, i);
            auto d_input =
                args.accumulate ? Packet::load(args.d_input, start + i) : typename Packet::values{};
            UNROLL
            for (int k = 0; k < Packet::size; k++)
                d_input[k] += scale * (d_out[k] * weight[k] - mean_g - n[k] * mean_gn);
            Packet::store(args.d_input, start + i, d_input);
        }
    }
}

template <class Packet>
struct weight_gradient_terms {
    olk_norm_backward_args args;

    __device__ typename Packet::values operator()(int64_t row, int64_t index) const {
        auto terms = normalised<Packet>(args, row, index), d_out = Packet::load(args.d_out, index);
        UNROLL
        for (int k = 0; k < Packet::size; k++)
            terms[k] *= d_out[k];
        return terms;
    }
};

size_t olk_cuda_norm_backward_scratch(const olk_device *, const olk_norm_backward_args *args) {
    return args->d_weight || args->d_bias ? row_bands(args->rows, args->width).scratch_bytes() : 0;
}

olk_result olk_cuda_norm_backward(olk_device *device, const olk_norm_backward_args *args, void *scratch) {
    if (args->d_bias) {
        olk_column_sum_args sum = {args->dtype, args->d_bias, args->d_out, args->rows, args->width};
        OLK_CUDA_TRY(olk_cuda_column_sum(device, &sum, scratch));
    }
    pointer_list arrays = {args->d_input, args->d_weight, args->d_out, args->input, args->weight};
    return with_packet(args->dtype, arrays, {args->width}, [&](auto chosen) {
        using Packet = decltype(chosen);
        if (args->d_weight)
            OLK_CUDA_TRY(sum_columns<Packet>(device, args->d_weight, weight_gradient_terms<Packet>{*args},
                                             row_bands(args->rows, args->width), scratch));
        if (!args->d_input)
            return OLK_DONE;
        return run<norm_input_gradient_kernel<Packet>>(device, warp_each(args->rows), *args);
    });
}
