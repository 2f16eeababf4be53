/* Every projection goes through `project`, the only function that multiplies by a model's weights. A change
 * to how weights are stored or adapted therefore reaches all families and heads from here. */
#include "models/layers/projection.h"

#include "oarlock/ops.h"

typedef struct projection {
    const char *const *modules; /* ends in NULL */
    olk_tensor *input;
    olk_lm_projection_result result;
    olk_tensor *labels;
} projection;

/* The tensors of every part of every module. */
typedef struct operands {
    olk_tensor *weights[OLK_LM_MAX_PARTS], *biases[OLK_LM_MAX_PARTS];
    int count;
} operands;

static void add_operands(const olk_lm_call *call, const char *module, operands *all) {
    const olk_lm_parameters *parameters = olk_lm_module_parameters(call, module);
    for (int part = 0; part < OLK_LM_MAX_PARTS && parameters->weights[part]; part++) {
        if (all->count == OLK_LM_MAX_PARTS) {
            olk_error error;
            olk_error_set(&error, OLK_ERROR_INTERNAL,
                          "at most %d projections can be joined, and %s is one more", OLK_LM_MAX_PARTS,
                          module);
            olk_raise(call->job, &error);
            return;
        }
        all->weights[all->count] = olk_block_parameter(call->block, parameters->weights[part]);
        all->biases[all->count] = olk_block_parameter(call->block, parameters->biases[part]);
        all->count++;
    }
}

static void project(OLK_SITE, const olk_lm_call *call, projection asked, olk_tensor **outputs) {
    operands all = {0};
    for (const char *const *module = asked.modules; *module; module++)
        add_operands(call, *module, &all);

    if (asked.result == OLK_LM_PROJECT_CROSS_ENTROPY)
        outputs[0] = olk_linear_cross_entropy_at(file, line, asked.input, all.weights[0], asked.labels);
    else if (asked.result == OLK_LM_PROJECT_LOG_PROBS)
        outputs[0] = olk_linear_log_probs_at(file, line, asked.input, all.weights[0], asked.labels);
    else if (all.count > 1)
        olk_linear_many_at(file, line, asked.input, all.count, all.weights, all.biases, outputs);
    else
        outputs[0] = olk_linear_at(file, line, asked.input, all.weights[0], all.biases[0]);
}

void olk_lm_project_joined(const olk_lm_call *call, const char *const *modules, olk_tensor *input,
                           olk_tensor **outputs) {
    project(OLK_HERE, call, (projection){.modules = modules, .input = input}, outputs);
}

olk_tensor *olk_lm_project(const olk_lm_call *call, const char *module, olk_tensor *input) {
    olk_tensor *outputs[OLK_LM_MAX_PARTS];
    olk_lm_project_joined(call, OLK_LM_MODULES(module), input, outputs);
    return outputs[0];
}

olk_tensor *olk_lm_project_to_vocabulary(OLK_SITE, const olk_lm_call *call, olk_tensor *hidden_states,
                                         olk_lm_projection_result result, olk_tensor *labels) {
    projection asked = {.modules = OLK_LM_MODULES(OLK_LM_OUTPUT_MODULE),
                        .input = hidden_states,
                        .result = result,
                        .labels = labels};
    olk_tensor *outputs[OLK_LM_MAX_PARTS];
    project(file, line, call, asked, outputs);
    return outputs[0];
}
