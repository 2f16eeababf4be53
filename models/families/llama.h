/* The parts of Llama that its relatives reuse. */
#ifndef OLK_MODELS_FAMILIES_LLAMA_H
#define OLK_MODELS_FAMILIES_LLAMA_H

#include "models/family.h"
#include "models/layers/attention.h"

/* What a family's config class in transformers gives the keys that config.json lacks. */
typedef struct olk_llama_defaults {
    int64_t vocabulary, context, intermediate_size;
    int64_t kv_heads; /* 0 for as many as there are query heads */
    int64_t head_dim; /* 0 for the hidden size divided by the heads */
    int64_t end_id;   /* -1 for none */
} olk_llama_defaults;

/* Reads the keys that all relatives have: the sizes, RoPE, the norms' epsilon and the tying of embeddings. */
void olk_llama_read_shared_keys(const olk_config_reader *reader, olk_llama_defaults defaults,
                                olk_lm_config *config);

extern const olk_lm_naming olk_llama_naming;

void olk_llama_declare_embedding(const olk_lm_config *config, olk_lm_table *table);
void olk_llama_declare_layer(const olk_lm_config *config, olk_lm_table *table);
void olk_llama_declare_final_norm(const olk_lm_config *config, olk_lm_table *table);

/* The two branches' projections, without any norm. */
void olk_llama_declare_attention(const olk_lm_config *config, olk_lm_table *table);
void olk_llama_declare_mlp(const olk_lm_config *config, olk_lm_table *table);

olk_tensor *olk_llama_embed(const olk_lm_call *call);
void olk_llama_layer(const olk_lm_call *call, olk_lm_residual *residual);
olk_tensor *olk_llama_final_norm(const olk_lm_call *call, olk_lm_residual *residual);

/* The members of an olk_lm_family that has Llama's tensor names, embedding and final norm, whatever its layer
 * is. */
#define OLK_LLAMA_OUTER_PARTS                                                                                \
    .naming = &olk_llama_naming, .declare_embedding = olk_llama_declare_embedding, .embed = olk_llama_embed, \
    .declare_final_norm = olk_llama_declare_final_norm, .final_norm = olk_llama_final_norm

/* The start of the attention branch, and the whole MLP branch. */
olk_lm_qkv olk_llama_project_qkv(const olk_lm_call *call, olk_tensor *input);
olk_tensor *olk_llama_mlp(const olk_lm_call *call, olk_tensor *input);

#endif
