/* The GEMM micro-kernels, and the copies that pack their operands. */
#include "ops/cpu/tile.h"

#include "ops/cpu/floats.h"

/* If it were given a count, clang would unroll before inlining has made the bounds constant. */
#ifdef __clang__
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define UNROLLED _Pragma("GCC unroll 8")
#endif

/* Computes one tile of c as a sum of outer products: each step broadcasts one element from each row of a, and
 * multiplies it by a row of b. This is inlined with constant `rows` and `vectors`, so that the accumulators
 * stay in registers. */
INLINE void micro_kernel(const block_gemm *gemm, float *c, const float *a, const float *b, int64_t rows,
                         int64_t vectors) {
    int64_t a_stride = gemm->a_stride, a_step = gemm->a_step, b_stride = gemm->b_stride;
    vector sums[TILE_ROWS][TILE_VECTORS];
    UNROLLED for (int64_t i = 0; i < rows; i++) {
        UNROLLED for (int64_t j = 0; j < vectors; j++) {
            sums[i][j] = (vector){0};
            __builtin_prefetch(c + i * gemm->c_stride + j * OLK_LANES, 1);
        }
    }
    int64_t left = gemm->k;
    do {
        UNROLLED for (int64_t i = 0; i < rows; i++) {
            UNROLLED for (int64_t j = 0; j < vectors; j++) {
                sums[i][j] += a[i * a_stride] * *(const vector *)(b + j * OLK_LANES);
            }
        }
        a += a_step;
        b += b_stride;
    } while (--left);
    int64_t c_stride = gemm->c_stride;
    bool accumulate = gemm->accumulate;
    UNROLLED for (int64_t i = 0; i < rows; i++) {
        UNROLLED for (int64_t j = 0; j < vectors; j++) {
            vector *out = (vector *)(c + i * c_stride + j * OLK_LANES);
            if (accumulate)
                sums[i][j] += *out;
            *out = sums[i][j];
        }
    }
}

/* Each shape of tile is a function of its own. If they were inlined in the loops below, they would run short
 * of registers. */
typedef void tile_function(const block_gemm *gemm, float *c, const float *a, const float *b);
#define DEFINE_TILE(name, rows, vectors)                                                                     \
    static __attribute__((noinline)) void name(const block_gemm *gemm, float *c, const float *a,             \
                                               const float *b) {                                             \
        micro_kernel(gemm, c, a, b, rows, vectors);                                                          \
    }

/* A strip's tiles are TILE_VECTORS wide, then half that, and so on down to one vector. */
#define DEFINE_STRIP(name, rows)                                                                             \
    DEFINE_TILE(name##_full, rows, TILE_VECTORS)                                                             \
    DEFINE_TILE(name##_half, rows, TILE_VECTORS / 2)                                                         \
    DEFINE_TILE(name##_single, rows, 1)                                                                      \
    static tile_function *const name[] = {name##_full, name##_half, name##_single};

DEFINE_STRIP(full_strip, TILE_ROWS)
DEFINE_STRIP(four_rows, 4)
DEFINE_STRIP(one_row, 1)

INLINE void multiply_strip(const block_gemm *gemm, int64_t top, tile_function *const *tiles) {
    float *c = gemm->c + top * gemm->c_stride;
    const float *a = gemm->a + top * gemm->a_stride;
    int64_t panel_stride = gemm->b_panel_stride ? gemm->b_panel_stride : TILE_COLUMNS;
    int64_t column = 0, b_at = 0;
    for (; column + TILE_COLUMNS <= gemm->n; column += TILE_COLUMNS, b_at += panel_stride)
        tiles[0](gemm, c + column, a, gemm->b + b_at);
    for (int64_t halvings = 1; TILE_VECTORS >> halvings; halvings++) {
        int64_t columns = TILE_COLUMNS >> halvings;
        if (column + columns <= gemm->n) {
            tiles[halvings](gemm, c + column, a, gemm->b + b_at);
            column += columns;
            b_at += columns;
        }
    }
}

void multiply_blocks(const block_gemm *gemm) {
    int64_t top = 0, m = gemm->m;
    /* Because a strip of two rows has too few accumulators to hide an addition's latency, the last eight rows
     * go as two strips of four. */
    for (; m - top >= TILE_ROWS && m - top != 8; top += TILE_ROWS)
        multiply_strip(gemm, top, full_strip);
    for (; m - top >= 4; top += 4)
        multiply_strip(gemm, top, four_rows);
    for (; top < m; top++)
        multiply_strip(gemm, top, one_row);
}

void pack(float *to, int64_t stride, int64_t padded_columns, block from) {
    for (int64_t row = 0; row < from.rows; row++, to += stride) {
        prefetch_ahead(from, row);
        load_floats(to, from.dtype, from.array, from.first + row * from.stride, from.columns);
        if (padded_columns > from.columns)
            memset(to + from.columns, 0, (padded_columns - from.columns) * sizeof(float));
    }
}

typedef float quad __attribute__((vector_size(4 * sizeof(float)), aligned(sizeof(float)), may_alias));

/* Picks four of the eight elements of two quads. */
#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (int32_t __attribute__((vector_size(16)))){__VA_ARGS__})
#endif

static void transpose_four_rows(float *to, int64_t stride, const float *const rows[4], int64_t columns) {
    const float *row0 = rows[0], *row1 = rows[1], *row2 = rows[2], *row3 = rows[3];
    int64_t column = 0;
    for (; column + 4 <= columns; column += 4) {
        quad a = *(const quad *)(row0 + column), b = *(const quad *)(row1 + column);
        quad c = *(const quad *)(row2 + column), d = *(const quad *)(row3 + column);
        quad low_ab = SHUFFLE(a, b, 0, 4, 1, 5), high_ab = SHUFFLE(a, b, 2, 6, 3, 7);
        quad low_cd = SHUFFLE(c, d, 0, 4, 1, 5), high_cd = SHUFFLE(c, d, 2, 6, 3, 7);
        *(quad *)(to + column * stride) = SHUFFLE(low_ab, low_cd, 0, 1, 4, 5);
        *(quad *)(to + (column + 1) * stride) = SHUFFLE(low_ab, low_cd, 2, 3, 6, 7);
        *(quad *)(to + (column + 2) * stride) = SHUFFLE(high_ab, high_cd, 0, 1, 4, 5);
        *(quad *)(to + (column + 3) * stride) = SHUFFLE(high_ab, high_cd, 2, 3, 6, 7);
    }
    for (; column < columns; column++)
        *(quad *)(to + column * stride) = (quad){row0[column], row1[column], row2[column], row3[column]};
}

void pack_transposed(float *to, int64_t stride, int64_t padded_rows, block from) {
    float buffers[4][SPAN];
    for (int64_t left = 0; left < from.columns; left += SPAN) {
        int64_t span = olk_min_i64(SPAN, from.columns - left);
        for (int64_t top = 0; top < from.rows; top += 4) {
            const float *rows[4];
            int64_t count = olk_min_i64(4, from.rows - top);
            for (int i = 0; i < count; i++)
                rows[i] = input_floats(buffers[i], from.dtype, from.array,
                                       from.first + (top + i) * from.stride + left, span);
            for (int i = 0; i < count && left == 0; i++)
                prefetch_ahead(from, top + i);
            if (count == 4)
                transpose_four_rows(to + left * stride + top, stride, rows, span);
            else
                for (int i = 0; i < count; i++)
                    for (int64_t column = 0; column < span; column++)
                        to[(left + column) * stride + top + i] = rows[i][column];
        }
    }
    if (padded_rows > from.rows)
        for (int64_t column = 0; column < from.columns; column++)
            memset(to + column * stride + from.rows, 0, (padded_rows - from.rows) * sizeof(float));
}
