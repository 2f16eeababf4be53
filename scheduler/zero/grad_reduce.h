/* Reducing gradients over the ranks, overlapped with the backward pass.
 *
 * A bucket's reduction over the data-parallel ranks starts as backward leaves its block, and runs while the
 * next block computes. Every rank of a stage reduces the same buckets in the same order. */
#ifndef OLK_SCHEDULER_ZERO_GRAD_REDUCE_H
#define OLK_SCHEDULER_ZERO_GRAD_REDUCE_H

#include "scheduler/model/model.h"

/* Comes before a block's backward pass. Under ZeRO 2 and 3 it allocates the block's unsharded gradients. */
void olk_gradients_before_block(const olk_call *call, olk_model *model, int block);

/* Comes after it, and starts the reductions that are due: in the step's last micro-batch, or under ZeRO 2 and
 * 3 in every one. */
void olk_gradients_after_block(const olk_call *call, olk_model *model, int block, bool is_last_micro_batch);

/* Under ZeRO 2 and 3: waits for the latest block's reductions, and frees its unsharded gradients. */
void olk_gradients_await_block(const olk_call *call, olk_model *model);

/* Reduces what is left, over all three axes. Work that is launched afterwards finds the step's gradients in
 * each bucket's `grad_shard`. */
bool olk_gradients_finish(const olk_call *call, olk_model *model);

/* Makes the gradients zero for the next step, without touching their memory. */
void olk_gradients_reset(olk_model *model);

/* The same after an error, when an aborted collective may have written anywhere in them, even
 * in the padding. */
void olk_gradients_recover(const olk_call *call, olk_model *model);

#endif
