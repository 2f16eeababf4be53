/* The residual stream, and the norms that read it. */
#ifndef OLK_MODELS_LAYERS_RESIDUAL_H
#define OLK_MODELS_LAYERS_RESIDUAL_H

#include "models/layers/call.h"

/* The stream's value is hidden + pending. The addition waits for the next norm, whose kernel does it without
 * another trip through memory. Both tensors are sequence-parallel. */
typedef struct olk_lm_residual {
    olk_tensor *hidden;
    olk_tensor *pending; /* the last branch, or NULL */
} olk_lm_residual;

/* Shards [sequences, tokens, hidden size] by token over the tensor-parallel ranks, so that no norm or
 * residual is computed twice. For the partial sums of a row-parallel projection, this is a reduce-scatter. */
olk_tensor *olk_lm_sequence_parallel(olk_tensor *hidden);

/* The stream that starts with these embeddings, after dropout. */
olk_lm_residual olk_lm_residual_start(const olk_lm_call *call, olk_tensor *embeddings);

/* Adds a branch's output to the stream, after dropout. Each branch of a layer has its own `label`, which
 * seeds the dropout mask. */
void olk_lm_add_branch(const olk_lm_call *call, olk_lm_residual *residual, olk_tensor *branch,
                       const char *label);

/* The stream's value, for whatever reads it without a norm. */
olk_tensor *olk_lm_residual_value(olk_lm_residual *residual);

/* Norms of the stream's value, with a module's parameters. */
olk_tensor *olk_lm_residual_rms_norm(const olk_lm_call *call, const char *module, olk_lm_residual *residual);
olk_tensor *olk_lm_residual_layer_norm(const olk_lm_call *call, const char *module,
                                       olk_lm_residual *residual);

/* RMSNorm of any other tensor. */
olk_tensor *olk_lm_rms_norm(const olk_lm_call *call, const char *module, olk_tensor *input);

#endif
