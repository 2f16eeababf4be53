#include "tests/scheduler/checkpoint/fixture.h"

enum {
    VOCABULARY = 23,
    WIDTH = 10,
    HIDDEN = 14,
    SAMPLES = 12,
    TOKENS = 3
};

static olk_tensor *weight_of(olk_block *block, const olk_model *model, int which) {
    return olk_block_parameter(block, olk_model_parameter(model, which));
}

static void embed(olk_block *block, void *model) {
    olk_block_return(block,
                     olk_embedding(weight_of(block, model, TABLE), olk_block_field(block, OLK_FIELD_TOKENS)));
}

static void mix(olk_block *block, void *model) {
    olk_tensor *input = olk_rms_norm(olk_block_input(block, 0), weight_of(block, model, GAIN), 1e-5);
    olk_tensor *hidden =
        olk_dropout(olk_gelu(olk_linear(input, weight_of(block, model, UP), NULL)), 0.3, "hidden");
    olk_block_return(block,
                     olk_linear(hidden, weight_of(block, model, DOWN), weight_of(block, model, FROZEN)));
}

static void score(olk_block *block, void *model) {
    olk_block_return(block,
                     olk_linear_cross_entropy(olk_block_input(block, 0), weight_of(block, model, TABLE),
                                              olk_block_field(block, OLK_FIELD_LABELS)));
}

static void describe(olk_model *model) {
    const struct {
        const char *name;
        olk_shape shape;
        olk_sharding sharding;
    } cases[PARAMETERS] = {
        [TABLE] = {"table", OLK_SHAPE(VOCABULARY, WIDTH), OLK_CUT(0)},
        [GAIN] = {"gain", OLK_SHAPE(WIDTH)},
        [UP] = {"up", OLK_SHAPE(HIDDEN, WIDTH), OLK_CUT_IN(0, 2)},
        [DOWN] = {"down: \"é\"", OLK_SHAPE(WIDTH, HIDDEN), OLK_CUT_IN(1, 2)},
        [FROZEN] = {"frozen", OLK_SHAPE(WIDTH)},
        [UNUSED] = {"unused", OLK_SHAPE(7, 5, 9), OLK_CUT(1)},
    };
    olk_parameter *parameters[PARAMETERS];
    for (int i = 0; i < PARAMETERS; i++) {
        olk_parameter_options options = {sizeof options, .mean = i == GAIN, .deviation = 0.3,
                                         .frozen = i == FROZEN, .sharding = cases[i].sharding};
        parameters[i] = olk_model_add_parameter(model, cases[i].name, cases[i].shape, &options);
    }
    olk_model_add_block(model, embed, model, &parameters[TABLE], 1);
    olk_model_add_block(model, mix, model, &parameters[GAIN], UNUSED - GAIN);
    olk_model_add_block(model, score, model, &parameters[TABLE], 1);
}

static olk_status run_batch(const learner *tested, int64_t step) {
    int32_t ids[2][SAMPLES][TOKENS];
    uint64_t random = (uint64_t)step;
    for (int i = 0; i < 2 * SAMPLES * TOKENS; i++)
        ids[i % 2][i / 2 / TOKENS][i / 2 % TOKENS] = (int32_t)test_random_below(&random, VOCABULARY);
    int64_t first;
    olk_job_share(tested->job, SAMPLES, &first, NULL);
    olk_batch batch = {.size = sizeof batch, .rows = SAMPLES, .micro_rows = 4};
    for (int field = 0; field < 2; field++)
        batch.fields[field] = (olk_field){ids[field][first], OLK_I32, OLK_SHAPE(TOKENS), .present = true};
    return olk_forward_backward(tested->model, &batch);
}

learner *create_learner(layout how) {
    static const learner_task task = {.describe = describe, .run_batch = run_batch};
    olk_job_options options = test_job_options();
    options.tensor_ranks = how.tp;
    options.pipeline_ranks = how.pp;
    options.alone = how.alone;
    options.seed = how.seed;
    options.deterministic = true;
    const olk_model_options model_options = {.size = sizeof model_options, .zero = how.zero};
    learner *tested = test_malloc(sizeof *tested);
    *tested = learner_describe(&task, test_job_create(&options), how.dtype, &model_options);
    learner_build(tested);
    olk_optimizer_set_rate(tested->optimizer, 0.03);
    assert_job_ok(tested->job);
    return tested;
}

void destroy_learner(learner *tested) {
    learner_close(tested);
    test_job_destroy(tested->job);
    test_free(tested);
}

olk_step_info checked_step(learner *tested, int64_t step) {
    learner_step(tested, step);
    assert_job_ok(tested->job);
    olk_step_info info = last_step_of(tested->optimizer);
    assert_int_equal(info.step, step);
    return info;
}

learner_weights weights_of(const learner *tested) {
    learner_weights weights;
    assert_int_equal(learner_read(tested, &weights), OLK_OK);
    return weights;
}

olk_checkpoint_contents contents_of(const learner *tested) {
    return (olk_checkpoint_contents){sizeof(olk_checkpoint_contents), tested->model, tested->optimizer};
}

void checked_save(const learner *tested, const char *folder) {
    olk_checkpoint_contents contents = contents_of(tested);
    olk_checkpoint_save(tested->job, folder, &contents);
    assert_job_ok(tested->job);
}

olk_checkpoint *open_checkpoint(const char *folder) {
    olk_error error;
    olk_checkpoint *checkpoint = olk_checkpoint_open(folder, &error);
    if (!checkpoint)
        fail_msg("%s", error.message);
    return checkpoint;
}

void checked_load(const learner *tested, const char *folder) {
    olk_checkpoint *checkpoint = open_checkpoint(folder);
    olk_checkpoint_load(checkpoint, tested->model, tested->optimizer);
    olk_checkpoint_close(checkpoint);
    assert_job_ok(tested->job);
}
