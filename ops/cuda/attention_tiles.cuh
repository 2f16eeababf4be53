/* The building blocks of the plain attention kernels: tiles of tokens in shared memory, and the two matmuls
 * on them, Q K' and P V. */
#ifndef OLK_OPS_CUDA_ATTENTION_TILES_CUH
#define OLK_OPS_CUDA_ATTENTION_TILES_CUH

#include "ops/cuda/reduce.cuh"
#include "ops/cuda/vector_access.cuh"

using quad = vector_of<float, 4>;

/* One head's tokens, from some token to the end of the sequence. */
struct token_span {
    olk_dtype dtype;
    const char *data;
    int64_t stride, count;
    int head_dim;

    __device__ token_span(const olk_attention_args &args, olk_heads heads, int64_t sequence, int64_t head,
                          int64_t first, int64_t end)
        : dtype(args.dtype), stride(heads.token_stride), count(end - first), head_dim((int)args.head_dim) {
        int64_t offset = sequence * heads.batch_stride + first * stride + head * head_dim;
        data = static_cast<const char *>(heads.data) + offset * element_bytes();
    }

    __device__ int element_bytes() const {
        return dtype == OLK_BF16 ? 2 : 4;
    }

    __device__ bool has_runs_of(int elements) const {
        return reinterpret_cast<uintptr_t>(data) % (elements * element_bytes()) == 0 &&
               stride % elements == 0 && head_dim % elements == 0;
    }
};

/* A tile in shared memory, without its tiling's type. */
struct tile_view {
    void *values;
    int tokens, pitch;
};

template <class Vec, bool to_shared>
static __device__ void move_vectors(tile_view tile, const token_span &span) {
    int vectors = (span.head_dim + 3) / 4 * 4 / Vec::size;
    for (int i = (int)threadIdx.x; i < tile.tokens * vectors; i += (int)blockDim.x) {
        int token = i / vectors, column = i % vectors * Vec::size;
        bool exists = token < span.count && column < span.head_dim;
        int64_t in_span = token * span.stride + column, in_tile = token * tile.pitch + column;
        if constexpr (to_shared)
            Vec::f32::store(tile.values, in_tile,
                            exists ? Vec::load(span.data, in_span) : typename Vec::values{});
        else if (exists)
            Vec::store(const_cast<char *>(span.data), in_span, Vec::f32::load(tile.values, in_tile));
    }
}

/* Copies a tile between global and shared memory. It is not inlined, so that one copy of the code serves
 * every kernel, and no kernel is a template over the dtype. */
template <bool to_shared>
static __device__ __attribute__((noinline)) void move_tile(tile_view tile, token_span span) {
    if (span.dtype == OLK_BF16) {
        if (span.has_runs_of(8))
            move_vectors<vector_access<uint16_t, 8>, to_shared>(tile, span);
        else
            move_vectors<vector_access<uint16_t, 1>, to_shared>(tile, span);
    } else {
        if (span.has_runs_of(4))
            move_vectors<vector_access<float, 4>, to_shared>(tile, span);
        else
            move_vectors<vector_access<float, 1>, to_shared>(tile, span);
    }
}

/* A block is SIDE by SIDE threads, and a tile is SIDE * PER_THREAD tokens of up to MAX_HEAD_DIM floats.
 * Thread (y, x) owns the tokens y + i * SIDE, for i below PER_THREAD. For each of them it keeps two things in
 * registers: the scores against the other tile's tokens x + j * SIDE, and every SIDE-th quad of the result,
 * starting from quad x. The threads that own a token are neighbours in one warp. */
template <int side, int per_thread, int max_head_dim>
struct tiling {
    static constexpr int SIDE = side, PER_THREAD = per_thread, MAX_HEAD_DIM = max_head_dim;
    static constexpr int THREADS = SIDE * SIDE, TOKENS = SIDE * PER_THREAD, QUADS = MAX_HEAD_DIM / 4 / SIDE;

    /* The extra quad of padding avoids bank conflicts between the same column of neighbouring tokens. */
    using token_tile = quad[TOKENS][MAX_HEAD_DIM / 4 + 1];
    static constexpr int TILE_ROW_FLOATS = sizeof(token_tile) / TOKENS / sizeof(float);
    using prob_tile = quad[TOKENS][TOKENS / 4 + 1];

    using per_token = float[PER_THREAD];
    using per_pair = float[PER_THREAD][PER_THREAD];
    using results = quad[PER_THREAD][QUADS];

    static __device__ int own_token(int i) {
        return (int)threadIdx.x / SIDE + i * SIDE;
    }
    static __device__ int other_token(int j) {
        return (int)threadIdx.x % SIDE + j * SIDE;
    }
    static __device__ int own_quad(int c) {
        return (int)threadIdx.x % SIDE + c * SIDE;
    }

    /* Loads a tile, and fills the rest of the last quad, and the tokens past the end of the sequence, with
     * zeros. Later quads are not touched. */
    static __device__ void load(token_tile &tile, const token_span &span) {
        move_tile</*to_shared=*/true>({tile, TOKENS, TILE_ROW_FLOATS}, span);
    }

    /* Writes the block's results by way of `staging`, whose old contents other threads may still be reading.
     */
    static __device__ void store(const token_span &span, const results &sums, token_tile &staging) {
        __syncthreads();
        UNROLL
        for (int i = 0; i < PER_THREAD; i++) {
            UNROLL
            for (int c = 0; c < QUADS; c++)
                staging[own_token(i)][own_quad(c)] = sums[i][c];
        }
        __syncthreads();
        move_tile</*to_shared=*/false>({staging, TOKENS, TILE_ROW_FLOATS}, span);
        __syncthreads();
    }

    static __device__ void add_dot(float &sum, const quad &a, const quad &b) {
        UNROLL
        for (int k = 0; k < 4; k++)
            sum += a[k] * b[k];
    }

    static __device__ void add_multiple(quad &sum, float factor, const quad &x) {
        UNROLL
        for (int k = 0; k < 4; k++)
            sum[k] += factor * x[k];
    }

    /* dots[i][j] += own[own_token(i)] . other[other_token(j)] */
    static __device__ void add_dots(per_pair &dots, const token_tile &own, const token_tile &other,
                                    int head_dim) {
        NO_UNROLL
        for (int q = 0; q * 4 < head_dim; q++) {
            quad others[PER_THREAD];
            UNROLL
            for (int j = 0; j < PER_THREAD; j++)
                others[j] = other[other_token(j)][q];
            UNROLL
            for (int i = 0; i < PER_THREAD; i++) {
                quad mine = own[own_token(i)][q];
                UNROLL
                for (int j = 0; j < PER_THREAD; j++)
                    add_dot(dots[i][j], mine, others[j]);
            }
        }
    }

    /* Passes each thread's probabilities, through shared memory, to the other threads that own the same
     * tokens. */
    static __device__ void share_probs(prob_tile &exchange, const per_pair &probs) {
        __syncwarp();
        UNROLL
        for (int i = 0; i < PER_THREAD; i++) {
            UNROLL
            for (int j = 0; j < PER_THREAD; j++)
                exchange[own_token(i)][other_token(j) / 4][other_token(j) % 4] = probs[i][j];
        }
        __syncwarp();
    }

    /* sums[i] += the sum, over the other tile's tokens t, of probs(own_token(i), t) * other[t]. */
    static __device__ void add_weighted(results &sums, const per_pair &probs, prob_tile &exchange,
                                        const token_tile &other, const token_span &span) {
        share_probs(exchange, probs);
        int tokens = (int)olk_clamp(span.count, 0, TOKENS);
        NO_UNROLL
        for (int q = 0; q * 4 < tokens; q++) {
            quad factors[PER_THREAD];
            UNROLL
            for (int i = 0; i < PER_THREAD; i++)
                factors[i] = exchange[own_token(i)][q];
            UNROLL
            for (int c = 0; c < QUADS; c++) {
                if (own_quad(c) * 4 >= span.head_dim)
                    continue;
                UNROLL
                for (int t = 0; t < 4; t++) {
                    quad x = other[q * 4 + t][own_quad(c)];
                    UNROLL
                    for (int i = 0; i < PER_THREAD; i++)
                        add_multiple(sums[i][c], factors[i][t], x);
                }
            }
        }
    }

    static __device__ void scale_token(results &sums, int i, float factor) {
        UNROLL
        for (int c = 0; c < QUADS; c++) {
            UNROLL
            for (int k = 0; k < 4; k++)
                sums[i][c][k] *= factor;
        }
    }

    /* Returns the dot product of this thread's token i in two tiles. */
    static __device__ float token_dot(const token_tile &a, const token_tile &b, int i, int head_dim) {
        float sum = 0;
        NO_UNROLL
        for (int c = 0; own_quad(c) * 4 < head_dim; c++)
            add_dot(sum, a[own_token(i)][own_quad(c)], b[own_token(i)][own_quad(c)]);
        return across_lanes<sum_of, SIDE>(sum);
    }
};

/* Calls `body` with the tiling for a head dim. Larger heads get fewer tokens, so that the backward pass stays
 * within the 99 KiB of shared memory that a block has on the smallest GPUs since Ampere. */
template <class Body>
static olk_result with_tiling(int64_t head_dim, Body body) {
    if (head_dim <= 32)
        return body(tiling<8, 4, 32>{});
    if (head_dim <= 64)
        return body(tiling<16, 4, 64>{});
    if (head_dim <= 128)
        return body(tiling<16, 2, 128>{});
    return body(tiling<16, 1, OLK_MAX_HEAD_DIM>{});
}

#endif
