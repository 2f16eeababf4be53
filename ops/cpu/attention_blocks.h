/* How both passes of cpu attention tile their work.
 *
 * Scores are stored transposed, as [keys, queries], so that each query has a SIMD lane to itself. The softmax
 * then needs no sums across lanes, and keys and values of any head dim are read one element at a time. */
#ifndef OLK_OPS_CPU_ATTENTION_BLOCKS_H
#define OLK_OPS_CPU_ATTENTION_BLOCKS_H

#include "ops/cpu/tile.h"

/* Each instruction set has its own copy of these functions. */
#define split_attention ISA(split_attention)
#define find_query_block ISA(find_query_block)
#define next_key_block ISA(next_key_block)
#define multiply_by_keys ISA(multiply_by_keys)
#define add_weighted_keys ISA(add_weighted_keys)
#define mask_scores ISA(mask_scores)
#define pack_keys_and_values ISA(pack_keys_and_values)
#define pack_scaled_queries ISA(pack_scaled_queries)
#define store_query_columns ISA(store_query_columns)

#define QUERY_BLOCK 64
#define KEY_BLOCK 96

/* A task is one KV head of one sequence. If there are fewer of those than threads, each is split into `parts`
 * tasks that share its query blocks, and each task has a worker to itself. */
typedef struct attention_split {
    olk_work work;
    int64_t parts;
} attention_split;

attention_split split_attention(const olk_device *device, const olk_attention_args *args,
                                int64_t private_floats);

typedef struct query_block {
    int64_t sequence, head, first, count;
    int64_t lanes;                  /* the count, rounded up to whole vectors */
    int64_t position;               /* the first query's position among the keys */
    int32_t documents[QUERY_BLOCK]; /* zeros if there are none */
} query_block;

/* Sets `queries` to a task's block number `index`, or returns false if the task has no more blocks. */
bool find_query_block(const olk_attention_args *args, int64_t parts, int64_t task, int64_t index,
                      query_block *queries);

typedef struct key_block {
    int64_t first, count;
    int64_t lane, end_lane; /* whole vectors; no query outside these lanes attends to these keys */
} key_block;

/* Advances `keys`, which starts zeroed, to the next block that is not entirely masked. Returns false if there
 * is none. */
bool next_key_block(const olk_attention_args *args, const query_block *queries, key_block *keys);

/* out[key, lane] = the dot product of rows[keys->first + key, :] and columns[:, lane]. */
void multiply_by_keys(float *out, const float *rows, const float *columns, int64_t head_dim,
                      const key_block *keys);

/* sums[:, lane] += the sum over the keys of rows[keys->first + key, :] * probs[key, lane]. */
void add_weighted_keys(float *sums, const float *rows, const float *probs, int64_t head_dim,
                       const key_block *keys);

/* Sets the masked scores to -inf: those of future keys, of keys outside the sliding window, and of other
 * documents. */
void mask_scores(float *scores, const olk_attention_args *args, const query_block *queries,
                 const key_block *keys);

/* Copies the keys and the values of a task, as f32 [keys, head_dim]. */
void pack_keys_and_values(float *keys, float *values, const olk_attention_args *args, int64_t parts,
                          int64_t task);

/* Copies a block's queries, times the scale, as f32 [head_dim, QUERY_BLOCK]. */
void pack_scaled_queries(float *columns, const olk_attention_args *args, const query_block *queries);

/* Stores f32 [head_dim, QUERY_BLOCK] into an array that has the query's shape. */
void store_query_columns(olk_heads array, const float *columns, const olk_attention_args *args,
                         const query_block *queries);

/* `kv_head` counts through the KV heads of all sequences. */
INLINE int64_t kv_head_start(const olk_attention_args *args, olk_heads heads, int64_t kv_head) {
    return kv_head / args->kv_heads * heads.batch_stride + kv_head % args->kv_heads * args->head_dim;
}

INLINE olk_heads dense_queries(const olk_attention_args *args, const void *array) {
    int64_t token_stride = args->heads * args->head_dim;
    return (olk_heads){(void *)array, args->queries * token_stride, token_stride};
}

/* These two return a block's part of an array that has the query's shape, and its part of `lse`. */
INLINE block query_rows(const olk_attention_args *args, olk_heads heads, const query_block *queries) {
    int64_t first = queries->sequence * heads.batch_stride + queries->first * heads.token_stride +
                    queries->head * args->head_dim;
    return (block){args->dtype, heads.data, first, heads.token_stride, queries->count, args->head_dim};
}

INLINE float *query_lse(const olk_attention_args *args, const query_block *queries) {
    return args->lse + (queries->sequence * args->heads + queries->head) * args->queries + queries->first;
}

#endif
