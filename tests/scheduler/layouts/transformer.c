#include "tests/scheduler/layouts/transformer.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/models/fixtures.h"

#define EPSILON 1e-3
#define ROPE_THETA 100.0
#define MAX_HEAD_DIM 64

void transformer_write_config(const transformer *model, const char *folder, int64_t context) {
    json_t *config =
        json_pack("{s:i, s:i, s:i, s:i, s:I, s:b, s:f}", "vocab_size", model->vocabulary, "num_hidden_layers",
                  model->layers, "hidden_size", model->hidden_size, "num_attention_heads", model->heads,
                  "max_position_embeddings", (json_int_t)context, "tie_word_embeddings", model->tied,
                  "initializer_range", 0.15);
    json_object_update_new(
        config, model->gpt2
                    ? json_pack("{s:s, s:i, s:f}", "model_type", "gpt2", "n_inner", model->intermediate_size,
                                "layer_norm_epsilon", EPSILON)
                    : json_pack("{s:s, s:i, s:f, s:f, s:i, s:i, s:b, s:b}", "model_type", "llama",
                                "intermediate_size", model->intermediate_size, "rms_norm_eps", EPSILON,
                                "rope_theta", ROPE_THETA, "num_key_value_heads", model->kv_heads, "head_dim",
                                model->head_dim, "attention_bias", model->biased, "mlp_bias", model->biased));
    make_config_from_json(folder, NULL, config);
    json_decref(config);
}

typedef struct forward_pass {
    const transformer *model;
    olk_job *job;
    olk_safetensors *file;
    int64_t samples, tokens;
    char prefix[32];
    int tensors_used;
} forward_pass;

/* NULL if the file has none. */
static olk_tensor *load(forward_pass *pass, const char *module, const char *kind) {
    char name[128];
    snprintf(name, sizeof name, "%s%s.%s", pass->prefix, module, kind);
    olk_safetensors_entry entry = OLK_SAFETENSORS_ENTRY_INIT;
    if (olk_safetensors_describe(pass->file, olk_safetensors_find(pass->file, name), &entry) != OLK_OK)
        return NULL;
    int64_t count;
    float *values = read_tensor(pass->file, name, &count);
    olk_tensor *tensor = olk_tensor_from(pass->job, values, OLK_F32, entry.shape, OLK_REPLICATED);
    free(values);
    pass->tensors_used++;
    return tensor;
}

static olk_tensor *load_vocabulary(forward_pass *pass, const char *module) {
    olk_tensor *table = load(pass, module, "weight");
    assert_int_equal(olk_tensor_shape(table).size[0], pass->model->vocabulary);
    return table;
}

static olk_tensor *linear(forward_pass *pass, const char *module, olk_tensor *input) {
    olk_tensor *weight = load(pass, module, "weight");
    return olk_linear(input, pass->model->gpt2 ? olk_transpose(weight, 0, 1) : weight,
                      load(pass, module, "bias"));
}

static olk_tensor *norm(forward_pass *pass, const char *module, olk_tensor *input) {
    olk_tensor *weight = load(pass, module, "weight");
    return pass->model->gpt2 ? olk_layer_norm(input, weight, load(pass, module, "bias"), EPSILON)
                             : olk_rms_norm(input, weight, EPSILON);
}

static olk_tensor *split_heads(const forward_pass *pass, olk_tensor *input, int heads) {
    return olk_reshape(input, OLK_SHAPE(pass->samples, pass->tokens, heads, -1));
}

static olk_tensor *attend(const forward_pass *pass, olk_tensor *const qkv[3]) {
    return olk_reshape(olk_attention(qkv[0], qkv[1], qkv[2], NULL),
                       OLK_SHAPE(pass->samples, pass->tokens, -1));
}

static olk_tensor *gpt2_layer(forward_pass *pass, olk_tensor *hidden) {
    int hidden_size = pass->model->hidden_size;
    olk_tensor *fused = linear(pass, "attn.c_attn", norm(pass, "ln_1", hidden)), *qkv[3];
    for (int i = 0; i < 3; i++)
        qkv[i] = split_heads(pass, olk_slice(fused, -1, i * hidden_size, hidden_size), pass->model->heads);
    hidden = olk_add(hidden, linear(pass, "attn.c_proj", attend(pass, qkv)));
    olk_tensor *inner = olk_gelu_tanh(linear(pass, "mlp.c_fc", norm(pass, "ln_2", hidden)));
    return olk_add(hidden, linear(pass, "mlp.c_proj", inner));
}

static olk_tensor *rotate(const forward_pass *pass, olk_tensor *input) {
    float values[MAX_HEAD_DIM / 2];
    int count = pass->model->head_dim / 2;
    assert_in_range(count, 1, COUNT_OF(values));
    for (int i = 0; i < count; i++)
        values[i] = (float)pow(ROPE_THETA, -(double)i / count);
    return olk_rope(input, olk_tensor_from(pass->job, values, OLK_F32, OLK_SHAPE(count), OLK_REPLICATED),
                    NULL);
}

static olk_tensor *llama_layer(forward_pass *pass, olk_tensor *hidden) {
    const transformer *model = pass->model;
    olk_tensor *normed = norm(pass, "input_layernorm", hidden);
    olk_tensor *qkv[] = {
        rotate(pass, split_heads(pass, linear(pass, "self_attn.q_proj", normed), model->heads)),
        rotate(pass, split_heads(pass, linear(pass, "self_attn.k_proj", normed), model->kv_heads)),
        split_heads(pass, linear(pass, "self_attn.v_proj", normed), model->kv_heads)};
    hidden = olk_add(hidden, linear(pass, "self_attn.o_proj", attend(pass, qkv)));
    normed = norm(pass, "post_attention_layernorm", hidden);
    olk_tensor *inner =
        olk_swiglu(linear(pass, "mlp.gate_proj", normed), linear(pass, "mlp.up_proj", normed));
    return olk_add(hidden, linear(pass, "mlp.down_proj", inner));
}

static olk_tensor *run_forward(forward_pass *pass, olk_tensor *ids) {
    bool gpt2 = pass->model->gpt2;
    olk_tensor *table = load_vocabulary(pass, gpt2 ? "transformer.wte" : "model.embed_tokens");
    olk_tensor *hidden = olk_embedding(table, ids);
    if (gpt2)
        hidden = olk_add(hidden, olk_slice(load(pass, "transformer.wpe", "weight"), 0, 0, pass->tokens));
    for (int layer = 0; layer < pass->model->layers; layer++) {
        snprintf(pass->prefix, sizeof pass->prefix, gpt2 ? "transformer.h.%d." : "model.layers.%d.", layer);
        hidden = gpt2 ? gpt2_layer(pass, hidden) : llama_layer(pass, hidden);
    }
    pass->prefix[0] = '\0';
    hidden = norm(pass, gpt2 ? "transformer.ln_f" : "model.norm", hidden);
    return olk_linear(hidden, pass->model->tied ? table : load_vocabulary(pass, "lm_head"), NULL);
}

float *transformer_logits(const transformer *model, const char *folder, const int32_t *ids, int64_t samples,
                          int64_t tokens) {
    olk_job_options options = reference_job_options();
    forward_pass pass = {.model = model,
                         .job = test_job_create(&options),
                         .file = open_tensors(folder, "model.safetensors"),
                         .samples = samples,
                         .tokens = tokens};
    int64_t count = samples * tokens * model->vocabulary;
    float *logits = test_malloc(count * sizeof *logits);
    olk_scope_begin(pass.job);
    olk_tensor *input = olk_tensor_from(pass.job, ids, OLK_I32, OLK_SHAPE(samples, tokens), OLK_REPLICATED);
    olk_tensor_read(run_forward(&pass, input), logits, OLK_F32, count);
    olk_scope_end(pass.job);
    test_job_destroy(pass.job);
    assert_int_equal(pass.tensors_used, olk_safetensors_count(pass.file));
    olk_safetensors_close(pass.file);
    return logits;
}
