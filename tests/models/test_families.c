/* Every family computes what transformers computes, on whole sequences and with a KV cache, in each layout
 * that the ranks allow. Each rank has its own copies of the altered folders. */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/models/families.h"

#define FOLDER "folder"
#define WEIGHTS FOLDER "/model.safetensors"

enum {
    PYTORCH_STEPS = 6,
    STEPS = 10
};

static const char *const every_family[] = {GPT2, LLAMA_TIED, LLAMA_UNTIED, QWEN2, QWEN3, MISTRAL};

static olk_batch batch_of_step(const olk_job *job, int step) {
    int64_t first, count;
    olk_job_share(job, FIXTURE_BATCH, &first, &count);
    const int32_t *tokens =
        family_tokens() + (step % PYTORCH_STEPS * FIXTURE_BATCH + first) * FIXTURE_SEQ_LEN;
    olk_batch batch = OLK_BATCH_INIT;
    batch.rows = FIXTURE_BATCH;
    batch.micro_rows = 4;
    batch.fields[OLK_FIELD_TOKENS] =
        (olk_field){tokens, OLK_I32, OLK_SHAPE(FIXTURE_SEQ_LEN), .present = true};
    batch.fields[OLK_FIELD_LABELS] =
        (olk_field){tokens + 1, OLK_I32, OLK_SHAPE(FIXTURE_SEQ_LEN), .present = true};
    return batch;
}

/* The chunks are shorter and longer than a sliding window of 4, and end on both sides of its edge. */
static void check_cached_logits(olk_job *job, olk_lm *lm, const char *fixture, size_t variant,
                                double tolerance) {
    static const int chunks[] = {3, 1, 1, 6, 0, 1, 2, 1, 1};
    olk_lm_sequence *sequence = olk_lm_sequence_create(lm);
    for (int i = 0, done = 0; i < COUNT_OF(chunks); done += chunks[i++])
        olk_lm_sequence_append(sequence, family_tokens() + done, chunks[i]);
    assert_job_ok(job);
    assert_logits_of_variant(sequence, fixture, variant, tolerance);
    olk_lm_sequence_destroy(sequence);
}

static void check_variant(olk_job *job, family_layout layout, const char *fixture, size_t index,
                          const json_t *variant) {
    make_config_from_json(FOLDER, fixture, json_object_get(variant, "changes"));
    make_nulls(FOLDER);
    assert_int_equal(symlink(path_in(fixture, "model.safetensors"), WEIGHTS), 0);
    olk_lm_options options = OLK_LM_OPTIONS_INIT;
    options.frozen = index == 0;
    options.dropout = 0.5; /* which neither evaluating nor generating uses */
    family_model model = family_load(job, FOLDER, layout, &options);
    olk_batch batch = batch_of_step(job, 0);
    double sum = 0, count = 0;
    olk_evaluate(olk_lm_model(model.lm), &batch, &sum, &count);
    assert_near(sum / count, number_at(variant, "loss"), 3e-6);
    check_cached_logits(job, model.lm, fixture, index, F32_LOGITS);
    family_unload(model);
}

/* A config reads the same in any layout, so on several ranks the first variant stands for the others. */
static void check_variants(olk_job *job, family_layout layout) {
    int ranks = olk_job_ranks(job, OLK_AXIS_WORLD);
    bool takes_all = ranks == 1 && test_job_options().device == OLK_DEVICE_CPU;
    for (int i = 0; i < COUNT_OF(every_family); i++) {
        json_t *expected = read_json(every_family[i], "expected.json");
        const json_t *variants = json_object_get(expected, "variants");
        for (size_t index = 0; index < (takes_all ? json_array_size(variants) : 1); index++)
            check_variant(job, layout, every_family[i], index, json_array_get(variants, index));
        json_decref(expected);
    }
}

static void each_config_gives_the_loss_and_logits_of_transformers(void **state) {
    (void)state;
    in_each_layout(check_variants);
}

/* bf16 keeps 8 bits, and a logit has been rounded a few dozen times. A wrong sliding window moves some by
 * over 0.5. */
static void check_bf16(olk_job *job, family_layout layout) {
    olk_lm_options options = OLK_LM_OPTIONS_INIT;
    options.dtype = OLK_BF16;
    options.frozen = true;
    family_model model = family_load(job, QWEN3, layout, &options);
    check_cached_logits(job, model.lm, QWEN3, 0, 16 * 0x1p-8);
    family_unload(model);
}

static void a_cache_works_in_bf16(void **state) {
    (void)state;
    in_each_layout(check_bf16);
}

/* Generating between the steps must leave no trace in them. */
static void train(olk_job *job, family_layout layout, const char *fixture, int steps,
                  olk_step_info *history) {
    family_model model = family_load(job, fixture, layout, NULL);
    olk_optimizer_options options = OLK_OPTIMIZER_OPTIONS_INIT;
    options.learning_rate = 3e-3;
    options.weight_decay = 0.5;
    options.clip = 1;
    olk_optimizer *optimizer = olk_optimizer_create(olk_lm_model(model.lm), &options);
    olk_lm_sequence *sequence = olk_lm_sequence_create(model.lm);
    for (int step = 0; step < steps; step++) {
        olk_batch batch = batch_of_step(job, step);
        olk_forward_backward(olk_lm_model(model.lm), &batch);
        olk_optimizer_step(optimizer);
        history[step] = (olk_step_info)OLK_STEP_INFO_INIT;
        olk_optimizer_last_step(optimizer, &history[step]);
        olk_model_check_replicas(olk_lm_model(model.lm));
        if (step < 2)
            olk_lm_sequence_append(sequence, family_tokens(), 2);
        assert_job_ok(job);
    }
    olk_lm_sequence_destroy(sequence);
    olk_optimizer_destroy(optimizer);
    family_unload(model);
}

static void assert_follows_pytorch(const char *fixture, const olk_step_info *history) {
    json_t *expected = read_json(fixture, "expected.json");
    for (int step = 0; step < PYTORCH_STEPS; step++) {
        const json_t *theirs = json_array_get(json_object_get(expected, "steps"), step);
        assert_near(history[step].loss / number_at(theirs, "loss"), 1, 1e-5);
        assert_near(history[step].grad_norm / number_at(theirs, "grad_norm"), 1, 1e-5);
    }
    json_decref(expected);
}

/* Each tensor-parallel rank sees other heads, and therefore has only a term of the gradient of their norms'
 * one weight. */
static void check_qwen3_training(olk_job *job, family_layout layout) {
    olk_step_info history[STEPS], reference[STEPS];
    train(job, layout, QWEN3, STEPS, history);
    assert_follows_pytorch(QWEN3, history);
    if (layout.tensor_ranks != olk_job_ranks(job, OLK_AXIS_WORLD))
        return;
    family_layout plain = {.alone = true};
    olk_job *alone = family_job(plain);
    train(alone, plain, QWEN3, STEPS, reference);
    test_job_destroy(alone);
    for (int step = 0; step < STEPS; step++) {
        assert_near(history[step].loss / reference[step].loss, 1, 1e-5);
        assert_near(history[step].grad_norm / reference[step].grad_norm, 1, 1e-5);
    }
}

static void qwen3_trains_as_on_one_rank_and_its_copies_keep_the_same_bits(void **state) {
    (void)state;
    in_each_layout(check_qwen3_training);
}

static void check_other_training(olk_job *job, family_layout layout) {
    olk_step_info history[PYTORCH_STEPS];
    const char *const fixtures[] = {MISTRAL, QWEN2};
    for (int i = 0; i < COUNT_OF(fixtures); i++) {
        train(job, layout, fixtures[i], PYTORCH_STEPS, history);
        assert_follows_pytorch(fixtures[i], history);
    }
}

static void qwen2_and_mistral_train_as_in_pytorch(void **state) {
    (void)state;
    in_each_layout(check_other_training);
}

static void write_masks(const char *prefix, bool as_floats) {
    char header[256];
    snprintf(header, sizeof header,
             "{\"%sh.0.attn.bias\":{\"dtype\":\"%s\",\"shape\":[1,1,1,%d],\"data_offsets\":[0,4]},"
             "\"%sh.0.attn.masked_bias\":{\"dtype\":\"F32\",\"shape\":[],\"data_offsets\":[4,8]}}",
             prefix, as_floats ? "F32" : "BOOL", as_floats ? 1 : 4, prefix);
    scratch_write_safetensors(FOLDER "/masks", header, BYTES("\1\0\1\1\0\0\0\0"));
}

static void check_gpt2_spellings(olk_job *job, family_layout layout) {
    for (int way = 0; way < 4; way++) {
        bool bare = way & 1, has_output = way & 2;
        make_config(FOLDER, GPT2, "");
        copy_weights(FOLDER "/weights", (weights_copy){GPT2, .strip = bare ? "transformer." : NULL,
                                                       .extra = has_output ? "lm_head.weight" : NULL,
                                                       .extra_is = "transformer.wte.weight"});
        write_masks(bare ? "" : "transformer.", bare != has_output);
        scratch_write(WEIGHTS ".index.json",
                      BYTES("{\"weight_map\": {\"wte.weight\": \"weights\", \"h.0.attn.bias\": \"masks\"}}"));
        family_model model = family_load(job, FOLDER, layout, NULL);
        olk_lm_sequence *sequence = olk_lm_sequence_create(model.lm);
        olk_lm_sequence_append(sequence, family_tokens(), FAMILY_PROMPT);
        assert_logits_of_variant(sequence, GPT2, 0, F32_LOGITS);
        olk_lm_sequence_destroy(sequence);
        family_unload(model);
    }
}

static void gpt2_gives_the_same_logits_however_it_was_saved(void **state) {
    (void)state;
    in_each_layout(check_gpt2_spellings);
}

/* Checkpoints and fingerprints depend on this order. */
static void parameters_keep_their_names_and_order(void **state) {
    (void)state;
    static const char *const first_layer[] = {
        "self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj",        "self_attn.o_proj",
        "mlp.gate_proj",    "mlp.up_proj",      "mlp.down_proj",           "self_attn.q_norm",
        "self_attn.k_norm", "input_layernorm",  "post_attention_layernorm"};
    family_layout alone = {.alone = true};
    olk_job *job = family_job(alone);
    make_config(FOLDER, QWEN3, "'attention_bias': false");
    family_model model = family_load(job, FOLDER, alone, NULL);
    for (int i = 0; i < COUNT_OF(first_layer); i++) {
        char name[64];
        snprintf(name, sizeof name, "model.layers.0.%s.weight", first_layer[i]);
        assert_string_equal(olk_parameter_name(olk_model_parameter(olk_lm_model(model.lm), 1 + i)), name);
    }
    family_unload(model);
    test_job_destroy(job);
}

/* An argument is a pattern of the tests to run. */
int main(int count, char **words) {
    if (olk_world_start(NULL, NULL, NULL) != OLK_OK)
        return 1;
    if (count > 1)
        cmocka_set_test_filter(words[1]);
    const struct CMUnitTest tests[] = {
        scratch_test(each_config_gives_the_loss_and_logits_of_transformers),
        scratch_test(parameters_keep_their_names_and_order),
        scratch_test(a_cache_works_in_bf16),
        scratch_test(qwen3_trains_as_on_one_rank_and_its_copies_keep_the_same_bits),
        scratch_test(qwen2_and_mistral_train_as_in_pytorch),
        scratch_test(gpt2_gives_the_same_logits_however_it_was_saved),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
