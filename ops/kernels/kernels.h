/* The kernel table of a back end, and the arguments of each kernel. Kernels run on the compute stream.
 *
 * The core has already checked the arguments, and every size is above zero. Arrays are dense and row-major
 * unless strides are given, which count elements. Because a pointer may belong to a view, it is aligned only
 * to its element.
 *
 * `dtype` is f32 or bf16, and is the type of every `void *` unless a comment says otherwise. Arithmetic is
 * done in f32, except that bf16 attention may round the softmax probabilities and their gradients to bf16.
 * Outputs never overlap inputs unless a comment allows it, and hold garbage beforehand unless the kernel adds
 * to them.
 *
 * A kernel may have to load code, allocate or wait at its first use. It then does nothing and returns
 * OLK_PENDING. The core lets both streams finish, and calls the kernel again with the device's `idle` set.
 *
 * The same arguments give the same bits: always on cpu, and on cuda if the device is `deterministic`. */
#ifndef OLK_OPS_KERNELS_KERNELS_H
#define OLK_OPS_KERNELS_KERNELS_H

#include "ops/kernels/attention_kernels.h"
#include "ops/kernels/gather_kernels.h"
#include "ops/kernels/image_kernels.h"
#include "ops/kernels/maths_kernels.h"
#include "runtime/device/device.h"

/* Describes an array whose elements lie in contiguous runs of `length`, with `gap` other elements between the
 * runs. A shard lies like this in its global tensor, and so does Q in a fused QKV projection. With a gap of 0
 * the array is contiguous, whatever `length` is. See olk_offset_in_runs. */
typedef struct olk_runs {
    int64_t length, gap;
} olk_runs;

/* to = from, or to += from, between any dtypes, with the conversions of runtime/tensor/scalar.h. Only
 * floating-point dtypes can accumulate. */
typedef struct olk_copy_args {
    void *to;
    const void *from;
    olk_dtype to_dtype, from_dtype;
    int dims; /* at least 1; contiguous dimensions are already merged */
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

/* The GEMM c[m, n] = a[m, k] b[k, n] + bias[n], or with `accumulate`, c += a b. With `transpose_a`, a is
 * stored as [k, m], and with `transpose_b`, b is stored as [n, k]. `c_dtype` is `dtype` or f32. A bias is
 * allowed only without `accumulate`, and when c is in `dtype`. */
typedef struct olk_matmul_args {
    olk_dtype dtype, c_dtype;
    void *c;
    const void *a, *b, *bias;
    int64_t m, n, k;
    int64_t a_stride, b_stride, c_stride; /* between stored rows */
    bool transpose_a, transpose_b, accumulate;
    /* Because no other rank computes the same c, this rank may autotune the algorithm, which can change the
     * bits. */
    bool tunable;
} olk_matmul_args;

/* A strided batched GEMM: `count` matmuls with no bias. A batch stride of 0 broadcasts that operand. */
typedef struct olk_batched_matmul_args {
    olk_matmul_args first;
    int64_t count, a_batch_stride, b_batch_stride, c_batch_stride;
} olk_batched_matmul_args;

/* out[i, :] = table[ids[i] - first_id, :], or zeros if the table has no such entry. A vocabulary-parallel
 * shard of the table starts at `first_id`. */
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

/* LayerNorm: out = (input - mean) * rstd * weight + bias, where rstd = 1 / sqrt(mean((input - mean)^2) +
 * epsilon) is a row's reciprocal standard deviation. RMSNorm passes NULL for `means`, and takes the mean as
 * zero. `bias` may be NULL. With an `addend` the residual addition is fused in: the kernel stores sum = input
 * + addend, and normalises the sum as it was stored. */
typedef struct olk_norm_args {
    olk_dtype dtype;
    void *out;
    float *means, *rstds; /* outputs, [rows] */
    const void *input, *weight, *bias;
    int64_t rows, hidden_size;
    float epsilon;
    const void *addend;
    void *sum;
    olk_runs input_runs; /* each run is whole rows; with an addend there is no gap */
} olk_norm_args;

/* Sets d_input, or adds to it with `accumulate`, and adds to d_weight and d_bias. Each of the three may be
 * NULL. Without `accumulate`, d_input may be d_out. */
typedef struct olk_norm_backward_args {
    olk_dtype dtype;
    void *d_input;
    float *d_weight, *d_bias;
    const void *d_out, *input, *weight;
    const float *means, *rstds;
    int64_t rows, hidden_size;
    bool accumulate;
    olk_runs runs; /* of input, d_out and d_input; each run is whole rows */
} olk_norm_backward_args;

/* Rotary position embedding of x[batch_size, tokens, heads, head_dim], in Hugging Face's rotate-half form.
 * With h = head_dim / 2 and angle = (float)position * frequencies[i], which `inverse` negates:
 *
 *     out[i]     = x[i] cos - x[i + h] sin
 *     out[i + h] = x[i + h] cos + x[i] sin
 *
 * Angles can reach 1e6. `out` may be `input`. */
typedef struct olk_rope_args {
    olk_dtype dtype;
    void *out;
    const void *input;
    const float *frequencies;
    const int32_t *positions; /* [batch_size, tokens], or NULL to use each token's index */
    int64_t batch_size, tokens, heads, head_dim;
    bool inverse;
    int64_t out_gap, input_gap; /* elements between one token's heads and the next token's */
} olk_rope_args;

/* out = gelu(input). With `d_out` this is the backward pass: out = d_out * gelu'(input), and
 * `rematerialized`, unless it is NULL, gets gelu(input). An output may be an input. */
typedef struct olk_gelu_args {
    olk_dtype dtype;
    void *out;
    const void *input, *d_out;
    int64_t count;
    bool tanh_form;
    void *rematerialized;
} olk_gelu_args;

/* out = silu(gate) * up. */
typedef struct olk_swiglu_args {
    olk_dtype dtype;
    void *out;
    const void *gate, *up;
    int64_t count;
    olk_runs runs; /* of gate and up */
} olk_swiglu_args;

/* Sets both gradients, and recomputes the forward output into `rematerialized` unless that is NULL. An output
 * may be an input. */
typedef struct olk_swiglu_backward_args {
    olk_dtype dtype;
    void *d_gate, *d_up;
    const void *d_out, *gate, *up;
    int64_t count;
    void *rematerialized;
    olk_runs runs; /* of gate, up and their gradients */
} olk_swiglu_backward_args;

/* Dropout with a counter-based mask. Let j = first_element + olk_offset_in_runs(runs, i), which is an
 * element's index in the unsharded sample. Then out[s, i] = input[s, i] * scale if word j % 4 of
 * olk_philox(key, first_sample + s, j / 4) is at least `threshold`, and 0 otherwise. A sample consists of
 * whole runs. */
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

/* The online-softmax state of some logits: a finite number that none exceeds, and the sum of exp(logit -
 * peak). */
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
    int parts;                            /* the number of shards, or 0 if the rows are not sharded */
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

/* *total += the hash of the values' bits, as hash_scalar.h defines it. The values are f32 or bf16, and start
 * and end at multiples of eight elements. */
typedef struct olk_hash_args {
    uint64_t *total;
    olk_dtype dtype;
    const void *values;
    int64_t count;
    bool rounds; /* round f32 values to bf16 first, as the update does */
} olk_hash_args;

/* The constants of one optimizer step. update_scalar.h shows how each is used. */
typedef struct olk_update_rule {
    float gradient_scale; /* the clipping factor over the loss's count */
    float decay;          /* decoupled weight decay (AdamW), times the rate */
    float rate;           /* the learning rate; for Adam, over 1 - beta1^t */
    /* RMSprop uses its alpha for both betas. */
    float one_minus_beta1, one_minus_beta2, epsilon;
    float variance_scale; /* 1 / sqrt(1 - beta2^t) */
    /* L2 weight decay, which is added to the gradient. */
    float coupled_decay;
    float momentum, one_minus_dampening;
    bool nesterov, rmsprop;
} olk_update_rule;

/* A fused optimizer step. The optimizer (SGD, Adam or RMSprop) follows from the rule, and from which of
 * exp_avg, exp_avg_sq and momentum_buffer are NULL. For mixed precision, the kernel also rounds the new
 * master weights into `bf16_weights` unless that is NULL. The bits must not depend on the instruction set, or
 * replicas on different processors would drift apart. */
typedef struct olk_update_args {
    float *weights, *exp_avg, *exp_avg_sq;
    uint16_t *bf16_weights;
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

/* `name_scratch` returns the bytes of scratch that a kernel needs, and is NULL if the kernel never needs any.
 * The meta device calls cpu's scratch functions without `open`. The result may therefore depend only on the
 * sizes, the flags, which pointers are NULL, and the device's `threads` and `deterministic`. Scratch is
 * aligned to OLK_ALIGNMENT and holds garbage. */
// NOLINTBEGIN(bugprone-macro-parentheses)
#define OLK_DECLARE_KERNEL(name)                                                                             \
    olk_result (*name)(olk_device * device, const olk_##name##_args *args, void *scratch);                   \
    size_t (*name##_scratch)(const olk_device *device, const olk_##name##_args *args);

// NOLINTEND(bugprone-macro-parentheses)

typedef struct olk_kernel_table {
    /* These set up and free `kernel_state`, while the device is open. `close` is also called after `open` has
     * failed. */
    olk_result (*open)(olk_device *device);
    void (*close)(olk_device *device);
    OLK_KERNELS(OLK_DECLARE_KERNEL)
    OLK_OPTIONAL_KERNELS(OLK_DECLARE_KERNEL)
} olk_kernel_table;

#endif
