/* Folders as the hub has them: the families' configs, stored types, the cache, and the files beside
 * a model. */
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/models/families.h"

#define FOLDER "folder"
#define OUT "out"
#define CACHE "models--org--name"
#define TEMPLATES "/additional_chat_templates"

static const family_layout plain = {.alone = true};

static int64_t count_parameters(const char *folder) {
    olk_lm_source *source = open_source(folder);
    olk_lm_info info = OLK_LM_INFO_INIT;
    olk_lm_source_describe(source, &info);
    olk_lm_source_close(source);
    return info.parameters;
}

static void assert_refused(const char *folder, olk_status kind, const char *text) {
    olk_error error;
    if (olk_lm_source_open(folder, NULL, &error))
        fail_msg("accepted, where \"%s\" was expected", text);
    assert_error(&error, kind, text);
}

static void make_folder(const char *path) {
    assert_int_equal(mkdir(path, 0700), 0);
}

/* The counts are those of transformers' models for these configs. */
static void defaults_are_those_of_transformers(void **state) {
    (void)state;
    static const struct {
        const char *config;
        int64_t parameters;
    } cases[] = {
        {"'model_type': 'mistral'", 7241732096},
        {"'model_type': 'qwen2'", 12049846272},
        {"'model_type': 'qwen3'", 12049461248},
        {"'model_type': 'qwen3', 'num_attention_heads': 64", 13123203072},
        {"'model_type': 'qwen3', 'num_attention_heads': 64, 'num_key_value_heads': 'null'", 14196944896}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        make_config(FOLDER, NULL, cases[i].config);
        make_nulls(FOLDER);
        assert_int_equal(count_parameters(FOLDER), cases[i].parameters);
    }
}

static void windows_that_make_no_sense_are_refused(void **state) {
    (void)state;
    static const struct {
        const char *fixture, *changes;
        olk_status kind;
        const char *text;
    } cases[] = {
        {MISTRAL, "'sliding_window': 0", OLK_ERROR_PARSE, "sliding_window is 0"},
        {MISTRAL, "'layer_types': ['full_attention']", OLK_ERROR_PARSE,
         "lists 1 types; it needs one for each of the 2"},
        {MISTRAL, "'layer_types': 'full_attention'", OLK_ERROR_PARSE, "lists 0 types"},
        {QWEN3, "'layer_types': ['full_attention', 'linear_attention']", OLK_ERROR_UNSUPPORTED,
         "[1] is linear_attention"},
        {QWEN3, "'layer_types': [1, 2]", OLK_ERROR_UNSUPPORTED, "[0] is no string"},
        {QWEN3, "'use_sliding_window': false", OLK_ERROR_PARSE,
         "[1] is sliding_attention, but there is no window"},
        {QWEN3, "'rope_scaling': {'rope_type': 'yarn', 'factor': 4}", OLK_ERROR_UNSUPPORTED, "\"yarn\""},
        {QWEN3, "'model_type': 'qwen3_moe', 'num_experts': 128", OLK_ERROR_UNSUPPORTED,
         "mixtures of experts"},
        {QWEN2, "'hidden_size': 3", OLK_ERROR_SHAPE, "3 does not divide into 4 heads"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        make_config(FOLDER, cases[i].fixture, cases[i].changes);
        assert_refused(FOLDER, cases[i].kind, cases[i].text);
    }
    copy_model(FOLDER, QWEN3, "'model_type': 'mistral'");
    assert_refused(FOLDER, OLK_ERROR_UNSUPPORTED, "k_norm.weight has no place in the mistral model");
}

static void write_description(const char *from, bool trained_on_bytes) {
    olk_lm_source *source = open_source(from);
    scratch_remove(OUT);
    make_folder(OUT);
    assert_int_equal(olk_lm_source_write(source, OUT, trained_on_bytes, (olk_progress){0}, NULL), OLK_OK);
    olk_lm_source_close(source);
}

static void published_configs_are_read_or_refused_by_name(void **state) {
    (void)state;
    static const struct {
        const char *name;
        int64_t parameters;
        double theta;
        const char *refusal;
    } cases[] = {
        {"gpt2", 124439808, 0, NULL},
        {"llama-3.1-8b-instruct", 8030261248, 5e5, NULL},
        {"llama-3.2-1b", 1235814400, 5e5, NULL},
        {"mistral-7b-v0.1.1layer", 480260096, 1e4, NULL},
        {"qwen2-0.5b", 494032768, 1e6, NULL},
        {"qwen2.5-0.5b-instruct", 494032768, 1e6, NULL},
        {"qwen3-0.6b", 596049920, 1e6, NULL},
        {"smollm2-135m.fulldump", 134515008, 1e5, NULL},
        {"smollm2-135m.v5", 134515008, 1e5, NULL},
        {"gpt2-gptq", 0, 0, "a quantised model"},
        {"mixtral-8x7b", 0, 0, "num_local_experts is 8; mixtures of experts"},
    };
    make_folder(FOLDER);
    for (int i = 0; i < COUNT_OF(cases); i++) {
        char path[PATH_MAX];
        const char *shared = getenv("OARLOCK_SHARED");
        snprintf(path, sizeof path, "%s/data/configs/%s.json", shared ? shared : "", cases[i].name);
        if (!scratch_exists(path)) {
            print_message("skipped: there is no %s\n", path);
            skip();
        }
        unlink(FOLDER "/config.json");
        assert_int_equal(symlink(path, FOLDER "/config.json"), 0);
        if (cases[i].refusal) {
            assert_refused(FOLDER, OLK_ERROR_UNSUPPORTED, cases[i].refusal);
            continue;
        }
        write_description(FOLDER, false);
        assert_int_equal(count_parameters(OUT), cases[i].parameters);
        json_t *config = read_json(OUT, "config.json");
        assert_near(json_number_value(json_object_get(config, "rope_theta")), cases[i].theta, 0);
        json_decref(config);
    }
}

static void assert_weights(olk_lm *lm, const char *name, float first, float second) {
    float values[2];
    assert_int_equal(olk_parameter_read(olk_model_find_parameter(olk_lm_model(lm), name), 0, 2, values),
                     OLK_OK);
    assert_near(values[0], first, 0);
    assert_near(values[1], second, 0);
}

/* The second file's header has an odd length, so none of its values is aligned. */
static void each_tensor_has_its_own_type_whatever_the_config_claims(void **state) {
    (void)state;
    const char *header =
        "{\"__metadata__\":{},"
        "\"model.norm.weight\":{\"dtype\":\"F32\",\"shape\":[24],\"data_offsets\":[0,96]},"
        "\"lm_head.weight\":{\"dtype\":\"F16\",\"shape\":[61,24],\"data_offsets\":[96,3024]},"
        "\"model.embed_tokens.weight\":{\"dtype\":\"BF16\",\"shape\":[61,24],\"data_offsets\":[3024,5952]}} ";
    assert_true(strlen(header) % 2 == 1);
    static const struct {
        float norm[24];
        uint16_t output[61 * 24], embedding[61 * 24];
    } values = {{1 + 0x1p-23f, 0x1p-140f}, {0x0001, 0x83ff}, {0x3f81, 0x7f7f}};
    olk_job *job = family_job(plain);
    for (int i = 0; i < 2; i++) {
        make_config(FOLDER, MISTRAL, i ? "'dtype': 'bfloat16'" : "'dtype': null, 'torch_dtype': 'bfloat16'");
        copy_weights(FOLDER "/layers", (weights_copy){MISTRAL, .only = "model.layers.*"});
        scratch_write_safetensors(FOLDER "/ends", header, &values, sizeof values);
        scratch_write(FOLDER "/model.safetensors.index.json",
                      BYTES("{\"weight_map\": {\"model.layers.0.mlp.up_proj.weight\": \"layers\", "
                            "\"lm_head.weight\": \"ends\"}}"));
        family_model model = family_load(job, FOLDER, plain, NULL);
        assert_weights(model.lm, "model.norm.weight", 1 + 0x1p-23f, 0x1p-140f);
        assert_weights(model.lm, "lm_head.weight", 0x1p-24f, -1023 * 0x1p-24f);
        assert_weights(model.lm, "model.embed_tokens.weight", 1 + 0x1p-7f, 0x1.fep127f);
        family_unload(model);
    }
    test_job_destroy(job);
}

static void a_folder_of_the_hubs_cache_is_its_one_snapshot(void **state) {
    (void)state;
    make_folder(CACHE);
    make_folder(CACHE "/snapshots");
    assert_refused(CACHE, OLK_ERROR_IO, "snapshots is empty");
    copy_model(CACHE "/blobs", QWEN3, "");
    make_folder(CACHE "/snapshots/b2");
    assert_int_equal(symlink("../../blobs/config.json", CACHE "/snapshots/b2/config.json"), 0);
    assert_int_equal(symlink("../../blobs/model.safetensors", CACHE "/snapshots/b2/model.safetensors"), 0);
    scratch_write(CACHE "/snapshots/.DS_Store", BYTES(""));
    olk_lm_source *source = open_source(CACHE "/");
    olk_lm_info info = OLK_LM_INFO_INIT;
    olk_lm_source_describe(source, &info);
    assert_string_equal(info.folder, CACHE "/snapshots/b2");
    assert_false(info.random_weights);
    olk_lm_source_close(source);
    assert_int_equal(olk_lm_find_folder(CACHE, (char[8]){0}, 8, NULL), OLK_ERROR_ARGUMENT);

    make_folder(CACHE "/snapshots/a1");
    assert_refused(CACHE, OLK_ERROR_ARGUMENT,
                   "2 revisions: give the folder of one, such as " CACHE "/snapshots/a1");
    make_folder(CACHE "/refs");
    scratch_write(CACHE "/refs/main", BYTES("b2\n"));
    assert_refused(CACHE, OLK_ERROR_ARGUMENT, CACHE "/snapshots/b2, which is the main branch");
}

static void export_model(const char *from, const char *to, bool zero_weights, const char *template) {
    olk_job *job = family_job(plain);
    olk_lm_source_options opening = OLK_LM_SOURCE_OPTIONS_INIT;
    opening.from_scratch = zero_weights;
    olk_lm_source *source = olk_lm_source_open(from, &opening, NULL);
    if (template)
        assert_int_equal(olk_lm_source_set_chat_template(source, template, NULL), OLK_OK);
    olk_lm_options options = OLK_LM_OPTIONS_INIT;
    options.zero_weights = zero_weights;
    family_model model = {source, olk_lm_create(job, source, &options)};
    olk_lm_save(model.lm, to, OLK_F32);
    family_unload(model);
    test_job_destroy(job);
}

static void a_description_carries_every_file_to_an_export_with_no_source(void **state) {
    (void)state;
    static const char *const names[] = {"tokenizer.json",
                                        "tokenizer_config.json",
                                        "tokenizer.model",
                                        "tokenizer.model.v3",
                                        "tekken.json",
                                        "special_tokens_map.json",
                                        "added_tokens.json",
                                        "vocab.json",
                                        "merges.txt",
                                        "chat_template.jinja",
                                        "chat_template.json",
                                        "generation_config.json",
                                        "additional_chat_templates/tool_use.jinja"};
    copy_model(FOLDER, QWEN3, "");
    make_folder(FOLDER TEMPLATES);
    for (int i = 0; i < COUNT_OF(names); i++)
        scratch_write(path_in(FOLDER, names[i]), names[i], strlen(names[i]));
    write_description(FOLDER, true);
    scratch_remove(FOLDER);
    assert_false(scratch_exists(OUT "/model.safetensors"));
    export_model(OUT, FOLDER, true, NULL);
    for (int i = 0; i < COUNT_OF(names); i++)
        scratch_assert_holds(path_in(FOLDER, names[i]), names[i]);
    json_t *config = read_json(FOLDER, "config.json");
    assert_true(json_is_true(json_object_get(config, "oarlock_trained_on_bytes")));
    json_decref(config);
    olk_job *job = family_job(plain);
    family_model model = family_load(job, FOLDER, plain, NULL);
    assert_weights(model.lm, "model.norm.weight", 0, 0);
    family_unload(model);
    test_job_destroy(job);

    export_model(FOLDER, FOLDER, false, "100% new");
    scratch_assert_holds(FOLDER "/chat_template.jinja", "100% new");
    assert_false(scratch_exists(FOLDER TEMPLATES));
    export_model(QWEN2, FOLDER, false, "first");
    scratch_assert_holds(FOLDER "/chat_template.jinja", "first");
    assert_false(scratch_exists(FOLDER TEMPLATES) || scratch_exists(FOLDER "/.oarlock-ready"));
}

static olk_status read_ends(const char *changes, const char *generation, olk_lm_end_tokens *ends,
                            olk_error *error) {
    copy_model(FOLDER, MISTRAL, changes);
    make_nulls(FOLDER);
    if (generation)
        scratch_write(FOLDER "/generation_config.json", generation, strlen(generation));
    olk_lm_source *source = open_source(FOLDER);
    olk_status status = olk_lm_source_end_tokens(source, ends, error);
    olk_lm_source_close(source);
    return status;
}

static void end_tokens_are_those_of_both_files(void **state) {
    (void)state;
    static const struct {
        const char *changes, *generation;
        int count;
        int32_t ids[3];
    } cases[] = {
        {"", NULL, 1, {1}},
        {"'eos_token_id': null", NULL, 1, {2}},
        {"'eos_token_id': null, 'oarlock_trained_on_bytes': true", NULL, 0, {0}},
        {"'eos_token_id': 'null'", "{}", 0, {0}},
        {"'eos_token_id': [7, 8]", "\xef\xbb\xbf{\"eos_token_id\": [9, 7]}\r\n", 3, {7, 8, 9}},
        {"'eos_token_id': -1", "{\"eos_token_id\": 0}", 1, {0}},
    };
    olk_lm_end_tokens ends;
    for (int i = 0; i < COUNT_OF(cases); i++) {
        assert_int_equal(read_ends(cases[i].changes, cases[i].generation, &ends, NULL), OLK_OK);
        assert_int_equal(ends.count, cases[i].count);
        assert_memory_equal(ends.ids, cases[i].ids, ends.count * sizeof *ends.ids);
    }
    olk_error error;
    assert_int_equal(read_ends("", "{\"eos_token_id\": [1, \"</s>\"]}", &ends, &error), OLK_ERROR_PARSE);
    assert_error(&error, OLK_ERROR_PARSE, "generation_config.json: eos_token_id is [1, \"</s>\"]");
    assert_int_equal(read_ends("", "{", &ends, &error), OLK_ERROR_PARSE);
    assert_error(&error, OLK_ERROR_PARSE, "generation_config.json is not JSON");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(defaults_are_those_of_transformers),
        scratch_test(windows_that_make_no_sense_are_refused),
        scratch_test(published_configs_are_read_or_refused_by_name),
        scratch_test(each_tensor_has_its_own_type_whatever_the_config_claims),
        scratch_test(a_folder_of_the_hubs_cache_is_its_one_snapshot),
        scratch_test(a_description_carries_every_file_to_an_export_with_no_source),
        scratch_test(end_tokens_are_those_of_both_files),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
