#include "tests/job/errors/mlp.h"

enum {
    WIDTH = 28, /* enough for each of four ranks to have a shard to update under ZeRO */
    SAMPLES = 2 /* on each data-parallel rank */
};

static void run_first_layer(olk_block *block, void *model) {
    olk_tensor *weight = block_weight(block, model, "weight0"), *bias = block_weight(block, model, "bias0");
    olk_block_return(block, olk_gelu(olk_linear(olk_block_field(block, 0), weight, bias)));
}

/* In a pipeline it adds the first layer's bias to its input, so that two stages share a parameter. */
static void run_last_layer(olk_block *block, void *model) {
    olk_tensor *input = olk_block_input(block, 0);
    if (tested_layout.pipeline > 1)
        input = olk_add(input, block_weight(block, model, "bias0"));
    olk_tensor *logits =
        olk_linear(input, block_weight(block, model, "weight1"), block_weight(block, model, "bias1"));
    olk_block_return(block, olk_cross_entropy(logits, olk_block_field(block, 1)));
}

static olk_parameter *add_parameter(olk_model *model, const char *name, olk_shape shape,
                                    olk_sharding sharding) {
    olk_parameter_options options = OLK_PARAMETER_OPTIONS_INIT;
    options.deviation = 0.3;
    options.sharding = sharding;
    return olk_model_add_parameter(model, name, shape, &options);
}

/* The first layer is column-parallel, and the last row-parallel. */
static void describe(olk_model *model) {
    olk_parameter *first[2], *last[3];
    first[0] = add_parameter(model, "weight0", OLK_SHAPE(WIDTH, WIDTH), OLK_CUT(0));
    first[1] = add_parameter(model, "bias0", OLK_SHAPE(WIDTH), OLK_CUT(0));
    olk_model_add_block(model, run_first_layer, model, first, COUNT_OF(first));
    last[0] = add_parameter(model, "weight1", OLK_SHAPE(WIDTH, WIDTH), OLK_CUT(1));
    last[1] = add_parameter(model, "bias1", OLK_SHAPE(WIDTH), OLK_PLACED(OLK_REPLICATED));
    last[2] = tested_layout.pipeline > 1 ? first[1] : NULL;
    olk_model_add_block(model, run_last_layer, model, last, COUNT_OF(last));
}

static olk_status run_batch(const learner *self, int64_t step) {
    float inputs[SAMPLES * WIDTH];
    int32_t labels[SAMPLES];
    int dp = olk_job_ranks(self->job, OLK_AXIS_DATA);
    uint64_t random = (uint64_t)(step * dp + olk_job_rank(self->job, OLK_AXIS_DATA));
    for (int i = 0; i < COUNT_OF(inputs); i++)
        inputs[i] = (float)test_random_real(&random);
    for (int i = 0; i < SAMPLES; i++)
        labels[i] = (int32_t)test_random_below(&random, WIDTH);
    olk_batch batch = OLK_BATCH_INIT;
    batch.rows = (int64_t)SAMPLES * dp;
    batch.micro_rows = tested_layout.micro_batch;
    batch.fields[0] =
        (olk_field){.data = inputs, .dtype = OLK_F32, .row_shape = OLK_SHAPE(WIDTH), .present = true};
    batch.fields[1] = (olk_field){.data = labels, .dtype = OLK_I32, .present = true};
    return olk_forward_backward(self->model, &batch);
}

learner mlp_describe(olk_job *job) {
    static const learner_task task = {.describe = describe, .run_batch = run_batch};
    olk_model_options options = layout_model_options(tested_layout);
    return learner_describe(&task, job, OLK_F32, &options);
}

olk_status mlp_open(learner *self, olk_job *job) {
    *self = mlp_describe(job);
    return learner_build(self);
}

static learner_weights finish(learner *self) {
    learner_weights weights;
    learner_read(self, &weights);
    learner_close(self);
    test_job_destroy(self->job);
    return weights;
}

learner_weights undisturbed_weights(int64_t steps) {
    learner clean;
    mlp_open(&clean, create_with_faults(NULL));
    for (int64_t step = 1; step <= steps; step++)
        learner_step(&clean, step);
    return finish(&clean);
}

void mlp_finish(learner *self, const learner_weights *expected) {
    learner_weights weights = finish(self);
    assert_memory_equal(&weights, expected, sizeof weights);
}
