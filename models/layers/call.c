/* Finding a block's parameters by their module's name. */
#include "models/layers/call.h"

const olk_lm_parameters *olk_lm_module_parameters(const olk_lm_call *call, const char *module) {
    static const olk_lm_parameters none;
    int index = olk_lm_find_module(call->table, module);
    if (index >= 0)
        return &call->parameters[index];
    olk_error error;
    olk_error_set(&error, OLK_ERROR_INTERNAL, "the family uses a module %s that it has not declared", module);
    olk_raise(call->job, &error);
    return &none;
}

olk_tensor *olk_lm_weight(const olk_lm_call *call, const char *module) {
    return olk_block_parameter(call->block, olk_lm_module_parameters(call, module)->weights[0]);
}

olk_tensor *olk_lm_bias(const olk_lm_call *call, const char *module) {
    return olk_block_parameter(call->block, olk_lm_module_parameters(call, module)->biases[0]);
}
