/* The steps of causal self-attention, in the order in which a family takes them. */
#ifndef OLK_MODELS_LAYERS_ATTENTION_H
#define OLK_MODELS_LAYERS_ATTENTION_H

#include "models/layers/call.h"
#include "oarlock/ops.h"

typedef struct olk_lm_qkv {
    olk_tensor *query, *key, *value;
} olk_lm_qkv;

/* Projects the input in one matmul, with three modules or with one that has three parts. */
olk_lm_qkv olk_lm_project_qkv(const olk_lm_call *call, const char *const *modules, olk_tensor *input);

/* Reshapes all three to [sequences, tokens, heads or kv_heads, head_dim]. */
void olk_lm_split_heads(const olk_lm_call *call, olk_lm_qkv *qkv);

/* Applies rotary position embeddings to the queries and keys. */
void olk_lm_rope(const olk_lm_call *call, olk_lm_qkv *qkv);

/* Attends within each packed document, and within the sliding window if the layer has one. While generating,
 * it reads and extends the KV cache. Returns [sequences, tokens, heads * head_dim]. */
olk_tensor *olk_lm_attend(const olk_lm_call *call, olk_lm_qkv qkv, double scale);
#define OLK_LM_DEFAULT_SCALE 0.0 /* stands for 1 / sqrt(head_dim) */

#endif
