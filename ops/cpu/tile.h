/* The building blocks of cpu matmul and attention: a GEMM on blocks that fit in the cache, computed one
 * register tile at a time, and the packing copies that bring blocks there. */
#ifndef OLK_OPS_CPU_TILE_H
#define OLK_OPS_CPU_TILE_H

#include "ops/cpu/isa.h"

/* Each instruction set has its own copy of these functions. */
#define multiply_blocks ISA(multiply_blocks)
#define pack ISA(pack)
#define pack_transposed ISA(pack_transposed)

/* The size of the register tile (MR by NR, in BLIS's terms). Its accumulators take three quarters of the
 * vector registers, of which AVX-512 and AArch64 have 32 and the others 16. */
#define TILE_ROWS 6
#if OLK_LANES == 16 || defined(__aarch64__)
#define TILE_VECTORS 4
#else
#define TILE_VECTORS 2
#endif
#define TILE_COLUMNS ((int64_t)TILE_VECTORS * OLK_LANES)

/* c[m, n] = a[m, k] b[k, n], or c += a b. OLK_LANES divides n, and k is above zero. */
typedef struct block_gemm {
    float *c;
    const float *a, *b;
    int64_t m, n, k;
    int64_t c_stride, b_stride; /* between rows */
    int64_t a_stride, a_step;   /* between rows, and along one */
    int64_t b_panel_stride;     /* between runs of TILE_COLUMNS columns, or 0 if they follow each other */
    bool accumulate;
} block_gemm;

void multiply_blocks(const block_gemm *gemm);

/* `rows` by `columns` elements of an f32 or bf16 array, from element `first`. */
typedef struct block {
    olk_dtype dtype;
    const void *array;
    int64_t first, stride, rows, columns;
} block;

/* Prefetches the row that a copy will soon reach. The rows are too short and too far apart for the hardware
 * prefetcher. */
INLINE void prefetch_ahead(block from, int64_t row) {
    enum {
        ROWS_AHEAD = 8,
        LINE_BYTES = 64
    };
    if (row + ROWS_AHEAD >= from.rows)
        return;
    int64_t size = from.dtype == OLK_F32 ? 4 : 2;
    const char *start = (const char *)from.array + (from.first + (row + ROWS_AHEAD) * from.stride) * size;
    for (int64_t at = 0; at < from.columns * size; at += LINE_BYTES)
        __builtin_prefetch(start + at, 0, 2);
}

/* to[row * stride + column] = from[row, column], with zeros from there up to `padded_columns`. */
void pack(float *to, int64_t stride, int64_t padded_columns, block from);

/* to[column * stride + row] = from[row, column], with zeros from there up to `padded_rows`. */
void pack_transposed(float *to, int64_t stride, int64_t padded_rows, block from);

#endif
