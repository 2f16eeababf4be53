/* The cpu kernels for adding a residual or a broadcast bias, and for the column sums that are a bias's
 * gradient. */
#include "ops/cpu/floats.h"

static void add_elements(const void *context, olk_share share) {
    const olk_add_args *args = context;
    float a_buffer[SPAN], b_buffer[SPAN];
    for (int64_t at = share.first, phase = at % args->period; at < share.end;) {
        int64_t span = olk_min_i64(SPAN, olk_min_i64(share.end - at, args->period - phase));
        float *out = output_floats(a_buffer, args->dtype, args->out, at);
        add_floats(out, input_floats(a_buffer, args->dtype, args->a, at, span),
                   input_floats(b_buffer, args->dtype, args->b, phase, span), span);
        store_floats(args->dtype, args->out, at, out, span);
        at += span;
        phase = phase + span == args->period ? 0 : phase + span;
    }
}

olk_result ISA(add)(olk_device *device, const olk_add_args *args, void *scratch) {
    olk_work_run(device, (olk_work){args->count, 1, 0}, add_elements, args, scratch);
    return OLK_DONE;
}

/* Summing the rows in groups of this many keeps the rounding error of a long column small. */
#define ROWS_IN_A_SUBTOTAL 64

static void sum_columns(const void *context, olk_share share) {
    const olk_column_sum_args *args = context;
    float buffer[SPAN], subtotals[SPAN];
    for (int64_t top = 0; top < args->rows; top += ROWS_IN_A_SUBTOTAL) {
        for (int64_t column = share.first; column < share.end; column += SPAN) {
            int64_t span = olk_min_i64(SPAN, share.end - column);
            memset(subtotals, 0, span * sizeof(float));
            for (int64_t row = top; row < olk_min_i64(top + ROWS_IN_A_SUBTOTAL, args->rows); row++)
                add_floats(subtotals, subtotals,
                           input_floats(buffer, args->dtype, args->input, row * args->columns + column, span),
                           span);
            add_floats(args->sums + column, args->sums + column, subtotals, span);
        }
    }
}

olk_result ISA(column_sum)(olk_device *device, const olk_column_sum_args *args, void *scratch) {
    olk_work_run(device, (olk_work){args->columns, args->rows, 0}, sum_columns, args, scratch);
    return OLK_DONE;
}
