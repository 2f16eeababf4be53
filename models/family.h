/* A family of models, such as Llama: how its config reads, which parameters it has, and what it computes.
 *
 * Each family is one file in families/, and one line in families/list.h. Loading, export, sharding and
 * generation all follow from what it declares here. See docs/contributing/adding-a-family.md. */
#ifndef OLK_MODELS_FAMILY_H
#define OLK_MODELS_FAMILY_H

#include "models/layers/residual.h"

/* How a family's tensors are named and ordered in a Hugging Face folder. Lists hold shell patterns, and end
 * in NULL. */
typedef struct olk_lm_naming {
    const char *base_prefix;           /* is absent from the names in a file saved without the output layer */
    const char *layer_prefix;          /* is followed by the layer's number, a dot, and a module's name */
    const char *const *unused_tensors; /* the buffers that old files hold, which are ignored */
    /* Modules that match an earlier pattern are stored first, and the rest follow in the table's order.
     * Checkpoints and fingerprints depend on the result. It may be NULL. */
    const char *const *stored_first;
} olk_lm_naming;

struct olk_lm_family {
    const char *model_type;        /* as in config.json */
    const char *architecture;      /* transformers' class with the output layer */
    const char *base_architecture; /* and its class without */
    const olk_lm_naming *naming;

    void (*read_config)(const olk_config_reader *reader, olk_lm_config *config);
    size_t settings_size; /* of the struct at config->settings; 0 for none */
    /* The keys that hf/vetting.c refuses in other families, and that this one implements. It ends in NULL, or
     * is NULL. */
    const char *const *implemented_keys;

    /* The parameters of the three kinds of block. The embedding's first module is the token embedding, from
     * which the output layer is derived. */
    void (*declare_embedding)(const olk_lm_config *config, olk_lm_table *table);
    void (*declare_layer)(const olk_lm_config *config, olk_lm_table *table);
    void (*declare_final_norm)(const olk_lm_config *config, olk_lm_table *table);

    /* Their forward passes, on tensors of [sequences, tokens, hidden size]. A layer ends with
     * olk_lm_add_branch, and the final norm returns the hidden states that the output layer reads. */
    olk_tensor *(*embed)(const olk_lm_call *call);
    void (*layer)(const olk_lm_call *call, olk_lm_residual *residual);
    olk_tensor *(*final_norm)(const olk_lm_call *call, olk_lm_residual *residual);
};

#define OLK_LM_FAMILY(name) extern const olk_lm_family olk_##name##_family;
#include "models/families/list.h"
#undef OLK_LM_FAMILY

/* Chooses the family, and reads and checks the config. Any error is left in the reader. Either way, the
 * caller frees `config->settings`. */
void olk_lm_config_read(const olk_config_reader *reader, olk_lm_config *config);

/* Refuses a config whose heads do not divide its hidden size. */
void olk_lm_require_even_heads(const olk_config_reader *reader, const olk_lm_config *config);

/* Whether `name` is some family's `base_architecture`. */
bool olk_lm_is_base_architecture(const char *name);

/* Fills zeroed tables with the family's parameters and the output layer. */
olk_status olk_lm_declare_parameters(const olk_lm_config *config, olk_lm_tables *tables, olk_error *error);

#endif
