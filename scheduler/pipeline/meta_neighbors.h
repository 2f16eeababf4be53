/* A job on the meta device acts as one rank of a larger job, so no neighbouring stage sends it anything.
 * These functions stand in for the neighbours: they allocate what would arrive, which makes memory use come
 * out right. */
#ifndef OLK_SCHEDULER_PIPELINE_META_NEIGHBORS_H
#define OLK_SCHEDULER_PIPELINE_META_NEIGHBORS_H

#include "scheduler/pipeline/micro_batches.h"

bool olk_has_meta_neighbors(const olk_job *job);

/* The shapes that the previous stage sends for a micro-batch of some size. It starts zeroed. */
typedef struct olk_input_shapes {
    bool known;
    int64_t micro_batch_size;
    olk_activations shapes;
} olk_input_shapes;

/* The activations that the previous stage would send for a micro-batch. The caller releases them. */
olk_activations olk_meta_activations(const olk_call *call, const olk_model *model,
                                     const olk_local_batch *batch, int64_t index, void *block_argument,
                                     olk_input_shapes *cache);

/* The gradients that the next stage would send back for outputs of these shapes. The caller releases them. */
olk_activations olk_meta_gradients(const olk_call *call, const olk_activations *output_shapes);

#endif
