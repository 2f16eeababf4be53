/* The pipeline's executor, which runs one stage's actions in the order of its schedule. Without pipeline
 * parallelism there is one stage, and this is the plain loop over micro-batches. */
#ifndef OLK_SCHEDULER_PIPELINE_PIPELINE_H
#define OLK_SCHEDULER_PIPELINE_PIPELINE_H

#include "scheduler/pipeline/micro_batches.h"
#include "scheduler/pipeline/schedules.h"

/* Is told of each action as it ends. The planner times a stage through this. */
typedef struct olk_pipeline_action_observer {
    void (*action_ended)(void *context, olk_pipeline_action_kind kind);
    void *context;
} olk_pipeline_action_observer;

/* Runs a training step's forward and backward passes by the 1F1B schedule, adds the losses to the step's
 * totals, and reduces the gradients over all ranks. `observer` may be NULL. */
void olk_pipeline_train(const olk_call *call, olk_model *model, const olk_local_batch *batch,
                        const olk_pipeline_action_observer *observer);

/* What a forward-only run does with the last block's outputs. */
typedef struct olk_forward_request {
    olk_block_function *receive; /* NULL drops them */
    void *receive_context;
    void *block_argument; /* for olk_block_argument */
} olk_forward_request;

/* Runs forward passes only, with no tape and no dropout. */
void olk_pipeline_forward(const olk_call *call, olk_model *model, const olk_local_batch *batch,
                          const olk_forward_request *request);

/* Checks that the last block's outputs are one loss. */
bool olk_check_outputs_are_loss(const olk_model *model, const olk_activations *outputs);

#endif
