/* RMSNorm and LayerNorm, forward. A warp takes a row, and its later passes over that row come from the cache.
 */
#include "ops/cuda/packet.cuh"
#include "ops/cuda/reduce.cuh"

/* Each lane later reads only the packets that it stores here. */
template <class Packet>
static __device__ void add_row(const olk_norm_args &args, int64_t start) {
    NO_UNROLL
    for (int64_t i = lane_index() * Packet::size; i < args.width; i += WARP * Packet::size) {
        auto sum = Packet::load(args.input, start + i);
        sum += Packet::load(args.addend, start + i);
        Packet::store(args.sum, start + i, sum);
    }
}

/* The mean of a row's (x - centre), or of its square. */
template <class Packet, bool squared>
static __device__ float row_moment(const void *rows, int64_t start, int64_t width, float centre) {
    float total = 0;
    for (int64_t i = lane_index() * Packet::size; i < width; i += WARP * Packet::size) {
        auto x = Packet::load(rows, start + i);
        UNROLL
        for (int k = 0; k < Packet::size; k++)
            total += squared ? (x[k] - centre) * (x[k] - centre) : x[k] - centre;
    }
    return across_lanes<sum_of>(total) / (float)width;
}

template <class Packet>
static __global__ void norm_kernel(olk_norm_args args) {
    const void *rows = args.addend ? args.sum : args.input;
    for (int64_t row = warp_index(); row < args.rows; row += warp_count()) {
        int64_t start = row * args.width;
        if (args.addend)
            add_row<Packet>(args, start);
        float mean = args.means ? row_moment<Packet, false>(rows, start, args.width, 0) : 0;
        float scale = 1 / sqrtf(row_moment<Packet, true>(rows, start, args.width, mean) + args.epsilon);
        if (lane_index() == 0) {
            args.scales[row] = scale;
            if (args.means)
                args.means[row] = mean;
        }
        /* If nvcc unrolls this, it also splits the 16-byte stores. */
        NO_UNROLL
        for (int64_t i = lane_index() * Packet::size; i < args.width; i += WARP * Packet::size) {
            auto x = Packet::load(rows, start + i), weight = Packet::load(args.weight, i);
            auto bias = args.bias ? Packet::load(args.bias, i) : typename Packet::values{};
            UNROLL
            for (int k = 0; k < Packet::size; k++)
                x[k] = (x[k] - mean) * scale * weight[k] + bias[k];
            Packet::store(args.out, start + i, x);
        }
    }
}

olk_result olk_cuda_norm(olk_device *device, const olk_norm_args *args, void *) {
    pointer_list arrays = {args->out, args->input, args->weight, args->bias, args->addend, args->sum};
    return with_packet(args->dtype, arrays, {args->width}, [&](auto chosen) {
        return run<norm_kernel<decltype(chosen)>>(device, warp_each(args->rows), *args);
    });
}
