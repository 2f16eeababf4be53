/* Builds cuDNN's operation graphs for attention (SDPA). cuDNN finds its fused kernels by matching a graph
 * against patterns. These graphs must therefore have the operations, order and types that NVIDIA's
 * cudnn-frontend gives them, even where fewer operations would mean the same. Dimensions are [batch, heads,
 * tokens, head_dim]. */
#include "ops/cuda/cudnn/attention_graphs.h"

#include <string.h>

#define F32 CUDNN_DATA_FLOAT
#define BF16 CUDNN_DATA_BFLOAT16
#define I32 CUDNN_DATA_INT32

typedef olk_cudnn_tensor tensor;
typedef olk_cudnn_attention sizes;

enum {
    QUERY_AXIS = 2,
    KEY_AXIS = 3
};

/* A graph, and the tensors that both passes have. Only packed documents have lengths. */
typedef struct builder {
    olk_cudnn_graph *graph;
    const sizes *shape;
    tensor query, transposed_key, out, lse, scale, query_lengths, key_lengths;
    olk_cudnn_format value;
} builder;

static tensor table(builder *b, int slot, cudnnDataType_t type, int64_t count) {
    return olk_cudnn_array(b->graph, slot, olk_cudnn_dense(type, (int64_t[]){count, 1, 1, 1}));
}

static cudnnBackendDescriptor_t offsets_of(builder *b, int slot) {
    if (b->shape->form == OLK_CUDNN_DENSE)
        return NULL;
    return table(b, OLK_CUDNN_OFFSETS + slot, CUDNN_DATA_INT64, b->shape->batch + 1).descriptor;
}

static olk_cudnn_format heads_in(builder *b, int slot, int64_t heads, olk_cudnn_strides strides) {
    const sizes *shape = b->shape;
    return (olk_cudnn_format){BF16,
                              {shape->batch, heads, shape->tokens, shape->head_dim},
                              {strides.sequence, shape->head_dim, strides.token, 1},
                              offsets_of(b, slot)};
}

static tensor heads_array(builder *b, int slot, int64_t heads, olk_cudnn_strides strides) {
    return olk_cudnn_array(b->graph, slot, heads_in(b, slot, heads, strides));
}

static olk_cudnn_format per_query(const sizes *shape, cudnnDataType_t type, int64_t count) {
    return olk_cudnn_dense(type, (int64_t[]){shape->batch, shape->heads, shape->tokens, count});
}

/* A ragged log-sum-exp is [tokens, heads]. Given [heads, tokens], cuDNN's backward pass is silently wrong. */
static olk_cudnn_format lse_format(builder *b) {
    olk_cudnn_format format = per_query(b->shape, F32, 1);
    if (b->shape->form == OLK_CUDNN_RAGGED) {
        format.stride[1] = 1;
        format.stride[2] = b->shape->heads;
        format.offsets = offsets_of(b, OLK_CUDNN_LSE);
    }
    return format;
}

static tensor like(builder *b, tensor x, cudnnDataType_t type) {
    return olk_cudnn_virtual(b->graph, olk_cudnn_dense(type, x.format.size));
}

static tensor combine_into(builder *b, cudnnPointwiseMode_t mode, tensor x, tensor y, tensor result) {
    return olk_cudnn_pointwise(b->graph, (olk_cudnn_pointwise_args){mode, F32, x, .b = y}, result);
}

static tensor combine(builder *b, cudnnPointwiseMode_t mode, tensor x, tensor y) {
    return combine_into(b, mode, x, y, like(b, x, F32));
}

static tensor apply(builder *b, cudnnPointwiseMode_t mode, tensor x) {
    return combine(b, mode, x, (tensor){0});
}

static tensor test(builder *b, tensor x, cudnnPointwiseMode_t mode, tensor y) {
    return olk_cudnn_pointwise(b->graph, (olk_cudnn_pointwise_args){mode, CUDNN_DATA_BOOLEAN, x, .b = y},
                               like(b, x, CUDNN_DATA_BOOLEAN));
}

static tensor reduce_rows(builder *b, cudnnReduceTensorOp_t how, tensor x) {
    return olk_cudnn_reduce(b->graph, how, x, olk_cudnn_virtual(b->graph, per_query(b->shape, F32, 1)));
}

/* Returns each query's dot products with the tokens of a `transposed` key or value. */
static tensor dots(builder *b, tensor x, tensor transposed) {
    olk_cudnn_matmul_args args = {x, transposed, .m = b->query_lengths, .n = b->key_lengths};
    return olk_cudnn_matmul(b->graph, args,
                            olk_cudnn_virtual(b->graph, per_query(b->shape, F32, b->shape->tokens)));
}

static void sum_over_keys(builder *b, tensor pairs, tensor of_keys, tensor result) {
    olk_cudnn_matmul_args args = {pairs, of_keys, .m = b->query_lengths, .k = b->key_lengths};
    olk_cudnn_matmul(b->graph, args, result);
}

/* Transposes, and also rounds to bf16. */
static tensor transpose(builder *b, tensor x) {
    olk_cudnn_format format = olk_cudnn_transposed(x.format);
    format.type = BF16;
    return olk_cudnn_reshape(b->graph, x, olk_cudnn_virtual(b->graph, format));
}

static tensor positions(builder *b, tensor scores, int axis, cudnnDataType_t maths, cudnnDataType_t type) {
    olk_cudnn_pointwise_args args = {CUDNN_POINTWISE_GEN_INDEX, maths, scores, .axis = axis};
    return olk_cudnn_pointwise(b->graph, args, like(b, scores, type));
}

static tensor keep_where(builder *b, tensor scores, tensor kept) {
    tensor hidden = olk_cudnn_scalar(b->graph, OLK_CUDNN_MINUS_INFINITY);
    olk_cudnn_pointwise_args args = {CUDNN_POINTWISE_BINARY_SELECT, F32, scores, hidden, .condition = kept};
    return olk_cudnn_pointwise(b->graph, args, like(b, scores, F32));
}

static tensor mask_padding(builder *b, tensor scores) {
    tensor query = positions(b, scores, QUERY_AXIS, I32, I32), key = positions(b, scores, KEY_AXIS, I32, I32);
    tensor is_query = test(b, query, CUDNN_POINTWISE_CMP_LT, b->query_lengths);
    tensor is_key = test(b, key, CUDNN_POINTWISE_CMP_LT, b->key_lengths);
    return keep_where(b, scores, test(b, is_query, CUDNN_POINTWISE_LOGICAL_AND, is_key));
}

static tensor mask_by_distance(builder *b, tensor scores) {
    tensor query = positions(b, scores, QUERY_AXIS, F32, I32), key = positions(b, scores, KEY_AXIS, F32, I32);
    scores = keep_where(b, scores, test(b, query, CUDNN_POINTWISE_CMP_GE, key));
    if (b->shape->window == 0)
        return scores;
    query = positions(b, scores, QUERY_AXIS, F32, F32);
    key = positions(b, scores, KEY_AXIS, F32, F32);
    tensor reach = combine(b, CUDNN_POINTWISE_ADD, key, olk_cudnn_scalar(b->graph, OLK_CUDNN_WINDOW));
    return keep_where(b, scores, test(b, reach, CUDNN_POINTWISE_CMP_GT, query));
}

static tensor scaled_dots(builder *b) {
    tensor scores = combine(b, CUDNN_POINTWISE_MUL, dots(b, b->query, b->transposed_key), b->scale);
    return b->shape->form == OLK_CUDNN_DENSE ? scores : mask_padding(b, scores);
}

static void describe_forward(builder *b) {
    tensor scores = mask_by_distance(b, scaled_dots(b));
    tensor row_maxes = reduce_rows(b, CUDNN_REDUCE_TENSOR_MAX, scores);
    tensor powers = apply(b, CUDNN_POINTWISE_EXP, combine(b, CUDNN_POINTWISE_SUB, scores, row_maxes));
    tensor sums = reduce_rows(b, CUDNN_REDUCE_TENSOR_ADD, powers);
    combine_into(b, CUDNN_POINTWISE_ADD, row_maxes, apply(b, CUDNN_POINTWISE_LOG, sums), b->lse);
    tensor probs = combine_into(b, CUDNN_POINTWISE_DIV, powers, sums, like(b, powers, BF16));
    sum_over_keys(b, probs, olk_cudnn_array(b->graph, OLK_CUDNN_VALUE, b->value), b->out);
}

/* Returns the tensor of each query head's contribution to a KV head's gradient. A ragged one shares the
 * gradient's offsets, which cuDNN multiplies by the size of a GQA group. */
static tensor per_head_gradients(builder *b, tensor gradient, int slot) {
    if (b->shape->form != OLK_CUDNN_RAGGED)
        return like(b, b->query, BF16);
    olk_cudnn_format format = gradient.format;
    int64_t group = b->shape->heads / b->shape->kv_heads;
    format.size[1] *= group;
    format.stride[0] *= group;
    format.stride[2] *= group;
    return olk_cudnn_array(b->graph, slot, format);
}

/* Computes dK or dV: `pairs`, transposed, times `of_queries`, summed over each GQA group. */
static void sum_over_queries(builder *b, tensor pairs, tensor of_queries, tensor gradient,
                             int per_head_slot) {
    olk_cudnn_matmul_args args = {transpose(b, pairs), of_queries, .m = b->key_lengths,
                                  .k = b->query_lengths};
    if (b->shape->kv_heads == b->shape->heads) {
        olk_cudnn_matmul(b->graph, args, gradient);
        return;
    }
    tensor per_head = olk_cudnn_matmul(b->graph, args, per_head_gradients(b, gradient, per_head_slot));
    olk_cudnn_reduce(b->graph, CUDNN_REDUCE_TENSOR_ADD, per_head, gradient);
}

/* Accumulating dQ in f32 first is what selects cuDNN's kernels that use atomics. */
static void find_query_gradient(builder *b, tensor d_dots) {
    const sizes *shape = b->shape;
    tensor key = transpose(b, b->transposed_key);
    tensor d_query = heads_array(b, OLK_CUDNN_D_QUERY, shape->heads, shape->d_query);
    if (shape->deterministic) {
        sum_over_keys(b, d_dots, key, d_query);
        return;
    }
    olk_cudnn_format format =
        shape->form == OLK_CUDNN_RAGGED ? d_query.format : per_query(shape, F32, shape->head_dim);
    format.type = F32;
    tensor sums = olk_cudnn_array(b->graph, OLK_CUDNN_D_QUERY_SUMS, format);
    sum_over_keys(b, d_dots, key, sums);
    combine_into(b, CUDNN_POINTWISE_IDENTITY, sums, (tensor){0}, d_query);
}

static void describe_backward(builder *b) {
    const sizes *shape = b->shape;
    tensor d_out = olk_cudnn_array(b->graph, OLK_CUDNN_D_OUT, b->out.format);
    tensor sums = reduce_rows(b, CUDNN_REDUCE_TENSOR_ADD, combine(b, CUDNN_POINTWISE_MUL, d_out, b->out));
    tensor deltas = olk_cudnn_array(b->graph, OLK_CUDNN_DELTAS, b->lse.format);
    combine_into(b, CUDNN_POINTWISE_MUL, sums, olk_cudnn_scalar(b->graph, OLK_CUDNN_ONE), deltas);

    tensor logs = combine(b, CUDNN_POINTWISE_SUB, scaled_dots(b), b->lse);
    tensor probs = apply(b, CUDNN_POINTWISE_EXP, mask_by_distance(b, logs));
    tensor d_value = heads_array(b, OLK_CUDNN_D_VALUE, shape->kv_heads, shape->d_value);
    sum_over_queries(b, probs, d_out, d_value, OLK_CUDNN_D_VALUE_PER_HEAD);

    tensor transposed_value = olk_cudnn_array(b->graph, OLK_CUDNN_VALUE, olk_cudnn_transposed(b->value));
    tensor centred = combine(b, CUDNN_POINTWISE_SUB, dots(b, d_out, transposed_value), deltas);
    tensor d_scores = combine(b, CUDNN_POINTWISE_MUL, centred, probs);
    tensor d_dots = combine(b, CUDNN_POINTWISE_MUL, d_scores, b->scale);
    tensor d_key = heads_array(b, OLK_CUDNN_D_KEY, shape->kv_heads, shape->d_key);
    sum_over_queries(b, d_dots, b->query, d_key, OLK_CUDNN_D_KEY_PER_HEAD);
    find_query_gradient(b, d_dots);
}

void olk_cudnn_describe_attention(olk_cudnn_graph *graph, const olk_cudnn_attention *shape) {
    builder b = {graph, .shape = shape};
    int64_t of_token = shape->heads * shape->head_dim;
    b.query = heads_array(&b, OLK_CUDNN_QUERY, shape->heads, shape->query);
    b.transposed_key = olk_cudnn_array(
        graph, OLK_CUDNN_KEY, olk_cudnn_transposed(heads_in(&b, OLK_CUDNN_KEY, shape->kv_heads, shape->key)));
    b.value = heads_in(&b, OLK_CUDNN_VALUE, shape->kv_heads, shape->value);
    b.out =
        heads_array(&b, OLK_CUDNN_OUT, shape->heads, (olk_cudnn_strides){shape->tokens * of_token, of_token});
    b.lse = olk_cudnn_array(graph, OLK_CUDNN_LSE, lse_format(&b));
    b.scale = olk_cudnn_scalar(graph, OLK_CUDNN_SCALE);
    if (shape->form != OLK_CUDNN_DENSE) {
        b.query_lengths = table(&b, OLK_CUDNN_LENGTHS, I32, shape->batch);
        b.key_lengths = table(&b, OLK_CUDNN_LENGTHS, I32, shape->batch);
    }
    if (shape->backward)
        describe_backward(&b);
    else
        describe_forward(&b);
}

/* The workspace is what cuDNN 9.19's engines ask for, with a little to spare. A backward pass that is not
 * ragged needs one bf16 for each pair of tokens if it is deterministic, and another f32 dQ otherwise. Under
 * GQA it also needs a bf16 dK and dV for each query head. */
void olk_cudnn_attention_scratch(const olk_cudnn_attention *shape, int64_t all_tokens,
                                 int64_t bytes[OLK_CUDNN_SLOTS]) {
    const int64_t spare = 64 << 10, for_document = 512;
    int64_t queries = all_tokens * shape->heads, in_f32 = queries * shape->head_dim * 4;
    bool grouped = shape->kv_heads < shape->heads;
    memset(bytes, 0, OLK_CUDNN_SLOTS * sizeof *bytes);
    bytes[OLK_CUDNN_WORKSPACE] = spare;
    if (shape->form != OLK_CUDNN_DENSE) {
        bytes[OLK_CUDNN_WORKSPACE] += shape->batch * for_document;
        bytes[OLK_CUDNN_LSE] = queries * 4;
        bytes[OLK_CUDNN_STARTS] = all_tokens / 8;
        bytes[OLK_CUDNN_LENGTHS] = shape->batch * 4;
        for (int slot = 0; slot < OLK_CUDNN_TABLES; slot++)
            bytes[OLK_CUDNN_OFFSETS + slot] = (shape->batch + 1) * 8;
    }
    if (!shape->backward)
        return;
    bytes[OLK_CUDNN_DELTAS] = queries * 4;
    if (shape->form != OLK_CUDNN_RAGGED) {
        bytes[OLK_CUDNN_D_QUERY_SUMS] = shape->deterministic ? 0 : in_f32;
        bytes[OLK_CUDNN_WORKSPACE] +=
            (shape->deterministic ? queries * shape->tokens * 2 : in_f32) + (grouped ? in_f32 : 0);
        return;
    }
    bytes[OLK_CUDNN_D_QUERY_SUMS] = all_tokens * shape->d_query.token * 4;
    if (grouped) {
        /* These are bf16, but cudnn-frontend gives them the room of f32. */
        bytes[OLK_CUDNN_D_KEY_PER_HEAD] = bytes[OLK_CUDNN_D_VALUE_PER_HEAD] = in_f32;
        bytes[OLK_CUDNN_D_KEY] = bytes[OLK_CUDNN_D_VALUE] = all_tokens * shape->d_key.token * 2;
    }
}
