#include "ops/cpu/tile.h"

#include "ops/cpu/floats.h"

#define UNROLLED _Pragma("GCC unroll 8")

/* Inlined with constant `rows` and `vectors`, so that the sums stay in registers. */
INLINE void multiply_tile(const block_product *product, float *c, const float *a, const float *b, int rows,
                          int vectors) {
    int64_t a_stride = product->a_stride, a_step = product->a_step;
    int64_t b_stride = product->b_stride, c_stride = product->c_stride;
    vector sums[TILE_ROWS][TILE_VECTORS];
    UNROLLED for (int i = 0; i < rows; i++) {
        UNROLLED for (int j = 0; j < vectors; j++) {
            sums[i][j] = (vector){0};
            __builtin_prefetch(c + i * c_stride + j * OLK_LANES, 1);
        }
    }
#pragma GCC unroll 4
    for (int64_t left = product->k; left > 0; left--, a += a_step, b += b_stride) {
        UNROLLED for (int i = 0; i < rows; i++) {
            UNROLLED for (int j = 0; j < vectors; j++) {
                sums[i][j] += a[i * a_stride] * *(const vector *)(b + j * OLK_LANES);
            }
        }
    }
    bool accumulate = product->accumulate;
    UNROLLED for (int i = 0; i < rows; i++) {
        UNROLLED for (int j = 0; j < vectors; j++) {
            vector *out = (vector *)(c + i * c_stride + j * OLK_LANES);
            if (accumulate)
                sums[i][j] += *out;
            *out = sums[i][j];
        }
    }
}

/* `rows` rows of the product, from `top`. */
INLINE void multiply_strip(const block_product *product, int64_t top, int rows) {
    float *c = product->c + top * product->c_stride;
    const float *a = product->a + top * product->a_stride;
    int64_t panel_stride = product->b_panel_stride ? product->b_panel_stride : TILE_COLUMNS;
    int64_t column = 0, b_at = 0;
    for (; column + TILE_COLUMNS <= product->n; column += TILE_COLUMNS, b_at += panel_stride)
        multiply_tile(product, c + column, a, product->b + b_at, rows, TILE_VECTORS);
    UNROLLED for (int vectors = TILE_VECTORS / 2; vectors > 0; vectors /= 2) {
        if (column + vectors * OLK_LANES <= product->n) {
            multiply_tile(product, c + column, a, product->b + b_at, rows, vectors);
            column += vectors * OLK_LANES;
            b_at += vectors * OLK_LANES;
        }
    }
}

void multiply_blocks(const block_product *product) {
    int64_t top = 0, m = product->m;
    /* Two rows have too few sums to hide an addition's latency, so the last eight go as two fours. */
    for (; m - top >= TILE_ROWS && m - top != 8; top += TILE_ROWS)
        multiply_strip(product, top, TILE_ROWS);
    for (; m - top >= 4; top += 4)
        multiply_strip(product, top, 4);
    for (; top < m; top++)
        multiply_strip(product, top, 1);
}

void pack(float *to, int64_t stride, int64_t padded_columns, block from) {
    for (int64_t row = 0; row < from.rows; row++, to += stride) {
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
        int64_t span = olk_least(SPAN, from.columns - left);
        for (int64_t top = 0; top < from.rows; top += 4) {
            const float *rows[4];
            int64_t count = olk_least(4, from.rows - top);
            for (int i = 0; i < count; i++)
                rows[i] = input_floats(buffers[i], from.dtype, from.array,
                                       from.first + (top + i) * from.stride + left, span);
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
