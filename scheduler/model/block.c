#include "scheduler/model/block.h"

#include "ops/autograd/backward.h"
#include "ops/autograd/training.h"
#include "ops/op.h"

struct olk_block {
    olk_job *job;
    const olk_block_definition *definition;
    const olk_micro_batch *micro_batch;
    bool is_last;
    bool is_receiver; /* olk_forward's, which is not one of the model's blocks */
    olk_activations inputs;
    olk_activations outputs;
};

#define BLOCK_CALL(block, name) OLK_CALL((block) ? (block)->job : NULL, name)

void olk_activations_release(olk_job *job, olk_activations *activations) {
    while (activations->count > 0)
        olk_value_release(job, &activations->values[--activations->count]);
}

olk_activations olk_activations_shapes(const olk_activations *activations) {
    olk_activations shapes = *activations;
    for (int i = 0; i < shapes.count; i++)
        shapes.values[i].storage = NULL;
    return shapes;
}

/* Calls the user's function in a scope of its own. Scopes and gradient modes that it leaves open
 * end with it. */
static void call_function(olk_block *block, int index) {
    olk_job *job = block->job;
    int depth = job->handles.depth, library_depth = job->handles.library_depth;
    olk_scope_begin(job);
    job->handles.library_depth = depth + 1;
    job->training->block = index + 1;
    const olk_grad_modes modes = job->tape.modes;
    block->definition->function(block, block->definition->context);
    job->tape.modes = modes;
    job->training->block = 0;
    job->handles.library_depth = library_depth;
    olk_scopes_unwind(job, depth);
}

/* Runs the block on a tape of its own, which goes into `saved` with the gradients of its
 * inputs and outputs. */
static olk_activations run_on_own_tape(const olk_call *call, const olk_model *model, int index,
                                       const olk_micro_batch *micro_batch, const olk_activations *inputs,
                                       olk_block_saved *saved) {
    olk_block block = {.job = call->job,
                       .definition = &model->blocks[index],
                       .micro_batch = micro_batch,
                       .is_last = index == model->block_count - 1,
                       .inputs = *inputs};
    for (int i = 0; i < inputs->count; i++) {
        if (!inputs->wants_gradient[i])
            continue;
        saved->input_gradients[i] = olk_gradient_create(call, &inputs->values[i]);
        block.inputs.values[i].gradient = saved->input_gradients[i];
    }
    olk_tape_enter(call->job, &saved->tape);
    if (olk_ok(call))
        call_function(&block, index);
    olk_tape_leave(call->job);
    for (int i = 0; i < block.outputs.count; i++) {
        saved->output_gradients[i] = block.outputs.values[i].gradient;
        block.outputs.wants_gradient[i] = saved->output_gradients[i] && !call->job->training->evaluating;
        block.outputs.values[i].gradient = NULL;
    }
    return block.outputs;
}

static void drop_tape(olk_job *job, olk_block_saved *saved) {
    olk_tape_enter(job, &saved->tape);
    olk_tape_drop(job, 0);
    olk_tape_leave(job);
}

static void release_gradients(olk_job *job, olk_gradient **gradients) {
    for (int i = 0; i < OLK_MAX_BLOCK_OUTPUTS; i++) {
        olk_gradient_release(job, gradients[i]);
        gradients[i] = NULL;
    }
}

void olk_block_saved_release(olk_job *job, olk_block_saved *saved) {
    drop_tape(job, saved);
    release_gradients(job, saved->input_gradients);
    release_gradients(job, saved->output_gradients);
    olk_activations_release(job, &saved->inputs);
}

/* A recomputed block's outputs last until backward, and lie among the holes that its freed tensors have left
 * in the arena. Moving them lets the holes merge, for a copy that costs far less than the block. */
static void compact_outputs(const olk_call *outer, olk_activations *outputs) {
    for (olk_value *value = outputs->values; value < outputs->values + outputs->count; value++) {
        if (!olk_storage_is_private(value->storage) || value->storage->contents.ids.known ||
            !olk_value_is_dense(value))
            continue;
        olk_call call = olk_call_nested(outer);
        olk_value moved = olk_value_retain(olk_duplicate(&call, *value, value->dtype));
        olk_call_end(&call);
        olk_value_release(call.job, value);
        *value = moved;
    }
}

/* The last block is never recomputed: its backward pass comes at once, so its tape costs no extra memory. */
void olk_block_forward(const olk_call *call, const olk_model *model, int index,
                       const olk_micro_batch *micro_batch, olk_activations *activations,
                       olk_block_saved *saved) {
    olk_activations outputs = run_on_own_tape(call, model, index, micro_batch, activations, saved);
    saved->recomputes =
        model->options.recompute && !call->job->training->evaluating && index < model->block_count - 1;
    if (saved->recomputes) {
        drop_tape(call->job, saved);
        compact_outputs(call, &outputs);
        saved->inputs = *activations;
    } else {
        olk_activations_release(call->job, activations);
    }
    *activations = outputs;
}

void olk_block_receive(const olk_call *call, const olk_model *model, olk_block_function *receive,
                       void *context, const olk_micro_batch *micro_batch, const olk_activations *outputs) {
    const olk_block_definition definition = {.function = receive, .context = context, .origin = call->origin};
    olk_block block = {.job = call->job,
                       .definition = &definition,
                       .micro_batch = micro_batch,
                       .is_receiver = true,
                       .inputs = *outputs};
    call_function(&block, model->block_count);
    olk_activations_release(call->job, &block.outputs);
}

/* Activation checkpointing: runs the block's forward pass again from its saved inputs, to
 * rebuild its tape. */
static void recompute(const olk_call *call, const olk_model *model, int index,
                      const olk_micro_batch *micro_batch, olk_block_saved *saved) {
    release_gradients(call->job, saved->input_gradients);
    release_gradients(call->job, saved->output_gradients);
    olk_activations outputs = run_on_own_tape(call, model, index, micro_batch, &saved->inputs, saved);
    olk_activations_release(call->job, &outputs);
    olk_activations_release(call->job, &saved->inputs);
}

static void seed_outputs(const olk_block_definition *definition, olk_job *job,
                         const olk_activations *gradients, const olk_block_saved *saved) {
    olk_call call = {.job = job, .origin = definition->origin};
    for (int i = 0; i < gradients->count; i++) {
        const olk_value *incoming = &gradients->values[i];
        olk_gradient *gradient = saved->output_gradients[i];
        if (!incoming->storage)
            continue;
        bool reshaped = gradient && !olk_shape_equal(gradient->sum.shape, incoming->shape);
        bool lost_its_gradient = !gradient && saved->recomputes;
        if (reshaped || lost_its_gradient)
            olk_fail(&call, OLK_ERROR_AUTOGRAD,
                     "the block's result %d was %s, and is something else when it is recomputed", i,
                     OLK_SHAPE_TEXT(incoming->shape));
        olk_gradient_add(&call, gradient, *incoming);
    }
}

void olk_block_backward(const olk_call *call, const olk_model *model, int index,
                        const olk_micro_batch *micro_batch, olk_activations *gradients,
                        olk_block_saved *saved) {
    olk_job *job = call->job;
    if (saved->recomputes)
        recompute(call, model, index, micro_batch, saved);
    seed_outputs(&model->blocks[index], job, gradients, saved);
    olk_activations_release(job, gradients);
    olk_tape_enter(job, &saved->tape);
    olk_run_tape(call);
    olk_tape_leave(job);

    olk_call taking = olk_call_nested(call);
    *gradients = (olk_activations){.count = index > 0 ? OLK_MAX_BLOCK_OUTPUTS : 0};
    for (int i = 0; i < gradients->count; i++)
        if (saved->input_gradients[i] && saved->input_gradients[i]->reached)
            gradients->values[i] = olk_value_retain(olk_gradient_value(&taking, saved->input_gradients[i]));
    olk_call_end(&taking);
    olk_block_saved_release(job, saved);
}

olk_tensor *olk_block_parameter_at(OLK_SITE, olk_block *block, olk_parameter *parameter) {
    if (!parameter)
        return NULL;
    olk_call call = BLOCK_CALL(block, "olk_block_parameter");
    if (!olk_check_present(&call, block, "the block"))
        return olk_call_return(&call, OLK_NO_VALUE);
    if (block->is_receiver)
        olk_fail(&call, OLK_ERROR_ARGUMENT,
                 "olk_forward's receiver has no parameters: use %.200s in the last block", parameter->name);
    else if (!olk_block_lists(block->definition, parameter))
        olk_fail(&call, OLK_ERROR_ARGUMENT,
                 "%.200s was not among the parameters given to olk_model_add_block at %s:%d", parameter->name,
                 block->definition->origin.file, block->definition->origin.line);
    return olk_call_return(&call, parameter->weight);
}

olk_tensor *olk_block_field(olk_block *block, int field) {
    if (!block || field < 0 || field >= OLK_MAX_FIELDS || !block->micro_batch->fields[field].storage)
        return NULL;
    return olk_call_return(&(olk_call){.job = block->job, .origin = block->definition->origin},
                           block->micro_batch->fields[field]);
}

int64_t olk_block_first_row(const olk_block *block) {
    return block ? block->micro_batch->first_sample : 0;
}

void *olk_block_argument(const olk_block *block) {
    return block ? block->micro_batch->block_argument : NULL;
}

const olk_activations *olk_block_inputs(const olk_block *block) {
    return &block->inputs;
}

olk_tensor *olk_block_input_at(OLK_SITE, olk_block *block, int index) {
    olk_call call = BLOCK_CALL(block, "olk_block_input");
    if (olk_check_present(&call, block, "the block") && (index < 0 || index >= block->inputs.count))
        olk_fail(&call, OLK_ERROR_INDEX, "there is no input %d: the block before returned %d", index,
                 block->inputs.count);
    return olk_call_return(&call, olk_ok(&call) ? block->inputs.values[index] : OLK_NO_VALUE);
}

void olk_block_return_at(OLK_SITE, olk_block *block, olk_tensor *output) {
    olk_call call = BLOCK_CALL(block, "olk_block_return");
    if (olk_check_present(&call, block, "the block") && block->outputs.count == OLK_MAX_BLOCK_OUTPUTS)
        olk_fail(&call, OLK_ERROR_INDEX, "a block can return %d tensors", OLK_MAX_BLOCK_OUTPUTS);
    /* A result must not need the block's weights any longer, except the loss, which backward will compute. */
    olk_value value = olk_input_attached(&call, output, "the output");
    if (olk_ok(&call) && !block->is_last && value.storage->contents.deferred)
        olk_node_compute(call.job, value.storage->contents.deferred);
    if (olk_ok(&call) && olk_is_placeholder(&value))
        value = olk_duplicate(&call, value, value.dtype);
    if (olk_ok(&call))
        block->outputs.values[block->outputs.count++] = olk_value_retain(value);
    olk_call_end(&call);
}
