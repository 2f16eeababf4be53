/* The third of a back end's three tables: kernels, which run on the compute stream.
 *
 * The core has checked the arguments. Every size is above zero. Arrays are dense and row-major unless
 * strides, in elements, are given. A pointer is aligned only to its element, since it may be a view. `dtype`
 * is f32 or bf16, and is that of every `void *` unless a comment says otherwise; arithmetic is f32, though
 * bf16 attention may round the softmax's weights and their gradients to bf16. Outputs never overlap inputs
 * unless a comment allows it, and hold garbage beforehand unless the kernel adds to them.
 *
 * A kernel that must load code, allocate or wait, as it may at its first use, does nothing and returns
 * OLK_PENDING. The core lets both streams finish, and calls it again with the device's `idle` set.
 *
 * The same arguments give the same bits: always on cpu, and on cuda if the device is `deterministic`. */
#ifndef OLK_OPS_KERNELS_KERNELS_H
#define OLK_OPS_KERNELS_KERNELS_H

#include "ops/kernels/attention_kernels.h"
#include "ops/kernels/gather_kernels.h"
#include "ops/kernels/image_kernels.h"
#include "ops/kernels/maths_kernels.h"
#include "runtime/device/device.h"

/* An array's elements lie in runs of `length`, with `gap` others between them, as a shard's do in the whole
 * tensor and a slice's in a joined one. With no gap they are one run, whatever `length` is. See
 * olk_offset_in_runs.
 */
typedef struct olk_runs {
    int64_t length, gap;
} olk_runs;

/* to = from, or to += from, between any dtypes (adding: floats only), as runtime/tensor/scalar.h converts. */
typedef struct olk_copy_args {
    void *to;
    const void *from;
    olk_dtype to_dtype, from_dtype;
    int dims; /* at least 1; dimensions that can be merged have been */
    int64_t size[OLK_MAX_DIMS], to_stride[OLK_MAX_DIMS], from_stride[OLK_MAX_DIMS];
    bool accumulate;
} olk_copy_args;

/* out[i] = a[i] + b[i % period]; period divides count. `out` may be `a`. */
typedef struct olk_add_args {
    olk_dtype dtype;
    void *out;
    const void *a, *b;
    int64_t count, period;
} olk_add_args;

/* sums[c] += the sum over r of input[r, c]. */
typedef struct olk_column_sum_args {
    olk_dtype dtype;
    float *sums;
    const void *input;
    int64_t rows, columns;
} olk_column_sum_args;

/* c[m, n] = a[m, k] b[k, n] + bias[n], or c += a b. With `transpose_a`, a is stored as [k, m], and likewise b
 * as [n, k]. c is of `c_dtype`: `dtype` or f32. There is a bias only without `accumulate`, and with c in
 * `dtype`. */
typedef struct olk_matmul_args {
    olk_dtype dtype, c_dtype;
    void *c;
    const void *a, *b, *bias;
    int64_t m, n, k;
    int64_t a_stride, b_stride, c_stride; /* between stored rows */
    bool transpose_a, transpose_b, accumulate;
    bool tunable; /* no other rank computes the same c, so this one may choose its algorithm, and so its bits
                   */
} olk_matmul_args;

/* `count` products with no bias, whose matrices lie a step apart. An operand's step may be 0. */
typedef struct olk_batched_matmul_args {
    olk_matmul_args first;
    int64_t count, a_batch_stride, b_batch_stride, c_batch_stride;
} olk_batched_matmul_args;

/* out[i, :] = table[ids[i] - first_id, :], or zeros if the table has no such entry. */
typedef struct olk_embedding_args {
    olk_dtype dtype;
    void *out;
    const void *table;
    const int32_t *ids;
    int64_t count, hidden_size, entries, first_id;
} olk_embedding_args;

/* d_table[ids[i] - first_id, :] += d_out[i, :], unless there is no such entry or ids[i] is padding_id. */
typedef struct olk_embedding_backward_args {
    olk_dtype dtype;
    float *d_table;
    const void *d_out;
    const int32_t *ids;
    int64_t count, hidden_size, entries, padding_id, first_id;
} olk_embedding_backward_args;

/* out = (input - mean) * scale * weight + bias, with scale = 1 / sqrt(mean((input - mean)^2) + epsilon) for
 * each row. RMSNorm has NULL `means`, and takes the mean as zero. `bias` may be NULL. With an `addend`, it
 * sets sum = input + addend, and normalises that as it was stored. */
typedef struct olk_norm_args {
    olk_dtype dtype;
    void *out;
    float *means, *rstds; /* outputs, [rows] */
    const void *input, *weight, *bias;
    int64_t rows, hidden_size;
    float epsilon;
    const void *addend;
    void *sum;
    olk_runs input_runs; /* whole rows; with an addend there is no gap */
} olk_norm_args;

/* Sets d_input, or adds to it with `accumulate`; adds to d_weight and d_bias. Each of them may be NULL.
 * Without `accumulate`, d_input may be d_out. */
typedef struct olk_norm_backward_args {
    olk_dtype dtype;
    void *d_input;
    float *d_weight, *d_bias;
    const void *d_out, *input, *weight;
    const float *means, *rstds;
    int64_t rows, hidden_size;
    bool accumulate;
    olk_runs runs; /* of input, d_out and d_input; whole rows */
} olk_norm_backward_args;

/* For [rows, tokens, heads, width], with h = width / 2 and angle = (float)position * frequencies[i], negated
 * by `inverse`: out[i] = x[i] cos - x[i + h] sin, and out[i + h] = x[i + h] cos + x[i] sin. Angles reach 1e6.
 * `out` may be `input`. */
typedef struct olk_rope_args {
    olk_dtype dtype;
    void *out;
    const void *input;
    const float *frequencies;
    const int32_t *positions; /* [rows, tokens], or NULL for the token's index */
    int64_t batch_size, tokens, heads, head_dim;
    bool inverse;
    int64_t out_gap, input_gap; /* between one token's heads and the next's */
} olk_rope_args;

/* out = gelu(input); with `d_out`, out = d_out * gelu'(input) instead, and remade = gelu(input) unless that
 * is NULL. An output may be an input. */
typedef struct olk_gelu_args {
    olk_dtype dtype;
    void *out;
    const void *input, *d_out;
    int64_t count;
    bool tanh_form;
    void *rematerialized;
} olk_gelu_args;

typedef struct olk_swiglu_args {
    olk_dtype dtype;
    void *out;
    const void *gate, *up;
    int64_t count;
    olk_runs runs; /* of gate and up */
} olk_swiglu_args;

/* Sets both gradients, and `rematerialized` to forward's output unless it is NULL. An output may be an input.
 */
typedef struct olk_swiglu_backward_args {
    olk_dtype dtype;
    void *d_gate, *d_up;
    const void *d_out, *gate, *up;
    int64_t count;
    void *rematerialized;
    olk_runs runs; /* of gate, up and their gradients */
} olk_swiglu_backward_args;

/* With j = first_element + olk_offset_in_runs(runs, i): out[r, i] = input[r, i] * scale if word j % 4 of
 * olk_philox(key, first_row + r, j / 4) is at least `threshold`, and 0 otherwise. A row has whole runs. */
typedef struct olk_dropout_args {
    olk_dtype dtype;
    void *out;
    const void *input;
    int64_t samples, sample_size, first_sample;
    uint64_t key;
    uint32_t threshold;
    float scale;
    int64_t first_element;
    olk_runs runs;
} olk_dropout_args;

/* Of some logits: a finite number that none exceeds, and the sum of exp(logit - peak). */
typedef struct olk_softmax_summary {
    float peak, sum;
} olk_softmax_summary;

/* For each row whose target is not negative, the loss is logsumexp(row) - row[target]. The kernel adds that
 * to loss[0] and 1 to loss[1], and sets log_probs[row] to its negation. It sets d_logits to (softmax -
 * one-hot) times d_loss[0], or times -d_log_probs[row] if those are given, and to 0 in the other rows. Any
 * output may be NULL, and `d_logits` may be `logits`. A logit may be -inf; a NaN makes the loss NaN.
 *
 * A row may be one shard of the vocabulary, with the classes from `first_class`. A first launch then sets
 * only `summary`, for the rows with a target. A second is given all shards' `summaries`, and writes `loss`
 * and `log_probs` for the rows whose target is among its classes. */
typedef struct olk_cross_entropy_args {
    olk_dtype dtype;
    float *loss;
    void *d_logits;
    const void *logits;
    const int32_t *targets;
    const float *d_loss;
    int64_t rows, classes, stride; /* stride: between rows, of both arrays */
    int64_t first_class;
    olk_softmax_summary *summary;         /* [rows], or NULL */
    const olk_softmax_summary *summaries; /* [parts, rows]; one with a sum of 0 has no classes */
    int parts;                            /* 0 for whole rows */
    float *log_probs;                     /* [rows], or NULL */
    const float *d_log_probs;             /* [rows], or NULL */
} olk_cross_entropy_args;

/* out[i] = mean + deviation * olk_normal(key, first + olk_offset_in_runs(runs, skipped + i)). */
typedef struct olk_fill_normal_args {
    float *out;
    int64_t count, first;
    uint64_t key;
    float mean, deviation;
    int64_t skipped;
    olk_runs runs;
} olk_fill_normal_args;

/* *total += the sum of the squares, with a relative error under 1e-6 at any count. The values start and
 * end at multiples of 16 bytes. */
typedef struct olk_sum_squares_args {
    double *total;
    const float *values;
    int64_t count;
} olk_sum_squares_args;

/* *total += the hash of the values' bits, by hash_scalar.h. They are f32 or bf16, and start and end at
 * multiples of eight elements. */
typedef struct olk_hash_args {
    uint64_t *total;
    olk_dtype dtype;
    const void *values;
    int64_t count;
    bool rounds; /* hash f32 values as the bf16 ones that the update would make of them */
} olk_hash_args;

/* One optimizer step's constants, for update_scalar.h. */
typedef struct olk_update_rule {
    float gradient_scale;                            /* clipping, and one over the loss's count */
    float decay;                                     /* rate * weight decay, taken from the weight itself */
    float rate;                                      /* for Adam, divided by 1 - beta1^t */
    float one_minus_beta1, one_minus_beta2, epsilon; /* RMSprop has its alpha for both betas */
    float variance_scale;                            /* 1 / sqrt(1 - beta2^t) */
    float coupled_decay;                             /* weight decay that is added to the gradient */
    float momentum, one_minus_dampening;
    bool nesterov, rmsprop;
} olk_update_rule;

/* One pass of the optimizer that update_scalar.h finds from the rule, and from which of the means, variances
 * and velocities are NULL. Also rounds the new weights into `bf16_weights` unless that is NULL. The bits must
 * not depend on the instruction set, or replicas on unlike hosts would drift apart. */
typedef struct olk_update_args {
    float *weights, *exp_avg, *exp_avg_sq;
    uint16_t *bf16_weights; /* bf16 */
    const float *gradients;
    int64_t count;
    olk_update_rule rule;
    float *momentum_buffer;
} olk_update_args;

#define OLK_KERNELS(X)                                                                                       \
    X(copy)                                                                                                  \
    X(add)                                                                                                   \
    X(column_sum)                                                                                            \
    X(matmul)                                                                                                \
    X(batched_matmul)                                                                                        \
    OLK_GATHER_KERNELS(X)                                                                                    \
    OLK_IMAGE_KERNELS(X)                                                                                     \
    X(embedding)                                                                                             \
    X(embedding_backward)                                                                                    \
    X(norm)                                                                                                  \
    X(norm_backward)                                                                                         \
    X(rope)                                                                                                  \
    X(attention)                                                                                             \
    X(attention_backward)                                                                                    \
    X(gelu)                                                                                                  \
    X(swiglu)                                                                                                \
    X(swiglu_backward)                                                                                       \
    X(dropout)                                                                                               \
    X(cross_entropy)                                                                                         \
    X(fill_normal)                                                                                           \
    OLK_MATHS_KERNELS(X)                                                                                     \
    X(sum_squares)                                                                                           \
    X(hash)                                                                                                  \
    X(update)

/* `name_scratch` gives the bytes of scratch that a kernel needs, and is NULL if it never needs any. It
 * depends only on the sizes, flags, which pointers are NULL, and the device's `threads` and `deterministic`,
 * because meta calls cpu's without `open`. Scratch is aligned to OLK_ALIGNMENT and holds garbage. */
// NOLINTBEGIN(bugprone-macro-parentheses)
#define OLK_DECLARE_KERNEL(name)                                                                             \
    olk_result (*name)(olk_device * device, const olk_##name##_args *args, void *scratch);                   \
    size_t (*name##_scratch)(const olk_device *device, const olk_##name##_args *args);

// NOLINTEND(bugprone-macro-parentheses)

typedef struct olk_kernel_table {
    /* Set up and free `kernel_state`, inside the device's own open and close. `close` also follows a failure.
     */
    olk_result (*open)(olk_device *device);
    void (*close)(olk_device *device);
    OLK_KERNELS(OLK_DECLARE_KERNEL)
    OLK_OPTIONAL_KERNELS(OLK_DECLARE_KERNEL)
} olk_kernel_table;

#endif
