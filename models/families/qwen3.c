/* Qwen3 (Yang et al., 2025): Llama's layers, with an RMSNorm on each query and key head before RoPE
 * (QK-norm). */
#include "models/families/llama.h"
#include "models/layers/projection.h"
#include "models/layers/sliding_window.h"
#include "runtime/core/arithmetic.h"

static void read_config(const olk_config_reader *reader, olk_lm_config *config) {
    olk_llama_defaults defaults = {.vocabulary = 151936,
                                   .context = 32768,
                                   .intermediate_size = 22016,
                                   .kv_heads = 32,
                                   .head_dim = 128,
                                   .end_id = -1};
    olk_llama_read_shared_keys(reader, defaults, config);
    olk_sliding_window_read_optional(reader, config);
    config->qkv_bias = olk_config_flag(reader, "attention_bias", false);
    config->output_bias = config->qkv_bias;
}

static void declare_layer(const olk_lm_config *config, olk_lm_table *table) {
    const olk_lm_module qk_norms[] = {
        {"self_attn.q_norm", OLK_SHAPE(config->head_dim), OLK_LM_REPLICATED, OLK_LM_ONES, .bias = false},
        {"self_attn.k_norm", OLK_SHAPE(config->head_dim), OLK_LM_REPLICATED, OLK_LM_ONES, .bias = false},
    };
    olk_llama_declare_layer(config, table);
    olk_lm_declare_after(table, "self_attn.v_proj", qk_norms, COUNT_OF(qk_norms));
}

static olk_tensor *attention(const olk_lm_call *call, olk_tensor *input) {
    olk_lm_qkv qkv = olk_llama_project_qkv(call, input);
    olk_lm_split_heads(call, &qkv);
    qkv.query = olk_lm_rms_norm(call, "self_attn.q_norm", qkv.query);
    qkv.key = olk_lm_rms_norm(call, "self_attn.k_norm", qkv.key);
    olk_lm_rope(call, &qkv);
    return olk_lm_project(call, "self_attn.o_proj", olk_lm_attend(call, qkv, OLK_LM_DEFAULT_SCALE));
}

static void layer(const olk_lm_call *call, olk_lm_residual *residual) {
    olk_tensor *normed = olk_lm_residual_rms_norm(call, "input_layernorm", residual);
    olk_lm_add_branch(call, residual, attention(call, normed), "attention");

    normed = olk_lm_residual_rms_norm(call, "post_attention_layernorm", residual);
    olk_lm_add_branch(call, residual, olk_llama_mlp(call, normed), "mlp");
}

const olk_lm_family olk_qwen3_family = {
    .model_type = "qwen3",
    .architecture = "Qwen3ForCausalLM",
    .base_architecture = "Qwen3Model",
    .read_config = read_config,
    .declare_layer = declare_layer,
    .layer = layer,
    OLK_LLAMA_OUTER_PARTS,
};
