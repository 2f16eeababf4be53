/* The cpu kernel for sums, maxima and minima. Only a span or a band of rows is summed in f32, and those
 * subtotals are added in double precision. A reduction with few results is split along its length, so that
 * several threads can work on it. */
#include "ops/cpu/floats.h"
#include "ops/kernels/maths_scalar.h"

#define BAND_ROWS 32
#define MIN_VECTOR_RUN 12
#define WANTED_ITEMS 64
#define MIN_SPLIT_ELEMENTS 32768

/* A work item is one split of one strip. A strip is up to SPAN columns at one outer index. */
typedef struct reduction {
    const olk_reduce_args *args;
    int64_t strips, splits, height;
    olk_reduced *partials; /* [outer, inner, splits], if there are several splits */
} reduction;

static reduction split_reduction(const olk_reduce_args *args, void *scratch) {
    reduction problem = {args, olk_divide_up(args->inner, SPAN), 1, args->length, scratch};
    int64_t max_splits = args->length * olk_min_i64(args->inner, SPAN) / MIN_SPLIT_ELEMENTS;
    if (max_splits > 1) {
        problem.height = olk_divide_up(
            args->length, olk_clamp(WANTED_ITEMS / (args->outer * problem.strips), 1, max_splits));
        problem.splits = olk_divide_up(args->length, problem.height);
    }
    return problem;
}

static olk_reduced extreme_of_span(const float *values, int count, float sign, int64_t first_index) {
    if (count < MIN_VECTOR_RUN) {
        int at = 0;
        for (int i = 1; i < count; i++)
            at = olk_is_new_max(sign * values[i], sign * values[at]) ? i : at;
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

/* Reduces rows `top` to `end - 1` of a single column, which are contiguous from input[at]. */
static olk_reduced reduce_run(const olk_reduce_args *args, int64_t at, int64_t top, int64_t end) {
    float buffer[SPAN];
    olk_reduced all = olk_reduce_start(args->kind);
    for (int64_t row = top; row < end; row += SPAN) {
        int span = (int)olk_min_i64(SPAN, end - row);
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
            best_row[i] = olk_is_new_max(value, best) ? row : best_row[i];
            of_band[i] = olk_is_new_max(value, best) ? value : best;
        }
    }
    for (int i = 0; i < columns; i++)
        all[i] = olk_reduce_merge(args->kind, all[i], (olk_reduced){of_band[i], top + best_row[i]});
}

static void reduce_split(const reduction *problem, int64_t outer, int64_t column, int64_t split) {
    const olk_reduce_args *args = problem->args;
    int columns = (int)olk_min_i64(SPAN, args->inner - column);
    int64_t at = outer * args->length * args->inner + column, result = outer * args->inner + column;
    int64_t top = split * problem->height, end = olk_min_i64(top + problem->height, args->length);
    olk_reduced all[SPAN];
    if (columns == 1 && args->inner == 1) {
        all[0] = reduce_run(args, at, top, end);
    } else {
        for (int i = 0; i < columns; i++)
            all[i] = olk_reduce_start(args->kind);
        for (int64_t row = top; row < end; row += BAND_ROWS)
            reduce_band(args, all, at, columns, row, (int)olk_min_i64(BAND_ROWS, end - row));
    }
    for (int i = 0; i < columns; i++) {
        if (problem->splits == 1)
            olk_reduce_store(args, result + i, all[i]);
        else
            problem->partials[(result + i) * problem->splits + split] = all[i];
    }
}

static void reduce_items(const void *context, olk_share share) {
    const reduction *problem = context;
    for (int64_t item = share.first; item < share.end; item++) {
        int64_t strip = item / problem->splits;
        reduce_split(problem, strip / problem->strips, strip % problem->strips * SPAN,
                     item % problem->splits);
    }
}

size_t ISA(reduce_scratch)(const olk_device *device, const olk_reduce_args *args) {
    (void)device;
    int64_t splits = split_reduction(args, NULL).splits;
    return splits == 1 ? 0 : (size_t)(args->outer * args->inner * splits) * sizeof(olk_reduced);
}

olk_result ISA(reduce)(olk_device *device, const olk_reduce_args *args, void *scratch) {
    reduction problem = split_reduction(args, scratch);
    olk_work work = {args->outer * problem.strips * problem.splits,
                     problem.height * olk_min_i64(args->inner, SPAN), 0};
    olk_work_run(device, work, reduce_items, &problem, NULL);
    for (int64_t result = 0; problem.splits > 1 && result < args->outer * args->inner; result++) {
        olk_reduced all = olk_reduce_start(args->kind);
        for (int64_t split = 0; split < problem.splits; split++)
            all = olk_reduce_merge(args->kind, all, problem.partials[result * problem.splits + split]);
        olk_reduce_store(args, result, all);
    }
    return OLK_DONE;
}
