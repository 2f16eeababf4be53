#include "tests/job/errors/mlp.h"

#include <stdio.h>

#define ROWS 2 /* on each data rank */

static void run_layer(olk_block *block, void *context) {
    const learner_layer *layer = context;
    olk_tensor *input = layer->is_last ? olk_block_input(block, 0) : olk_block_field(block, 0);
    if (layer->shared)
        input = olk_add(input, olk_block_parameter(block, layer->shared));
    olk_tensor *output =
        olk_linear(input, olk_block_parameter(block, layer->weight), olk_block_parameter(block, layer->bias));
    olk_block_return(block, layer->is_last ? olk_cross_entropy(output, olk_block_field(block, 1))
                                           : olk_gelu(output));
}

static olk_parameter *add_parameter(olk_model *model, const char *kind, int layer, olk_shape shape) {
    olk_parameter_options options = OLK_PARAMETER_OPTIONS_INIT;
    options.deviation = 0.3;
    /* Tensor ranks share the first layer's outputs, which are the second's inputs. */
    if (layer < shape.dims)
        options.sharding = OLK_CUT(layer);
    char name[32];
    snprintf(name, sizeof name, "%s%d", kind, layer);
    return olk_model_add_parameter(model, name, shape, &options);
}

void learner_describe(learner *self, olk_job *job) {
    *self = (learner){.job = job, .model = olk_model_create(job, OLK_F32)};
    olk_model_options options = layout_model_options(tested_layout);
    olk_model_configure(self->model, &options);
    for (int i = 0; i < LEARNER_LAYERS; i++) {
        learner_layer *layer = &self->layers[i];
        layer->weight = add_parameter(self->model, "weight", i, OLK_SHAPE(LEARNER_WIDTH, LEARNER_WIDTH));
        layer->bias = add_parameter(self->model, "bias", i, OLK_SHAPE(LEARNER_WIDTH));
        layer->is_last = i == LEARNER_LAYERS - 1;
        layer->shared = layer->is_last && tested_layout.pipeline > 1 ? self->layers[0].bias : NULL;
        olk_parameter *used[] = {layer->weight, layer->bias, layer->shared};
        olk_model_add_block(self->model, run_layer, layer, used, COUNT_OF(used));
    }
}

olk_status learner_open(learner *self, olk_job *job) {
    learner_describe(self, job);
    olk_model_build(self->model, OLK_WEIGHTS_RANDOM);
    self->optimizer = olk_optimizer_create(self->model, NULL);
    return olk_barrier(job, OLK_AXIS_WORLD);
}

void learner_close(learner *self) {
    olk_optimizer_destroy(self->optimizer);
    olk_model_destroy(self->model);
    *self = (learner){.job = self->job};
}

olk_status learner_run_batch(learner *self, int64_t step) {
    float inputs[ROWS * LEARNER_WIDTH];
    int32_t labels[ROWS];
    int data_ranks = olk_job_ranks(self->job, OLK_AXIS_DATA);
    uint64_t random = (uint64_t)(step * data_ranks + olk_job_rank(self->job, OLK_AXIS_DATA));
    for (int i = 0; i < COUNT_OF(inputs); i++)
        inputs[i] = (float)test_random_real(&random);
    for (int i = 0; i < ROWS; i++)
        labels[i] = (int32_t)test_random_below(&random, LEARNER_WIDTH);
    olk_batch batch = {
        .size = sizeof batch,
        .rows = ROWS * data_ranks,
        .micro_rows = tested_layout.micro_rows,
        .fields = {{inputs, OLK_F32, OLK_SHAPE(LEARNER_WIDTH), true}, {labels, OLK_I32, {0}, true}}};
    return olk_forward_backward(self->model, &batch);
}

olk_status learner_step(learner *self, int64_t step) {
    learner_run_batch(self, step);
    return olk_optimizer_step(self->optimizer);
}

olk_status learner_read(learner *self, learner_weights *weights) {
    for (int i = 0; i < LEARNER_LAYERS; i++) {
        olk_parameter_read(self->layers[i].weight, 0, LEARNER_WIDTH * LEARNER_WIDTH,
                           weights->layers[i].weight);
        olk_parameter_read(self->layers[i].bias, 0, LEARNER_WIDTH, weights->layers[i].bias);
    }
    return olk_barrier(self->job, OLK_AXIS_WORLD);
}

static learner_weights finish(learner *self) {
    learner_weights weights;
    learner_read(self, &weights);
    olk_job *job = self->job;
    learner_close(self);
    test_job_destroy(job);
    return weights;
}

learner_weights undisturbed_weights(int64_t steps) {
    learner clean;
    learner_open(&clean, create_with_faults(NULL));
    for (int64_t step = 1; step <= steps; step++)
        learner_step(&clean, step);
    return finish(&clean);
}

void learner_finish(learner *self, const learner_weights *expected) {
    learner_weights weights = finish(self);
    assert_memory_equal(&weights, expected, sizeof weights);
}
