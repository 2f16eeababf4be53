/* The tiling that both passes of cpu attention share: splitting the work among threads, skipping masked
 * blocks of keys, masking the rest, and packing blocks as f32. */
#include "ops/cpu/attention_blocks.h"

#include "ops/cpu/floats.h"

/* The block size for keys on the causal diagonal. A smaller block wastes less work on scores that are then
 * masked. */
#define DIAGONAL_BLOCK 16

static int64_t blocks_of_kv_head(const olk_attention_args *args) {
    return args->heads / args->kv_heads * olk_divide_up(args->queries, QUERY_BLOCK);
}

attention_split split_attention(const olk_device *device, const olk_attention_args *args,
                                int64_t private_floats) {
    int64_t kv_heads = args->batch_size * args->kv_heads, blocks = blocks_of_kv_head(args);
    int64_t block_cost = args->keys * args->head_dim * (QUERY_BLOCK / OLK_LANES);
    int64_t parts = olk_max_i64(1, olk_min_i64(blocks, device->threads / kv_heads));
    olk_work work = {kv_heads * parts, blocks / parts * block_cost, private_floats};
    if (olk_work_workers(device, work) == work.items)
        return (attention_split){work, parts};
    return (attention_split){.work = {kv_heads, blocks * block_cost, private_floats}, .parts = 1};
}

bool find_query_block(const olk_attention_args *args, int64_t parts, int64_t task, int64_t index,
                      query_block *queries) {
    /* Blocks are dealt out round-robin, because later queries attend to more keys. */
    int64_t number = index * parts + task % parts, group = args->heads / args->kv_heads;
    if (number >= blocks_of_kv_head(args))
        return false;
    *queries = (query_block){.sequence = task / parts / args->kv_heads,
                             .head = task / parts % args->kv_heads * group + number % group,
                             .first = number / group * QUERY_BLOCK};
    queries->count = olk_min_i64(QUERY_BLOCK, args->queries - queries->first);
    queries->lanes = olk_round_up(queries->count, OLK_LANES);
    queries->position = args->keys - args->queries + queries->first;
    if (args->documents)
        memcpy(queries->documents, args->documents + queries->sequence * args->keys + queries->position,
               queries->count * sizeof(int32_t));
    return true;
}

/* Returns false only if no key is in any query's document. Packed sequences number their documents in order,
 * which makes this test exact. */
static bool may_share_a_document(const olk_attention_args *args, const query_block *queries,
                                 const key_block *keys) {
    int32_t lowest = INT32_MAX, highest = INT32_MIN, shared = 0;
    for (int64_t i = 0; i < queries->count; i++) {
        lowest = queries->documents[i] < lowest ? queries->documents[i] : lowest;
        highest = queries->documents[i] > highest ? queries->documents[i] : highest;
    }
    const int32_t *documents = args->documents + queries->sequence * args->keys + keys->first;
    for (int64_t i = 0; i < keys->count; i++)
        shared |= (documents[i] >= lowest) & (documents[i] <= highest);
    return shared;
}

/* Having no sliding window is the same as having one that covers every key. */
static int64_t window_of(const olk_attention_args *args) {
    return args->window ? olk_min_i64(args->window, args->keys) : args->keys;
}

bool next_key_block(const olk_attention_args *args, const query_block *queries, key_block *keys) {
    int64_t position = queries->position, window = window_of(args);
    do {
        keys->first = olk_max_i64(keys->first + keys->count, position - window + 1);
        int64_t before = position - keys->first;
        keys->count = before > 0 ? olk_min_i64(KEY_BLOCK, before)
                                 : olk_min_i64(DIAGONAL_BLOCK, queries->count + before);
        if (keys->count == 0)
            return false;
    } while (args->documents && !may_share_a_document(args, queries, keys));
    int64_t last = keys->first + keys->count - 1;
    keys->lane = olk_max_i64(0, keys->first - position) / OLK_LANES * OLK_LANES;
    keys->end_lane = olk_min_i64(queries->lanes, olk_round_up(last + window - position, OLK_LANES));
    return true;
}

void multiply_by_keys(float *out, const float *rows, const float *columns, int64_t head_dim,
                      const key_block *keys) {
    block_gemm gemm = {.c = out + keys->lane,
                       .a = rows + keys->first * head_dim,
                       .b = columns + keys->lane,
                       .m = keys->count,
                       .n = keys->end_lane - keys->lane,
                       .k = head_dim,
                       .c_stride = QUERY_BLOCK,
                       .b_stride = QUERY_BLOCK,
                       .a_stride = head_dim,
                       .a_step = 1};
    multiply_blocks(&gemm);
}

void add_weighted_keys(float *sums, const float *rows, const float *probs, int64_t head_dim,
                       const key_block *keys) {
    block_gemm gemm = {.c = sums + keys->lane,
                       .a = rows + keys->first * head_dim,
                       .b = probs + keys->lane,
                       .m = head_dim,
                       .n = keys->end_lane - keys->lane,
                       .k = keys->count,
                       .c_stride = QUERY_BLOCK,
                       .b_stride = QUERY_BLOCK,
                       .a_stride = 1,
                       .a_step = head_dim,
                       .accumulate = true};
    multiply_blocks(&gemm);
}

void mask_scores(float *scores, const olk_attention_args *args, const query_block *queries,
                 const key_block *keys) {
    int first_lane = (int)keys->lane, end_lane = (int)keys->end_lane;
    for (int64_t key = keys->first; key < keys->first + keys->count; key++, scores += QUERY_BLOCK) {
        /* The queries in lanes `low` to `high - 1` may attend to this key. */
        int low = (int)olk_clamp(key - queries->position, 0, QUERY_BLOCK);
        int high = (int)olk_clamp(key - queries->position + window_of(args), 0, QUERY_BLOCK);
        if (low <= first_lane && high >= end_lane && !args->documents)
            continue;
        int32_t document = args->documents ? args->documents[queries->sequence * args->keys + key] : 0;
#pragma omp simd
        for (int lane = first_lane; lane < end_lane; lane++) {
            float score = scores[lane];
            bool seen = (lane >= low) & (lane < high) & (queries->documents[lane] == document);
            scores[lane] = seen ? score : -INFINITY;
        }
    }
}

static void pack_kv_head(float *to, const olk_attention_args *args, olk_heads heads, int64_t kv_head) {
    int64_t first = kv_head_start(args, heads, kv_head);
    pack(to, args->head_dim, args->head_dim,
         (block){args->dtype, heads.data, first, heads.token_stride, args->keys, args->head_dim});
}

void pack_keys_and_values(float *keys, float *values, const olk_attention_args *args, int64_t parts,
                          int64_t task) {
    pack_kv_head(keys, args, args->key, task / parts);
    pack_kv_head(values, args, args->value, task / parts);
}

void pack_scaled_queries(float *columns, const olk_attention_args *args, const query_block *queries) {
    pack_transposed(columns, QUERY_BLOCK, queries->lanes, query_rows(args, args->query, queries));
    for (int64_t i = 0; i < args->head_dim; i++, columns += QUERY_BLOCK)
        scale_floats(columns, columns, args->scale, queries->lanes);
}

void store_query_columns(olk_heads array, const float *columns, const olk_attention_args *args,
                         const query_block *queries) {
    float rows[4 * OLK_MAX_HEAD_DIM];
    block to = query_rows(args, array, queries);
    for (int64_t lane = 0; lane < queries->count; lane += 4) {
        int64_t count = olk_min_i64(4, queries->count - lane), head_dim = args->head_dim;
        pack_transposed(rows, head_dim, head_dim,
                        (block){OLK_F32, columns, lane, QUERY_BLOCK, head_dim, count});
        for (int64_t i = 0; i < count; i++)
            store_floats(args->dtype, array.data, to.first + (lane + i) * to.stride, rows + i * head_dim,
                         head_dim);
    }
}
