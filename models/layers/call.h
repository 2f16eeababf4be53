/* What a family's forward pass works with: its block's parameters, by name, and the micro-batch. */
#ifndef OLK_MODELS_LAYERS_CALL_H
#define OLK_MODELS_LAYERS_CALL_H

#include "models/config.h"
#include "models/layers/kv_cache.h"
#include "models/parameter_table.h"
#include "oarlock/model.h"

/* The parameters that a module became, one for each of its parts. The biases are NULL if it has none. */
typedef struct olk_lm_parameters {
    olk_parameter *weights[OLK_LM_MAX_PARTS], *biases[OLK_LM_MAX_PARTS];
} olk_lm_parameters;

/* One run of one block. */
typedef struct olk_lm_call {
    const olk_lm_config *config;
    int layer;                                  /* from 0; -1 in the first and last blocks */
    olk_tensor *tokens, *positions, *documents; /* [sequences, tokens]; the last two may be NULL */

    /* The rest is for the shared layers. */
    olk_job *job;
    olk_block *block;
    const olk_lm_table *table;
    const olk_lm_parameters *parameters; /* one for each module of the table */
    olk_tensor *rope_frequencies;
    olk_kv_cache *kv_cache; /* this layer's; NULL unless generating */
    double dropout;
} olk_lm_call;

/* A module's parameters. A name that the block lacks is the job's error, and gives parameters that
 * are NULL. */
const olk_lm_parameters *olk_lm_module_parameters(const olk_lm_call *call, const char *module);

/* A norm's or an embedding's tensors. The bias is NULL if there is none. Projections use projection.h
 * instead. */
olk_tensor *olk_lm_weight(const olk_lm_call *call, const char *module);
olk_tensor *olk_lm_bias(const olk_lm_call *call, const char *module);

#endif
