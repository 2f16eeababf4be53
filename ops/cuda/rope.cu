/* The CUDA kernel for rotary position embedding. A thread computes one vector of a token's angles, and
 * applies it to a few heads: enough heads to pay for the exact sines, and few enough that the grid fills a
 * GPU. The fast __sincosf cannot be used, because its error grows with the angle. */
#include "ops/cuda/vector_access.cuh"

constexpr int HEADS_PER_THREAD = 4;

template <class Vec>
struct rotation {
    typename Vec::values sine, cosine;

    __device__ rotation(const olk_rope_args &args, int64_t token, int64_t column) {
        float position = (float)(args.positions ? args.positions[token] : token % args.tokens);
        UNROLL
        for (int k = 0; k < Vec::size; k++) {
            float angle = position * args.frequencies[column + k];
            sincosf(args.inverse ? -angle : angle, &sine[k], &cosine[k]);
        }
    }

    __device__ void apply(typename Vec::values &low, typename Vec::values &high) const {
        UNROLL
        for (int k = 0; k < Vec::size; k++) {
            float x = low[k], y = high[k];
            low[k] = x * cosine[k] - y * sine[k];
            high[k] = y * cosine[k] + x * sine[k];
        }
    }
};

/* Rotates heads `first`, `first + groups` and so on, so that neighbouring threads take neighbouring heads.
 * All heads are read before any is written. Otherwise the compiler would have to make each load wait for the
 * previous store, which may alias it. */
template <class Vec>
static __device__ void rotate_heads(const olk_rope_args &args, int64_t token, int64_t first, int64_t groups,
                                    int64_t column) {
    int64_t half = args.head_dim / 2, token_elements = args.heads * args.head_dim;
    int64_t from = token * (token_elements + args.input_gap) + column,
            to = token * (token_elements + args.out_gap) + column;
    rotation<Vec> angles(args, token, column);
    typename Vec::values low[HEADS_PER_THREAD], high[HEADS_PER_THREAD];
    UNROLL
    for (int j = 0; j < HEADS_PER_THREAD; j++) {
        /* Past the last head it reads the first again, which needs no branch. */
        int64_t head = first + j * groups < args.heads ? first + j * groups : first;
        low[j] = Vec::load(args.input, from + head * args.head_dim);
        high[j] = Vec::load(args.input, from + head * args.head_dim + half);
    }
    UNROLL
    for (int j = 0; j < HEADS_PER_THREAD; j++) {
        int64_t head = first + j * groups;
        angles.apply(low[j], high[j]);
        if (head < args.heads) {
            Vec::store(args.out, to + head * args.head_dim, low[j]);
            Vec::store(args.out, to + head * args.head_dim + half, high[j]);
        }
    }
}

/* `count` is the number of angles, counted once for each group of heads. */
template <class Vec>
static __global__ void rope_kernel(olk_rope_args args, int64_t groups, int64_t count) {
    int64_t half = args.head_dim / 2;
    for (int64_t i = Vec::grid_first(); i < count; i += Vec::grid_step())
        rotate_heads<Vec>(args, i / half / groups, i / half % groups, groups, i % half);
}

olk_result olk_cuda_rope(olk_device *device, const olk_rope_args *args, void *) {
    int64_t half = args->head_dim / 2, groups = olk_divide_up(args->heads, HEADS_PER_THREAD);
    int64_t count = args->batch_size * args->tokens * groups * half;
    size_list sizes = {half, args->out_gap, args->input_gap};
    return with_widest_vector(args->dtype, {args->out, args->input}, sizes, [&](auto chosen) {
        return run<rope_kernel<decltype(chosen)>>(device, thread_each(count / chosen.size), *args, groups,
                                                  count);
    });
}
