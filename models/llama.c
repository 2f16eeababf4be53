/* Llama: RoPE, RMSNorm, grouped-query attention, and an MLP with SwiGLU. */
#include "models/family.h"
#include "oarlock/ops.h"

/* As an index of torch's, a negative id counts from the end. */
static int64_t read_padding_id(const olk_config_reader *reader, int64_t vocabulary) {
    if (!olk_config_has(reader, "pad_token_id"))
        return -1;
    int64_t id = olk_config_integer(reader, "pad_token_id", 0, -vocabulary, vocabulary - 1);
    return id < 0 ? id + vocabulary : id;
}

static void read_config(const olk_config_reader *reader, olk_lm_config *config) {
    config->vocabulary = olk_config_integer(reader, "vocab_size", 32000, 1, OLK_LM_MAX_VOCABULARY);
    config->context = olk_config_integer(reader, "max_position_embeddings", 2048, 1, OLK_LM_MAX_CONTEXT);
    config->layers = olk_config_integer(reader, "num_hidden_layers", 32, 1, OLK_LM_MAX_LAYERS);
    config->width = olk_config_integer(reader, "hidden_size", 4096, 1, OLK_LM_MAX_WIDTH);
    config->mlp_width = olk_config_integer(reader, "intermediate_size", 11008, 1, OLK_LM_MAX_WIDTH);
    config->heads = olk_config_integer(reader, "num_attention_heads", 32, 1, OLK_LM_MAX_HEADS);
    config->kv_heads =
        olk_config_integer_or_null(reader, "num_key_value_heads", config->heads, 1, OLK_LM_MAX_HEADS);
    config->head_width = olk_config_integer_or_null(reader, "head_dim", config->width / config->heads, 1,
                                                    OLK_LM_MAX_HEAD_WIDTH);
    config->padding_id = read_padding_id(reader, config->vocabulary);
    config->epsilon = olk_config_real(reader, "rms_norm_eps", 1e-6, 0, 1);
    config->rope = olk_rope_settings_read(reader, config->context);
    config->tied = olk_config_flag(reader, "tie_word_embeddings", false);
    config->qkv_bias = config->output_bias = olk_config_flag(reader, "attention_bias", false);
    config->mlp_bias = olk_config_flag(reader, "mlp_bias", false);
    config->has_dropout = olk_config_has(reader, "attention_dropout") &&
                          olk_config_real(reader, "attention_dropout", 0, 0, 1) > 0;
    olk_config_choice(reader, "hidden_act", (const char *const[]){"silu", "swish", NULL});
}

static void list_norm(const olk_lm_config *config, olk_lm_layout *layout, const char *module,
                      olk_lm_slot slot) {
    olk_lm_layout_add(layout, module, "weight",
                      (olk_lm_tensor){.slot = slot, .rows = config->width, .mean = 1});
}

static void list_embedding(const olk_lm_config *config, olk_lm_layout *layout) {
    olk_lm_tensor table = {.slot = OLK_SLOT_TOKENS,
                           .rows = config->vocabulary,
                           .columns = config->width,
                           .deviation = config->deviation};
    olk_lm_layout_add(layout, "model.embed_tokens", "weight", table);
}

static void list_layer(const olk_lm_config *config, olk_lm_layout *layout) {
    int64_t width = config->width, mlp_width = config->mlp_width;
    int64_t query_width = config->heads * config->head_width,
            kv_width = config->kv_heads * config->head_width;
    const struct {
        const char *module;
        int64_t in, out;
        olk_lm_slot slot, bias_slot;
        bool has_bias;
    } linears[] = {
        {"self_attn.q_proj", width, query_width, OLK_SLOT_QUERY, OLK_SLOT_QUERY_BIAS, config->qkv_bias},
        {"self_attn.k_proj", width, kv_width, OLK_SLOT_KEY, OLK_SLOT_KEY_BIAS, config->qkv_bias},
        {"self_attn.v_proj", width, kv_width, OLK_SLOT_VALUE, OLK_SLOT_VALUE_BIAS, config->qkv_bias},
        {"self_attn.o_proj", query_width, width, OLK_SLOT_OUTPUT, OLK_SLOT_OUTPUT_BIAS, config->output_bias},
        {"mlp.gate_proj", width, mlp_width, OLK_SLOT_GATE, OLK_SLOT_GATE_BIAS, config->mlp_bias},
        {"mlp.up_proj", width, mlp_width, OLK_SLOT_UP, OLK_SLOT_UP_BIAS, config->mlp_bias},
        {"mlp.down_proj", mlp_width, width, OLK_SLOT_DOWN, OLK_SLOT_DOWN_BIAS, config->mlp_bias},
    };
    for (size_t i = 0; i < sizeof linears / sizeof *linears; i++) {
        olk_lm_tensor weight = {.slot = linears[i].slot,
                                .rows = linears[i].out,
                                .columns = linears[i].in,
                                .deviation = config->deviation};
        olk_lm_layout_add_module(layout, linears[i].module, weight,
                                 linears[i].has_bias ? (int)linears[i].bias_slot : -1);
    }
    list_norm(config, layout, "input_layernorm", OLK_SLOT_NORM);
    list_norm(config, layout, "post_attention_layernorm", OLK_SLOT_MLP_NORM);
}

static void list_final_norm(const olk_lm_config *config, olk_lm_layout *layout) {
    list_norm(config, layout, "model.norm", OLK_SLOT_NORM);
}

static olk_tensor *embed(const olk_lm_call *call) {
    return olk_embedding_padded(call->weights[OLK_SLOT_TOKENS], call->tokens, call->config->padding_id);
}

static olk_tensor *normalise(const olk_lm_call *call, olk_tensor *hidden, olk_lm_slot slot) {
    return olk_rms_norm(hidden, call->weights[slot], call->config->epsilon);
}

static olk_tensor *attend(const olk_lm_call *call, olk_tensor *hidden) {
    return olk_lm_self_attention(call, normalise(call, hidden, OLK_SLOT_NORM));
}

static olk_tensor *feed_forward(const olk_lm_call *call, olk_tensor *hidden) {
    olk_tensor *const *weights = call->weights;
    olk_tensor *input = normalise(call, hidden, OLK_SLOT_MLP_NORM), *gate_and_up[2];
    olk_linear_many(input, 2, &weights[OLK_SLOT_GATE], &weights[OLK_SLOT_GATE_BIAS], gate_and_up);
    olk_tensor *active = olk_swiglu(gate_and_up[0], gate_and_up[1]);
    return olk_linear(active, weights[OLK_SLOT_DOWN], weights[OLK_SLOT_DOWN_BIAS]);
}

static olk_tensor *final_norm(const olk_lm_call *call, olk_tensor *hidden) {
    return normalise(call, hidden, OLK_SLOT_NORM);
}

const olk_lm_family olk_llama_family = {
    .model_type = "llama",
    .architecture = "LlamaForCausalLM",
    .base_prefix = "model.",
    .unused_tensors = (const char *const[]){"*rotary_emb.inv_freq", NULL},
    .rotary = true,
    .read_config = read_config,
    .layer_prefix = "model.layers.",
    .list_embedding = list_embedding,
    .list_layer = list_layer,
    .list_final_norm = list_final_norm,
    .embed = embed,
    .attend = attend,
    .feed_forward = feed_forward,
    .final_norm = final_norm,
};
