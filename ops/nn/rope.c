/* Rotary position embedding (RoPE). If the queries and keys lie side by side and nothing else holds them, one
 * launch rotates both in place, and one rotates their gradients: see ops/nn/joined.h. */
#include "ops/nn/joined.h"
#include "ops/op.h"
#include "ops/shape/strided_rows.h"

/* The dimension of the heads in [batch, tokens, heads, head_dim]. */
#define HEADS_DIM 2

enum {
    FREQUENCIES,
    POSITIONS
};

/* This setting of a node says that the node is the keys', and that the previous node is the queries'. */
#define FOLLOWS_QUERIES 0

typedef struct rotation {
    olk_value heads; /* each token's heads are contiguous */
    olk_value frequencies, positions;
    bool inverse;
} rotation;

static void rotate_into(const olk_call *call, const rotation *of, const olk_value *out) {
    const int64_t *size = out->shape.size;
    if (olk_value_data(out))
        OLK_LAUNCH(call, rope, .dtype = out->dtype, .out = olk_value_data(out),
                   .input = olk_value_data(&of->heads), .frequencies = olk_value_data(&of->frequencies),
                   .positions = olk_value_data(&of->positions), .batch_size = size[0], .tokens = size[1],
                   .heads = size[2], .head_dim = size[3], .inverse = of->inverse,
                   .out_gap = olk_runs_of(out).gap, .input_gap = olk_runs_of(&of->heads).gap);
}

/* Replaces the heads with their rotation, in place if possible. The caller has no more use for the old
 * values. */
static void rotate_spent(olk_call *call, rotation *of) {
    olk_value out = olk_in_place_of(call, &of->heads);
    rotate_into(call, of, &out);
    of->heads = out;
}

static bool rotate_joined(const olk_call *call, const rotation *queries, const rotation *keys) {
    rotation both = *queries;
    if (!olk_storage_is_private(queries->heads.storage) || !olk_storage_is_private(keys->heads.storage) ||
        olk_value_data(&queries->positions) != olk_value_data(&keys->positions) ||
        !olk_join(&both.heads, &keys->heads, HEADS_DIM))
        return false;
    rotate_into(call, &both, &both.heads);
    return true;
}

/* A rotation's gradient is the output's gradient, rotated back by the same angles. */
static rotation inverse_at(const olk_node *node, olk_value d_out) {
    return (rotation){d_out, node->saved[FREQUENCIES], node->saved[POSITIONS], .inverse = true};
}

/* Rotates the gradients of the queries and the keys in one launch, and returns false if they are not
 * joined. */
static bool rotate_joined_gradients(olk_call *call, olk_node *of_queries, const rotation *keys) {
    rotation queries = inverse_at(of_queries, of_queries->output->sum);
    if (!of_queries->output->written || !rotate_joined(call, &queries, keys))
        return false;
    olk_gradient_add(call, of_queries->inputs[0], queries.heads);
    of_queries->backward = NULL;
    return true;
}

static void rope_backward(olk_call *call, olk_node *node, const olk_value *d_out) {
    rotation back = inverse_at(node, olk_in_rows(call, *d_out, HEADS_DIM));
    if (!node->settings[FOLLOWS_QUERIES].integer || !rotate_joined_gradients(call, node->previous, &back))
        rotate_spent(call, &back);
    olk_gradient_add(call, node->inputs[0], back.heads);
}

static rotation placed_rotation(olk_call *call, olk_tensor *input, const char *name, olk_value inv_freq,
                                olk_value positions) {
    olk_value in = olk_operand(call, input, name, NULL);
    olk_shape global = olk_global_shape(&in);
    const int64_t *size = global.size;
    if (olk_check_dims(call, &in, name, 4, 4, "[batch, tokens, heads, head_dim]") && size[3] % 2 != 0)
        olk_fail(call, OLK_ERROR_SHAPE, "%s %s has an odd head dim", name, OLK_SHAPE_TEXT(global));
    if (inv_freq.dtype != OLK_F32)
        olk_fail(call, OLK_ERROR_DTYPE, "frequencies is %s, but must be f32", olk_dtype_name(inv_freq.dtype));
    olk_check_same_shape(call, &inv_freq, "frequencies", OLK_SHAPE(size[3] / 2), &in, name);
    olk_check_same_shape(call, &positions, "positions", OLK_SHAPE(size[0], size[1]), &in, name);

    /* Without explicit positions the tokens cannot be sharded, since the kernel counts from its first
     * token. */
    const char *dims = positions.storage ? "rth_" : "r_h_";
    olk_placements placements =
        OLK_PLACE(call, dims, {&in, name, .dims = dims}, {&inv_freq, "frequencies", .dims = "_"},
                  {&positions, "positions", .dims = "rt"});
    in.placements = placements;
    in = olk_in_rows(call, in, HEADS_DIM);
    return (rotation){in, olk_dense(call, inv_freq), positions, .inverse = false};
}

static olk_value positions_of(olk_call *call, olk_tensor *positions) {
    return positions ? olk_indexes(call, positions, "positions", 0, INT64_MAX) : OLK_NO_VALUE;
}

static olk_node node_of(const rotation *forward) {
    return (olk_node){rope_backward, .inputs = {forward->heads.gradient},
                      .saved = {[FREQUENCIES] = forward->frequencies, [POSITIONS] = forward->positions},
                      .strided = true};
}

olk_tensor *olk_rope_at(OLK_SITE, olk_tensor *input, olk_tensor *frequencies, olk_tensor *positions) {
    olk_call call = OLK_CALL(OLK_JOB_OF(input, frequencies, positions), "olk_rope");
    olk_value inv_freq = olk_operand(&call, frequencies, "frequencies", NULL);
    rotation forward = placed_rotation(&call, input, "input", inv_freq, positions_of(&call, positions));
    olk_value out =
        olk_result_value(&call, forward.heads.dtype, forward.heads.shape, forward.heads.placements);
    rotate_into(&call, &forward, &out);
    olk_mark_spent(&forward.heads);
    olk_node node = node_of(&forward);
    olk_tape_record(&call, &node, &out);
    return olk_call_return(&call, out);
}

static void replace_tensor(const olk_call *call, olk_tensor **tensor, const olk_value *value) {
    olk_call returning = olk_call_nested(call);
    olk_tensor *spent = *tensor;
    *tensor = olk_call_return(&returning, *value);
    if (olk_ok(call))
        olk_release_at(call->origin.file, call->origin.line, spent);
}

/* Recovery discards whatever was computed since the last commit. Older memory that is about to be overwritten
 * must therefore count as new. */
static void mark_if_overwritten(const olk_call *call, const olk_value *value) {
    if (olk_ok(call) && olk_storage_is_private(value->storage))
        value->storage->contents.made_in = call->job->commits;
}

static void rotate_pair(olk_call *call, olk_tensor **query, olk_tensor **key, olk_value inv_freq,
                        olk_value positions) {
    rotation queries = placed_rotation(call, *query, "query", inv_freq, positions);
    rotation keys = placed_rotation(call, *key, "key", inv_freq, positions);
    olk_node of_queries = node_of(&queries), of_keys = node_of(&keys);
    mark_if_overwritten(call, &queries.heads);
    mark_if_overwritten(call, &keys.heads);
    if (!rotate_joined(call, &queries, &keys)) {
        rotate_spent(call, &queries);
        rotate_spent(call, &keys);
    }
    of_keys.settings[FOLLOWS_QUERIES].integer = olk_tape_record(call, &of_queries, &queries.heads);
    olk_tape_record(call, &of_keys, &keys.heads);
    replace_tensor(call, query, &queries.heads);
    replace_tensor(call, key, &keys.heads);
}

void olk_rope_in_place_at(OLK_SITE, olk_tensor **query, olk_tensor **key, olk_tensor *frequencies,
                          olk_tensor *positions) {
    olk_call call = OLK_CALL(OLK_JOB_OF(query ? *query : NULL, key ? *key : NULL, frequencies, positions),
                             "olk_rope_in_place");
    olk_check_present(&call, query, "query");
    olk_check_present(&call, key, "key");
    if (!query || !key)
        return;
    if (*query && *query == *key)
        olk_fail(&call, OLK_ERROR_ARGUMENT, "query and key are one tensor, which can be replaced only once");
    olk_value inv_freq = olk_operand(&call, frequencies, "frequencies", NULL);
    rotate_pair(&call, query, key, inv_freq, positions_of(&call, positions));
    olk_call_end(&call);
}
