/* RMSNorm and LayerNorm, forward. A team takes a row and holds it in registers, so that memory is read once,
 * and all at once. What a row has beyond that is read again, from the cache. */
#include "ops/cuda/row_group.cuh"
#include "ops/kernels/indexing.h"

constexpr int MAX_THREADS = 256, HELD_PACKETS = 4;

/* A thread's share of a row of the input, or of its sum with the addend. */
template <class Packet>
class row_share {
  public:
    /* A row past the last has no columns. */
    __device__ row_share(const olk_norm_args &args, const team &peers, int64_t row)
        : source(args.addend ? args.sum : args.input), start(olk_spread(args.input_runs, row * args.width)),
          width(row < args.rows ? args.width : 0), first(peers.member * Packet::size),
          step(peers.threads * Packet::size) {
        each_held([&](int k, int column) { held[k] = Packet::load_packed(args.input, start + column); });
        if (args.addend)
            add(args);
    }

    /* Calls visit(column, values) for each packet. */
    template <class Visit>
    __device__ void each(Visit visit) const {
        each_held([&](int k, int column) { visit(column, Packet::unpack(held[k])); });
        each_beyond([&](int64_t column) { visit(column, Packet::load(source, start + column)); });
    }

  private:
    typename Packet::stored held[HELD_PACKETS] = {};
    const void *source;
    int64_t start, width;
    int first, step;

    template <class Visit>
    __device__ void each_held(Visit visit) const {
        UNROLL
        for (int k = 0; k < HELD_PACKETS; k++)
            if (first + k * step < width)
                visit(k, first + k * step);
    }

    template <class Visit>
    __device__ void each_beyond(Visit visit) const {
        NO_UNROLL
        for (int64_t column = first + HELD_PACKETS * step; column < width; column += step)
            visit(column);
    }

    /* The thread later reads only the packets that it stores here. */
    __device__ void add(const olk_norm_args &args) {
        typename Packet::stored addends[HELD_PACKETS] = {};
        each_held([&](int k, int column) { addends[k] = Packet::load_packed(args.addend, start + column); });
        each_held([&](int k, int column) {
            auto sum = Packet::unpack(held[k]);
            sum += Packet::unpack(addends[k]);
            held[k] = Packet::pack(sum);
            Packet::store_packed(args.sum, start + column, held[k]);
        });
        each_beyond([&](int64_t column) {
            auto sum = Packet::load(args.input, start + column);
            sum += Packet::load(args.addend, start + column);
            Packet::store(args.sum, start + column, sum);
        });
    }
};

/* The sum of a row's (x - centre), or of its square. */
template <bool squared, class Packet>
static __device__ float row_moment(team &peers, const row_share<Packet> &share, float centre) {
    float total = 0;
    share.each([&](int64_t, auto x) {
        UNROLL
        for (int k = 0; k < Packet::size; k++)
            total += squared ? (x[k] - centre) * (x[k] - centre) : x[k] - centre;
    });
    return peers.sum<1>({total})[0];
}

template <class Packet>
static __global__ void __launch_bounds__(MAX_THREADS, 3) norm_kernel(olk_norm_args args, team_shape shape) {
    team peers(shape);
    peers.each(args.rows, [&](int64_t row) {
        row_share<Packet> share(args, peers, row);
        float mean = args.means ? row_moment<false>(peers, share, 0) / (float)args.width : 0;
        float scale = 1 / sqrtf(row_moment<true>(peers, share, mean) / (float)args.width + args.epsilon);
        if (peers.member == 0 && row < args.rows) {
            args.scales[row] = scale;
            if (args.means)
                args.means[row] = mean;
        }
        share.each([&](int64_t column, auto x) {
            auto weight = Packet::load(args.weight, column);
            auto bias = args.bias ? Packet::load(args.bias, column) : typename Packet::values{};
            UNROLL
            for (int k = 0; k < Packet::size; k++)
                x[k] = (x[k] - mean) * scale * weight[k] + bias[k];
            Packet::store(args.out, row * args.width + column, x);
        });
    });
}

olk_result olk_cuda_norm(olk_device *device, const olk_norm_args *args, void *) {
    pointer_list arrays = {args->out, args->input, args->weight, args->bias, args->addend, args->sum};
    return with_packet(args->dtype, arrays, {args->width, args->input_runs.gap}, [&](auto chosen) {
        team_shape shape(divide_up(args->width / chosen.size, HELD_PACKETS), MAX_THREADS);
        return run<norm_kernel<decltype(chosen)>>(device, shape.grid(args->rows), *args, shape);
    });
}
