/* What a head can ask of the model's output, and the default head. */
#include "models/language_model.h"
#include "models/layers/projection.h"

/* The hidden states are sharded by token already. This gives the caller a handle of its own, and gives the
 * usual error and failed tensor for NULL. */
olk_tensor *olk_lm_hidden_states_at(OLK_SITE, olk_lm_output *output) {
    return olk_redistribute_at(file, line, output ? output->hidden_states : NULL, OLK_AXIS_TENSOR,
                               OLK_CUT(1));
}

static olk_tensor *output_layer(OLK_SITE, olk_lm_output *output, olk_lm_projection_result result,
                                olk_tensor *labels) {
    if (!output)
        return olk_lm_hidden_states_at(file, line, NULL);
    return olk_lm_project_to_vocabulary(file, line, output->call, output->hidden_states, result, labels);
}

olk_tensor *olk_lm_logits_at(OLK_SITE, olk_lm_output *output) {
    return output_layer(file, line, output, OLK_LM_PROJECT_OUTPUTS, NULL);
}

/* Each tensor-parallel rank scores the labels that fall in its shard of the vocabulary, and has zeros for the
 * others. An all-reduce adds the ranks' results. */
olk_tensor *olk_lm_log_probs_at(OLK_SITE, olk_lm_output *output, olk_tensor *labels) {
    olk_tensor *partial = output_layer(file, line, output, OLK_LM_PROJECT_LOG_PROBS, labels);
    return olk_redistribute_at(file, line, partial, OLK_AXIS_TENSOR, OLK_LM_REPLICATED);
}

olk_tensor *olk_lm_cross_entropy_at(OLK_SITE, olk_lm_output *output, olk_tensor *labels) {
    return output_layer(file, line, output, OLK_LM_PROJECT_CROSS_ENTROPY, labels);
}

olk_tensor *olk_lm_default_head(olk_block *block, olk_lm_output *output, void *context) {
    (void)context;
    return olk_lm_cross_entropy(output, olk_block_field(block, OLK_FIELD_LABELS));
}
