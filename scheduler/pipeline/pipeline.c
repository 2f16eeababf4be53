#include "scheduler/pipeline/pipeline.h"

#include <stdlib.h>

#include "ops/autograd/backward.h"
#include "ops/autograd/training.h"
#include "ops/op.h"
#include "runtime/trace/trace.h"
#include "scheduler/pipeline/meta_neighbors.h"
#include "scheduler/pipeline/p2p.h"
#include "scheduler/zero/grad_reduce.h"
#include "scheduler/zero/param_gather.h"

#define NO_BLOCK (-1)

/* What a stage keeps of a micro-batch between its forward pass and its backward pass. */
typedef struct in_flight {
    olk_micro_batch micro_batch;
    olk_block_saved *saved; /* one for each of the stage's blocks */
    olk_activations
        output_shapes;    /* of the stage's last block, and therefore of the gradients that come back */
    olk_activations loss; /* on the last stage */
} in_flight;

typedef struct stage_run {
    olk_model *model;
    const olk_local_batch *batch;
    const olk_forward_request *forward_only;      /* NULL in a training step */
    const olk_pipeline_action_observer *observer; /* or NULL */
    olk_pipeline_schedule schedule;
    in_flight *slots; /* a ring, with one slot for each micro-batch that can be in flight */
    /* A pass takes its input from one of these and leaves its output there. The sends and receives between
     * passes empty and fill them. */
    olk_activations activations, gradients;
    olk_input_shapes meta_inputs;
} stage_run;

static int blocks_in_stage(const olk_model *model) {
    return model->last_block - model->first_block + 1;
}

static bool is_last_stage(const olk_model *model) {
    return model->last_block == model->block_count - 1;
}

static in_flight *slot_of(const stage_run *run, const olk_pipeline_action *pass) {
    return &run->slots[pass->micro_batch % run->schedule.max_in_flight];
}

static void clear_slot(const olk_model *model, in_flight *slot) {
    for (int i = 0; slot->saved && i < blocks_in_stage(model); i++)
        olk_block_saved_release(model->job, &slot->saved[i]);
    olk_micro_batch_release(model->job, &slot->micro_batch);
    olk_activations_release(model->job, &slot->loss);
}

static void *block_argument(const stage_run *run) {
    return run->forward_only ? run->forward_only->block_argument : NULL;
}

/* The block at which the first pass from this action on begins, or NO_BLOCK if no pass is left. */
static int first_block_from(const stage_run *run, const olk_pipeline_action *action) {
    for (; action < run->schedule.actions + run->schedule.count; action++) {
        if (action->kind == OLK_FORWARD)
            return run->model->first_block;
        if (action->kind == OLK_BACKWARD)
            return run->model->last_block;
    }
    return NO_BLOCK;
}

static void run_block(const olk_call *call, stage_run *run, const olk_pipeline_action *pass, int block) {
    olk_model *model = run->model;
    in_flight *slot = slot_of(run, pass);
    olk_block_saved *saved = &slot->saved[block - model->first_block];
    if (pass->kind == OLK_FORWARD) {
        olk_block_forward(call, model, block, &slot->micro_batch, &run->activations, saved);
        return;
    }
    bool is_last_micro_batch = pass->micro_batch == run->batch->micro_batches - 1;
    olk_gradients_before_block(call, model, block);
    olk_block_backward(call, model, block, &slot->micro_batch, &run->gradients, saved);
    olk_gradients_after_block(call, model, block, is_last_micro_batch);
}

/* Runs the stage's blocks forward or backward. While one computes, the next one's weights are prefetched. */
static void run_blocks(const olk_call *call, stage_run *run, const olk_pipeline_action *pass) {
    olk_model *model = run->model;
    int direction = pass->kind == OLK_FORWARD ? 1 : -1, block = first_block_from(run, pass);
    call->job->training->first_sample = slot_of(run, pass)->micro_batch.first_sample;
    for (int left = blocks_in_stage(model); left > 0 && olk_ok(call); left--, block += direction) {
        int next = left > 1 ? block + direction : first_block_from(run, pass + 1);
        OLK_TRACED(call->job, block(call, block));
        olk_weights_acquire(call, model, block);
        if (next != NO_BLOCK)
            olk_weights_prefetch(call, model, next);
        run_block(call, run, pass, block);
        olk_weights_release(model, block);
        OLK_TRACED(call->job, end(call->job));
    }
}

bool olk_check_outputs_are_loss(const olk_model *model, const olk_activations *outputs) {
    olk_call last_block = {.job = model->job, .origin = model->blocks[model->block_count - 1].origin};
    if (outputs->count != 1)
        return olk_fail(&last_block, OLK_ERROR_ARGUMENT,
                        "the last block must return one loss, but returned %d tensors", outputs->count);
    return olk_check_loss(&last_block, &outputs->values[0], "the last block's result");
}

/* In a training step, the slot stays in use until the micro-batch's backward pass. */
static void keep_for_backward(stage_run *run, in_flight *slot) {
    slot->output_shapes = olk_activations_shapes(&run->activations);
    if (is_last_stage(run->model) && olk_check_outputs_are_loss(run->model, &run->activations)) {
        slot->loss = run->activations;
        run->activations.count = 0;
    }
}

/* In a forward-only run, the micro-batch ends here, and the last stage gives its outputs to the caller. */
static void deliver_outputs(const olk_call *call, stage_run *run, in_flight *slot) {
    const olk_forward_request *request = run->forward_only;
    if (is_last_stage(run->model)) {
        if (request->receive && olk_ok(call))
            olk_block_receive(call, run->model, request->receive, request->receive_context,
                              &slot->micro_batch, &run->activations);
        olk_activations_release(call->job, &run->activations);
    }
    clear_slot(run->model, slot);
}

static void run_forward(const olk_call *call, stage_run *run, const olk_pipeline_action *pass) {
    in_flight *slot = slot_of(run, pass);
    olk_phase outer = olk_phase_begin(call, OLK_PHASE_FORWARD, pass->micro_batch);
    slot->micro_batch = olk_micro_batch_upload(call, run->batch, pass->micro_batch);
    slot->micro_batch.block_argument = block_argument(run);
    run_blocks(call, run, pass);
    /* The previous backward pass's last reduction has overlapped this pass. Its buffer is freed now, because
     * memory peaks as the next backward pass begins. */
    olk_gradients_await_block(call, run->model);
    if (run->forward_only)
        deliver_outputs(call, run, slot);
    else
        keep_for_backward(run, slot);
    olk_phase_end(call, outer);
}

/* OARLOCK_FAULT injects its NaN into the loss. A stage that has no loss gets it in the gradient that it has
 * received. */
static void inject_nan_if_due(const olk_call *call, const olk_activations *gradients) {
    static const uint8_t nan_of_any_float[] = {0xff, 0xff, 0xff, 0xff};
    const olk_value *gradient = &gradients->values[0];
    if (!olk_ok(call) || gradients->count == 0 || !olk_value_data(gradient))
        return;
    if (olk_fault_due(call, OLK_AT_FORWARD, OLK_FAULT_NAN) ||
        olk_fault_due(call, OLK_AT_BACKWARD, OLK_FAULT_NAN))
        olk_upload(call, olk_value_data(gradient), nan_of_any_float, olk_dtype_size(gradient->dtype));
}

static void run_backward(const olk_call *call, stage_run *run, const olk_pipeline_action *pass) {
    in_flight *slot = slot_of(run, pass);
    const olk_value *loss = &slot->loss.values[0];
    olk_phase outer = olk_phase_begin(call, OLK_PHASE_BACKWARD, pass->micro_batch);
    if (is_last_stage(run->model))
        run->gradients = (olk_activations){.values = {olk_loss_gradient(call, loss)}, .count = 1};
    else
        inject_nan_if_due(call, &run->gradients);
    run_blocks(call, run, pass);
    /* A fused loss is computed by its backward pass, so this is the first time that it can be
     * read for free. */
    if (is_last_stage(run->model) && olk_ok(call))
        olk_add_to_totals(call, &call->job->training->totals, loss);
    clear_slot(run->model, slot);
    olk_phase_end(call, outer);
}

/* The next pass of this kind, which is the one that takes what a receive brings. */
static const olk_pipeline_action *next_pass(const olk_pipeline_action *action,
                                            olk_pipeline_action_kind kind) {
    while (action->kind != kind)
        action++;
    return action;
}

static void exchange_with_next(const olk_call *call, stage_run *run, const olk_pipeline_action *action) {
    if (action->receives && olk_has_meta_neighbors(call->job))
        run->gradients =
            olk_meta_gradients(call, &slot_of(run, next_pass(action, OLK_BACKWARD))->output_shapes);
    olk_p2p(call, run->schedule.stage + 1, action->sends ? &run->activations : NULL,
            action->receives ? &run->gradients : NULL);
}

static void exchange_with_previous(const olk_call *call, stage_run *run, const olk_pipeline_action *action) {
    if (action->receives && olk_has_meta_neighbors(call->job))
        run->activations =
            olk_meta_activations(call, run->model, run->batch, next_pass(action, OLK_FORWARD)->micro_batch,
                                 block_argument(run), &run->meta_inputs);
    olk_p2p(call, run->schedule.stage - 1, action->sends ? &run->gradients : NULL,
            action->receives ? &run->activations : NULL);
}

static void run_action(const olk_call *call, stage_run *run, const olk_pipeline_action *action) {
    switch (action->kind) {
    case OLK_FORWARD:
        run_forward(call, run, action);
        break;
    case OLK_BACKWARD:
        run_backward(call, run, action);
        break;
    case OLK_P2P_WITH_NEXT:
        exchange_with_next(call, run, action);
        break;
    case OLK_P2P_WITH_PREVIOUS:
        exchange_with_previous(call, run, action);
        break;
    }
    if (run->observer)
        run->observer->action_ended(run->observer->context, action->kind);
}

static void begin_run(const olk_call *call, stage_run *run, olk_schedule_function *fill_schedule) {
    const olk_job *job = call->job;
    run->schedule = (olk_pipeline_schedule){.stage = job->rank[OLK_AXIS_PIPELINE],
                                            .stages = job->ranks[OLK_AXIS_PIPELINE],
                                            .micro_batches = run->batch->micro_batches};
    fill_schedule(call, &run->schedule);
    run->slots = olk_host_allocate(call, (size_t)run->schedule.max_in_flight, sizeof *run->slots);
    for (int i = 0; run->slots && i < run->schedule.max_in_flight; i++)
        run->slots[i].saved =
            olk_host_allocate(call, (size_t)blocks_in_stage(run->model), sizeof(olk_block_saved));
    if (olk_ok(call))
        olk_weights_prefetch(call, run->model, first_block_from(run, run->schedule.actions));
}

static void end_run(stage_run *run) {
    for (int i = 0; run->slots && i < run->schedule.max_in_flight; i++) {
        clear_slot(run->model, &run->slots[i]);
        free(run->slots[i].saved);
    }
    free(run->slots);
    free(run->schedule.actions);
    olk_activations_release(run->model->job, &run->activations);
    olk_activations_release(run->model->job, &run->gradients);
    olk_weights_release_all(run->model);
}

static void run_schedule(const olk_call *call, stage_run *run, olk_schedule_function *fill_schedule) {
    olk_job *job = call->job;
    int64_t callers_first_sample = job->training->first_sample;
    int depth = job->handles.depth;
    /* Ending the outermost scope drops the tape, so the blocks' own scopes need one around them. */
    olk_scope_begin(job);
    begin_run(call, run, fill_schedule);
    for (int i = 0; i < run->schedule.count && olk_ok(call); i++)
        run_action(call, run, &run->schedule.actions[i]);
    end_run(run);
    olk_scopes_unwind(job, depth);
    job->training->first_sample = callers_first_sample;
}

void olk_pipeline_train(const olk_call *call, olk_model *model, const olk_local_batch *batch,
                        const olk_pipeline_action_observer *observer) {
    stage_run run = {.model = model, .batch = batch, .observer = observer};
    run_schedule(call, &run, olk_schedule_1f1b);
    olk_gradients_finish(call, model);
}

void olk_pipeline_forward(const olk_call *call, olk_model *model, const olk_local_batch *batch,
                          const olk_forward_request *request) {
    stage_run run = {.model = model, .batch = batch, .forward_only = request};
    olk_evaluating_begin(call->job);
    run_schedule(call, &run, olk_schedule_forward_only);
    olk_evaluating_end(call->job);
}
