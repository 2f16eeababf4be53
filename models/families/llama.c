/* Llama (Touvron et al., 2023): pre-norm layers with RMSNorm, RoPE, grouped-query attention and a
 * SwiGLU MLP. */
#include "models/families/llama.h"

#include "models/layers/projection.h"
#include "runtime/core/arithmetic.h"

/* The config. */

/* A negative id counts from the end, as an index does in PyTorch. */
static int64_t read_padding_id(const olk_config_reader *reader, int64_t vocabulary) {
    if (!olk_config_has(reader, "pad_token_id"))
        return -1;
    int64_t id = olk_config_integer(reader, "pad_token_id", 0, -vocabulary, vocabulary - 1);
    return id < 0 ? id + vocabulary : id;
}

static void read_heads(const olk_config_reader *reader, olk_llama_defaults defaults, olk_lm_config *config) {
    config->heads = olk_config_integer(reader, "num_attention_heads", 32, 1, OLK_LM_MAX_HEADS);
    if (defaults.kv_heads == 0)
        defaults.kv_heads = config->heads;
    if (defaults.head_dim == 0)
        defaults.head_dim = config->hidden_size / config->heads;
    config->kv_heads = olk_config_nullable_integer(reader, "num_key_value_heads", defaults.kv_heads,
                                                   config->heads, OLK_LM_MAX_HEADS);
    config->head_dim =
        olk_config_integer_or_null(reader, "head_dim", defaults.head_dim, 1, OLK_LM_MAX_HEAD_DIM);
}

void olk_llama_read_shared_keys(const olk_config_reader *reader, olk_llama_defaults defaults,
                                olk_lm_config *config) {
    config->vocabulary =
        olk_config_integer(reader, "vocab_size", defaults.vocabulary, 1, OLK_LM_MAX_VOCABULARY);
    config->context =
        olk_config_integer(reader, "max_position_embeddings", defaults.context, 1, OLK_LM_MAX_CONTEXT);
    config->layers = olk_config_integer(reader, "num_hidden_layers", 32, 1, OLK_LM_MAX_LAYERS);
    config->hidden_size = olk_config_integer(reader, "hidden_size", 4096, 1, OLK_LM_MAX_HIDDEN_SIZE);
    config->intermediate_size = olk_config_integer(reader, "intermediate_size", defaults.intermediate_size, 1,
                                                   OLK_LM_MAX_HIDDEN_SIZE);
    read_heads(reader, defaults, config);
    config->padding_id = read_padding_id(reader, config->vocabulary);
    config->default_end_id = defaults.end_id;
    config->norm_epsilon = olk_config_real(reader, "rms_norm_eps", 1e-6, 0, 1);
    config->uses_rope = true;
    config->rope = olk_rope_settings_read(reader, config->context);
    config->tied = olk_config_flag(reader, "tie_word_embeddings", false);
    if (olk_config_has(reader, "attention_dropout"))
        config->has_dropout = olk_config_real(reader, "attention_dropout", 0, 0, 1) > 0;
    olk_config_choice(reader, "hidden_act", (const char *const[]){"silu", "swish", NULL});
}

static void read_config(const olk_config_reader *reader, olk_lm_config *config) {
    olk_llama_defaults defaults = {
        .vocabulary = 32000, .context = 2048, .intermediate_size = 11008, .end_id = 2};
    olk_llama_read_shared_keys(reader, defaults, config);
    olk_lm_require_even_heads(reader, config);
    config->qkv_bias = olk_config_flag(reader, "attention_bias", false);
    config->output_bias = config->qkv_bias;
    config->mlp_bias = olk_config_flag(reader, "mlp_bias", false);
}

/* The parameters. */

const olk_lm_naming olk_llama_naming = {
    .base_prefix = "model.",
    .layer_prefix = "model.layers.",
    .unused_tensors = (const char *const[]){"*rotary_emb.inv_freq", NULL},
    .stored_first = (const char *const[]){"*_proj", "self_attn.*", NULL},
};

void olk_llama_declare_embedding(const olk_lm_config *config, olk_lm_table *table) {
    olk_lm_module tokens = {.name = "model.embed_tokens",
                            .shape = OLK_SHAPE(config->vocabulary, config->hidden_size),
                            .sharding = OLK_LM_VOCABULARY_PARALLEL,
                            .init = OLK_LM_NORMAL(config->initializer_range)};
    olk_lm_declare(table, &tokens, 1);
}

void olk_llama_declare_attention(const olk_lm_config *config, olk_lm_table *table) {
    int64_t hidden = config->hidden_size, head = config->head_dim;
    int64_t q = config->heads * head, kv = config->kv_heads * head;
    int64_t group = q / config->kv_heads; /* A KV head stays on one rank with all of its query heads. */
    bool qkv_bias = config->qkv_bias, o_bias = config->output_bias;
    olk_lm_init init = OLK_LM_NORMAL(config->initializer_range);
    /* clang-format off */
    const olk_lm_module modules[] = {
        {"self_attn.q_proj", OLK_SHAPE(q, hidden),  OLK_LM_COLUMN_PARALLEL(group), init, .bias = qkv_bias},
        {"self_attn.k_proj", OLK_SHAPE(kv, hidden), OLK_LM_COLUMN_PARALLEL(head),  init, .bias = qkv_bias},
        {"self_attn.v_proj", OLK_SHAPE(kv, hidden), OLK_LM_COLUMN_PARALLEL(head),  init, .bias = qkv_bias},
        {"self_attn.o_proj", OLK_SHAPE(hidden, q),  OLK_LM_ROW_PARALLEL(group),    init, .bias = o_bias},
    };
    /* clang-format on */
    olk_lm_declare(table, modules, COUNT_OF(modules));
}

void olk_llama_declare_mlp(const olk_lm_config *config, olk_lm_table *table) {
    int64_t hidden = config->hidden_size, inner = config->intermediate_size, unit = olk_lm_mlp_unit(inner);
    bool bias = config->mlp_bias;
    olk_lm_init init = OLK_LM_NORMAL(config->initializer_range);
    /* clang-format off */
    const olk_lm_module modules[] = {
        {"mlp.gate_proj", OLK_SHAPE(inner, hidden), OLK_LM_COLUMN_PARALLEL(unit), init, .bias = bias},
        {"mlp.up_proj",   OLK_SHAPE(inner, hidden), OLK_LM_COLUMN_PARALLEL(unit), init, .bias = bias},
        {"mlp.down_proj", OLK_SHAPE(hidden, inner), OLK_LM_ROW_PARALLEL(unit),    init, .bias = bias},
    };
    /* clang-format on */
    olk_lm_declare(table, modules, COUNT_OF(modules));
}

void olk_llama_declare_layer(const olk_lm_config *config, olk_lm_table *table) {
    olk_lm_declare_rms_norm(table, "input_layernorm", config->hidden_size);
    olk_llama_declare_attention(config, table);
    olk_lm_declare_rms_norm(table, "post_attention_layernorm", config->hidden_size);
    olk_llama_declare_mlp(config, table);
}

void olk_llama_declare_final_norm(const olk_lm_config *config, olk_lm_table *table) {
    olk_lm_declare_rms_norm(table, "model.norm", config->hidden_size);
}

/* The forward pass. */

olk_tensor *olk_llama_embed(const olk_lm_call *call) {
    olk_tensor *table = olk_lm_weight(call, "model.embed_tokens");
    return olk_embedding_padded(table, call->tokens, call->config->padding_id);
}

olk_lm_qkv olk_llama_project_qkv(const olk_lm_call *call, olk_tensor *input) {
    return olk_lm_project_qkv(
        call, OLK_LM_MODULES("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"), input);
}

static olk_tensor *attention(const olk_lm_call *call, olk_tensor *input) {
    olk_lm_qkv qkv = olk_llama_project_qkv(call, input);
    olk_lm_split_heads(call, &qkv);
    olk_lm_rope(call, &qkv);
    return olk_lm_project(call, "self_attn.o_proj", olk_lm_attend(call, qkv, OLK_LM_DEFAULT_SCALE));
}

olk_tensor *olk_llama_mlp(const olk_lm_call *call, olk_tensor *input) {
    olk_tensor *gate_and_up[2] = {NULL};
    olk_lm_project_joined(call, OLK_LM_MODULES("mlp.gate_proj", "mlp.up_proj"), input, gate_and_up);
    return olk_lm_project(call, "mlp.down_proj", olk_swiglu(gate_and_up[0], gate_and_up[1]));
}

void olk_llama_layer(const olk_lm_call *call, olk_lm_residual *residual) {
    olk_tensor *normed = olk_lm_residual_rms_norm(call, "input_layernorm", residual);
    olk_lm_add_branch(call, residual, attention(call, normed), "attention");

    normed = olk_lm_residual_rms_norm(call, "post_attention_layernorm", residual);
    olk_lm_add_branch(call, residual, olk_llama_mlp(call, normed), "mlp");
}

olk_tensor *olk_llama_final_norm(const olk_lm_call *call, olk_lm_residual *residual) {
    return olk_lm_residual_rms_norm(call, "model.norm", residual);
}

const olk_lm_family olk_llama_family = {
    .model_type = "llama",
    .architecture = "LlamaForCausalLM",
    .base_architecture = "LlamaModel",
    .read_config = read_config,
    .declare_layer = olk_llama_declare_layer,
    .layer = olk_llama_layer,
    OLK_LLAMA_OUTER_PARTS,
};
