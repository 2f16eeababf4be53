#include "tests/scheduler/checkpoint/fixture.h"

enum {
    VOCABULARY = 23,
    WIDTH = 10,
    HIDDEN = 14,
    ROWS = 12,
    TOKENS = 3
};

static olk_tensor *weight_of(olk_block *block, void *trainee, int which) {
    return olk_block_parameter(block, ((learner *)trainee)->parameters[which]);
}

static void embed(olk_block *block, void *trainee) {
    olk_block_return(
        block, olk_embedding(weight_of(block, trainee, TABLE), olk_block_field(block, OLK_FIELD_TOKENS)));
}

static void mix(olk_block *block, void *trainee) {
    olk_tensor *input = olk_rms_norm(olk_block_input(block, 0), weight_of(block, trainee, GAIN), 1e-5);
    olk_tensor *hidden =
        olk_dropout(olk_gelu(olk_linear(input, weight_of(block, trainee, UP), NULL)), 0.3, "hidden");
    olk_block_return(block,
                     olk_linear(hidden, weight_of(block, trainee, DOWN), weight_of(block, trainee, FROZEN)));
}

static void score(olk_block *block, void *trainee) {
    olk_block_return(block,
                     olk_linear_cross_entropy(olk_block_input(block, 0), weight_of(block, trainee, TABLE),
                                              olk_block_field(block, OLK_FIELD_LABELS)));
}

static void add_parameters(learner *trainee) {
    const struct {
        const char *name;
        olk_shape shape;
        olk_sharding sharding;
    } rows[PARAMETERS] = {
        [TABLE] = {"table", OLK_SHAPE(VOCABULARY, WIDTH), OLK_CUT(0)},
        [GAIN] = {"gain", OLK_SHAPE(WIDTH)},
        [UP] = {"up", OLK_SHAPE(HIDDEN, WIDTH), OLK_CUT_IN(0, 2)},
        [DOWN] = {"down: \"é\"", OLK_SHAPE(WIDTH, HIDDEN), OLK_CUT_IN(1, 2)},
        [FROZEN] = {"frozen", OLK_SHAPE(WIDTH)},
        [UNUSED] = {"unused", OLK_SHAPE(7, 5, 9), OLK_CUT(1)},
    };
    for (int i = 0; i < PARAMETERS; i++) {
        olk_parameter_options options = {sizeof options, .mean = i == GAIN, .deviation = 0.3,
                                         .frozen = i == FROZEN, .sharding = rows[i].sharding};
        trainee->parameters[i] =
            olk_model_add_parameter(trainee->model, rows[i].name, rows[i].shape, &options);
    }
}

learner *learner_create(layout how) {
    olk_job_options options = test_job_options();
    options.tensor_ranks = how.tp;
    options.pipeline_ranks = how.pp;
    options.alone = how.alone;
    options.seed = how.seed;
    options.deterministic = true;
    learner *trainee = test_calloc(1, sizeof *trainee);
    trainee->job = test_job_create(&options);
    trainee->model = olk_model_create(trainee->job, how.dtype);
    olk_model_configure(trainee->model, &(olk_model_options){sizeof(olk_model_options), how.zero});
    add_parameters(trainee);
    olk_model_add_block(trainee->model, embed, trainee, &trainee->parameters[TABLE], 1);
    olk_model_add_block(trainee->model, mix, trainee, &trainee->parameters[GAIN], UNUSED - GAIN);
    olk_model_add_block(trainee->model, score, trainee, &trainee->parameters[TABLE], 1);
    olk_model_build(trainee->model, OLK_WEIGHTS_RANDOM);
    trainee->optimizer = olk_optimizer_create(trainee->model, NULL);
    olk_optimizer_set_rate(trainee->optimizer, 0.03);
    assert_job_ok(trainee->job);
    return trainee;
}

void learner_destroy(learner *trainee) {
    olk_optimizer_destroy(trainee->optimizer);
    olk_model_destroy(trainee->model);
    test_job_destroy(trainee->job);
    test_free(trainee);
}

olk_step_info learner_step(learner *trainee, int64_t step) {
    int32_t ids[2][ROWS][TOKENS];
    uint64_t random = (uint64_t)step;
    for (int i = 0; i < 2 * ROWS * TOKENS; i++)
        ids[i % 2][i / 2 / TOKENS][i / 2 % TOKENS] = (int32_t)test_random_below(&random, VOCABULARY);
    int64_t first;
    olk_job_share(trainee->job, ROWS, &first, NULL);
    olk_batch batch = {sizeof batch, ROWS, 4};
    for (int field = 0; field < 2; field++)
        batch.fields[field] = (olk_field){ids[field][first], OLK_I32, OLK_SHAPE(TOKENS), true};
    olk_forward_backward(trainee->model, &batch);
    olk_optimizer_step(trainee->optimizer);
    assert_job_ok(trainee->job);
    olk_step_info info = OLK_STEP_INFO_INIT;
    olk_optimizer_last_step(trainee->optimizer, &info);
    assert_int_equal(info.step, step);
    return info;
}

weights learner_weights(const learner *trainee) {
    weights all = {{0}};
    float *next = all.at;
    for (int i = 0; i < PARAMETERS; i++) {
        olk_shape shape = olk_parameter_shape(trainee->parameters[i]);
        int64_t count = 1;
        for (int dim = 0; dim < shape.dims; dim++)
            count *= shape.size[dim];
        assert_int_equal(olk_parameter_read(trainee->parameters[i], 0, count, next), OLK_OK);
        next += count;
    }
    return all;
}

olk_checkpoint_contents learner_contents(const learner *trainee) {
    return (olk_checkpoint_contents){sizeof(olk_checkpoint_contents), trainee->model, trainee->optimizer};
}

void learner_save(const learner *trainee, const char *folder) {
    olk_checkpoint_contents contents = learner_contents(trainee);
    olk_checkpoint_save(trainee->job, folder, &contents);
    assert_job_ok(trainee->job);
}

olk_checkpoint *open_checkpoint(const char *folder) {
    olk_error error;
    olk_checkpoint *checkpoint = olk_checkpoint_open(folder, &error);
    if (!checkpoint)
        fail_msg("%s", error.message);
    return checkpoint;
}

void learner_load(const learner *trainee, const char *folder) {
    olk_checkpoint *checkpoint = open_checkpoint(folder);
    olk_checkpoint_load(checkpoint, trainee->model, trainee->optimizer);
    olk_checkpoint_close(checkpoint);
    assert_job_ok(trainee->job);
}
