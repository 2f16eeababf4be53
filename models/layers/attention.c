/* Self-attention, which is the same code in training and in generation, apart from the KV cache. */
#include "models/layers/attention.h"

#include "models/layers/projection.h"

olk_lm_qkv olk_lm_project_qkv(const olk_lm_call *call, const char *const *modules, olk_tensor *input) {
    olk_tensor *outputs[OLK_LM_MAX_PARTS] = {NULL};
    olk_lm_project_joined(call, modules, input, outputs);
    return (olk_lm_qkv){.query = outputs[0], .key = outputs[1], .value = outputs[2]};
}

/* Every size is spelled out, because a size of -1 is ambiguous in a micro-batch with no sequences. */
static olk_tensor *split(olk_tensor *flat, int64_t heads, int64_t head_dim) {
    olk_shape shape = olk_tensor_shape(flat);
    olk_tensor *by_head = olk_reshape(flat, OLK_SHAPE(shape.size[0], shape.size[1], heads, head_dim));
    olk_release(flat); /* RoPE works in place only on memory that no other tensor shares. */
    return by_head;
}

void olk_lm_split_heads(const olk_lm_call *call, olk_lm_qkv *qkv) {
    const olk_lm_config *config = call->config;
    qkv->query = split(qkv->query, config->heads, config->head_dim);
    qkv->key = split(qkv->key, config->kv_heads, config->head_dim);
    qkv->value = split(qkv->value, config->kv_heads, config->head_dim);
}

void olk_lm_rope(const olk_lm_call *call, olk_lm_qkv *qkv) {
    olk_rope_in_place(&qkv->query, &qkv->key, call->rope_frequencies, call->positions);
}

olk_tensor *olk_lm_attend(const olk_lm_call *call, olk_lm_qkv qkv, double scale) {
    const olk_lm_config *config = call->config;
    olk_attention_options options = OLK_ATTENTION_OPTIONS_INIT;
    options.scale = scale;
    options.documents = call->documents;
    options.window = config->is_sliding[call->layer] ? config->sliding_window : 0;
    if (call->kv_cache)
        olk_kv_cache_extend(call->kv_cache, &qkv.key, &qkv.value, options.window);

    olk_tensor *by_head = olk_attention(qkv.query, qkv.key, qkv.value, &options);
    olk_shape shape = olk_tensor_shape(by_head);
    return olk_reshape(by_head, OLK_SHAPE(shape.size[0], shape.size[1], config->heads * config->head_dim));
}
