/* All-gathering weights, so that each data-parallel rank gets the shards that the others update.
 *
 * Under ZeRO 1 and 2 that happens after each update, and overlaps the next forward pass. Under ZeRO 3 it
 * happens around each use of a block, as in FSDP: prefetch, acquire, compute, release. */
#ifndef OLK_SCHEDULER_ZERO_PARAM_GATHER_H
#define OLK_SCHEDULER_ZERO_PARAM_GATHER_H

#include "scheduler/model/model.h"

/* Starts gathering a block's weights into unsharded buffers, unless they are there already. Collective over
 * the data axis. */
void olk_weights_prefetch(const olk_call *call, olk_model *model, int block);

/* Makes a prefetched block's weights usable: later work waits for their all-gather. */
void olk_weights_acquire(const olk_call *call, const olk_model *model, int block);

/* Ends that use, and frees each unsharded buffer that no other prefetched block needs. */
void olk_weights_release(const olk_model *model, int block);

/* Frees every unsharded buffer, as after an error. */
void olk_weights_release_all(const olk_model *model);

/* Starts the all-gather of a bucket that has just been updated, if its policy is OLK_GATHER_AFTER_UPDATE. */
void olk_weights_gather_updated(const olk_call *call, olk_model *model, olk_bucket *bucket);

/* Rebuilds all weights from the master weights: after a load, or after an aborted collective, which cannot
 * have touched the masters. */
void olk_weights_restore(const olk_call *call, olk_model *model);

#endif
