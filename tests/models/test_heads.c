/* Custom heads and olk_lm_read give transformers' values and gradients, in each layout that the ranks allow.
 * make_head_fixtures.py has the same heads in PyTorch. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tests/models/families.h"

enum {
    SEQUENCES = 3, /* Some data-parallel ranks therefore get an empty micro-batch, or no sequence at all. */
    CHOSEN = 6,    /* Each sequence packs a chosen answer of this many tokens, and then a rejected one. */
    TOKENS = 13,
    HIDDEN = 24
};
enum {
    FIELD_WEIGHTS = 4,
    FIELD_REFERENCE_MARGINS,
    FIELD_TEACHER
};
#define BETA 0.5
/* Relative to a tensor's largest value, after a few layers of f32 rounding. */
#define TOLERANCE 1e-5

static const char *const models[] = {LLAMA_TIED, LLAMA_UNTIED};

static olk_safetensors *fixture;
static int32_t tokens[SEQUENCES][TOKENS], labels[SEQUENCES][TOKENS];
static int32_t positions[SEQUENCES][TOKENS], documents[SEQUENCES][TOKENS];
static float weights[SEQUENCES][TOKENS], reference_margins[SEQUENCES], value_weight[HIDDEN];
static float teacher[SEQUENCES][TOKENS][FAMILY_VOCABULARY];

static void read_floats(const char *name, float *values, int64_t count) {
    assert_int_equal(
        olk_safetensors_read(fixture, olk_safetensors_find(fixture, name), 0, count, values, NULL), OLK_OK);
}

static void read_ids(const char *name, int32_t ids[SEQUENCES][TOKENS]) {
    float values[SEQUENCES * TOKENS];
    read_floats(name, values, COUNT_OF(values));
    for (int i = 0; i < COUNT_OF(values); i++)
        ids[i / TOKENS][i % TOKENS] = (int32_t)values[i];
}

static int open_fixture(void **state) {
    (void)state;
    fixture = open_tensors(FIXTURES "/..", "heads.safetensors");
    read_ids("tokens", tokens);
    read_ids("labels", labels);
    read_floats("weights", (float *)weights, sizeof weights / sizeof(float));
    read_floats("teacher", (float *)teacher, sizeof teacher / sizeof(float));
    read_floats("reference_margins", reference_margins, SEQUENCES);
    read_floats("value.weight", value_weight, HIDDEN);
    for (int i = 0; i < SEQUENCES; i++) {
        for (int token = 0; token < TOKENS; token++) {
            documents[i][token] = token < CHOSEN ? 0 : 1;
            positions[i][token] = token < CHOSEN ? token : token - CHOSEN;
        }
    }
    return 0;
}

static int close_fixture(void **state) {
    (void)state;
    olk_safetensors_close(fixture);
    return 0;
}

static olk_batch batch_of(const olk_job *job) {
    int64_t first, count;
    olk_job_share(job, SEQUENCES, &first, &count);
    olk_shape per_token = OLK_SHAPE(TOKENS);
    olk_batch batch = OLK_BATCH_INIT;
    batch.rows = SEQUENCES;
    batch.micro_rows = olk_job_ranks(job, OLK_AXIS_DATA) > 1 ? 1 : 2;
    batch.fields[OLK_FIELD_TOKENS] = (olk_field){tokens + first, OLK_I32, per_token, .present = true};
    batch.fields[OLK_FIELD_LABELS] = (olk_field){labels + first, OLK_I32, per_token, .present = true};
    batch.fields[OLK_FIELD_POSITIONS] = (olk_field){positions + first, OLK_I32, per_token, .present = true};
    batch.fields[OLK_FIELD_DOCUMENTS] = (olk_field){documents + first, OLK_I32, per_token, .present = true};
    batch.fields[FIELD_WEIGHTS] = (olk_field){weights + first, OLK_F32, per_token, .present = true};
    batch.fields[FIELD_REFERENCE_MARGINS] = (olk_field){reference_margins + first, OLK_F32, .present = true};
    batch.fields[FIELD_TEACHER] =
        (olk_field){teacher + first, OLK_F32, OLK_SHAPE(TOKENS, FAMILY_VOCABULARY), .present = true};
    return batch;
}

static olk_tensor *sum_of_last_axis(olk_tensor *input) {
    return olk_sum(input, OLK_AXES(-1), /*keep_dims=*/false);
}

static olk_tensor *weighted_head(olk_block *block, olk_lm_output *output, void *context) {
    (void)context;
    olk_tensor *ids = olk_block_field(block, OLK_FIELD_LABELS);
    olk_tensor *terms = olk_multiply(olk_lm_log_probs(output, ids), olk_block_field(block, FIELD_WEIGHTS));
    return olk_loss_from(olk_negate(terms), olk_greater_equal(ids, olk_scalar(ids, 0)));
}

/* min(x, 0) - log(1 + exp(-|x|)), which stays finite where sigmoid(x) would underflow to 0. */
static olk_tensor *log_sigmoid(olk_tensor *x) {
    olk_tensor *correction = olk_log(olk_shift(olk_exp(olk_negate(olk_abs(x))), 1));
    return olk_subtract(olk_minimum(x, olk_scalar(x, 0)), correction);
}

static olk_tensor *preference_head(olk_block *block, olk_lm_output *output, void *context) {
    (void)context;
    olk_tensor *log_probs = olk_lm_log_probs(output, olk_block_field(block, OLK_FIELD_LABELS));
    olk_tensor *chosen = sum_of_last_axis(olk_slice(log_probs, 1, 0, CHOSEN));
    olk_tensor *rejected = sum_of_last_axis(olk_slice(log_probs, 1, CHOSEN, TOKENS - CHOSEN));
    olk_tensor *margins =
        olk_subtract(olk_subtract(chosen, rejected), olk_block_field(block, FIELD_REFERENCE_MARGINS));
    return olk_loss_from(olk_negate(log_sigmoid(olk_scale(margins, BETA))), NULL);
}

static olk_tensor *distillation_head(olk_block *block, olk_lm_output *output, void *context) {
    (void)context;
    olk_tensor *student = olk_log_softmax(olk_lm_logits(output), -1);
    olk_tensor *terms = sum_of_last_axis(olk_multiply(olk_block_field(block, FIELD_TEACHER), student));
    return olk_loss_from(olk_negate(terms), NULL);
}

static void add_value_weight(olk_model *model, void *context) {
    olk_parameter_options options = OLK_PARAMETER_OPTIONS_INIT;
    options.mean = 3;
    *(olk_parameter **)context =
        olk_model_add_parameter(model, "value.weight", OLK_SHAPE(1, HIDDEN), &options);
}

static olk_tensor *value_head(olk_block *block, olk_lm_output *output, void *context) {
    olk_tensor *weight = olk_block_parameter(block, *(olk_parameter **)context);
    olk_tensor *values = sum_of_last_axis(olk_linear(olk_lm_hidden_states(output), weight, NULL));
    return olk_mean_squared_error(values, olk_block_field(block, FIELD_WEIGHTS));
}

typedef struct test_head {
    const char *name;
    olk_lm_head_function *head;
    olk_lm_head_setup_function *setup;
    bool frozen_model; /* only the head's own parameters train */
} test_head;

static const test_head heads[] = {
    {.name = "weighted", .head = weighted_head},
    {.name = "preference", .head = preference_head},
    {.name = "distillation", .head = distillation_head},
    {.name = "value", .head = value_head, .setup = add_value_weight},
    {.name = "value", .head = value_head, .setup = add_value_weight, .frozen_model = true},
};

/* Compares `count` values with those from index `first` of the fixture's tensor. */
static void assert_matches(const char *name, const float *values, int64_t first, int64_t count) {
    int64_t total;
    float *expected = read_tensor(fixture, name, &total);
    assert_true(first + count <= total);
    float largest = 0;
    for (int64_t i = 0; i < total; i++)
        largest = fmaxf(largest, fabsf(expected[i]));
    for (int64_t i = 0; i < count; i++)
        if (!(fabsf(values[i] - expected[first + i]) <= TOLERANCE * largest))
            fail_msg("%s[%lld] is %g, not %g", name, (long long)(first + i), values[i], expected[first + i]);
    free(expected);
}

/* Returns how many of the parameters from index `first` on have a gradient in the fixture. */
static int compare_gradients(olk_model *model, int first, const char *prefix) {
    int checked = 0;
    for (int i = first; i < olk_model_parameter_count(model); i++) {
        olk_parameter *parameter = olk_model_parameter(model, i);
        const char *name = path_in(prefix, olk_parameter_name(parameter));
        if (olk_safetensors_find(fixture, name) < 0)
            continue;
        int64_t count;
        float *values = read_tensor(fixture, name, &count);
        assert_int_equal(olk_parameter_read_gradient(parameter, 0, count, values), OLK_OK);
        assert_matches(name, values, 0, count);
        free(values);
        checked++;
    }
    return checked;
}

static void check_head(olk_job *job, family_layout layout, const char *folder, const test_head *head) {
    olk_parameter *own = NULL;
    olk_lm_options options = OLK_LM_OPTIONS_INIT;
    options.head = head->head;
    options.head_setup = head->setup;
    options.frozen = head->frozen_model;
    options.head_context = (void *)&own;
    family_model loaded = family_load(job, folder, layout, &options);
    olk_model *model = olk_lm_model(loaded.lm);
    if (head->setup) {
        float drawn = 0;
        olk_parameter_read(own, 0, 1, &drawn);
        assert_near(drawn, 3, 0);
        olk_parameter_write(own, 0, HIDDEN, value_weight);
    }
    olk_optimizer *optimizer = olk_optimizer_create(model, NULL);
    olk_batch batch = batch_of(job);
    olk_forward_backward(model, &batch);
    assert_job_ok(job);
    char prefix[64];
    snprintf(prefix, sizeof prefix, "%s/%s", basename(folder), head->name);
    if (head->frozen_model)
        assert_int_equal(compare_gradients(model, olk_model_parameter_count(model) - 1, prefix), 1);
    else
        assert_true(compare_gradients(model, 0, prefix) >= 3);

    olk_step_info step = OLK_STEP_INFO_INIT;
    assert_int_equal(olk_optimizer_step(optimizer), OLK_OK);
    olk_optimizer_last_step(optimizer, &step);
    assert_matches(path_in(prefix, "loss"), &(float){(float)step.loss}, 0, 1);
    olk_optimizer_destroy(optimizer);
    family_unload(loaded);
}

static void check_heads(olk_job *job, family_layout layout) {
    for (int model = 0; model < COUNT_OF(models); model++)
        for (int head = 0; head < COUNT_OF(heads); head++)
            check_head(job, layout, models[model], &heads[head]);
}

static void each_head_gives_the_loss_and_gradients_of_transformers(void **state) {
    (void)state;
    in_each_layout(check_heads);
}

static void check_reading(olk_job *job, family_layout layout) {
    static const struct {
        const char *name;
        olk_lm_quantity quantity;
        int64_t per_token;
    } quantities[] = {{"log_probs", OLK_LM_LOG_PROBS, 1},
                      {"hidden_states", OLK_LM_HIDDEN_STATES, HIDDEN},
                      {"logits", OLK_LM_LOGITS, FAMILY_VOCABULARY}};
    olk_lm_options options = OLK_LM_OPTIONS_INIT;
    options.dropout = 0.5; /* Reading uses neither dropout nor the model's head. */
    options.head = preference_head;
    int64_t first, sequences;
    olk_job_share(job, SEQUENCES, &first, &sequences);
    for (int model = 0; model < COUNT_OF(models); model++) {
        family_model loaded = family_load(job, models[model], layout, &options);
        for (int i = 0; i < COUNT_OF(quantities); i++) {
            olk_batch batch = batch_of(job);
            batch.fields[OLK_FIELD_LABELS].present = quantities[i].quantity == OLK_LM_LOG_PROBS;
            float values[SEQUENCES * TOKENS * FAMILY_VOCABULARY] = {0};
            int64_t per_sequence = TOKENS * quantities[i].per_token, count = sequences * per_sequence;
            olk_lm_read(loaded.lm, &batch, quantities[i].quantity, count > 0 ? values : NULL, count);
            assert_job_ok(job);
            assert_matches(path_in(basename(models[model]), quantities[i].name), values, first * per_sequence,
                           count);
        }
        family_unload(loaded);
    }
}

static void reading_gives_each_rank_the_outputs_of_transformers(void **state) {
    (void)state;
    in_each_layout(check_reading);
}

static void count_draws(const olk_launch_info *launch, void *draws) {
    if (strcmp(launch->kernel, "fill_normal") == 0)
        ++*(int *)draws;
}

static void loading_draws_only_the_parameters_of_the_head(void **state) {
    (void)state;
    family_layout alone = {.alone = true};
    olk_job *job = family_job(alone);
    olk_parameter *own = NULL;
    olk_lm_options options = OLK_LM_OPTIONS_INIT;
    options.head = value_head;
    options.head_setup = add_value_weight;
    options.head_context = (void *)&own;
    int draws = 0;
    olk_profile_start(job);
    family_model loaded = family_load(job, LLAMA_TIED, alone, &options);
    assert_int_equal(olk_profile_stop(job, count_draws, &draws), OLK_OK);
    assert_int_equal(draws, 1);
    family_unload(loaded);
    test_job_destroy(job);
}

static olk_tensor *head_with_no_loss(olk_block *block, olk_lm_output *output, void *context) {
    (void)block, (void)context;
    return olk_lm_hidden_states(output);
}

static void assert_refused(olk_job *job, olk_status kind, const char *text) {
    assert_error(olk_job_error(job), kind, text);
    assert_int_equal(olk_recover(job, NULL), OLK_OK);
}

static void mistakes_are_named(void **state) {
    (void)state;
    family_layout alone = {.alone = true};
    olk_job *job = family_job(alone);
    olk_lm_options options = OLK_LM_OPTIONS_INIT;
    options.head = head_with_no_loss;
    family_model loaded = family_load(job, LLAMA_TIED, alone, &options);
    olk_batch batch = batch_of(job);
    float values[SEQUENCES * TOKENS];

    olk_forward_backward(olk_lm_model(loaded.lm), &batch);
    assert_refused(job, OLK_ERROR_SHAPE, "a loss is f32 [2]");
    olk_lm_read(loaded.lm, &batch, OLK_LM_LOGITS, values, COUNT_OF(values));
    assert_refused(job, OLK_ERROR_SHAPE, "3 sequences x 13 tokens x 61 values");
    batch.fields[OLK_FIELD_LABELS].present = false;
    olk_lm_read(loaded.lm, &batch, OLK_LM_LOG_PROBS, values, COUNT_OF(values));
    assert_refused(job, OLK_ERROR_ARGUMENT, "need OLK_FIELD_LABELS");
    family_unload(loaded);
    test_job_destroy(job);
}

static void log_sigmoid_is_finite_for_large_margins(void **state) {
    (void)state;
    olk_job *job = family_job((family_layout){.alone = true});
    float values[] = {-200, 0, 200};
    const float expected[] = {-200, -0.6931472f, 0};
    olk_tensor *margins = olk_tensor_from(job, values, OLK_F32, OLK_SHAPE(3), OLK_REPLICATED);
    assert_int_equal(olk_tensor_read(log_sigmoid(margins), values, OLK_F32, 3), OLK_OK);
    for (int i = 0; i < 3; i++)
        assert_true(fabsf(values[i] - expected[i]) < 1e-6f);
    test_job_destroy(job);
}

int main(void) {
    if (olk_world_start(NULL, NULL, NULL) != OLK_OK)
        return 1;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_head_gives_the_loss_and_gradients_of_transformers),
        cmocka_unit_test(reading_gives_each_rank_the_outputs_of_transformers),
        cmocka_unit_test(loading_draws_only_the_parameters_of_the_head),
        cmocka_unit_test(log_sigmoid_is_finite_for_large_margins),
        cmocka_unit_test(mistakes_are_named),
    };
    return cmocka_run_group_tests(tests, open_fixture, close_fixture);
}
