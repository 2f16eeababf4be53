/* Causal self-attention, with grouped-query heads (GQA), a sliding window and packed documents. It shards by
 * sequence and by head. Like FlashAttention, it saves only the output and the log-sum-exp, and the backward
 * kernel recomputes the probabilities. */
#include <math.h>

#include "ops/nn/id_runs.h"
#include "ops/nn/joined.h"
#include "ops/op.h"

enum {
    QUERY,
    KEY,
    VALUE,
    DOCUMENTS,
    OUT,
    LSE
};

enum {
    WINDOW,
    SCALE
};

static olk_heads heads_of(const olk_value *value) {
    return (olk_heads){olk_value_data(value), value->stride[0], value->stride[1]};
}

static olk_attention_args forward_args(const olk_node *node) {
    const olk_value *saved = node->saved;
    const int64_t *query = saved[QUERY].shape.size, *key = saved[KEY].shape.size;
    return (olk_attention_args){.dtype = saved[OUT].dtype,
                                .out = olk_value_data(&saved[OUT]),
                                .lse = olk_value_data(&saved[LSE]),
                                .query = heads_of(&saved[QUERY]),
                                .key = heads_of(&saved[KEY]),
                                .value = heads_of(&saved[VALUE]),
                                .documents = olk_value_data(&saved[DOCUMENTS]),
                                .batch_size = query[0],
                                .queries = query[1],
                                .keys = key[1],
                                .heads = query[2],
                                .kv_heads = key[2],
                                .head_dim = query[3],
                                .window = node->settings[WINDOW].integer,
                                .scale = (float)node->settings[SCALE].real,
                                .document_count = olk_count_id_runs(&saved[DOCUMENTS])};
}

/* If a fused QKV projection made the operands, their gradients go side by side too, for its backward matmul.
 * Only V is tested, because a norm or RoPE may have copied Q and K elsewhere. */
static void allocate_gradients(olk_call *call, const olk_value *saved, olk_value *d_inputs) {
    if (olk_is_joined_slice(&saved[VALUE]) && saved[QUERY].shape.size[1] == saved[KEY].shape.size[1]) {
        olk_create_joined(call, &saved[QUERY], 3, 2, d_inputs);
        return;
    }
    for (int i = QUERY; i <= VALUE; i++)
        d_inputs[i] = olk_value_create(call, saved[i].dtype, saved[i].shape);
}

static void attention_backward(olk_call *call, olk_node *node, const olk_value *d_out) {
    olk_value d_inputs[3];
    allocate_gradients(call, node->saved, d_inputs);
    OLK_LAUNCH(call, attention_backward, .forward = forward_args(node), .d_query = heads_of(&d_inputs[QUERY]),
               .d_key = heads_of(&d_inputs[KEY]), .d_value = heads_of(&d_inputs[VALUE]),
               .d_out = olk_value_data(d_out));
    for (int i = QUERY; i <= VALUE; i++)
        olk_gradient_add(call, node->inputs[i], d_inputs[i]);
}

static bool check_shapes(const olk_call *call, const olk_value *saved) {
    const olk_value *query = &saved[QUERY], *key = &saved[KEY];
    olk_shape of_query = olk_global_shape(query), of_key = olk_global_shape(key);
    const int64_t *q = of_query.size, *k = of_key.size;
    if (!olk_check_dims(call, query, "query", 4, 4, "[batch, queries, heads, head_dim]") ||
        !olk_check_dims(call, key, "key", 4, 4, "[batch, keys, kv_heads, head_dim]") ||
        !olk_check_same_shape(call, key, "key", OLK_SHAPE(q[0], k[1], k[2], q[3]), query, "query") ||
        !olk_check_same_shape(call, &saved[VALUE], "value", of_key, key, "key") ||
        !olk_check_same_shape(call, &saved[DOCUMENTS], "documents", OLK_SHAPE(k[0], k[1]), key, "key"))
        return false;
    if (k[1] < q[1])
        return olk_fail(call, OLK_ERROR_SHAPE, "key %s has fewer tokens than query %s",
                        OLK_SHAPE_TEXT(of_key), OLK_SHAPE_TEXT(of_query));
    bool groups_evenly = k[2] == 0 ? q[2] == 0 : q[2] % k[2] == 0;
    if (!groups_evenly)
        return olk_fail(call, OLK_ERROR_SHAPE,
                        "the %" PRId64 " heads of key %s do not divide the %" PRId64 " of query %s", k[2],
                        OLK_SHAPE_TEXT(of_key), q[2], OLK_SHAPE_TEXT(of_query));
    if (q[3] > OLK_MAX_HEAD_DIM)
        return olk_fail(call, OLK_ERROR_UNSUPPORTED, "query %s has a head dim above %d",
                        OLK_SHAPE_TEXT(of_query), OLK_MAX_HEAD_DIM);
    return true;
}

/* The kernels take strides for sequences and tokens, so that a slice of a KV cache needs no copy. */
static olk_value with_dense_heads(olk_call *call, olk_value value) {
    olk_value token = olk_value_sliced(olk_value_sliced(value, 0, 0, 1), 1, 0, 1);
    return olk_value_is_dense(&token) ? value : olk_dense(call, value);
}

olk_tensor *olk_attention_at(OLK_SITE, olk_tensor *query, olk_tensor *key, olk_tensor *value,
                             const olk_attention_options *options) {
    olk_call call = OLK_CALL(OLK_JOB_OF(query, key, value), "olk_attention");
    olk_attention_options settings = OLK_ATTENTION_OPTIONS_INIT;
    olk_read_options(&call, &settings, options);
    if (settings.window < 0 || !isfinite(settings.scale))
        olk_fail(&call, OLK_ERROR_ARGUMENT,
                 "the window is %" PRId64 " and the scale %g, but must be at least 0 and finite",
                 settings.window, settings.scale);

    olk_node node = {.backward = attention_backward};
    olk_value *saved = node.saved;
    saved[QUERY] = olk_operand(&call, query, "query", NULL);
    saved[KEY] = olk_operand(&call, key, "key", &saved[QUERY]);
    saved[VALUE] = olk_operand(&call, value, "value", &saved[QUERY]);
    if (settings.documents)
        saved[DOCUMENTS] = olk_indexes(&call, settings.documents, "documents", INT32_MIN, INT64_MAX);
    if (!check_shapes(&call, saved))
        return olk_call_return(&call, OLK_NO_VALUE);

    olk_placements placements = OLK_PLACE(
        &call, "r_h_", {&saved[QUERY], "query", .dims = "r_h_"}, {&saved[KEY], "key", .dims = "r_h_"},
        {&saved[VALUE], "value", .dims = "r_h_"}, {&saved[DOCUMENTS], "documents", .dims = "r_"});
    olk_shape shape = saved[QUERY].shape;
    olk_value out = olk_result_value(&call, saved[QUERY].dtype, shape, placements);
    saved[OUT] = out;
    saved[LSE] = olk_value_create(&call, OLK_F32, OLK_SHAPE(shape.size[0], shape.size[2], shape.size[1]));
    for (int i = QUERY; i <= VALUE; i++) {
        saved[i] = with_dense_heads(&call, olk_apart_from_spent(&call, saved[i]));
        node.inputs[i] = saved[i].gradient;
    }
    if (olk_value_data(&out)) {
        node.settings[WINDOW].integer = settings.window < saved[KEY].shape.size[1] ? settings.window : 0;
        node.settings[SCALE].real = settings.scale != 0 ? settings.scale : 1 / sqrt((double)shape.size[3]);
        olk_attention_args args = forward_args(&node);
        olk_launch_attention(&call, &args);
    }
    olk_tape_record(&call, &node, &out);
    return olk_call_return(&call, out);
}
