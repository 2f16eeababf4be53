#include "scheduler/pipeline/meta_neighbors.h"

#include "ops/op.h"

bool olk_has_meta_neighbors(const olk_job *job) {
    return job->info.device == OLK_DEVICE_META;
}

typedef struct earlier_stages {
    const olk_model *model;
    const olk_local_batch *batch;
    int64_t index;
    void *block_argument;
    olk_activations output_shapes;
} earlier_stages;

/* Blocks may return any tensors, so the only way to learn their shapes is to run them. */
static void run_earlier_stages(const olk_call *call, void *context) {
    earlier_stages *run = context;
    olk_micro_batch micro_batch = olk_micro_batch_upload(call, run->batch, run->index);
    micro_batch.block_argument = run->block_argument;
    olk_activations activations = {0};
    for (int block = 0; block < run->model->first_block; block++) {
        olk_block_saved saved = {0};
        olk_block_forward(call, run->model, block, &micro_batch, &activations, &saved);
        olk_block_saved_release(call->job, &saved);
    }
    run->output_shapes = olk_activations_shapes(&activations);
    olk_activations_release(call->job, &activations);
    olk_micro_batch_release(call->job, &micro_batch);
}

static olk_value allocate_like(const olk_call *call, const olk_value *like) {
    olk_value value = olk_owned_value(call, like->dtype, like->shape);
    value.placements = like->placements;
    return value;
}

olk_activations olk_meta_activations(const olk_call *call, const olk_model *model,
                                     const olk_local_batch *batch, int64_t index, void *block_argument,
                                     olk_input_shapes *cache) {
    int64_t size = olk_micro_batch_size(batch, index);
    if (!cache->known || cache->micro_batch_size != size) {
        earlier_stages run = {
            .model = model, .batch = batch, .index = index, .block_argument = block_argument};
        olk_run_unmeasured(call, run_earlier_stages, &run);
        *cache = (olk_input_shapes){.known = true, .micro_batch_size = size, .shapes = run.output_shapes};
    }
    olk_activations activations = cache->shapes;
    for (int i = 0; i < activations.count; i++)
        activations.values[i] = allocate_like(call, &cache->shapes.values[i]);
    return activations;
}

olk_activations olk_meta_gradients(const olk_call *call, const olk_activations *output_shapes) {
    olk_activations gradients = *output_shapes;
    for (int i = 0; i < gradients.count; i++) {
        gradients.values[i] = OLK_NO_VALUE;
        if (gradients.wants_gradient[i])
            gradients.values[i] = allocate_like(call, &output_shapes->values[i]);
    }
    return gradients;
}
