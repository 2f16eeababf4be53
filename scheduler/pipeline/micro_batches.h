/* Splitting a batch. Each data-parallel rank takes its share of the global batch, and computes it in
 * micro-batches whose gradients add up (gradient accumulation). */
#ifndef OLK_SCHEDULER_PIPELINE_MICRO_BATCHES_H
#define OLK_SCHEDULER_PIPELINE_MICRO_BATCHES_H

#include "scheduler/model/block.h"

/* A batch that has been checked, and this rank's share of it. */
typedef struct olk_local_batch {
    olk_batch batch;
    olk_range samples; /* this rank's, in the global batch */
    int64_t
        micro_batches; /* the same on every rank, so a rank with a smaller share may end with an empty one */
} olk_local_batch;

/* Checks that the model can run a batch of this shape, and splits the batch. The fields' data
 * is not needed. */
bool olk_batch_split(olk_call *call, const olk_model *model, const olk_batch *batch, olk_local_batch *local);

/* Checks that each field has data for this rank's samples. */
bool olk_batch_check_data(const olk_call *call, const olk_local_batch *local);

/* The number of samples in a micro-batch. */
int64_t olk_micro_batch_size(const olk_local_batch *local, int64_t index);

/* Copies a micro-batch's fields to the device. The caller releases the result. */
olk_micro_batch olk_micro_batch_upload(const olk_call *call, const olk_local_batch *local, int64_t index);
void olk_micro_batch_release(olk_job *job, olk_micro_batch *micro_batch);

#endif
