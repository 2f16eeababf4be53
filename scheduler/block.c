#include "scheduler/block.h"

#include "ops/op.h"

struct olk_block {
    olk_job *job;
    const olk_block_definition *definition;
    const olk_value *fields;
    const olk_activations *inputs;
    olk_activations outputs;
};

#define BLOCK_CALL(block, name) OLK_CALL((block) ? (block)->job : NULL, name)

void olk_activations_release(olk_job *job, olk_activations *activations) {
    while (activations->count > 0)
        olk_value_release(job, &activations->values[--activations->count]);
}

void olk_block_run(const olk_model *model, int index, const olk_value fields[OLK_MAX_FIELDS],
                   olk_activations *activations) {
    olk_job *job = model->job;
    olk_block block = {job, &model->blocks[index], fields, activations, .outputs.count = 0};
    int depth = job->handles.depth, library_depth = job->handles.library_depth;
    olk_scope_begin(job);
    job->handles.library_depth = depth + 1;
    job->block = index + 1;
    block.definition->function(&block, block.definition->context);
    job->block = 0;
    job->handles.library_depth = library_depth;
    olk_scopes_unwind(job, depth);
    olk_activations_release(job, activations);
    *activations = block.outputs;
}

static bool lists(const olk_block_definition *definition, const olk_parameter *parameter) {
    for (int i = 0; i < definition->parameter_count; i++)
        if (definition->parameters[i] == parameter)
            return true;
    return false;
}

olk_tensor *olk_block_parameter_at(OLK_SITE, olk_block *block, olk_parameter *parameter) {
    if (!parameter)
        return NULL;
    olk_call call = BLOCK_CALL(block, "olk_block_parameter");
    if (olk_check_present(&call, block, "the block") && !lists(block->definition, parameter))
        olk_fail(&call, OLK_ERROR_ARGUMENT,
                 "%.200s was not among the parameters given to olk_model_add_block at %s:%d", parameter->name,
                 block->definition->origin.file, block->definition->origin.line);
    return olk_call_return(&call, parameter->weight);
}

olk_tensor *olk_block_field(olk_block *block, int field) {
    if (!block || field < 0 || field >= OLK_MAX_FIELDS || !block->fields[field].storage)
        return NULL;
    return olk_call_return(&(olk_call){.job = block->job, .origin = block->definition->origin},
                           block->fields[field]);
}

olk_tensor *olk_block_input_at(OLK_SITE, olk_block *block, int index) {
    olk_call call = BLOCK_CALL(block, "olk_block_input");
    if (olk_check_present(&call, block, "the block") && (index < 0 || index >= block->inputs->count))
        olk_fail(&call, OLK_ERROR_INDEX, "there is no input %d: the block before returned %d", index,
                 block->inputs->count);
    return olk_call_return(&call, olk_ok(&call) ? block->inputs->values[index] : OLK_NO_VALUE);
}

void olk_block_return_at(OLK_SITE, olk_block *block, olk_tensor *output) {
    olk_call call = BLOCK_CALL(block, "olk_block_return");
    if (olk_check_present(&call, block, "the block") && block->outputs.count == OLK_MAX_BLOCK_OUTPUTS)
        olk_fail(&call, OLK_ERROR_INDEX, "a block can return %d tensors", OLK_MAX_BLOCK_OUTPUTS);
    olk_value value = olk_input_lazy(&call, output, "the output");
    if (olk_ok(&call))
        block->outputs.values[block->outputs.count++] = olk_value_retain(value);
}
