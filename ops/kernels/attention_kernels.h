/* The arguments of the attention kernels: causal attention with grouped-query heads (GQA), an optional
 * sliding window and packed documents. The conventions at the top of ops/kernels/kernels.h apply. */
#ifndef OLK_OPS_KERNELS_ATTENTION_KERNELS_H
#define OLK_OPS_KERNELS_ATTENTION_KERNELS_H

#include "runtime/device/device.h"

/* An array of [batch_size, tokens, heads, head_dim], which is contiguous in its last two dimensions. The
 * strides let Q, K and V be slices of one fused projection, or of a KV cache. */
typedef struct olk_heads {
    void *data;
    int64_t batch_stride, token_stride;
} olk_heads;

#define OLK_MAX_HEAD_DIM 256

/* The queries are the last tokens of the sequence: query i is at position p = keys - queries + i. It attends
 * to key j if all of these hold:
 *
 *     j <= p
 *     p - j < window, unless the window is 0
 *     documents[sequence, j] == documents[sequence, p], unless `documents` is NULL
 *
 * Query head h uses KV head h / (heads / kv_heads). As in FlashAttention, the score matrix is never stored,
 * and scratch memory is at most linear in the sequence length. */
typedef struct olk_attention_args {
    olk_dtype dtype;
    void *out;  /* dense, with the query's shape */
    float *lse; /* output, [batch_size, heads, queries]: the log-sum-exp of each query's scores */
    olk_heads query, key, value;
    const int32_t *documents;
    int64_t batch_size, queries, keys, heads, kv_heads, head_dim, window;
    float scale;
    /* The number of documents in the whole batch, if each is known to be one contiguous run of tokens.
     * Otherwise it is 0. */
    int64_t document_count;
} olk_attention_args;

/* Sets all three gradients, which may be slices of one array. `forward` holds the forward pass's arguments,
 * with the `out` and `lse` that it wrote. */
typedef struct olk_attention_backward_args {
    olk_attention_args forward;
    olk_heads d_query, d_key, d_value;
    const void *d_out; /* dense */
} olk_attention_backward_args;

#endif
