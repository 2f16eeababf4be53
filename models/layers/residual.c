/* Adding branches to the residual stream, and fusing each addition with the norm that follows it. */
#include "models/layers/residual.h"

#include "oarlock/ops.h"

olk_tensor *olk_lm_sequence_parallel(olk_tensor *hidden) {
    return olk_redistribute(hidden, OLK_AXIS_TENSOR, OLK_CUT(1));
}

static olk_tensor *enter_stream(const olk_lm_call *call, olk_tensor *branch, const char *label) {
    return olk_dropout(olk_lm_sequence_parallel(branch), call->dropout, label);
}

olk_lm_residual olk_lm_residual_start(const olk_lm_call *call, olk_tensor *embeddings) {
    return (olk_lm_residual){.hidden = enter_stream(call, embeddings, "embedding")};
}

/* Returns the branch that has not been added yet, or NULL. The caller adds it to `hidden`. */
static olk_tensor *take_pending(olk_lm_residual *residual) {
    olk_tensor *pending = residual->pending;
    residual->pending = NULL;
    return pending;
}

olk_tensor *olk_lm_residual_value(olk_lm_residual *residual) {
    olk_tensor *pending = take_pending(residual);
    if (pending)
        residual->hidden = olk_add(residual->hidden, pending);
    return residual->hidden;
}

void olk_lm_add_branch(const olk_lm_call *call, olk_lm_residual *residual, olk_tensor *branch,
                       const char *label) {
    olk_lm_residual_value(residual); /* Only one branch can be pending. */
    residual->pending = enter_stream(call, branch, label);
}

olk_tensor *olk_lm_rms_norm(const olk_lm_call *call, const char *module, olk_tensor *input) {
    return olk_rms_norm(input, olk_lm_weight(call, module), call->config->norm_epsilon);
}

olk_tensor *olk_lm_residual_rms_norm(const olk_lm_call *call, const char *module, olk_lm_residual *residual) {
    olk_tensor *pending = take_pending(residual);
    if (!pending)
        return olk_lm_rms_norm(call, module, residual->hidden);
    return olk_add_rms_norm(residual->hidden, pending, olk_lm_weight(call, module),
                            call->config->norm_epsilon, &residual->hidden);
}

olk_tensor *olk_lm_residual_layer_norm(const olk_lm_call *call, const char *module,
                                       olk_lm_residual *residual) {
    olk_tensor *weight = olk_lm_weight(call, module);
    olk_tensor *bias = olk_lm_bias(call, module);
    olk_tensor *pending = take_pending(residual);
    double epsilon = call->config->norm_epsilon;
    if (!pending)
        return olk_layer_norm(residual->hidden, weight, bias, epsilon);
    return olk_add_layer_norm(residual->hidden, pending, weight, bias, epsilon, &residual->hidden);
}
