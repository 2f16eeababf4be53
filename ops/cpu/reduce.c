/* Sums and extremes. Floats are summed only a span or a band at a time, and those subtotals in double. A
 * reduction with few results is cut into pieces along its length, so that threads can share it. */
#include "ops/cpu/floats.h"
#include "ops/kernels/maths_scalar.h"

#define BAND_ROWS 32
#define LEAST_VECTOR_RUN 12
#define WANTED_ITEMS 64
#define LEAST_PIECE_ELEMENTS 32768

/* An item of work is a piece of a strip: up to SPAN columns, of one outer index. */
typedef struct reduction {
    const olk_reduce_args *args;
    int64_t strips, pieces, height;
    olk_reduced *of_pieces; /* [outer, inner, pieces], if there are several pieces */
} reduction;

static reduction plan(const olk_reduce_args *args, void *scratch) {
    reduction whole = {args, olk_blocks_in(args->inner, SPAN), 1, args->length, scratch};
    int64_t most = args->length * olk_least(args->inner, SPAN) / LEAST_PIECE_ELEMENTS;
    if (most > 1) {
        whole.height =
            olk_blocks_in(args->length, olk_clamp(WANTED_ITEMS / (args->outer * whole.strips), 1, most));
        whole.pieces = olk_blocks_in(args->length, whole.height);
    }
    return whole;
}

static olk_reduced extreme_of_span(const float *values, int count, float sign, int64_t first_index) {
    if (count < LEAST_VECTOR_RUN) {
        int at = 0;
        for (int i = 1; i < count; i++)
            at = olk_beats(sign * values[i], sign * values[at]) ? i : at;
        return (olk_reduced){sign * values[at], first_index + at};
    }
    float best = -INFINITY;
    int nans = 0, index = count;
#pragma omp simd reduction(max : best) reduction(+ : nans)
    for (int i = 0; i < count; i++) {
        best = olk_higher(sign * values[i], best);
        nans += values[i] != values[i];
    }
    best = nans ? NAN : best;
#pragma omp simd reduction(min : index)
    for (int i = 0; i < count; i++) {
        int candidate = (sign * values[i] == best) | (values[i] != values[i]) ? i : count;
        index = candidate < index ? candidate : index;
    }
    return (olk_reduced){sign * values[index], first_index + index};
}

/* Rows `top` to `end - 1` where there is one column, so that they lie side by side from input[at]. */
static olk_reduced reduce_run(const olk_reduce_args *args, int64_t at, int64_t top, int64_t end) {
    float buffer[SPAN];
    olk_reduced all = olk_reduce_start(args->kind);
    for (int64_t row = top; row < end; row += SPAN) {
        int span = (int)olk_least(SPAN, end - row);
        const float *values = input_floats(buffer, args->dtype, args->input, at + row, span);
        olk_reduced part = args->kind == OLK_REDUCE_SUM
                               ? (olk_reduced){sum_of_floats(values, span), 0}
                               : extreme_of_span(values, span, olk_reduce_sign(args->kind), row);
        all = olk_reduce_merge(args->kind, all, part);
    }
    return all;
}

/* Merges a band of rows into `all`, for `columns` columns from input[at]. */
static void reduce_band(const olk_reduce_args *args, olk_reduced *all, int64_t at, int columns, int64_t top,
                        int rows) {
    float buffer[SPAN], of_band[SPAN], sign = olk_reduce_sign(args->kind);
    int best_row[SPAN];
    scale_floats(of_band, input_floats(buffer, args->dtype, args->input, at + top * args->inner, columns),
                 sign, columns);
    memset(best_row, 0, columns * sizeof *best_row);
    for (int row = 1; row < rows; row++) {
        const float *values =
            input_floats(buffer, args->dtype, args->input, at + (top + row) * args->inner, columns);
        if (args->kind == OLK_REDUCE_SUM) {
            add_floats(of_band, of_band, values, columns);
            continue;
        }
#pragma omp simd
        for (int i = 0; i < columns; i++) {
            float value = sign * values[i], best = of_band[i];
            best_row[i] = olk_beats(value, best) ? row : best_row[i];
            of_band[i] = olk_beats(value, best) ? value : best;
        }
    }
    for (int i = 0; i < columns; i++)
        all[i] = olk_reduce_merge(args->kind, all[i], (olk_reduced){of_band[i], top + best_row[i]});
}

static void reduce_piece(const reduction *whole, int64_t outer, int64_t column, int64_t piece) {
    const olk_reduce_args *args = whole->args;
    int columns = (int)olk_least(SPAN, args->inner - column);
    int64_t at = outer * args->length * args->inner + column, result = outer * args->inner + column;
    int64_t top = piece * whole->height, end = olk_least(top + whole->height, args->length);
    olk_reduced all[SPAN];
    if (columns == 1 && args->inner == 1) {
        all[0] = reduce_run(args, at, top, end);
    } else {
        for (int i = 0; i < columns; i++)
            all[i] = olk_reduce_start(args->kind);
        for (int64_t row = top; row < end; row += BAND_ROWS)
            reduce_band(args, all, at, columns, row, (int)olk_least(BAND_ROWS, end - row));
    }
    for (int i = 0; i < columns; i++) {
        if (whole->pieces == 1)
            olk_reduce_store(args, result + i, all[i]);
        else
            whole->of_pieces[(result + i) * whole->pieces + piece] = all[i];
    }
}

static void reduce_items(const void *context, olk_share share) {
    const reduction *whole = context;
    for (int64_t item = share.first; item < share.end; item++) {
        int64_t strip = item / whole->pieces;
        reduce_piece(whole, strip / whole->strips, strip % whole->strips * SPAN, item % whole->pieces);
    }
}

size_t ISA(reduce_scratch)(const olk_device *device, const olk_reduce_args *args) {
    (void)device;
    int64_t pieces = plan(args, NULL).pieces;
    return pieces == 1 ? 0 : (size_t)(args->outer * args->inner * pieces) * sizeof(olk_reduced);
}

olk_result ISA(reduce)(olk_device *device, const olk_reduce_args *args, void *scratch) {
    reduction whole = plan(args, scratch);
    olk_work work = {args->outer * whole.strips * whole.pieces, whole.height * olk_least(args->inner, SPAN),
                     0};
    olk_work_run(device, work, reduce_items, &whole, NULL);
    for (int64_t result = 0; whole.pieces > 1 && result < args->outer * args->inner; result++) {
        olk_reduced all = olk_reduce_start(args->kind);
        for (int64_t piece = 0; piece < whole.pieces; piece++)
            all = olk_reduce_merge(args->kind, all, whole.of_pieces[result * whole.pieces + piece]);
        olk_reduce_store(args, result, all);
    }
    return OLK_DONE;
}
