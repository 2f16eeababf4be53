/* The backward pass of attention on cpu. As in FlashAttention, it recomputes each block's probabilities P
 * from the saved log-sum-exp, and then:
 *
 *     dV = P' dO    dS = P * (dO V' - delta) * scale    dQ = dS K    dK = dS' Q
 *
 * where ' is the transpose and delta = rowsum(dO * O). Each worker sums dK and dV in its own scratch, so that
 * no result depends on the threads' timing. */
#include "ops/cpu/attention_blocks.h"
#include "ops/cpu/floats.h"

typedef struct backward_job {
    const olk_attention_backward_args *args;
    attention_split split;
    void *scratch;
} backward_job;

/* A worker's arrays. A row that is read as SIMD vectors is padded to `padded` floats. */
typedef struct backward_state {
    int64_t padded;
    float *d_keys, *d_values;           /* [keys, padded], one after the other */
    float *probs, *d_scores;            /* [KEY_BLOCK, QUERY_BLOCK] */
    float *queries, *d_out, *d_queries; /* [head_dim, QUERY_BLOCK] */
    float *query_rows, *d_out_rows;     /* [QUERY_BLOCK, padded] */
    float *keys, *values;               /* [keys, head_dim] */
    float lse[QUERY_BLOCK];
    float deltas[QUERY_BLOCK]; /* d_out . out for each query */
} backward_state;

static int64_t padded_head_dim(const olk_attention_args *args) {
    return olk_round_up(args->head_dim, OLK_LANES);
}

static int64_t backward_floats(const olk_attention_args *args) {
    int64_t head_dim = args->head_dim, padded = padded_head_dim(args);
    return 2 * args->keys * (padded + head_dim) + (2 * (KEY_BLOCK + padded) + 3 * head_dim) * QUERY_BLOCK;
}

static backward_state state_in(float *scratch, const olk_attention_args *args) {
    int64_t head_dim = args->head_dim, padded = padded_head_dim(args);
    backward_state state = {.padded = padded, .d_keys = scratch};
    state.d_values = state.d_keys + args->keys * padded;
    state.probs = state.d_values + args->keys * padded;
    state.d_scores = state.probs + KEY_BLOCK * QUERY_BLOCK;
    state.queries = state.d_scores + KEY_BLOCK * QUERY_BLOCK;
    state.d_out = state.queries + head_dim * QUERY_BLOCK;
    state.d_queries = state.d_out + head_dim * QUERY_BLOCK;
    state.query_rows = state.d_queries + head_dim * QUERY_BLOCK;
    state.d_out_rows = state.query_rows + QUERY_BLOCK * padded;
    state.keys = state.d_out_rows + QUERY_BLOCK * padded;
    state.values = state.keys + args->keys * head_dim;
    return state;
}

static void load_query_block(const olk_attention_backward_args *args, backward_state *state,
                             const query_block *queries) {
    const olk_attention_args *forward = &args->forward;
    int64_t head_dim = forward->head_dim, padded = state->padded;
    block d_out = query_rows(forward, dense_queries(forward, args->d_out), queries);
    pack(state->query_rows, padded, padded, query_rows(forward, forward->query, queries));
    pack(state->d_out_rows, padded, padded, d_out);
    pack_scaled_queries(state->queries, forward, queries);
    pack_transposed(state->d_out, QUERY_BLOCK, queries->lanes, d_out);
    memset(state->d_queries, 0, head_dim * QUERY_BLOCK * sizeof(float));
    memcpy(state->lse, query_lse(forward, queries), queries->count * sizeof(float));
    for (int64_t i = 0; i < queries->count; i++) {
        float buffer[OLK_MAX_HEAD_DIM];
        const float *out =
            input_floats(buffer, forward->dtype, forward->out, d_out.first + i * d_out.stride, head_dim);
        state->deltas[i] = dot_product(out, state->d_out_rows + i * padded, head_dim);
    }
}

/* Turns the scores into probabilities, and the probabilities' gradients into the gradients of q.k. */
static void differentiate_softmax(backward_state *state, float scale, const key_block *keys) {
    int64_t lane = keys->lane, end = keys->end_lane;
    for (int64_t key = 0; key < keys->count; key++) {
        float *probs = state->probs + key * QUERY_BLOCK, *d_scores = state->d_scores + key * QUERY_BLOCK;
#pragma omp simd
        for (int64_t i = lane; i < end; i++) {
            float prob = olk_quick_exp(probs[i] - state->lse[i]);
            probs[i] = prob;
            d_scores[i] = prob * ((d_scores[i] - state->deltas[i]) * scale);
        }
    }
}

/* sums[keys->first + key, :] += the sum over the queries of probs[key, query] * rows[query, :]. */
static void add_weighted_queries(float *sums, const float *rows, const float *probs, int64_t padded,
                                 const query_block *queries, const key_block *keys) {
    block_gemm gemm = {.c = sums + keys->first * padded,
                       .a = probs + keys->lane,
                       .b = rows + keys->lane * padded,
                       .m = keys->count,
                       .n = padded,
                       .k = olk_min_i64(keys->end_lane, queries->count) - keys->lane,
                       .c_stride = padded,
                       .b_stride = padded,
                       .a_stride = QUERY_BLOCK,
                       .a_step = 1,
                       .accumulate = true};
    multiply_blocks(&gemm);
}

static void differentiate_block(const olk_attention_backward_args *args, backward_state *state,
                                const query_block *queries) {
    const olk_attention_args *forward = &args->forward;
    int64_t head_dim = forward->head_dim;
    load_query_block(args, state, queries);
    for (key_block keys = {0}; next_key_block(forward, queries, &keys);) {
        multiply_by_keys(state->probs, state->keys, state->queries, head_dim, &keys);
        mask_scores(state->probs, forward, queries, &keys);
        multiply_by_keys(state->d_scores, state->values, state->d_out, head_dim, &keys);
        differentiate_softmax(state, forward->scale, &keys);
        add_weighted_queries(state->d_values, state->d_out_rows, state->probs, state->padded, queries, &keys);
        add_weighted_queries(state->d_keys, state->query_rows, state->d_scores, state->padded, queries,
                             &keys);
        add_weighted_keys(state->d_queries, state->keys, state->d_scores, head_dim, &keys);
    }
    store_query_columns(args->d_query, state->d_queries, forward, queries);
}

static void store_kv_head(olk_heads to, const float *sums, const olk_attention_args *args, int64_t kv_head) {
    int64_t first = kv_head_start(args, to, kv_head), padded = padded_head_dim(args);
    for (int64_t key = 0; key < args->keys; key++)
        store_floats(args->dtype, to.data, first + key * to.token_stride, sums + key * padded,
                     args->head_dim);
}

static void store_kv_gradients(const olk_attention_backward_args *args, const backward_state *state,
                               int64_t kv_head) {
    store_kv_head(args->d_key, state->d_keys, &args->forward, kv_head);
    store_kv_head(args->d_value, state->d_values, &args->forward, kv_head);
}

static void differentiate_tasks(const void *context, olk_share share) {
    const backward_job *job = context;
    const olk_attention_args *forward = &job->args->forward;
    int64_t parts = job->split.parts;
    backward_state state = state_in(share.scratch, forward);
    for (int64_t task = share.first; task < share.end; task++) {
        pack_keys_and_values(state.keys, state.values, forward, parts, task);
        memset(state.d_keys, 0, 2 * forward->keys * state.padded * sizeof(float));
        query_block queries;
        for (int64_t index = 0; find_query_block(forward, parts, task, index, &queries); index++)
            differentiate_block(job->args, &state, &queries);
        if (parts == 1)
            store_kv_gradients(job->args, &state, task);
    }
}

/* Adds up dK and dV when a KV head was split into several tasks. Each task had a worker to itself, whose
 * scratch still holds its sums. */
static void join_parts(const void *context, olk_share share) {
    const backward_job *job = context;
    const olk_attention_args *forward = &job->args->forward;
    for (int64_t kv_head = share.first; kv_head < share.end; kv_head++) {
        int64_t task = kv_head * job->split.parts;
        backward_state state = state_in(olk_worker_scratch(job->split.work, job->scratch, task), forward);
        for (int64_t part = 1; part < job->split.parts; part++)
            add_floats(state.d_keys, state.d_keys,
                       olk_worker_scratch(job->split.work, job->scratch, task + part),
                       2 * forward->keys * state.padded);
        store_kv_gradients(job->args, &state, kv_head);
    }
}

size_t ISA(attention_backward_scratch)(const olk_device *device, const olk_attention_backward_args *args) {
    return olk_work_scratch(device,
                            split_attention(device, &args->forward, backward_floats(&args->forward)).work);
}

olk_result ISA(attention_backward)(olk_device *device, const olk_attention_backward_args *args,
                                   void *scratch) {
    const olk_attention_args *forward = &args->forward;
    backward_job job = {args, split_attention(device, forward, backward_floats(forward)), scratch};
    olk_work_run(device, job.split.work, differentiate_tasks, &job, scratch);
    if (job.split.parts > 1) {
        olk_work joining = {forward->batch_size * forward->kv_heads,
                            job.split.parts * forward->keys * forward->head_dim, 0};
        olk_work_run(device, joining, join_parts, &job, NULL);
    }
    return OLK_DONE;
}
