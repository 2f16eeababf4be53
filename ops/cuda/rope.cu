/* Rotary position embedding. A thread takes a packet of one token's angles through a few of its heads: enough
 * to pay for the exact sines, and so few that the grid fills a GPU. The fast __sincosf is no use here, since
 * its error grows with the angle. */
#include "ops/cuda/vector_access.cuh"

constexpr int HEADS_A_THREAD = 4;

template <class Packet>
struct turns {
    typename Packet::values sine, cosine;

    __device__ turns(const olk_rope_args &args, int64_t token, int64_t column) {
        float position = (float)(args.positions ? args.positions[token] : token % args.tokens);
        UNROLL
        for (int k = 0; k < Packet::size; k++) {
            float angle = position * args.frequencies[column + k];
            sincosf(args.inverse ? -angle : angle, &sine[k], &cosine[k]);
        }
    }

    __device__ void apply(typename Packet::values &low, typename Packet::values &high) const {
        UNROLL
        for (int k = 0; k < Packet::size; k++) {
            float x = low[k], y = high[k];
            low[k] = x * cosine[k] - y * sine[k];
            high[k] = y * cosine[k] + x * sine[k];
        }
    }
};

/* Heads `first`, `first + groups` and so on, so that neighbouring threads take neighbouring heads. All are
 * read before any is written, or the compiler would have to let each load wait for the store before it. */
template <class Packet>
static __device__ void rotate_heads(const olk_rope_args &args, int64_t token, int64_t first, int64_t groups,
                                    int64_t column) {
    int64_t half = args.width / 2, token_width = args.heads * args.width;
    int64_t from = token * (token_width + args.input_gap) + column,
            to = token * (token_width + args.out_gap) + column;
    turns<Packet> turn(args, token, column);
    typename Packet::values low[HEADS_A_THREAD], high[HEADS_A_THREAD];
    UNROLL
    for (int j = 0; j < HEADS_A_THREAD; j++) {
        /* Past the last head it reads the first again, which needs no branch. */
        int64_t head = first + j * groups < args.heads ? first + j * groups : first;
        low[j] = Packet::load(args.input, from + head * args.width);
        high[j] = Packet::load(args.input, from + head * args.width + half);
    }
    UNROLL
    for (int j = 0; j < HEADS_A_THREAD; j++) {
        int64_t head = first + j * groups;
        turn.apply(low[j], high[j]);
        if (head < args.heads) {
            Packet::store(args.out, to + head * args.width, low[j]);
            Packet::store(args.out, to + head * args.width + half, high[j]);
        }
    }
}

/* `count` is that of the angles, once for each group of heads. */
template <class Packet>
static __global__ void rope_kernel(olk_rope_args args, int64_t groups, int64_t count) {
    int64_t half = args.width / 2;
    for (int64_t i = Packet::grid_first(); i < count; i += Packet::grid_step())
        rotate_heads<Packet>(args, i / half / groups, i / half % groups, groups, i % half);
}

olk_result olk_cuda_rope(olk_device *device, const olk_rope_args *args, void *) {
    int64_t half = args->width / 2, groups = divide_up(args->heads, HEADS_A_THREAD);
    int64_t count = args->rows * args->tokens * groups * half;
    size_list sizes = {half, args->out_gap, args->input_gap};
    return with_packet(args->dtype, {args->out, args->input}, sizes, [&](auto chosen) {
        return run<rope_kernel<decltype(chosen)>>(device, thread_each(count / chosen.size), *args, groups,
                                                  count);
    });
}
