#include "ops/work.h"

#include <math.h>

/* What takes as long, on one element, as this many of a matmul's FLOPs. */
#define EXPONENTIAL 20
#define RANDOM_NUMBER 200

static double bytes_of(olk_dtype dtype) {
    return (double)olk_dtype_size(dtype);
}

static olk_work streaming(double elements, double bytes_each, double flops_each) {
    return (olk_work){OLK_WORK_STREAMING, OLK_F32, .flops = elements * flops_each,
                      .bytes = elements * bytes_each};
}

olk_work olk_uncounted_work(const void *args) {
    (void)args;
    return streaming(0, 0, 0);
}

olk_work olk_copy_work(const olk_copy_args *args) {
    double elements = 1;
    for (int i = 0; i < args->dims; i++)
        elements *= (double)args->size[i];
    return streaming(elements, bytes_of(args->from_dtype) + (1 + args->accumulate) * bytes_of(args->to_dtype),
                     0);
}

olk_work olk_add_work(const olk_add_args *args) {
    return streaming((double)args->count, (2 + (args->period == args->count)) * bytes_of(args->dtype), 1);
}

olk_work olk_column_sum_work(const olk_column_sum_args *args) {
    return streaming((double)args->rows * (double)args->columns, bytes_of(args->dtype), 1);
}

olk_work olk_matmul_work(const olk_matmul_args *args) {
    double m = (double)args->m, n = (double)args->n, k = (double)args->k;
    return (olk_work){OLK_WORK_MATMUL,
                      args->dtype,
                      .flops = 2 * m * n * k,
                      .bytes = (m + n) * k * bytes_of(args->dtype) +
                               (1 + args->accumulate) * m * n * bytes_of(args->c_dtype),
                      .sizes = {args->m, args->n, args->k},
                      .transposes = {args->transpose_a, args->transpose_b}};
}

olk_work olk_embedding_work(const olk_embedding_args *args) {
    return streaming((double)args->count * (double)args->width, 2 * bytes_of(args->dtype), 0);
}

olk_work olk_embedding_backward_work(const olk_embedding_backward_args *args) {
    return streaming((double)args->count * (double)args->width, bytes_of(args->dtype) + 2 * bytes_of(OLK_F32),
                     1);
}

olk_work olk_norm_work(const olk_norm_args *args) {
    return streaming((double)args->rows * (double)args->width, 2 * bytes_of(args->dtype), 8);
}

olk_work olk_norm_backward_work(const olk_norm_backward_args *args) {
    return streaming((double)args->rows * (double)args->width, (3 + args->accumulate) * bytes_of(args->dtype),
                     16);
}

olk_work olk_rope_work(const olk_rope_args *args) {
    double elements = (double)args->rows * (double)args->tokens * (double)args->heads * (double)args->width;
    return streaming(elements, 2 * bytes_of(args->dtype), 4 + 2.0 * EXPONENTIAL / (double)args->heads);
}

/* Kernels work on blocks of keys, so a query pays for about half a block beyond those that it sees. */
#define WASTED_KEYS 32

static olk_work attend(const olk_attention_args *args, int products, int passes) {
    double keys = (double)args->keys, width = (double)args->width, heads = (double)args->heads;
    double seen = keys - (double)args->queries / 2;
    if (args->window > 0 && args->window < args->keys)
        seen = fmin(seen, (double)args->window * (1 - (double)args->window / (2 * keys)));
    double scores = (double)args->rows * heads * (double)args->queries * fmin(keys, seen + WASTED_KEYS);
    double elements =
        (double)args->rows * width * ((double)args->queries * heads + keys * (double)args->kv_heads);
    return (olk_work){OLK_WORK_ATTENTION, args->dtype, .flops = scores * (2 * products * width + EXPONENTIAL),
                      .bytes = 2 * passes * elements * bytes_of(args->dtype),
                      .sizes = {args->keys, args->heads, args->width}};
}

olk_work olk_attention_work(const olk_attention_args *args) {
    return attend(args, 2, 1);
}

olk_work olk_attention_backward_work(const olk_attention_backward_args *args) {
    return attend(&args->forward, 5, 2);
}

olk_work olk_gelu_work(const olk_gelu_args *args) {
    return streaming((double)args->count, (args->d_out ? 3 : 2) * bytes_of(args->dtype), EXPONENTIAL);
}

olk_work olk_swiglu_work(const olk_swiglu_args *args) {
    return streaming((double)args->count, 3 * bytes_of(args->dtype), EXPONENTIAL);
}

olk_work olk_swiglu_backward_work(const olk_swiglu_backward_args *args) {
    return streaming((double)args->count, 5 * bytes_of(args->dtype), EXPONENTIAL);
}

olk_work olk_dropout_work(const olk_dropout_args *args) {
    return streaming((double)args->rows * (double)args->width, 2 * bytes_of(args->dtype), RANDOM_NUMBER);
}

olk_work olk_cross_entropy_work(const olk_cross_entropy_args *args) {
    int passes = args->d_logits && !args->summaries ? 2 : 1;
    return streaming((double)args->rows * (double)args->classes, passes * bytes_of(args->dtype),
                     passes * EXPONENTIAL);
}

olk_work olk_sum_squares_work(const olk_sum_squares_args *args) {
    return streaming((double)args->count, bytes_of(OLK_F32), 2);
}

olk_work olk_update_work(const olk_update_args *args) {
    int read_and_written = 1 + (args->means != NULL) + (args->variances != NULL);
    return streaming((double)args->count,
                     (1 + 2 * read_and_written) * bytes_of(OLK_F32) +
                         (args->rounded ? bytes_of(OLK_BF16) : 0),
                     0);
}
