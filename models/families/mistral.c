/* Mistral (Jiang et al., 2023): Llama's layers, with sliding-window attention and no biases. */
#include "models/families/llama.h"
#include "models/layers/sliding_window.h"

static void read_config(const olk_config_reader *reader, olk_lm_config *config) {
    olk_llama_defaults defaults = {
        .vocabulary = 32000, .context = 131072, .intermediate_size = 14336, .kv_heads = 8, .end_id = 2};
    olk_llama_read_shared_keys(reader, defaults, config);
    olk_sliding_window_read(reader, config);
}

const olk_lm_family olk_mistral_family = {
    .model_type = "mistral",
    .architecture = "MistralForCausalLM",
    .base_architecture = "MistralModel",
    .read_config = read_config,
    .declare_layer = olk_llama_declare_layer,
    .layer = olk_llama_layer,
    OLK_LLAMA_OUTER_PARTS,
};

/* transformers reads a Mistral that has layer_types as a Ministral, which differs in nothing else. */
const olk_lm_family olk_ministral_family = {
    .model_type = "ministral",
    .architecture = "MinistralForCausalLM",
    .base_architecture = "MinistralModel",
    .read_config = read_config,
    .declare_layer = olk_llama_declare_layer,
    .layer = olk_llama_layer,
    OLK_LLAMA_OUTER_PARTS,
};
