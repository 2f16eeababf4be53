#include "scheduler/pipeline/meta_neighbors.h"

#include "ops/op.h"

bool olk_has_meta_neighbors(const olk_job *job) {
    return job->info.device == OLK_DEVICE_META;
}

/* Blocks may return any tensors, so the only way to learn their shapes is to run them. */
static olk_activations run_earlier_stages(const olk_call *call, const olk_model *model,
                                          const olk_micro_batch *micro_batch) {
    olk_activations activations = {0};
    for (int block = 0; block < model->first_block; block++) {
        olk_block_saved saved = {0};
        olk_block_forward(call, model, block, micro_batch, &activations, &saved);
        olk_block_saved_release(call->job, &saved);
    }
    olk_activations shapes = olk_activations_shapes(&activations);
    olk_activations_release(call->job, &activations);
    return shapes;
}

/* The earlier stages are other ranks' work, which must count toward neither this rank's memory nor its
 * estimated time. They therefore run with a pool of their own, and with no cost model. */
static olk_activations find_input_shapes(const olk_call *call, const olk_model *model,
                                         const olk_local_batch *batch, int64_t index, void *block_argument) {
    olk_job *job = call->job;
    const olk_pool own_pool = job->pool;
    struct olk_cost_model *own_cost_model = job->cost_model;
    job->pool = OLK_POOL_INIT;
    job->cost_model = NULL;
    olk_pool_open(call);

    olk_micro_batch micro_batch = olk_micro_batch_upload(call, batch, index);
    micro_batch.block_argument = block_argument;
    olk_activations shapes = run_earlier_stages(call, model, &micro_batch);
    olk_micro_batch_release(job, &micro_batch);

    olk_pool_close(job);
    job->pool = own_pool;
    job->cost_model = own_cost_model;
    return shapes;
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
        olk_activations shapes = find_input_shapes(call, model, batch, index, block_argument);
        *cache = (olk_input_shapes){.known = true, .micro_batch_size = size, .shapes = shapes};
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
