/* One block's forward and backward passes, on one micro-batch.
 *
 * Each block records its own autograd tape, and only values pass between blocks. A block therefore runs the
 * same way whether its neighbour is on this rank or on another pipeline stage, and whether its tape was kept
 * or is recomputed (activation checkpointing). */
#ifndef OLK_SCHEDULER_MODEL_BLOCK_H
#define OLK_SCHEDULER_MODEL_BLOCK_H

#include "scheduler/model/model.h"

/* The tensors that pass from one block to the next, or their gradients on the way back. A gradient that
 * backward has not reached is absent. The struct holds a reference to each value. */
typedef struct olk_activations {
    olk_value values[OLK_MAX_BLOCK_OUTPUTS];
    bool wants_gradient[OLK_MAX_BLOCK_OUTPUTS];
    int count;
} olk_activations;

void olk_activations_release(olk_job *job, olk_activations *activations);

/* The same shapes, dtypes and placements, without the memory. */
olk_activations olk_activations_shapes(const olk_activations *activations);

/* What every block can see of the micro-batch that it runs on. */
typedef struct olk_micro_batch {
    olk_value fields[OLK_MAX_FIELDS]; /* on the device */
    int64_t first_sample;             /* its index in the global batch */
    void *block_argument;             /* the caller's under olk_forward, else NULL */
} olk_micro_batch;

/* What a block's forward pass saves for its backward pass. It starts zeroed. */
typedef struct olk_block_saved {
    bool recomputes;
    olk_activations inputs; /* kept only if the block is to be recomputed */
    olk_tape_segment tape;
    olk_gradient *input_gradients[OLK_MAX_BLOCK_OUTPUTS], *output_gradients[OLK_MAX_BLOCK_OUTPUTS];
} olk_block_saved;

void olk_block_saved_release(olk_job *job, olk_block_saved *saved);

/* Replaces the previous block's outputs with this block's. The block's weights must have been acquired. */
void olk_block_forward(const olk_call *call, const olk_model *model, int index,
                       const olk_micro_batch *micro_batch, olk_activations *activations,
                       olk_block_saved *saved);

/* Replaces the gradients of the block's outputs with those of its inputs, and releases `saved`. */
void olk_block_backward(const olk_call *call, const olk_model *model, int index,
                        const olk_micro_batch *micro_batch, olk_activations *gradients,
                        olk_block_saved *saved);

/* Calls olk_forward's receiver as one more block, which has no parameters and takes the
 * last block's outputs. */
void olk_block_receive(const olk_call *call, const olk_model *model, olk_block_function *receive,
                       void *context, const olk_micro_batch *micro_batch, const olk_activations *outputs);

/* For the library's own receivers. */
const olk_activations *olk_block_inputs(const olk_block *block);

#endif
