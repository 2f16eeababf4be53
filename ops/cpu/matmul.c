/* The cpu GEMM. It uses oneDNN where that is faster, and otherwise a packed, cache-blocked GEMM in the manner
 * of Goto and van de Geijn, and of BLIS.
 *
 * The operands are copied (packed) into contiguous panels. Six rows of a then stay in the L1 cache while a
 * block of b streams past them from L2, and the micro-kernel in tile.c keeps its tile of c in registers.
 * Packing also converts to f32, which makes bf16 cost no more than f32. */
#include "ops/cpu/floats.h"
#include "ops/cpu/onednn.h"
#include "ops/cpu/tile.h"
#include "ops/kernels/indexing.h"

/* The blocking, with BLIS's names in brackets. A packed block of b takes a quarter of a small L2 cache, which
 * another thread may share. */
#define BLOCK_DEPTH 256    /* of k (KC) */
#define BLOCK_COLUMNS 128  /* of b (NC) */
#define PATCH_ROWS 1536    /* of c (MC), over which the cost of packing b is spread */
#define PATCH_COLUMNS 1024 /* of a bf16 c, whose f32 accumulators wait in scratch */

/* Workers split c's longer side, in units that are a whole number of tiles in either direction. */
#define SHARE_UNIT (3 * TILE_COLUMNS)

/* This is milliseconds of work, beside which a parallel region for each matmul of a batch costs nothing. */
#define LARGE_MATMUL_COST (1 << 22)

/* A rectangle of c, and its f32 accumulators. */
typedef struct patch {
    int64_t top, left, rows, columns;
    float *sums;
    int64_t stride;
} patch;

/* A block of k, and the packed copies of both operands over it. */
typedef struct k_block {
    int64_t first, depth;
    const float *a;
    int64_t a_stride; /* for each row of a strip */
    float *b;
} k_block;

/* Splits `count` into the fewest equal parts that are within `limit`, and returns their size, rounded up to
 * `unit`. */
static int64_t even_part(int64_t count, int64_t limit, int64_t unit) {
    return olk_round_up(olk_divide_up(count, olk_divide_up(count, limit)), unit);
}

/* Returns the stored block of an operand that covers this block of k, and `count` of c's rows or columns from
 * `first`. */
static block operand_block(olk_dtype dtype, const void *array, int64_t stride, bool k_is_outer, int64_t first,
                           int64_t count, const k_block *k_range) {
    if (k_is_outer)
        return (block){dtype, array, k_range->first * stride + first, stride, k_range->depth, count};
    return (block){dtype, array, first * stride + k_range->first, stride, count, k_range->depth};
}

/* Packs `from` into panels of [from.rows, panel_columns], and pads the last panel with zeros. It takes
 * several rows at a time so that it writes whole cache lines. It is inlined with a constant `panel_columns`,
 * so that each copy is a few moves. */
INLINE void pack_panels(float *to, block from, int64_t panel_columns) {
    enum {
        ROWS_AT_ONCE = 8,
        COLUMNS_AT_ONCE = 384
    };
    float buffers[ROWS_AT_ONCE][COLUMNS_AT_ONCE];
    int64_t full = from.columns / panel_columns * panel_columns;
    for (int64_t top = 0; top < from.rows; top += ROWS_AT_ONCE) {
        int64_t count = olk_min_i64(ROWS_AT_ONCE, from.rows - top);
        for (int64_t left = 0; left < full; left += COLUMNS_AT_ONCE) {
            int64_t span = olk_min_i64(COLUMNS_AT_ONCE, full - left);
            const float *rows[ROWS_AT_ONCE];
            for (int64_t i = 0; i < count; i++) {
                if (full <= COLUMNS_AT_ONCE)
                    prefetch_ahead(from, top + i);
                rows[i] = input_floats(buffers[i], from.dtype, from.array,
                                       from.first + (top + i) * from.stride + left, span);
            }
            for (int64_t column = 0; column < span; column += panel_columns)
                for (int64_t i = 0; i < count; i++)
                    memcpy(to + (left + column) * from.rows + (top + i) * panel_columns, rows[i] + column,
                           panel_columns * sizeof(float));
        }
    }
    from.first += full;
    from.columns -= full;
    if (from.columns)
        pack(to + full * from.rows, panel_columns, panel_columns, from);
}

static bool packs_a(const olk_matmul_args *args) {
    return args->transpose_a || args->dtype != OLK_F32;
}

/* Packs a so that each strip of TILE_ROWS rows is contiguous, unless the micro-kernel can read it in
 * place. */
static void pack_a(const olk_matmul_args *args, const patch *part, k_block *k_range, float *scratch) {
    block from = operand_block(args->dtype, args->a, args->a_stride, args->transpose_a, part->top, part->rows,
                               k_range);
    k_range->a = packs_a(args) ? scratch : (const float *)args->a + from.first;
    k_range->a_stride = packs_a(args) ? k_range->depth : from.stride;
    if (args->transpose_a)
        pack_panels(scratch, from, TILE_ROWS);
    else if (packs_a(args))
        pack(scratch, k_range->depth, k_range->depth, from);
}

/* Packs b into panels of [depth, TILE_COLUMNS]. */
static void pack_b(const olk_matmul_args *args, int64_t left, int64_t columns, const k_block *k_range) {
    if (!args->transpose_b) {
        pack_panels(
            k_range->b,
            operand_block(args->dtype, args->b, args->b_stride, /*k_is_outer=*/true, left, columns, k_range),
            TILE_COLUMNS);
        return;
    }
    for (int64_t column = 0; column < columns; column += TILE_COLUMNS) {
        int64_t panel_columns = olk_min_i64(TILE_COLUMNS, columns - column);
        pack_transposed(k_range->b + column * k_range->depth, TILE_COLUMNS, TILE_COLUMNS,
                        operand_block(args->dtype, args->b, args->b_stride, /*k_is_outer=*/false,
                                      left + column, panel_columns, k_range));
    }
}

/* Multiplies one strip for any n. The columns past the last whole SIMD vector go through a padded copy. */
static void multiply_ragged(block_gemm gemm) {
    int64_t extra = gemm.n % OLK_LANES, full = gemm.n - extra;
    gemm.n = full;
    multiply_blocks(&gemm);
    if (!extra)
        return;
    float edge[TILE_ROWS * OLK_LANES];
    block_gemm last = gemm;
    last.c = edge;
    last.c_stride = last.n = OLK_LANES;
    last.b += full / TILE_COLUMNS * gemm.b_panel_stride + full % TILE_COLUMNS;
    if (gemm.accumulate)
        pack(edge, OLK_LANES, OLK_LANES, (block){OLK_F32, gemm.c, full, gemm.c_stride, gemm.m, extra});
    multiply_blocks(&last);
    pack(gemm.c + full, gemm.c_stride, extra, (block){OLK_F32, edge, 0, OLK_LANES, gemm.m, extra});
}

/* Multiplies the packed operands into `columns` of a patch's columns, from `column`. */
static void multiply_packed(const olk_matmul_args *args, const patch *part, const k_block *k_range,
                            int64_t column, int64_t columns) {
    bool needs_f32_copy = args->c_dtype != OLK_F32;
    bool first = k_range->first == 0, last = k_range->first + k_range->depth == args->k;
    block_gemm gemm = {.b = k_range->b,
                       .n = columns,
                       .k = k_range->depth,
                       .c_stride = part->stride,
                       .b_stride = TILE_COLUMNS,
                       .a_stride = args->transpose_a ? 1 : k_range->a_stride,
                       .a_step = args->transpose_a ? TILE_ROWS : 1,
                       .b_panel_stride = k_range->depth * TILE_COLUMNS,
                       .accumulate = !first || args->accumulate || args->bias};
    for (int64_t row = 0; row < part->rows; row += TILE_ROWS) {
        int64_t left = part->left + column, at = (part->top + row) * args->c_stride + left;
        gemm.c = part->sums + row * part->stride + column;
        gemm.a = k_range->a + row * k_range->a_stride;
        gemm.m = olk_min_i64(TILE_ROWS, part->rows - row);
        if (first && args->bias)
            pack(gemm.c, part->stride, columns, (block){args->dtype, args->bias, left, 0, gemm.m, columns});
        else if (first && needs_f32_copy && args->accumulate)
            pack(gemm.c, part->stride, columns,
                 (block){args->c_dtype, args->c, at, args->c_stride, gemm.m, columns});
        multiply_ragged(gemm);
        if (last && needs_f32_copy)
            for (int64_t i = 0; i < gemm.m; i++)
                store_floats(args->c_dtype, args->c, at + i * args->c_stride, gemm.c + i * part->stride,
                             columns);
    }
}

/* These three return the number of floats in each part of a worker's scratch, in order. */
static int64_t packed_b_floats(const olk_matmul_args *args) {
    return olk_min_i64(args->k, BLOCK_DEPTH) *
           olk_round_up(olk_min_i64(args->n, BLOCK_COLUMNS), TILE_COLUMNS);
}

static int64_t sums_floats(const olk_matmul_args *args) {
    return args->c_dtype == OLK_F32 ? 0
                                    : olk_min_i64(args->m, PATCH_ROWS) * olk_min_i64(args->n, PATCH_COLUMNS);
}

static int64_t packed_a_floats(const olk_matmul_args *args) {
    int64_t rows = packs_a(args) ? olk_round_up(olk_min_i64(args->m, PATCH_ROWS), TILE_ROWS) : 0;
    return olk_min_i64(args->k, BLOCK_DEPTH) * rows;
}

static void multiply_patch(const olk_matmul_args *args, patch part, float *scratch) {
    float *sums = scratch + packed_b_floats(args);
    bool needs_f32_copy = args->c_dtype != OLK_F32;
    part.sums = needs_f32_copy ? sums : (float *)args->c + part.top * args->c_stride + part.left;
    part.stride = needs_f32_copy ? part.columns : args->c_stride;
    int64_t depth = even_part(args->k, BLOCK_DEPTH, 1),
            panel_columns = even_part(part.columns, BLOCK_COLUMNS, TILE_COLUMNS);
    for (int64_t first = 0; first < args->k; first += depth) {
        k_block k_range = {.first = first, .depth = olk_min_i64(depth, args->k - first), .b = scratch};
        pack_a(args, &part, &k_range, sums + sums_floats(args));
        for (int64_t column = 0; column < part.columns; column += panel_columns) {
            int64_t columns = olk_min_i64(panel_columns, part.columns - column);
            pack_b(args, part.left + column, columns, &k_range);
            multiply_packed(args, &part, &k_range, column, columns);
        }
    }
}

/* Since a single row, as in generation, uses each weight once (a GEMV), packing would take longer than
 * multiplying. */
static void multiply_one_row(const olk_matmul_args *args, int64_t left, int64_t right) {
    float of_a[SPAN], of_b[SPAN];
    for (int64_t column = left; column < right; column++) {
        float sum = 0;
        if (args->bias || args->accumulate)
            load_floats(&sum, args->c_dtype, args->bias ? args->bias : args->c, column, 1);
        for (int64_t first = 0; first < args->k; first += SPAN) {
            int64_t count = olk_min_i64(SPAN, args->k - first), at = column * args->b_stride + first;
            sum += dot_product(input_floats(of_a, args->dtype, args->a, first, count),
                               input_floats(of_b, args->dtype, args->b, at, count), count);
        }
        store_floats(args->c_dtype, args->c, column, &sum, 1);
    }
}

static void multiply_share(const void *context, olk_share share) {
    const olk_matmul_args *args = context;
    bool by_rows = args->m >= args->n;
    int64_t first = share.first * SHARE_UNIT,
            end = olk_min_i64(share.end * SHARE_UNIT, by_rows ? args->m : args->n);
    int64_t top = by_rows ? first : 0, bottom = by_rows ? end : args->m;
    int64_t left = by_rows ? 0 : first, right = by_rows ? args->n : end;
    if (args->m == 1 && args->transpose_b && !args->transpose_a) {
        multiply_one_row(args, left, right);
        return;
    }
    int64_t height = even_part(bottom - top, PATCH_ROWS, TILE_ROWS);
    int64_t panel_columns =
        args->c_dtype == OLK_F32 ? right - left : even_part(right - left, PATCH_COLUMNS, TILE_COLUMNS);
    for (int64_t row = top; row < bottom; row += height)
        for (int64_t column = left; column < right; column += panel_columns)
            multiply_patch(args,
                           (patch){.top = row,
                                   .left = column,
                                   .rows = olk_min_i64(height, bottom - row),
                                   .columns = olk_min_i64(panel_columns, right - column)},
                           share.scratch);
}

static olk_work matmul_work(const olk_matmul_args *args) {
    return (olk_work){olk_divide_up(olk_max_i64(args->m, args->n), SHARE_UNIT),
                      SHARE_UNIT / OLK_LANES * olk_min_i64(args->m, args->n) * args->k,
                      packed_b_floats(args) + sums_floats(args) + packed_a_floats(args)};
}

size_t ISA(matmul_scratch)(const olk_device *device, const olk_matmul_args *args) {
    return olk_work_scratch(device, matmul_work(args));
}

/* Up to AVX2 the packed GEMM is as fast as oneDNN's, which also allocates in every call. Thin shapes, as in
 * generation, change too often to be worth oneDNN's compilation. */
static bool suits_onednn(const olk_matmul_args *args) {
    if (olk_min_i64(args->k, olk_min_i64(args->m, args->n)) < 16)
        return false;
    return OLK_LANES == 16 && (args->dtype == OLK_F32 || olk_onednn_fast_bf16());
}

olk_result ISA(matmul)(olk_device *device, const olk_matmul_args *args, void *scratch) {
    bool taken = false;
    olk_result result = suits_onednn(args) ? olk_onednn_matmul(device, args, &taken) : OLK_DONE;
    if (result == OLK_DONE && !taken)
        olk_work_run(device, matmul_work(args), multiply_share, args, scratch);
    return result;
}

static void multiply_one_each(const void *context, olk_share share) {
    for (int64_t i = share.first; i < share.end; i++) {
        olk_matmul_args one = olk_matmul_in_batch(context, i);
        multiply_share(&one, (olk_share){0, matmul_work(&one).items, share.scratch});
    }
}

static olk_work batch_work(const olk_batched_matmul_args *args) {
    const olk_matmul_args *each = &args->first;
    return (olk_work){args->count, each->m * olk_divide_up(each->n, OLK_LANES) * each->k,
                      matmul_work(each).private_floats};
}

/* Each worker takes whole matmuls, unless there are too few of them, or each is large enough to use all
 * workers. */
static bool parallelises_over_batch(const olk_device *device, const olk_batched_matmul_args *args) {
    olk_work batch = batch_work(args);
    return batch.item_cost < (int64_t)device->threads * LARGE_MATMUL_COST &&
           olk_work_workers(device, batch) >= olk_work_workers(device, matmul_work(&args->first));
}

size_t ISA(batched_matmul_scratch)(const olk_device *device, const olk_batched_matmul_args *args) {
    return olk_work_scratch(device, parallelises_over_batch(device, args) ? batch_work(args)
                                                                          : matmul_work(&args->first));
}

olk_result ISA(batched_matmul)(olk_device *device, const olk_batched_matmul_args *args, void *scratch) {
    if (parallelises_over_batch(device, args)) {
        olk_work_run(device, batch_work(args), multiply_one_each, args, scratch);
        return OLK_DONE;
    }
    olk_result result = OLK_DONE;
    for (int64_t i = 0; i < args->count && result == OLK_DONE; i++) {
        olk_matmul_args one = olk_matmul_in_batch(args, i);
        result = ISA(matmul)(device, &one, scratch);
    }
    return result;
}
