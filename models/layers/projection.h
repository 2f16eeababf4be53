/* Projections: every linear layer of a language model, the output layer included. */
#ifndef OLK_MODELS_LAYERS_PROJECTION_H
#define OLK_MODELS_LAYERS_PROJECTION_H

#include "models/layers/call.h"

/* The input times the transpose of the module's weight, plus its bias if it has one. */
olk_tensor *olk_lm_project(const olk_lm_call *call, const char *module, olk_tensor *input);

/* The same for several modules on one input, which share one matmul. `outputs` gets a tensor for each part of
 * each module, OLK_LM_MAX_PARTS at most. OLK_LM_MODULES("a", "b") makes the list. */
void olk_lm_project_joined(const olk_lm_call *call, const char *const *modules, olk_tensor *input,
                           olk_tensor **outputs);
#define OLK_LM_MODULES(...) ((const char *const[]){__VA_ARGS__, NULL})

/* What a projection gives. The last two are fused with the matmul, so that its outputs are never
 * all stored. */
typedef enum olk_lm_projection_result {
    OLK_LM_PROJECT_OUTPUTS,
    OLK_LM_PROJECT_CROSS_ENTROPY,
    OLK_LM_PROJECT_LOG_PROBS
} olk_lm_projection_result;

/* The output layer, in the last block. Only the fused results use `labels`. Errors name the given site. */
olk_tensor *olk_lm_project_to_vocabulary(OLK_SITE, const olk_lm_call *call, olk_tensor *hidden_states,
                                         olk_lm_projection_result result, olk_tensor *labels);

#endif
