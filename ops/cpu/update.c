/* The cpu kernels for the gradient norm and the optimizer's update. They are compiled without fused
 * multiply-adds, so that every instruction set gives the same bits. */
#include "ops/cpu/floats.h"
#include "ops/kernels/update_scalar.h"

/* Since the norm sets the clipping factor, its order of summation is fixed too. It depends only on these
 * constants and on the count. */
#define RUNNING_SUMS 16
#define SUBTOTAL_COUNT 16384

typedef struct squares_job {
    const olk_sum_squares_args *args;
    double *subtotals;
} squares_job;

static double subtotal_of(const float *values, int64_t count) {
    double sums[RUNNING_SUMS] = {0}, sum = 0;
    int64_t i = 0;
    for (; i + RUNNING_SUMS <= count; i += RUNNING_SUMS) {
#pragma omp simd
        for (int way = 0; way < RUNNING_SUMS; way++)
            sums[way] += (double)values[i + way] * values[i + way];
    }
    for (int way = 0; way < RUNNING_SUMS; way++)
        sum += sums[way];
    for (; i < count; i++)
        sum += (double)values[i] * values[i];
    return sum;
}

static void find_subtotals(const void *context, olk_share share) {
    const squares_job *job = context;
    for (int64_t block = share.first; block < share.end; block++) {
        int64_t at = block * SUBTOTAL_COUNT;
        job->subtotals[block] =
            subtotal_of(job->args->values + at, olk_min_i64(SUBTOTAL_COUNT, job->args->count - at));
    }
}

size_t ISA(sum_squares_scratch)(const olk_device *device, const olk_sum_squares_args *args) {
    (void)device;
    return olk_divide_up(args->count, SUBTOTAL_COUNT) * sizeof(double);
}

olk_result ISA(sum_squares)(olk_device *device, const olk_sum_squares_args *args, void *scratch) {
    squares_job job = {args, scratch};
    int64_t blocks = olk_divide_up(args->count, SUBTOTAL_COUNT);
    olk_work_run(device, (olk_work){blocks, SUBTOTAL_COUNT, 0}, find_subtotals, &job, NULL);
    for (int64_t block = 0; block < blocks; block++)
        *args->total += job.subtotals[block];
    return OLK_DONE;
}

/* This is inlined with a constant `form`, so that the loop has no branch. */
INLINE void update_span(int form, const olk_update_args *args, int64_t first, int64_t end) {
    const olk_update_rule rule = args->rule;
    float *weights = args->weights, *exp_avg = args->exp_avg, *exp_avg_sq = args->exp_avg_sq;
    float *momentum_buffer = args->momentum_buffer;
    const float *gradients = args->gradients;
#pragma omp simd
    for (int64_t i = first; i < end; i++)
        weights[i] = olk_updated_weight(form, rule, weights[i], gradients[i],
                                        form & OLK_HAS_EXP_AVG ? &exp_avg[i] : NULL,
                                        form & OLK_HAS_EXP_AVG_SQ ? &exp_avg_sq[i] : NULL,
                                        form & OLK_HAS_MOMENTUM_BUFFER ? &momentum_buffer[i] : NULL);
}

#define UPDATE_AS(form)                                                                                      \
    case form:                                                                                               \
        update_span(form, args, at, end);                                                                    \
        break

static void update_weights(const void *context, olk_share share) {
    const olk_update_args *args = context;
    for (int64_t at = share.first; at < share.end; at += SPAN) {
        int64_t end = olk_min_i64(at + SPAN, share.end);
        switch (olk_update_form(args)) {
            UPDATE_AS(OLK_FORM_SGD | OLK_HAS_MOMENTUM_BUFFER);
            UPDATE_AS(OLK_FORM_ADAM);
            UPDATE_AS(OLK_FORM_RMSPROP);
            UPDATE_AS(OLK_FORM_RMSPROP | OLK_HAS_EXP_AVG);
            UPDATE_AS(OLK_FORM_RMSPROP | OLK_HAS_MOMENTUM_BUFFER);
            UPDATE_AS(OLK_FORM_RMSPROP | OLK_HAS_EXP_AVG | OLK_HAS_MOMENTUM_BUFFER);
        default:
            update_span(OLK_FORM_SGD, args, at, end);
        }
        if (args->bf16_weights)
            store_floats(OLK_BF16, args->bf16_weights, at, args->weights + at, end - at);
    }
}

olk_result ISA(update)(olk_device *device, const olk_update_args *args, void *scratch) {
    olk_work_run(device, (olk_work){args->count, 4, 0}, update_weights, args, scratch);
    return OLK_DONE;
}
