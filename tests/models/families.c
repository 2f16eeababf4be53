#include "tests/models/families.h"

#include <stdlib.h>
#include <string.h>

const int32_t *family_tokens(void) {
    enum {
        COUNT = 6 * FIXTURE_BATCH * FIXTURE_SEQ_LEN
    };
    static int32_t tokens[COUNT + 1], labels[COUNT];
    static bool loaded;
    if (loaded)
        return tokens;
    olk_dataset_options options = OLK_DATASET_OPTIONS_INIT;
    options.seq_len = COUNT;
    options.vocabulary = FAMILY_VOCABULARY;
    olk_dataset *dataset = olk_dataset_open((const char *[]){FIXTURE_TOKENS}, 1, &options, NULL);
    assert_int_equal(olk_dataset_read(dataset, 0, 1, tokens, labels, NULL), OLK_OK);
    olk_dataset_close(dataset);
    tokens[COUNT] = labels[COUNT - 1];
    loaded = true;
    return tokens;
}

void make_nulls(const char *folder) {
    json_t *config = read_json(folder, "config.json"), *value;
    const char *key;
    json_object_foreach(config, key, value) {
        if (json_is_string(value) && strcmp(json_string_value(value), "null") == 0)
            json_object_set(config, key, json_null());
    }
    assert_int_equal(json_dump_file(config, path_in(folder, "config.json"), 0), 0);
    json_decref(config);
}

olk_job *family_job(family_layout layout) {
    olk_job_options options = test_job_options();
    options.tensor_ranks = layout.tensor_ranks;
    options.pipeline_ranks = layout.stages;
    options.alone = layout.alone;
    options.threads = 1;
    return test_job_create(&options);
}

void in_each_layout(layout_check *check) {
    static const struct {
        int ranks;
        family_layout layout;
    } layouts[] = {{1, {.zero = 0}},
                   {2, {.tensor_ranks = 2}},
                   {2, {.stages = 2}},
                   {2, {.zero = 3, .recompute = true}},
                   {3, {.tensor_ranks = 3}}, /* One rank has no KV head. */
                   {4, {.tensor_ranks = 2, .stages = 2}},
                   {4, {.stages = 2, .zero = 3}},
                   {4, {.tensor_ranks = 2, .zero = 2}},
                   {4, {.zero = 1}}};
    int ranks, checked = 0;
    assert_int_equal(olk_world_start(NULL, &ranks, NULL), OLK_OK);
    for (int i = 0; i < COUNT_OF(layouts); i++) {
        if (layouts[i].ranks != ranks)
            continue;
        olk_job *job = family_job(layouts[i].layout);
        check(job, layouts[i].layout);
        test_job_destroy(job);
        checked++;
    }
    assert_true(checked > 0);
}

family_model family_load(olk_job *job, const char *folder, family_layout layout,
                         const olk_lm_options *options) {
    olk_model_options sharing = OLK_MODEL_OPTIONS_INIT;
    sharing.zero = layout.zero;
    sharing.recompute = layout.recompute;
    olk_lm_options settings = options ? *options : (olk_lm_options)OLK_LM_OPTIONS_INIT;
    settings.model = &sharing;
    family_model model = {open_source(folder), NULL};
    model.lm = olk_lm_create(job, model.source, &settings);
    assert_job_ok(job);
    return model;
}

void family_unload(family_model model) {
    olk_lm_destroy(model.lm);
    olk_lm_source_close(model.source);
}

void assert_logits_of_variant(olk_lm_sequence *sequence, const char *fixture, size_t variant,
                              double tolerance) {
    olk_safetensors *file = open_tensors(FAMILIES, "logits.safetensors");
    int64_t count;
    float *expected = read_tensor(file, basename(fixture), &count), logits[FAMILY_VOCABULARY];
    assert_true((int64_t)variant < count / FAMILY_VOCABULARY);
    assert_int_equal(olk_lm_sequence_logits(sequence, logits), OLK_OK);
    for (int i = 0; i < FAMILY_VOCABULARY; i++)
        assert_near(logits[i], expected[variant * FAMILY_VOCABULARY + i], tolerance);
    free(expected);
    olk_safetensors_close(file);
}
