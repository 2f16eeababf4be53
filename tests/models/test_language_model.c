/* Loaded models compute what transformers computes, and random ones are drawn as it draws them. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tests/models/fixtures.h"

#define FOLDER "folder"
#define WEIGHTS FOLDER "/model.safetensors"

/* Of a loss near 5: a few f32 roundings, and half of what the two forms of GELU differ by. */
static const double loss_tolerance = 3e-6;

typedef struct loaded {
    olk_job *job;
    olk_lm_source *source;
    olk_lm *lm;
} loaded;

static loaded load(const char *folder, double dropout) {
    loaded model = {test_job_create(NULL), open_source(folder), NULL};
    olk_lm_options options = OLK_LM_OPTIONS_INIT;
    options.dropout = dropout;
    model.lm = olk_lm_create(model.job, model.source, &options);
    assert_job_ok(model.job);
    return model;
}

static olk_status unload(loaded model, olk_error *error) {
    olk_lm_destroy(model.lm);
    olk_lm_source_close(model.source);
    return olk_job_destroy(model.job, error);
}

static olk_field field_of(const int32_t *values, int64_t seq_len) {
    return (olk_field){values, OLK_I32, OLK_SHAPE(seq_len), .present = true};
}

/* Valid until the next call. */
static olk_batch first_sequences(int64_t sequences, int64_t seq_len) {
    static int32_t tokens[FIXTURE_BATCH * FIXTURE_SEQ_LEN], labels[FIXTURE_BATCH * FIXTURE_SEQ_LEN];
    olk_dataset_options options = OLK_DATASET_OPTIONS_INIT;
    options.seq_len = seq_len;
    options.vocabulary = INT32_MAX;
    olk_dataset *dataset = olk_dataset_open((const char *[]){FIXTURE_TOKENS}, 1, &options, NULL);
    assert_int_equal(olk_dataset_read(dataset, 0, sequences, tokens, labels, NULL), OLK_OK);
    olk_dataset_close(dataset);
    olk_batch batch = OLK_BATCH_INIT;
    batch.rows = sequences;
    batch.fields[OLK_FIELD_TOKENS] = field_of(tokens, seq_len);
    batch.fields[OLK_FIELD_LABELS] = field_of(labels, seq_len);
    return batch;
}

static double mean_loss(const char *folder, olk_batch batch) {
    loaded model = load(folder, 0.5); /* which evaluation does not use */
    double sum, count;
    olk_evaluate(olk_lm_model(model.lm), &batch, &sum, &count);
    assert_job_ok(model.job);
    assert_int_equal(unload(model, NULL), OLK_OK);
    return sum / count;
}

static double first_loss(const char *folder) {
    return mean_loss(folder, first_sequences(FIXTURE_BATCH, FIXTURE_SEQ_LEN));
}

static void each_config_gives_the_loss_of_transformers_before_and_after_export(void **state) {
    (void)state;
    for (int i = 0; i < COUNT_OF(all_fixtures); i++) {
        json_t *expected = read_json(all_fixtures[i], "expected.json"), *variant;
        assert_true(json_array_size(json_object_get(expected, "variants")) > 0);
        size_t index;
        json_array_foreach(json_object_get(expected, "variants"), index, variant) {
            make_config_from_json(FOLDER, all_fixtures[i], json_object_get(variant, "changes"));
            copy_weights(WEIGHTS, (weights_copy){.fixture = all_fixtures[i]});
            assert_near(first_loss(FOLDER), number_at(variant, "loss"), loss_tolerance);

            loaded model = load(FOLDER, 0);
            olk_lm_save(model.lm, "export", OLK_F32);
            assert_int_equal(unload(model, NULL), OLK_OK);
            /* Without the key that transformers 4 does not know. */
            copy_model(FOLDER, "export", "'rope_parameters': null");
            assert_near(first_loss(FOLDER), number_at(variant, "loss"), loss_tolerance);
        }
        json_decref(expected);
    }
}

static void packed_documents_are_as_if_alone(void **state) {
    (void)state;
    static const int32_t positions[FIXTURE_SEQ_LEN] = {0, 1, 2, 3, 0, 0, 1, 2, 3, 4, 5, 6, 7};
    static const int32_t documents[FIXTURE_SEQ_LEN] = {0, 0, 0, 0, 1, 2, 2, 2, 2, 2, 2, 2, 2};
    olk_batch batch = first_sequences(1, FIXTURE_SEQ_LEN);
    batch.fields[OLK_FIELD_POSITIONS] = field_of(positions, FIXTURE_SEQ_LEN);
    batch.fields[OLK_FIELD_DOCUMENTS] = field_of(documents, FIXTURE_SEQ_LEN);
    for (int i = 0; i < COUNT_OF(all_fixtures); i++) {
        json_t *expected = read_json(all_fixtures[i], "expected.json");
        assert_near(mean_loss(all_fixtures[i], batch), number_at(expected, "packed_loss"), loss_tolerance);
        json_decref(expected);
    }
    /* RoPE sees only distances, so the above would pass without positions. Doubled ones undo a factor
     * of 2. */
    batch = first_sequences(1, FIXTURE_SEQ_LEN);
    double plain = mean_loss(LLAMA_TIED, batch);
    static const int32_t doubled[FIXTURE_SEQ_LEN] = {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24};
    batch.fields[OLK_FIELD_POSITIONS] = field_of(doubled, FIXTURE_SEQ_LEN);
    copy_model(FOLDER, LLAMA_TIED, "'rope_scaling': {'type': 'linear', 'factor': 2, 'rope_theta': 50}");
    assert_near(mean_loss(FOLDER, batch), plain, loss_tolerance);
}

static void every_way_of_naming_and_sharding_loads_the_same(void **state) {
    (void)state;
    static const char *const embedding = "transformer.wte.weight";
    const weights_copy ways[] = {
        {GPT2, .strip = "transformer.", .extra = "h.0.attn.bias", .extra_is = embedding},
        {GPT2, .strip = "transformer.", .extra = "lm_head.weight", .extra_is = embedding},
        {GPT2, .extra = "lm_head.weight", .extra_is = embedding},
        {GPT2, .except = embedding, .extra = "lm_head.weight", .extra_is = embedding},
        {LLAMA_TIED, .strip = "model.", .extra = "layers.1.self_attn.rotary_emb.inv_freq",
         .extra_is = "model.norm.weight"},
    };
    for (int i = 0; i < COUNT_OF(ways); i++) {
        make_config(FOLDER, ways[i].fixture, "");
        copy_weights(WEIGHTS, ways[i]);
        assert_near(first_loss(FOLDER), first_loss(ways[i].fixture), 0);
    }
    make_config(FOLDER, GPT2, "'dtype': 'bfloat16', 'torch_dtype': 'bfloat16'");
    copy_weights(FOLDER "/one", (weights_copy){GPT2, .only = "*.mlp.*"});
    copy_weights(FOLDER "/two", (weights_copy){GPT2, .except = "*.mlp.*"});
    scratch_write_safetensors(
        FOLDER "/masks",
        "{\"transformer.h.0.attn.bias\":{\"dtype\":\"BOOL\",\"shape\":[1,1,2,2],\"data_offsets\":[0,4]},"
        "\"transformer.h.0.attn.masked_bias\":{\"dtype\":\"F32\",\"shape\":[],\"data_offsets\":[4,8]}}",
        BYTES("\1\0\1\1\0\0\0\0"));
    scratch_write(
        WEIGHTS ".index.json",
        BYTES("{\"weight_map\": {\"transformer.wte.weight\": \"two\", \"transformer.wpe.weight\": \"two\","
              "\"transformer.h.0.mlp.c_fc.bias\": \"one\", \"transformer.h.0.attn.bias\": \"masks\"}}"));
    assert_near(first_loss(FOLDER), first_loss(GPT2), 0);
}

static float *read_parameter(olk_parameter *parameter, int64_t *count) {
    olk_shape shape = olk_parameter_shape(parameter);
    *count = shape.size[0] * (shape.dims > 1 ? shape.size[1] : 1);
    float *values = malloc(*count * sizeof *values);
    assert_int_equal(olk_parameter_read(parameter, 0, *count, values), OLK_OK);
    return values;
}

/* Within five standard errors. */
static void assert_drawn_from(const float *values, int64_t count, double mean, double deviation) {
    double sum = 0, squares = 0;
    for (int64_t i = 0; i < count; i++) {
        sum += values[i];
        squares += (values[i] - mean) * (values[i] - mean);
    }
    assert_near(sum / count, mean, 5 * deviation / sqrt(count));
    assert_near(sqrt(squares / count), deviation, 5 * deviation / sqrt(2.0 * count));
}

static void check_random_weights(const char *fixture, const char *changes, int parameters) {
    make_config(FOLDER, fixture, changes);
    loaded model = load(FOLDER, 0);
    assert_int_equal(olk_model_parameter_count(olk_lm_model(model.lm)), parameters);
    float last_drawn = 0;
    for (int i = 0; i < parameters; i++) {
        olk_parameter *parameter = olk_model_parameter(olk_lm_model(model.lm), i);
        const char *name = olk_parameter_name(parameter);
        int64_t count;
        float *values = read_parameter(parameter, &count);
        if (olk_parameter_shape(parameter).dims == 1) {
            assert_drawn_from(values, count, strstr(name, "bias") ? 0 : 1, 0);
        } else {
            int64_t padding = strstr(name, "embed_tokens") ? olk_parameter_shape(parameter).size[1] : 0;
            if (padding)
                assert_drawn_from(values + count - padding, padding, 0, 0);
            /* GPT-2's residual layers are smaller by the root of twice its 2 layers. */
            assert_drawn_from(values, count - padding, 0, strstr(name, "c_proj") ? 0.025 : 0.05);
            assert_true(values[0] != last_drawn);
            last_drawn = values[0];
        }
        free(values);
    }
    assert_int_equal(unload(model, NULL), OLK_OK);
}

static void each_random_tensor_has_its_mean_and_deviation(void **state) {
    (void)state;
    check_random_weights(GPT2, "'initializer_range': 0.05, 'n_embd': 96, 'tie_word_embeddings': false", 37);
    check_random_weights(LLAMA_UNTIED, "'initializer_range': 0.05, 'hidden_size': 96, 'pad_token_id': -1",
                         35);
}

static double training_loss(double dropout) {
    loaded model = load(GPT2, dropout);
    olk_optimizer *optimizer = olk_optimizer_create(olk_lm_model(model.lm), NULL);
    olk_batch batch = first_sequences(FIXTURE_BATCH, FIXTURE_SEQ_LEN);
    olk_forward_backward(olk_lm_model(model.lm), &batch);
    olk_optimizer_step(optimizer);
    olk_step_info step = OLK_STEP_INFO_INIT;
    olk_optimizer_last_step(optimizer, &step);
    olk_optimizer_destroy(optimizer);
    assert_int_equal(unload(model, NULL), OLK_OK);
    return step.loss;
}

static void dropout_changes_training_repeatably(void **state) {
    (void)state;
    assert_true(fabs(training_loss(0.3) - training_loss(0)) > 1e-3);
    assert_near(training_loss(0.3), training_loss(0.3), loss_tolerance);
}

static void assert_batch_refused(olk_batch batch, olk_status kind, const char *text) {
    loaded model = load(GPT2, 0);
    olk_forward_backward(olk_lm_model(model.lm), &batch);
    olk_error error = {0};
    unload(model, &error);
    assert_error(&error, kind, text);
}

static void bad_batches_are_named(void **state) {
    (void)state;
    assert_batch_refused(first_sequences(1, 17), OLK_ERROR_SHAPE,
                         "17 tokens, and the model has learned only 16");
    olk_batch batch = first_sequences(1, 16);
    batch.fields[OLK_FIELD_LABELS].present = false;
    assert_batch_refused(batch, OLK_ERROR_ARGUMENT, "OLK_FIELD_LABELS");
}

int main(void) {
    /* MPI starts before any test leaves the working directory. */
    if (olk_world_start(NULL, NULL, NULL) != OLK_OK)
        return 1;
    const struct CMUnitTest tests[] = {
        scratch_test(each_config_gives_the_loss_of_transformers_before_and_after_export),
        scratch_test(packed_documents_are_as_if_alone),
        scratch_test(every_way_of_naming_and_sharding_loads_the_same),
        scratch_test(each_random_tensor_has_its_mean_and_deviation),
        scratch_test(dropout_changes_training_repeatably),
        scratch_test(bad_batches_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
