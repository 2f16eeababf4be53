/* The small classifier that the tests of embedded jobs train. */
#include "tests/job/embedded/embedded.h"

enum {
    FEATURES = 4,
    CLASSES = CLASSIFIER_WEIGHTS / FEATURES
};

static void run_block(olk_block *block, void *weight) {
    olk_tensor *logits = olk_linear(olk_block_field(block, 0), olk_block_parameter(block, weight), NULL);
    olk_block_return(block, olk_cross_entropy(logits, olk_block_field(block, 1)));
}

classifier classifier_create(olk_job *job, int zero) {
    classifier net = {job, .model = olk_model_create(job, OLK_F32)};
    olk_model_options configuration = OLK_MODEL_OPTIONS_INIT;
    configuration.zero = zero;
    olk_model_configure(net.model, &configuration);
    olk_parameter_options random = OLK_PARAMETER_OPTIONS_INIT;
    random.deviation = 1;
    net.weight = olk_model_add_parameter(net.model, "weight", OLK_SHAPE(CLASSES, FEATURES), &random);
    net.unused = olk_model_add_parameter(net.model, "unused", OLK_SHAPE(CLASSES), NULL);
    olk_model_add_block(net.model, run_block, net.weight, (olk_parameter *[]){net.weight, net.unused}, 2);
    olk_model_build(net.model, OLK_WEIGHTS_RANDOM);
    olk_optimizer_options options = OLK_OPTIMIZER_OPTIONS_INIT;
    options.learning_rate = 0.1;
    net.optimizer = olk_optimizer_create(net.model, &options);
    assert_int_equal(olk_barrier(job, OLK_AXIS_WORLD), OLK_OK);
    return net;
}

void classifier_destroy(const classifier *net, float weights[CLASSIFIER_WEIGHTS]) {
    olk_parameter_read(net->weight, 0, CLASSIFIER_WEIGHTS, weights);
    olk_optimizer_destroy(net->optimizer);
    olk_model_destroy(net->model);
    test_job_destroy(net->job);
}

static int32_t make_sample(int32_t number, float sample[FEATURES]) {
    uint64_t seed = (uint64_t)number;
    for (int i = 0; i < FEATURES; i++)
        sample[i] = (float)test_random_real(&seed);
    return number;
}

olk_status classifier_step(const classifier *net) {
    float sample[FEATURES];
    int32_t label = make_sample(olk_job_rank(net->job, OLK_AXIS_DATA), sample);
    olk_scope_begin(net->job);
    olk_tensor *input = olk_tensor_from(net->job, sample, OLK_F32, OLK_SHAPE(1, FEATURES), OLK_LOCAL);
    olk_backward(olk_cross_entropy(olk_linear(input, olk_parameter_tensor(net->weight), NULL),
                                   olk_tensor_from(net->job, &label, OLK_I32, OLK_SHAPE(1), OLK_LOCAL)));
    olk_scope_end(net->job);
    return olk_optimizer_step(net->optimizer);
}

olk_status classifier_step_by_block(const classifier *net) {
    float sample[FEATURES];
    int32_t label = make_sample(olk_job_rank(net->job, OLK_AXIS_DATA), sample);
    olk_batch batch = OLK_BATCH_INIT;
    batch.rows = olk_job_ranks(net->job, OLK_AXIS_DATA);
    batch.fields[0] = (olk_field){sample, OLK_F32, OLK_SHAPE(FEATURES), true};
    batch.fields[1] = (olk_field){&label, OLK_I32, {0}, true};
    olk_forward_backward(net->model, &batch);
    return olk_optimizer_step(net->optimizer);
}

float classifier_predict(const classifier *net, grad_mode mode) {
    float sample[FEATURES], logits[CLASSES];
    make_sample(0, sample);
    olk_scope_begin(net->job);
    if (mode == NO_GRAD)
        olk_no_grad_begin(net->job);
    olk_tensor *input = olk_tensor_from(net->job, sample, OLK_F32, OLK_SHAPE(FEATURES), OLK_LOCAL);
    olk_tensor *output =
        olk_linear(input, olk_parameter_tensor(net->weight), olk_parameter_tensor(net->unused));
    olk_tensor_read(output, logits, OLK_F32, CLASSES);
    assert_job_ok(net->job);
    if (mode == NO_GRAD)
        olk_no_grad_end(net->job);
    olk_scope_end(net->job);
    return logits[0];
}

void classifier_expect(MPI_Comm comm, uint64_t seed, int steps, float weights[CLASSIFIER_WEIGHTS]) {
    olk_job_options options = test_job_options();
    options.seed = seed;
    classifier net = classifier_create(embedded_job_on(comm, &options), 0);
    for (int step = 0; step < steps; step++)
        assert_int_equal(classifier_step(&net), OLK_OK);
    classifier_destroy(&net, weights);
}
