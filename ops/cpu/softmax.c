/* The cpu kernel for softmax, log-softmax and their gradients. */
#include "ops/cpu/floats.h"
#include "ops/kernels/maths_scalar.h"

#define SOFTMAX_COST 8

static float max_of_row(const olk_softmax_args *args, int64_t start) {
    float buffer[SPAN], row_max = -INFINITY;
    for (int64_t at = 0; at < args->columns; at += SPAN) {
        int span = (int)olk_min_i64(SPAN, args->columns - at);
        const float *x = input_floats(buffer, args->dtype, args->input, start + at, span);
#pragma omp simd reduction(max : row_max)
        for (int i = 0; i < span; i++)
            row_max = olk_higher(x[i], row_max);
    }
    return row_max;
}

/* This is inlined with a constant `form`, which leaves loops that vectorise. */
INLINE void softmax_row(const olk_softmax_args *args, olk_softmax_form form, int64_t start) {
    float x_buffer[SPAN], gradient_buffer[SPAN], results[SPAN];
    float row_max = form.backward ? 0 : max_of_row(args, start), factor = 0;
    double sum = 0;
    for (int pass = 0; pass < 2; pass++) {
        for (int64_t at = start; at < start + args->columns; at += SPAN) {
            int span = (int)olk_min_i64(SPAN, start + args->columns - at);
            const float *x = input_floats(x_buffer, args->dtype, args->input, at, span);
            const float *gradient =
                form.backward ? input_floats(gradient_buffer, args->dtype, args->d_out, at, span) : x;
            if (pass == 0) {
#pragma omp simd
                for (int i = 0; i < span; i++)
                    results[i] = olk_softmax_term(form, x[i] - row_max, gradient[i]);
                sum += sum_of_floats(results, span);
                continue;
            }
            float *out = output_floats(results, args->dtype, args->out, at);
#pragma omp simd
            for (int i = 0; i < span; i++)
                out[i] = olk_softmax_result(form, x[i] - row_max, gradient[i], factor);
            store_floats(args->dtype, args->out, at, out, span);
        }
        if (pass == 0)
            factor = olk_softmax_factor(form, sum);
    }
}

static void softmax_rows(const void *context, olk_share share) {
    const olk_softmax_args *args = context;
    for (int64_t start = share.first * args->columns; start < share.end * args->columns;
         start += args->columns) {
        if (args->d_out && args->logarithm)
            softmax_row(args, (olk_softmax_form){.logarithm = true, .backward = true}, start);
        else if (args->d_out)
            softmax_row(args, (olk_softmax_form){.backward = true}, start);
        else if (args->logarithm)
            softmax_row(args, (olk_softmax_form){.logarithm = true}, start);
        else
            softmax_row(args, (olk_softmax_form){0}, start);
    }
}

olk_result ISA(softmax)(olk_device *device, const olk_softmax_args *args, void *scratch) {
    olk_work_run(device, (olk_work){args->rows, SOFTMAX_COST * args->columns, 0}, softmax_rows, args,
                 scratch);
    return OLK_DONE;
}
