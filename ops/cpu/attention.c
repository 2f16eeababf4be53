/* The forward pass of attention on cpu, in the manner of FlashAttention: each block of queries visits the
 * keys one block at a time, and keeps an online softmax. The full score matrix never exists. */
#include <float.h>

#include "ops/cpu/attention_blocks.h"

typedef struct forward_job {
    const olk_attention_args *args;
    int64_t parts;
} forward_job;

/* A worker's arrays, and the online softmax's running maximum and sum for each query. */
typedef struct forward_state {
    float *scores;        /* [KEY_BLOCK, QUERY_BLOCK] */
    float *queries, *out; /* [head_dim, QUERY_BLOCK] */
    float *keys, *values; /* [keys, head_dim] */
    float row_maxes[QUERY_BLOCK], sums[QUERY_BLOCK];
} forward_state;

static int64_t forward_floats(const olk_attention_args *args) {
    return (KEY_BLOCK + 2 * args->head_dim) * QUERY_BLOCK + 2 * args->keys * args->head_dim;
}

/* One step of the online softmax, for one SIMD vector of queries. It turns the scores into exp(score -
 * running maximum), and rescales what earlier keys contributed if that maximum has risen. */
static void advance_softmax(forward_state *state, int64_t head_dim, int64_t keys, int64_t lane) {
    float row_maxes[OLK_LANES], rescales[OLK_LANES], sums[OLK_LANES] = {0};
    float *scores = state->scores + lane, *out = state->out + lane;
    memcpy(row_maxes, state->row_maxes + lane, sizeof row_maxes);
    for (int64_t key = 0; key < keys; key++) {
#pragma omp simd
        for (int i = 0; i < OLK_LANES; i++)
            row_maxes[i] = olk_higher(scores[key * QUERY_BLOCK + i], row_maxes[i]);
    }
    for (int64_t key = 0; key < keys; key++) {
#pragma omp simd
        for (int i = 0; i < OLK_LANES; i++) {
            float prob = olk_quick_exp(scores[key * QUERY_BLOCK + i] - row_maxes[i]);
            scores[key * QUERY_BLOCK + i] = prob;
            sums[i] += prob;
        }
    }
#pragma omp simd
    for (int i = 0; i < OLK_LANES; i++) {
        rescales[i] = olk_quick_exp(state->row_maxes[lane + i] - row_maxes[i]);
        state->sums[lane + i] = state->sums[lane + i] * rescales[i] + sums[i];
        state->row_maxes[lane + i] = row_maxes[i];
    }
    for (int64_t element = 0; element < head_dim; element++)
        *(vector *)(out + element * QUERY_BLOCK) *= *(const vector *)rescales;
}

static void finish_softmax(const olk_attention_args *args, forward_state *state, const query_block *queries) {
    float *lse = query_lse(args, queries), *out = state->out, inverses[QUERY_BLOCK] = {0};
    for (int64_t i = 0; i < queries->count; i++) {
        lse[i] = state->row_maxes[i] + logf(state->sums[i]);
        inverses[i] = 1.0f / state->sums[i];
    }
    for (int64_t element = 0; element < args->head_dim; element++) {
#pragma omp simd
        for (int i = 0; i < QUERY_BLOCK; i++)
            out[element * QUERY_BLOCK + i] *= inverses[i];
    }
    store_query_columns(dense_queries(args, args->out), out, args, queries);
}

static void attend_block(const olk_attention_args *args, forward_state *state, const query_block *queries) {
    pack_scaled_queries(state->queries, args, queries);
    memset(state->out, 0, args->head_dim * QUERY_BLOCK * sizeof(float));
    for (int i = 0; i < QUERY_BLOCK; i++) {
        /* Starting from -inf would give NaN for a query whose first block of keys is all masked. */
        state->row_maxes[i] = -FLT_MAX;
        state->sums[i] = 0;
    }
    for (key_block keys = {0}; next_key_block(args, queries, &keys);) {
        multiply_by_keys(state->scores, state->keys, state->queries, args->head_dim, &keys);
        mask_scores(state->scores, args, queries, &keys);
        for (int64_t lane = keys.lane; lane < keys.end_lane; lane += OLK_LANES)
            advance_softmax(state, args->head_dim, keys.count, lane);
        add_weighted_keys(state->out, state->values, state->scores, args->head_dim, &keys);
    }
    finish_softmax(args, state, queries);
}

static void attend_tasks(const void *context, olk_share share) {
    const forward_job *job = context;
    const olk_attention_args *args = job->args;
    forward_state state = {.scores = share.scratch};
    state.queries = state.scores + KEY_BLOCK * QUERY_BLOCK;
    state.out = state.queries + args->head_dim * QUERY_BLOCK;
    state.keys = state.out + args->head_dim * QUERY_BLOCK;
    state.values = state.keys + args->keys * args->head_dim;
    for (int64_t task = share.first; task < share.end; task++) {
        pack_keys_and_values(state.keys, state.values, args, job->parts, task);
        query_block queries;
        for (int64_t index = 0; find_query_block(args, job->parts, task, index, &queries); index++)
            attend_block(args, &state, &queries);
    }
}

size_t ISA(attention_scratch)(const olk_device *device, const olk_attention_args *args) {
    return olk_work_scratch(device, split_attention(device, args, forward_floats(args)).work);
}

olk_result ISA(attention)(olk_device *device, const olk_attention_args *args, void *scratch) {
    attention_split split = split_attention(device, args, forward_floats(args));
    olk_work_run(device, split.work, attend_tasks, &(forward_job){args, split.parts}, scratch);
    return OLK_DONE;
}
