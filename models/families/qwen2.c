/* Qwen2 and Qwen2.5 (Yang et al., 2024): Llama's layers, with biases on Q, K and V, and optional
 * sliding-window attention in the later layers. */
#include "models/families/llama.h"
#include "models/layers/sliding_window.h"

static void read_config(const olk_config_reader *reader, olk_lm_config *config) {
    olk_llama_defaults defaults = {
        .vocabulary = 151936, .context = 32768, .intermediate_size = 22016, .kv_heads = 32, .end_id = -1};
    olk_llama_read_shared_keys(reader, defaults, config);
    olk_sliding_window_read_optional(reader, config);
    config->qkv_bias = true;
}

const olk_lm_family olk_qwen2_family = {
    .model_type = "qwen2",
    .architecture = "Qwen2ForCausalLM",
    .base_architecture = "Qwen2Model",
    .read_config = read_config,
    .declare_layer = olk_llama_declare_layer,
    .layer = olk_llama_layer,
    OLK_LLAMA_OUTER_PARTS,
};
