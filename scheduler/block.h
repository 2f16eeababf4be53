/* One run of a block's function, on one micro-batch. */
#ifndef OLK_SCHEDULER_BLOCK_H
#define OLK_SCHEDULER_BLOCK_H

#include "scheduler/model.h"

/* What passes from one block to the next. It holds a reference to each value. */
typedef struct olk_activations {
    olk_value values[OLK_MAX_BLOCK_OUTPUTS];
    int count;
} olk_activations;

/* Runs block `index` on a micro-batch's fields, and replaces the block before's activations with its own. */
void olk_block_run(const olk_model *model, int index, const olk_value fields[OLK_MAX_FIELDS],
                   olk_activations *activations);

void olk_activations_release(olk_job *job, olk_activations *activations);

#endif
