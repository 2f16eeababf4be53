/* Attention as cuDNN's graphs, and the memory that they need. */
#ifndef OLK_OPS_CUDA_CUDNN_ATTENTION_GRAPHS_H
#define OLK_OPS_CUDA_CUDNN_ATTENTION_GRAPHS_H

#include "ops/cuda/cudnn/graph.h"

typedef struct olk_cudnn_strides {
    int64_t sequence, token;
} olk_cudnn_strides;

typedef enum olk_cudnn_form {
    OLK_CUDNN_DENSE,  /* a batch of full sequences */
    OLK_CUDNN_RAGGED, /* a batch of documents, found by tables of offsets and lengths: cuDNN's THD layout */
    OLK_CUDNN_PADDED  /* the same, but the log-sum-exp and the scratch are padded to the longest document */
} olk_cudnn_form;

/* Everything that an execution plan depends on. Since plans are looked up by comparing bytes, this struct has
 * no padding. */
typedef struct olk_cudnn_attention {
    int64_t batch, tokens; /* for documents: their largest count, and their largest length */
    int64_t heads, kv_heads, head_dim, window;
    olk_cudnn_strides query, key, value;
    olk_cudnn_strides d_query, d_key, d_value; /* zeros in a forward pass */
    olk_cudnn_form form;
    int16_t backward;
    int16_t deterministic; /* only for a dense backward pass; a forward pass always is */
} olk_cudnn_attention;

/* The slots of the arrays that a run binds to a graph. */
enum {
    OLK_CUDNN_QUERY,
    OLK_CUDNN_KEY,
    OLK_CUDNN_VALUE,
    OLK_CUDNN_OUT,
    OLK_CUDNN_LSE,
    OLK_CUDNN_D_QUERY,
    OLK_CUDNN_D_KEY,
    OLK_CUDNN_D_VALUE,
    OLK_CUDNN_D_OUT, /* each slot above has a table of offsets, and this shares the output's */
    OLK_CUDNN_DELTAS,
    OLK_CUDNN_D_QUERY_SUMS,
    OLK_CUDNN_D_KEY_PER_HEAD, /* of each query head */
    OLK_CUDNN_D_VALUE_PER_HEAD,
    OLK_CUDNN_WORKSPACE,
    OLK_CUDNN_SCALE,
    OLK_CUDNN_WINDOW,
    OLK_CUDNN_ONE,
    OLK_CUDNN_MINUS_INFINITY,
    OLK_CUDNN_STARTS,  /* not in any graph: a bit for each token, set where a document starts */
    OLK_CUDNN_LENGTHS, /* int32 [batch] */
    OLK_CUDNN_OFFSETS, /* plus a slot: where each document starts in that array, as int64 [batch + 1] */
    OLK_CUDNN_TABLES = OLK_CUDNN_D_OUT,
    OLK_CUDNN_SLOTS = OLK_CUDNN_OFFSETS + OLK_CUDNN_TABLES
};

/* Sets the bytes of each slot that is scratch, and 0 for the others. `all_tokens` counts the tokens of all
 * sequences, each taken to be `shape->tokens` long. */
void olk_cudnn_attention_scratch(const olk_cudnn_attention *shape, int64_t all_tokens,
                                 int64_t bytes[OLK_CUDNN_SLOTS]);

/* Adds the operations to an empty graph. */
void olk_cudnn_describe_attention(olk_cudnn_graph *graph, const olk_cudnn_attention *shape);

#endif
