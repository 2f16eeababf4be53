/* The building blocks of the mma kernels: swizzled bf16 tiles in shared memory, a warp's accumulator
 * fragments in registers, and the two matmuls between them, Q K' and P V. */
#ifndef OLK_OPS_CUDA_ATTENTION_MMA_TILES_CUH
#define OLK_OPS_CUDA_ATTENTION_MMA_TILES_CUH

#include "ops/cuda/attention_mma.cuh"

/* Where a warp keeps its own tokens during the main loop. */
constexpr bool IN_REGISTERS = true, IN_SHARED = false;

/* A block has `warps` warps, and each owns `slabs` slabs of 16 tokens. The other tokens reach shared memory
 * `tile` at a time, and a warp takes them `step` at a time. Registers are budgeted for `blocks` blocks on a
 * multiprocessor. */
template <int head_dim, int warps, int slabs, int tile, int step, bool own_in_registers, int blocks>
struct mma_tiling {
    static constexpr int HEAD_DIM = head_dim, SLABS = slabs, TILE = tile, STEP = step, BLOCKS = blocks;
    static constexpr int THREADS = warps * WARP, WARP_TOKENS = SLABS * 16, BLOCK_TOKENS = warps * WARP_TOKENS;
    static constexpr bool OWN_IN_REGISTERS = own_in_registers;
};

/* One head's tokens in global memory, from some token to the end of the sequence. */
struct bf16_span {
    uint16_t *data;
    unsigned stride;
    int count, head_dim;

    __device__ uint16_t *at(int token, int vector) const {
        return data + (token * stride + vector * BF16_VECTOR);
    }
    __device__ bool has(int token, int vector) const {
        return token < count && vector * BF16_VECTOR < head_dim;
    }
};

/* A tile is stored in panels of 128 bytes a token, which span all banks once. A token's 16-byte vectors are
 * XOR-swizzled by its index, so that ldmatrix can read eight tokens' vectors with no bank conflict. */
template <int TOKENS, int HEAD_DIM>
struct swizzled_tile {
    using bf16_vector = vector_of<uint32_t, 4>;
    static constexpr int VECTORS = HEAD_DIM / BF16_VECTOR;

    bf16_vector panels[VECTORS / 8][TOKENS][8];

    /* Returns a vector of token first + token, where `first` is a multiple of 8. Passing it separately makes
     * it a constant offset in the address. */
    __device__ bf16_vector *at(int first, int token, int vector) {
        return &panels[(unsigned)vector / 8][first][0] + (token * 8 + ((vector ^ token) & 7));
    }

    /* The whole block starts an asynchronous copy into the tile, with zeros where the span has no data. */
    template <int THREADS>
    __device__ void start_load(const bf16_span &span) {
        constexpr int AT_ONCE = THREADS / VECTORS;
        static_assert(AT_ONCE % 8 == 0 && TOKENS % AT_ONCE == 0);
        int token = (int)(threadIdx.x / VECTORS), vector = (int)(threadIdx.x % VECTORS);
        int count = span.has(0, vector) ? span.count - token : 0;
        const uint16_t *from = span.at(token, vector);
        UNROLL
        for (int first = 0; first < TOKENS; first += AT_ONCE)
            start_copy<VECTOR_BYTES>(at(first, token, vector), from + (size_t)first * span.stride,
                                     first < count);
    }

    /* A warp reads a square with ldmatrix: 16 tokens from `first`, by the 16 columns of a `band`. Its
     * quarters come in the order that multiply_add takes. The first form reads operand a. The others read two
     * operands b, with a token in each column or in each row. */
    __device__ void read_as_a(uint32_t (&square)[4], int first, int band) {
        load_matrices</*transposed=*/false>(square,
                                            in_band(first, lane_index() % 16, band, lane_index() / 16));
    }
    __device__ void read_as_columns(uint32_t (&square)[4], int first, int band) {
        int lane = lane_index();
        load_matrices</*transposed=*/false>(square,
                                            in_band(first, lane % 8 + lane / 16 * 8, band, lane / 8 % 2));
    }
    __device__ void read_as_rows(uint32_t (&square)[4], int first, int band) {
        load_matrices</*transposed=*/true>(square,
                                           in_band(first, lane_index() % 16, band, lane_index() / 16));
    }

  private:
    /* Equals at(first, token, 2 * band + half), but is written so that a lane keeps one offset for all
     * bands. */
    __device__ const void *in_band(int first, int token, int band, int half) {
        int offset = (token * 8 + (half ^ token % 8)) * VECTOR_BYTES;
        return reinterpret_cast<char *>(panels[band / 4][first]) + (offset ^ band % 4 * 2 * VECTOR_BYTES);
    }
};

/* The f32 accumulator fragments of a warp, with one row for each of its tokens. Four neighbouring lanes share
 * a row, and each lane holds parts of ROWS rows. */
template <int SLABS, int COLUMNS>
struct warp_sums {
    static constexpr int ROWS = 2 * SLABS, PER_ROW = COLUMNS / 4;

    float fragments[SLABS][COLUMNS / 8][4] = {};

    /* at(i, j) is the lane's j-th element of its i-th row. row(i) and column(j) are its coordinates in the
     * warp's matrix. */
    __device__ float &at(int i, int j) {
        return fragments[i / 2][j / 2][i % 2 * 2 + j % 2];
    }
    static __device__ int row(int i) {
        return i * 8 + lane_index() / 4;
    }
    static __device__ int column(int j) {
        return j / 2 * 8 + j % 2 + lane_index() % 4 * 2;
    }

    /* Calls visit(element, i, j) for each of the lane's elements. */
    template <class Visit>
    __device__ void each(Visit visit) {
        UNROLL
        for (int j = 0; j < PER_ROW; j++) {
            UNROLL
            for (int i = 0; i < ROWS; i++)
                visit(at(i, j), i, j);
        }
    }

    /* Adds a[slab] times a square of b to the 16 columns of a band. */
    __device__ void add_to_band(int band, const uint32_t (&a)[SLABS][4], const uint32_t (&b)[4]) {
        UNROLL
        for (int slab = 0; slab < SLABS; slab++) {
            multiply_add(fragments[slab][2 * band], a[slab], b[0], b[1]);
            multiply_add(fragments[slab][2 * band + 1], a[slab], b[2], b[3]);
        }
    }

    /* Computes P V: adds to row r the sum, over t, of probs[r, t] rounded to bf16 times the tile's token
     * first + t. */
    template <int STEP, class Tile>
    __device__ void add_weighted(warp_sums<SLABS, STEP> &probs, Tile &tile, int first) {
        UNROLL
        for (int part = 0; part < STEP / 16; part++) {
            uint32_t a[SLABS][4], b[4];
            UNROLL
            for (int i = 0; i < ROWS; i++) {
                a[i / 2][i % 2] = probs.pair(i, 4 * part);
                a[i / 2][i % 2 + 2] = probs.pair(i, 4 * part + 2);
            }
            UNROLL
            for (int band = 0; band < COLUMNS / 16; band++) {
                tile.read_as_rows(b, first + 16 * part, band);
                add_to_band(band, a, b);
            }
        }
    }

    __device__ uint32_t pair(int i, int j) {
        return bf16_pair(at(i, j), at(i, j + 1));
    }

    /* Writes the rows to the span's tokens from `first`. They pass through the same tokens of `staging`,
     * which only this warp may be using, so that the stores to global memory are vectorised. */
    template <class Tile>
    __device__ void store(bf16_span span, Tile &staging, int first) {
        __syncwarp();
        UNROLL
        for (int j = 0; j < PER_ROW; j += 2) {
            UNROLL
            for (int i = 0; i < ROWS; i++)
                (*staging.at(first, row(i), j / 2))[lane_index() % 4] = pair(i, j);
        }
        __syncwarp();
        constexpr int AT_ONCE = WARP / Tile::VECTORS;
        int token = lane_index() / Tile::VECTORS, vector = lane_index() % Tile::VECTORS;
        uint16_t *to = span.at(first + token, vector);
        UNROLL
        for (int done = 0; done < SLABS * 16; done += AT_ONCE) {
            auto values = *staging.at(first, token + done, vector);
            if (span.has(first + token + done, vector))
                *reinterpret_cast<decltype(values) *>(to + (size_t)done * span.stride) = values;
        }
    }
};

template <class Tiling>
using own_tile = swizzled_tile<Tiling::BLOCK_TOKENS, Tiling::HEAD_DIM>;
template <class Tiling>
using other_tile = swizzled_tile<Tiling::TILE, Tiling::HEAD_DIM>;
/* For each of a warp's tokens, pair_sums has one value for each token of a step, and head_sums has one for
 * each column of a head. */
template <class Tiling>
using pair_sums = warp_sums<Tiling::SLABS, Tiling::STEP>;
template <class Tiling>
using head_sums = warp_sums<Tiling::SLABS, Tiling::HEAD_DIM>;

/* A warp's own tokens as mma fragments. They are read from shared memory once if there are registers for
 * them, and otherwise at every step. */
template <class Tiling>
class own_tokens {
  public:
    __device__ own_tokens(own_tile<Tiling> &loaded, int first_token) : tile(loaded), first(first_token) {
        if constexpr (Tiling::OWN_IN_REGISTERS) {
            UNROLL
            for (int band = 0; band < BANDS; band++)
                read(band);
        }
    }

    /* dots[r, t] += own token r . token step + t of `others` */
    __device__ void add_dots(pair_sums<Tiling> &dots, other_tile<Tiling> &others, int step) {
        UNROLL
        for (int band = 0; band < BANDS; band++) {
            if constexpr (!Tiling::OWN_IN_REGISTERS)
                read(band);
            UNROLL
            for (int part = 0; part < Tiling::STEP / 16; part++) {
                uint32_t b[4];
                others.read_as_columns(b, step + 16 * part, band);
                dots.add_to_band(part, squares[band], b);
            }
        }
    }

  private:
    static constexpr int BANDS = Tiling::HEAD_DIM / 16;

    __device__ void read(int band) {
        UNROLL
        for (int slab = 0; slab < Tiling::SLABS; slab++)
            tile.read_as_a(squares[band][slab], first + 16 * slab, band);
    }

    own_tile<Tiling> &tile;
    int first;
    uint32_t squares[BANDS][Tiling::SLABS][4];
};

#endif
