/* Counts the FLOPs and the bytes of memory traffic of each kernel. The planner's roofline model turns them
 * into times. */
#include "ops/kernels/cost.h"

#include <math.h>

/* The cost of these operations on one element, in matmul FLOPs that take as long. */
#define EXPONENTIAL 20
#define RANDOM_NUMBER 200
#define INDEXING 40

static double bytes_of(olk_dtype dtype) {
    return (double)olk_dtype_size(dtype);
}

static olk_kernel_cost streaming(double elements, double bytes_each, double flops_each) {
    return (olk_kernel_cost){OLK_COST_STREAMING, OLK_F32, .flops = elements * flops_each,
                             .bytes = elements * bytes_each};
}

olk_kernel_cost olk_copy_cost(const olk_copy_args *args) {
    double elements = 1;
    for (int i = 0; i < args->dims; i++)
        elements *= (double)args->size[i];
    int passes_over_target = args->accumulate ? 2 : 1;
    return streaming(elements, bytes_of(args->from_dtype) + passes_over_target * bytes_of(args->to_dtype), 0);
}

olk_kernel_cost olk_add_cost(const olk_add_args *args) {
    int arrays = args->period == args->count ? 3 : 2; /* a broadcast operand stays in the cache */
    return streaming((double)args->count, arrays * bytes_of(args->dtype), 1);
}

olk_kernel_cost olk_column_sum_cost(const olk_column_sum_args *args) {
    return streaming((double)args->rows * (double)args->columns, bytes_of(args->dtype), 1);
}

olk_kernel_cost olk_matmul_cost(const olk_matmul_args *args) {
    double m = (double)args->m, n = (double)args->n, k = (double)args->k;
    return (olk_kernel_cost){OLK_COST_MATMUL,
                             args->dtype,
                             .flops = 2 * m * n * k,
                             .bytes = (m + n) * k * bytes_of(args->dtype) +
                                      (args->accumulate ? 2 : 1) * m * n * bytes_of(args->c_dtype),
                             .sizes = {args->m, args->n, args->k},
                             .transposes = {args->transpose_a, args->transpose_b}};
}

olk_kernel_cost olk_batched_matmul_cost(const olk_batched_matmul_args *args) {
    olk_kernel_cost cost = olk_matmul_cost(&args->first);
    cost.flops *= (double)args->count;
    cost.bytes *= (double)args->count;
    return cost;
}

static double taps_of(const olk_image_geometry *geometry) {
    return (double)geometry->vertical.kernel_size * (double)geometry->horizontal.kernel_size;
}

static double positions_of(const olk_image_geometry *geometry) {
    return (double)geometry->vertical.output_size * (double)geometry->horizontal.output_size;
}

/* Each pass of a convolution has as many FLOPs as the matmul of its im2col form. */
olk_kernel_cost olk_convolve_cost(const olk_convolve_args *args) {
    const olk_convolution_sizes *sizes = &args->sizes;
    return olk_matmul_cost(
        &(olk_matmul_args){args->dtype, args->dtype, .m = sizes->out_channels,
                           .n = sizes->batch_size * (int64_t)positions_of(&sizes->geometry),
                           .k = sizes->channels / sizes->groups * (int64_t)taps_of(&sizes->geometry)});
}

static double elements_of(const olk_image_tile *tile) {
    return (double)tile->batch_size * (double)tile->channels * (double)tile->positions *
           taps_of(&tile->geometry);
}

olk_kernel_cost olk_unfold_cost(const olk_unfold_args *args) {
    return streaming(elements_of(&args->tile), bytes_of(args->dtype), INDEXING);
}

olk_kernel_cost olk_fold_cost(const olk_fold_args *args) {
    return streaming(elements_of(&args->tile), bytes_of(OLK_F32), INDEXING);
}

olk_kernel_cost olk_pooling_cost(const olk_pooling_args *args) {
    return streaming((double)args->planes * positions_of(&args->geometry) * taps_of(&args->geometry),
                     bytes_of(args->dtype), INDEXING);
}

olk_kernel_cost olk_pooling_backward_cost(const olk_pooling_backward_args *args) {
    return olk_pooling_cost(
        &(olk_pooling_args){args->dtype, .planes = args->planes, .geometry = args->geometry});
}

static double gathered_elements(const olk_gather_indexing *indexing) {
    return (double)indexing->outer * (double)indexing->count * (double)indexing->inner;
}

olk_kernel_cost olk_gather_cost(const olk_gather_args *args) {
    return streaming(gathered_elements(&args->indexing), 2 * bytes_of(args->dtype),
                     args->indexing.selects_slices ? 0 : INDEXING);
}

olk_kernel_cost olk_gather_backward_cost(const olk_gather_backward_args *args) {
    return streaming(gathered_elements(&args->indexing), bytes_of(args->dtype) + 2 * bytes_of(OLK_F32),
                     args->indexing.selects_slices ? 1 : INDEXING);
}

olk_kernel_cost olk_map_cost(const olk_map_args *args) {
    double bytes = bytes_of(args->dtype);
    for (int i = 0; i < OLK_MAP_OPERANDS; i++)
        bytes += args->operands[i].data ? bytes_of(args->operands[i].dtype) : 0;
    return streaming((double)args->count, bytes, 1);
}

olk_kernel_cost olk_reduce_cost(const olk_reduce_args *args) {
    return streaming((double)args->outer * (double)args->length * (double)args->inner, bytes_of(args->dtype),
                     1);
}

olk_kernel_cost olk_softmax_cost(const olk_softmax_args *args) {
    return streaming((double)args->rows * (double)args->columns,
                     (args->d_out ? 3 : 2) * bytes_of(args->dtype), EXPONENTIAL);
}

olk_kernel_cost olk_fill_normal_cost(const olk_fill_normal_args *args) {
    return streaming((double)args->count, bytes_of(OLK_F32), 2 * RANDOM_NUMBER);
}

olk_kernel_cost olk_embedding_cost(const olk_embedding_args *args) {
    return streaming((double)args->count * (double)args->hidden_size, 2 * bytes_of(args->dtype), 0);
}

olk_kernel_cost olk_embedding_backward_cost(const olk_embedding_backward_args *args) {
    return streaming((double)args->count * (double)args->hidden_size,
                     bytes_of(args->dtype) + 2 * bytes_of(OLK_F32), 1);
}

olk_kernel_cost olk_norm_cost(const olk_norm_args *args) {
    return streaming((double)args->rows * (double)args->hidden_size,
                     (args->addend ? 4 : 2) * bytes_of(args->dtype), 8);
}

olk_kernel_cost olk_norm_backward_cost(const olk_norm_backward_args *args) {
    return streaming((double)args->rows * (double)args->hidden_size,
                     (args->accumulate ? 4 : 3) * bytes_of(args->dtype), 16);
}

olk_kernel_cost olk_rope_cost(const olk_rope_args *args) {
    double elements =
        (double)args->batch_size * (double)args->tokens * (double)args->heads * (double)args->head_dim;
    return streaming(elements, 2 * bytes_of(args->dtype), 4 + 2.0 * EXPONENTIAL / (double)args->heads);
}

/* Because kernels work on blocks of keys, each query also pays for about half a block of masked keys. */
#define WASTED_KEYS 32

static olk_kernel_cost attention_cost(const olk_attention_args *args, int matmuls, int passes) {
    double keys = (double)args->keys, head_dim = (double)args->head_dim, heads = (double)args->heads;
    double seen = keys - (double)args->queries / 2;
    if (args->window > 0 && args->window < args->keys)
        seen = fmin(seen, (double)args->window * (1 - (double)args->window / (2 * keys)));
    double queries = (double)args->batch_size * heads * (double)args->queries;
    double flops = queries * fmin(keys, seen + WASTED_KEYS) * (2 * matmuls * head_dim + EXPONENTIAL);
    double elements =
        (double)args->batch_size * head_dim * ((double)args->queries * heads + keys * (double)args->kv_heads);
    return (olk_kernel_cost){OLK_COST_ATTENTION,
                             args->dtype,
                             .flops = flops,
                             .bytes = 2 * passes * elements * bytes_of(args->dtype),
                             .sizes = {args->keys, args->heads, args->head_dim},
                             .overhead_flops = flops - queries * seen * 2 * matmuls * head_dim};
}

olk_kernel_cost olk_attention_cost(const olk_attention_args *args) {
    return attention_cost(args, /*matmuls=*/2, /*passes=*/1);
}

olk_kernel_cost olk_attention_backward_cost(const olk_attention_backward_args *args) {
    return attention_cost(&args->forward, /*matmuls=*/5, /*passes=*/2);
}

static int count_if_present(const void *array) {
    return array ? 1 : 0;
}

olk_kernel_cost olk_gelu_cost(const olk_gelu_args *args) {
    int arrays = 2 + count_if_present(args->d_out) + count_if_present(args->rematerialized);
    return streaming((double)args->count, arrays * bytes_of(args->dtype), EXPONENTIAL);
}

olk_kernel_cost olk_swiglu_cost(const olk_swiglu_args *args) {
    return streaming((double)args->count, 3 * bytes_of(args->dtype), EXPONENTIAL);
}

olk_kernel_cost olk_swiglu_backward_cost(const olk_swiglu_backward_args *args) {
    return streaming((double)args->count, (args->rematerialized ? 6 : 5) * bytes_of(args->dtype),
                     EXPONENTIAL);
}

olk_kernel_cost olk_dropout_cost(const olk_dropout_args *args) {
    return streaming((double)args->samples * (double)args->sample_size, 2 * bytes_of(args->dtype),
                     RANDOM_NUMBER);
}

olk_kernel_cost olk_cross_entropy_cost(const olk_cross_entropy_args *args) {
    int passes = args->d_logits && !args->summaries ? 2 : 1;
    return streaming((double)args->rows * (double)args->classes, passes * bytes_of(args->dtype),
                     passes * EXPONENTIAL);
}

olk_kernel_cost olk_sum_squares_cost(const olk_sum_squares_args *args) {
    return streaming((double)args->count, bytes_of(OLK_F32), 2);
}

olk_kernel_cost olk_hash_cost(const olk_hash_args *args) {
    return streaming((double)args->count, bytes_of(args->dtype), 0);
}

olk_kernel_cost olk_update_cost(const olk_update_args *args) {
    int read_and_written = 1 + count_if_present(args->exp_avg) + count_if_present(args->exp_avg_sq) +
                           count_if_present(args->momentum_buffer);
    return streaming(
        (double)args->count,
        (1 + 2 * read_and_written) * bytes_of(OLK_F32) + (args->bf16_weights ? bytes_of(OLK_BF16) : 0), 0);
}
