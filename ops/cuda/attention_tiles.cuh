/* The pieces of tiled attention: tiles of tokens in shared memory, and the two products on them. */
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
    int width;

    __device__ token_span(const olk_attention_args &args, olk_heads heads, int64_t row, int64_t head,
                          int64_t first, int64_t end)
        : dtype(args.dtype), stride(heads.token_stride), count(end - first), width((int)args.width) {
        int64_t offset = row * heads.row_stride + first * stride + head * width;
        data = static_cast<const char *>(heads.data) + offset * element_bytes();
    }

    __device__ int element_bytes() const {
        return dtype == OLK_BF16 ? 2 : 4;
    }

    __device__ bool has_runs_of(int elements) const {
        return reinterpret_cast<uintptr_t>(data) % (elements * element_bytes()) == 0 &&
               stride % elements == 0 && width % elements == 0;
    }
};

/* A tile of any tiling. */
struct tile_view {
    void *values;
    int tokens, pitch;
};

template <class Packet, bool inward>
static __device__ void move_packets(tile_view tile, const token_span &span) {
    int packets = (span.width + 3) / 4 * 4 / Packet::size;
    for (int i = (int)threadIdx.x; i < tile.tokens * packets; i += (int)blockDim.x) {
        int token = i / packets, column = i % packets * Packet::size;
        bool exists = token < span.count && column < span.width;
        int64_t in_span = token * span.stride + column, in_tile = token * tile.pitch + column;
        if constexpr (inward)
            Packet::f32::store(tile.values, in_tile,
                               exists ? Packet::load(span.data, in_span) : typename Packet::values{});
        else if (exists)
            Packet::store(const_cast<char *>(span.data), in_span, Packet::f32::load(tile.values, in_tile));
    }
}

/* Between global and shared memory. Out of line, one copy serves every kernel, and no kernel has a dtype. */
template <bool inward>
static __device__ __attribute__((noinline)) void move_tile(tile_view tile, token_span span) {
    if (span.dtype == OLK_BF16)
        span.has_runs_of(8) ? move_packets<packet<uint16_t, 8>, inward>(tile, span)
                            : move_packets<packet<uint16_t, 1>, inward>(tile, span);
    else
        span.has_runs_of(4) ? move_packets<packet<float, 4>, inward>(tile, span)
                            : move_packets<packet<float, 1>, inward>(tile, span);
}

/* A block is SIDE by SIDE threads, and a tile is SIDE * SHARE tokens of up to MAX_WIDTH f32 values. Thread
 * (y, x) owns a tile's tokens y + i * SIDE, for i below SHARE. For each it holds, in registers, its scores
 * against the other tile's tokens x + j * SIDE, and every SIDE-th quad of its result from the x-th. The
 * threads that own a token are neighbours in one warp. */
template <int side, int share, int max_width>
struct tiling {
    static constexpr int SIDE = side, SHARE = share, MAX_WIDTH = max_width;
    static constexpr int THREADS = SIDE * SIDE, TOKENS = SIDE * SHARE, QUADS = MAX_WIDTH / 4 / SIDE;

    /* The extra quad puts the same column of neighbouring tokens in different banks. */
    using token_tile = quad[TOKENS][MAX_WIDTH / 4 + 1];
    static constexpr int TILE_ROW_FLOATS = sizeof(token_tile) / TOKENS / sizeof(float);
    using weight_tile = quad[TOKENS][TOKENS / 4 + 1];

    using per_token = float[SHARE];
    using per_pair = float[SHARE][SHARE];
    using results = quad[SHARE][QUADS];

    static __device__ int own_token(int i) {
        return (int)threadIdx.x / SIDE + i * SIDE;
    }
    static __device__ int other_token(int j) {
        return (int)threadIdx.x % SIDE + j * SIDE;
    }
    static __device__ int own_quad(int c) {
        return (int)threadIdx.x % SIDE + c * SIDE;
    }

    /* Fills up the last quad, and tokens past the sequence's end, with zeros. Later quads are not touched. */
    static __device__ void load(token_tile &tile, const token_span &span) {
        move_tile<true>({tile, TOKENS, TILE_ROW_FLOATS}, span);
    }

    /* Writes the block's results by way of `staging`, whose old contents other threads may still be reading.
     */
    static __device__ void store(const token_span &span, const results &sums, token_tile &staging) {
        __syncthreads();
        UNROLL
        for (int i = 0; i < SHARE; i++) {
            UNROLL
            for (int c = 0; c < QUADS; c++)
                staging[own_token(i)][own_quad(c)] = sums[i][c];
        }
        __syncthreads();
        move_tile<false>({staging, TOKENS, TILE_ROW_FLOATS}, span);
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
                                    int width) {
        NO_UNROLL
        for (int q = 0; q * 4 < width; q++) {
            quad others[SHARE];
            UNROLL
            for (int j = 0; j < SHARE; j++)
                others[j] = other[other_token(j)][q];
            UNROLL
            for (int i = 0; i < SHARE; i++) {
                quad mine = own[own_token(i)][q];
                UNROLL
                for (int j = 0; j < SHARE; j++)
                    add_dot(dots[i][j], mine, others[j]);
            }
        }
    }

    /* Shows each thread's weights to the others that own the same tokens. */
    static __device__ void share_weights(weight_tile &exchange, const per_pair &weights) {
        __syncwarp();
        UNROLL
        for (int i = 0; i < SHARE; i++) {
            UNROLL
            for (int j = 0; j < SHARE; j++)
                exchange[own_token(i)][other_token(j) / 4][other_token(j) % 4] = weights[i][j];
        }
        __syncwarp();
    }

    /* sums[i] += the sum, over the other tile's tokens t, of weight(own_token(i), t) * other[t]. */
    static __device__ void add_weighted(results &sums, const per_pair &weights, weight_tile &exchange,
                                        const token_tile &other, const token_span &span) {
        share_weights(exchange, weights);
        int tokens = (int)olk_clamp(span.count, 0, TOKENS);
        NO_UNROLL
        for (int q = 0; q * 4 < tokens; q++) {
            quad factors[SHARE];
            UNROLL
            for (int i = 0; i < SHARE; i++)
                factors[i] = exchange[own_token(i)][q];
            UNROLL
            for (int c = 0; c < QUADS; c++) {
                if (own_quad(c) * 4 >= span.width)
                    continue;
                UNROLL
                for (int t = 0; t < 4; t++) {
                    quad x = other[q * 4 + t][own_quad(c)];
                    UNROLL
                    for (int i = 0; i < SHARE; i++)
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

    /* The dot product of the same own token in two tiles. */
    static __device__ float token_dot(const token_tile &a, const token_tile &b, int i, int width) {
        float sum = 0;
        NO_UNROLL
        for (int c = 0; own_quad(c) * 4 < width; c++)
            add_dot(sum, a[own_token(i)][own_quad(c)], b[own_token(i)][own_quad(c)]);
        return across_lanes<sum_of, SIDE>(sum);
    }
};

/* Calls `body` with the tiling for a width. Wider heads get fewer tokens, so that the backward pass stays
 * within the 99 KiB of shared memory that a block has on the smallest chips since Ampere. */
template <class Body>
static olk_result with_tiling(int64_t width, Body body) {
    return width <= 32    ? body(tiling<8, 4, 32>{})
           : width <= 64  ? body(tiling<16, 4, 64>{})
           : width <= 128 ? body(tiling<16, 2, 128>{})
                          : body(tiling<16, 1, OLK_MAX_HEAD_WIDTH>{});
}

#endif
