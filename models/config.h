/* A model's config.json, once it has been read and checked. */
#ifndef OLK_MODELS_CONFIG_H
#define OLK_MODELS_CONFIG_H

#include "models/layers/rope.h"

/* These are far above any published model, and low enough that multiplying them cannot overflow. */
enum {
    OLK_LM_MAX_VOCABULARY = 1 << 24,
    OLK_LM_MAX_CONTEXT = 1 << 30,
    OLK_LM_MAX_LAYERS = 4096,
    OLK_LM_MAX_HIDDEN_SIZE = 1 << 20, /* of the MLP too */
    OLK_LM_MAX_HEADS = 4096,
    OLK_LM_MAX_HEAD_DIM = 256 /* olk_attention's limit */
};

typedef struct olk_lm_family olk_lm_family;

typedef struct olk_lm_config {
    const olk_lm_family *family;
    void *settings; /* what only this family reads: a zeroed struct of its `settings_size`, or NULL */

    int64_t vocabulary, context, layers, hidden_size, intermediate_size;
    int64_t heads, kv_heads, head_dim;
    int64_t padding_id;     /* an embedding that starts at zero and gets no gradient as an input; or -1 */
    int64_t default_end_id; /* applies if the config has no eos_token_id; or -1 */
    double norm_epsilon;
    double initializer_range; /* the standard deviation of random weights */
    bool tied;                /* the output layer shares the token embedding's weight */
    bool qkv_bias, output_bias, mlp_bias;
    bool has_dropout; /* the config has dropout rates, which are not used */

    bool uses_rope; /* otherwise positions are learned, and `context` limits the sequence length */
    olk_rope_settings rope;

    bool reads_sliding_window; /* otherwise the family ignores sliding_window and layer_types */
    int64_t sliding_window;    /* the keys that a query sees in a sliding layer, its own included */
    bool is_sliding[OLK_LM_MAX_LAYERS];
} olk_lm_config;

#endif
