/* Checks a custom op inside a model: with parameters as its inputs, under each layout, and on meta. */
#include "tests/job/embedded/custom_ops.h"

enum {
    FEATURES = 4,
    CLASSES = 5,
    SAMPLES = 5,
    BLOCKS = 3,
    WEIGHTS = FEATURES * FEATURES + FEATURES + CLASSES * FEATURES
};

typedef struct layout {
    olk_dtype dtype;
    int zero, tensor_ranks, pipeline_ranks;
    bool recompute;
} layout;

typedef struct network {
    bool custom;
    olk_dtype dtype;
    olk_parameter *parameters[BLOCKS];
} network;

static olk_tensor *linear(const network *net, olk_tensor *input, olk_tensor *weight) {
    return net->custom ? apply_custom(PROJECT, input, weight) : olk_linear(input, weight, NULL);
}

static void first_block(olk_block *block, void *context) {
    const network *net = context;
    olk_block_return(block, linear(net, olk_cast(olk_block_field(block, 0), net->dtype),
                                   olk_block_parameter(block, net->parameters[0])));
}

static void middle_block(olk_block *block, void *context) {
    const network *net = context;
    olk_tensor *input = olk_block_input(block, 0), *gain = olk_block_parameter(block, net->parameters[1]);
    olk_block_return(block,
                     net->custom ? apply_custom(NORM, input, gain) : olk_rms_norm(input, gain, NORM_EPSILON));
}

static void last_block(olk_block *block, void *context) {
    const network *net = context;
    olk_tensor *logits =
        linear(net, olk_block_input(block, 0), olk_block_parameter(block, net->parameters[2]));
    olk_block_return(block, olk_cross_entropy(logits, olk_block_field(block, 1)));
}

static olk_model *build(olk_job *job, layout how, network *net) {
    olk_model *model = olk_model_create(job, how.dtype);
    olk_model_options options = OLK_MODEL_OPTIONS_INIT;
    options.zero = how.zero;
    options.recompute = how.recompute;
    olk_model_configure(model, &options);
    olk_block_function *const functions[] = {first_block, middle_block, last_block};
    const olk_shape shapes[] = {OLK_SHAPE(FEATURES, FEATURES), OLK_SHAPE(FEATURES),
                                OLK_SHAPE(CLASSES, FEATURES)};
    const olk_sharding shardings[] = {OLK_CUT(1), OLK_PLACED(OLK_REPLICATED), OLK_CUT(0)};
    for (int i = 0; i < BLOCKS; i++) {
        olk_parameter_options random = OLK_PARAMETER_OPTIONS_INIT;
        random.deviation = 0.7;
        random.sharding = shardings[i];
        net->parameters[i] =
            olk_model_add_parameter(model, (const char *[]){"a", "b", "c"}[i], shapes[i], &random);
        olk_model_add_block(model, functions[i], net, &net->parameters[i], 1);
    }
    olk_model_build(model, OLK_WEIGHTS_RANDOM);
    return model;
}

/* Micro-batches have one sample, so that each of three data-parallel ranks has two, and one of those is
 * empty. */
static void run_batch(olk_job *job, olk_model *model) {
    float inputs[SAMPLES][FEATURES];
    static const int32_t labels[SAMPLES] = {0, 4, 2, 1, 3};
    uint64_t seed = 5;
    for (int i = 0; i < SAMPLES * FEATURES; i++)
        inputs[i / FEATURES][i % FEATURES] = (float)test_random_real(&seed);
    int64_t first;
    olk_job_share(job, SAMPLES, &first, NULL);
    olk_batch batch = OLK_BATCH_INIT;
    batch.rows = SAMPLES;
    batch.micro_rows = 1;
    batch.fields[0] = (olk_field){inputs[first], OLK_F32, OLK_SHAPE(FEATURES), true};
    batch.fields[1] = (olk_field){&labels[first], OLK_I32, {0}, true};
    olk_forward_backward(model, &batch);
}

static void train(olk_job *job, layout how, implementation by, float weights[WEIGHTS]) {
    network net = {.custom = by == CUSTOM_OP, .dtype = how.dtype};
    olk_model *model = build(job, how, &net);
    olk_optimizer_options options = OLK_OPTIMIZER_OPTIONS_INIT;
    options.kind = OLK_SGD;
    options.learning_rate = 0.3;
    olk_optimizer *optimizer = olk_optimizer_create(model, &options);
    for (int step = 0; step < 2; step++) {
        run_batch(job, model);
        olk_optimizer_step(optimizer);
    }
    const int sizes[] = {FEATURES * FEATURES, FEATURES, CLASSES * FEATURES};
    for (int i = 0; i < BLOCKS; i++) {
        olk_parameter_read(net.parameters[i], 0, sizes[i], weights);
        weights += sizes[i];
    }
    assert_job_ok(job);
    olk_optimizer_destroy(optimizer);
    olk_model_destroy(model);
}

static olk_job *job_alone(olk_device_kind device) {
    olk_job_options options = test_job_options();
    options.device = device;
    options.alone = true;
    options.threads = 1;
    return test_job_create(&options);
}

static void every_layout_trains_as_the_librarys_ops_do(void **state) {
    (void)state;
    float expected[WEIGHTS], found[WEIGHTS];
    olk_job *job = job_alone(OLK_DEVICE_CPU);
    train(job, (layout){.dtype = OLK_F32}, LIBRARY_OPS, expected);
    test_job_destroy(job);

    static const layout layouts[] = {
        {OLK_F32, .zero = 0},           {OLK_F32, .zero = 1, .recompute = true},
        {OLK_F32, .zero = 2},           {OLK_F32, .zero = 3, .recompute = true},
        {OLK_BF16, .zero = 3},          {OLK_F32, .tensor_ranks = 3, .recompute = true},
        {OLK_F32, .pipeline_ranks = 3},
    };
    for (const layout *how = layouts; how < layouts + COUNT_OF(layouts); how++) {
        olk_job_options options = test_job_options();
        options.tensor_ranks = how->tensor_ranks;
        options.pipeline_ranks = how->pipeline_ranks;
        job = test_job_create(&options);
        train(job, *how, CUSTOM_OP, found);
        /* An update is at most 0.3 long, and bf16 is accurate to a few parts in 256 of that. */
        for (int i = 0; i < WEIGHTS; i++)
            assert_near(found[i], expected[i], how->dtype == OLK_F32 ? 2e-6 : 4e-3);
        test_job_destroy(job);
    }
}

/* bf16 cannot hold 257, or add 1 to 256. */
static void a_bf16_models_gradients_are_summed_in_f32(void **state) {
    (void)state;
    olk_job *job = job_alone(test_job_options().device);
    olk_model *model = olk_model_create(job, OLK_BF16);
    olk_parameter *weight = olk_model_add_parameter(model, "weight", OLK_SHAPE(1, 1), NULL);
    olk_model_build(model, OLK_WEIGHTS_ZERO);
    float ones[257], gradient;
    for (int i = 0; i < COUNT_OF(ones); i++)
        ones[i] = 1;
    for (int rows = 257, total = rows; rows > 0; rows -= 255, total += rows) {
        olk_tensor *input =
            olk_cast(olk_tensor_from(job, ones, OLK_F32, OLK_SHAPE(rows, 1), OLK_LOCAL), OLK_BF16);
        olk_backward_from(apply_custom(PROJECT, input, olk_parameter_tensor(weight)), input);
        assert_int_equal(olk_parameter_read_gradient(weight, 0, 1, &gradient), OLK_OK);
        assert_near(gradient, total, 0);
    }
    olk_model_destroy(model);
    test_job_destroy(job);
}

static olk_memory_info memory_of(const olk_job *job) {
    olk_memory_info memory = OLK_MEMORY_INFO_INIT;
    olk_job_memory(job, &memory);
    return memory;
}

static void meta_runs_no_kernel_and_takes_the_memory_of_cpu(void **state) {
    (void)state;
    int64_t peaks[2];
    for (int on_meta = 0; on_meta < 2; on_meta++) {
        olk_job *job = job_alone(on_meta ? OLK_DEVICE_META : OLK_DEVICE_CPU);
        kernel_calls = 0;
        float weights[WEIGHTS];
        train(job, (layout){.dtype = OLK_BF16}, CUSTOM_OP, weights);
        assert_int_equal(kernel_calls, on_meta ? 0 : 2 * SAMPLES * BLOCKS * 2);
        peaks[on_meta] = memory_of(job).peak;
        test_job_destroy(job);
    }
    assert_int_equal(peaks[0], peaks[1]);
}

static void only_what_backward_needs_is_kept(void **state) {
    (void)state;
    enum {
        BYTES = 64 * 1024
    };
    olk_job *job = job_alone(OLK_DEVICE_META);
    for (uint32_t unsaved = 0; unsaved < 4; unsaved++) {
        olk_custom_op op = custom_op(PROJECT);
        op.unsaved_inputs = unsaved & 1 ? ~0u : 0;
        op.unsaved_outputs = unsaved >> 1;
        olk_scope_begin(job);
        olk_scope_begin(job);
        olk_tensor *input = olk_track(olk_zeros(job, OLK_F32, OLK_SHAPE(128, 128)));
        olk_custom(&op, &(op_settings){.kind = PROJECT}, (olk_tensor *[]){input, input}, 2);
        olk_scope_end(job);
        assert_int_equal(memory_of(job).in_use, (2 - __builtin_popcount(unsaved)) * BYTES);
        olk_scope_end(job);
        assert_int_equal(memory_of(job).in_use, 0);
    }
    test_job_destroy(job);
}

int run_trained_ops(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_layout_trains_as_the_librarys_ops_do),
                                       cmocka_unit_test(a_bf16_models_gradients_are_summed_in_f32),
                                       cmocka_unit_test(meta_runs_no_kernel_and_takes_the_memory_of_cpu),
                                       cmocka_unit_test(only_what_backward_needs_is_kept)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
