/* Attention's kernels. What ops/kernels/kernels.h says of all kernels holds here. */
#ifndef OLK_OPS_KERNELS_ATTENTION_KERNELS_H
#define OLK_OPS_KERNELS_ATTENTION_KERNELS_H

#include "runtime/device/device.h"

/* [rows, tokens, heads, width], dense in the last two. */
typedef struct olk_heads {
    void *data;
    int64_t batch_stride, token_stride;
} olk_heads;

#define OLK_MAX_HEAD_DIM 256

/* Query i stands at key p = keys - queries + i. It sees key j if j <= p, and p - j < window unless that is 0,
 * and documents[row, j] == documents[row, p] unless that is NULL. Head h uses KV head h / (heads / kv_heads).
 * Scratch memory is at most linear in the sequence. */
typedef struct olk_attention_args {
    olk_dtype dtype;
    void *out;  /* dense, shaped as the query */
    float *lse; /* output, [rows, heads, queries]: the log of the sum of exp(scale * q.k) */
    olk_heads query, key, value;
    const int32_t *documents;
    int64_t batch_size, queries, keys, heads, kv_heads, head_dim, window;
    float scale;
    /* In all rows together, if each document is known to be one run of tokens. Otherwise 0. */
    int64_t document_count;
} olk_attention_args;

/* Sets all three gradients, which may be slices of one array. `forward` is as that pass left it. */
typedef struct olk_attention_backward_args {
    olk_attention_args forward;
    olk_heads d_query, d_key, d_value;
    const void *d_out; /* dense */
} olk_attention_backward_args;

#endif
