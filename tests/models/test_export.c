/* Saving a model, on several ranks. Each has a scratch folder of its own, and only rank 0's gets
 * the export. */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/models/fixtures.h"

#define FOLDER "folder"
#define OUT "out"

static int rank;

typedef struct export_request {
    const char *from, *to;
    olk_dtype dtype;
    bool trained_on_bytes;
    int64_t file_size_limit; /* 0 for none */
} export_request;

/* Returns the job's error, whose kind is OLK_OK if there was none. */
static olk_error try_export(export_request request) {
    olk_job *job = test_job_create(NULL);
    olk_lm_source *source = open_source(request.from);
    olk_lm_options options = OLK_LM_OPTIONS_INIT;
    options.trained_on_bytes = request.trained_on_bytes;
    olk_lm *lm = olk_lm_create(job, source, &options);
    scratch_limit_file_size(request.file_size_limit ? request.file_size_limit : -1);
    assert_non_null(lm);
    olk_status status = olk_lm_save(lm, request.to, request.dtype);
    scratch_limit_file_size(-1);
    olk_lm_destroy(lm);
    olk_lm_source_close(source);
    olk_error error = {0};
    assert_int_equal(olk_job_destroy(job, &error), status);
    return error;
}

static void run_export(export_request request) {
    assert_string_equal(try_export(request).message, "");
}

/* Each value is within `relative` of the original, or within f16's smallest step. */
static void assert_same_tensors(const char *folder, const char *original, const char *type, double relative) {
    olk_safetensors *ours = open_tensors(folder, "model.safetensors");
    olk_safetensors *theirs = open_tensors(original, "model.safetensors");
    assert_int_equal(olk_safetensors_count(ours), olk_safetensors_count(theirs));
    for (int i = 0; i < olk_safetensors_count(ours); i++) {
        olk_safetensors_entry entry = OLK_SAFETENSORS_ENTRY_INIT, other = OLK_SAFETENSORS_ENTRY_INIT;
        olk_safetensors_describe(ours, i, &entry);
        olk_safetensors_describe(theirs, olk_safetensors_find(theirs, entry.name), &other);
        assert_string_equal(entry.type, type);
        assert_memory_equal(entry.shape.size, other.shape.size, sizeof entry.shape.size);
        int64_t count;
        float *values = read_tensor(ours, entry.name, &count),
              *expected = read_tensor(theirs, entry.name, &count);
        for (int64_t j = 0; j < count; j++)
            assert_near(values[j], expected[j], relative * (fabsf(expected[j]) + 0x1p-14));
        free(values);
        free(expected);
    }
    olk_safetensors_close(ours);
    olk_safetensors_close(theirs);
}

static void assert_config(const char *original, const char *dtype) {
    json_t *config = read_json(OUT, "config.json"), *before = read_json(original, "config.json"), *value;
    assert_string_equal(json_string_value(json_object_get(config, "dtype")), dtype);
    assert_string_equal(json_string_value(json_object_get(config, "torch_dtype")), dtype);
    const char *key;
    json_object_foreach(before, key, value) {
        if (strcmp(key, "dtype") != 0 && !json_equal(value, json_object_get(config, key)))
            fail_msg("%s changed", key);
    }
    json_decref(config);
    json_decref(before);
}

static void an_export_is_the_folder_that_was_loaded(void **state) {
    (void)state;
    static const struct {
        olk_dtype dtype;
        const char *type, *torch_name;
        double rounding;
    } types[] = {{OLK_F32, "F32", "float32", 0},
                 {OLK_BF16, "BF16", "bfloat16", 0x1p-8},
                 {OLK_F16, "F16", "float16", 0x1p-11}};
    for (int i = 0; i < COUNT_OF(all_fixtures); i++) {
        for (int j = 0; j < COUNT_OF(types); j++) {
            run_export((export_request){all_fixtures[i], OUT "/", .dtype = types[j].dtype});
            assert_int_equal(scratch_exists(OUT), rank == 0);
            if (rank != 0)
                continue;
            assert_same_tensors(OUT, all_fixtures[i], types[j].type, types[j].rounding);
            assert_config(all_fixtures[i], types[j].torch_name);
            assert_false(scratch_exists(OUT ".oarlock-new") || scratch_exists(OUT "/.oarlock-ready"));
        }
    }
}

static void assert_transposed(const olk_safetensors *file, const char *stored_name, olk_lm *lm,
                              const char *name, int part, int parts) {
    olk_parameter *parameter = olk_model_find_parameter(olk_lm_model(lm), name);
    olk_shape shape = olk_parameter_shape(parameter);
    int64_t out = shape.size[0], in = shape.size[1], count;
    float *stored = read_tensor(file, stored_name, &count), *values = malloc(out * in * sizeof *values);
    assert_true(count == parts * out * in && out * in > 1 << 20);
    assert_int_equal(olk_parameter_read(parameter, 0, out * in, values), OLK_OK);
    int64_t wrong = 0;
    for (int64_t i = 0; i < out * in; i++)
        wrong += values[i] != stored[(i % in * parts + part) * out + i / in];
    assert_int_equal(wrong, 0);
    free(stored);
    free(values);
}

static void tensors_larger_than_a_slice_keep_their_order(void **state) {
    (void)state;
    if (rank != 0)
        return;
    make_config(FOLDER, GPT2,
                "'n_layer': 1, 'n_embd': 1030, 'n_head': 5, 'n_inner': 1100, 'vocab_size': 1021");
    olk_job_options options = test_job_options();
    options.alone = true;
    olk_job *job = test_job_create(&options);
    olk_lm_source *random = open_source(FOLDER);
    olk_lm *drawn = olk_lm_create(job, random, NULL);
    assert_int_equal(olk_lm_save(drawn, OUT, OLK_F32), OLK_OK);
    olk_safetensors *file = open_tensors(OUT, "model.safetensors");
    assert_transposed(file, "transformer.h.0.attn.c_attn.weight", drawn,
                      "transformer.h.0.attn.c_attn.weight.v", 2, 3);
    assert_transposed(file, "transformer.h.0.mlp.c_fc.weight", drawn, "transformer.h.0.mlp.c_fc.weight", 0,
                      1);
    olk_safetensors_close(file);
    olk_lm_destroy(drawn);
    olk_lm_source_close(random);

    olk_lm_source *saved = open_source(OUT);
    olk_lm *reloaded = olk_lm_create(job, saved, NULL);
    assert_int_equal(olk_lm_save(reloaded, "again", OLK_F32), OLK_OK);
    assert_same_tensors("again", OUT, "F32", 0);
    olk_lm_destroy(reloaded);
    olk_lm_source_close(saved);
    test_job_destroy(job);
}

static void exporting_over_the_source_loses_nothing_else(void **state) {
    (void)state;
    make_config(FOLDER, GPT2, "");
    copy_weights(FOLDER "/model-00001-of-00001.safetensors", (weights_copy){.fixture = GPT2});
    scratch_write(FOLDER "/model.safetensors.index.json",
                  BYTES("{\"weight_map\": {\"wte.weight\": \"model-00001-of-00001.safetensors\"}}"));
    scratch_write("blob", BYTES("tokens"));
    assert_int_equal(symlink("../blob", FOLDER "/tokenizer.json"), 0);
    scratch_write(FOLDER "/generation_config.json", BYTES("sampling"));
    assert_int_equal(mkdir(FOLDER "/notes", 0700), 0);
    scratch_write(FOLDER "/notes/todo", BYTES("mine"));
    assert_int_equal(symlink(FOLDER, "link"), 0);
    copy_model(FOLDER ".oarlock-new", LLAMA_TIED, ""); /* as a killed export leaves */

    run_export((export_request){FOLDER, "link", .dtype = OLK_F32});
    if (rank == 0) {
        assert_same_tensors(FOLDER, GPT2, "F32", 0);
        scratch_assert_holds(FOLDER "/tokenizer.json", "tokens");
        scratch_assert_holds(FOLDER "/generation_config.json", "sampling");
        assert_false(scratch_exists(FOLDER "/model-00001-of-00001.safetensors") ||
                     scratch_exists(FOLDER "/model.safetensors.index.json"));
        /* The source is someone else's work, and is kept whole. */
        olk_lm_source_close(open_source(FOLDER "/previous-1"));
        scratch_assert_holds(FOLDER "/previous-1/tokenizer.json", "tokens");
    }
    /* Another model must not inherit the tokenizer. */
    run_export((export_request){LLAMA_TIED, FOLDER, .dtype = OLK_F32});
    assert_false(scratch_exists(FOLDER "/previous-2"));
    assert_int_equal(scratch_exists(FOLDER "/tokenizer.json"), rank != 0);
    scratch_assert_holds(FOLDER "/notes/todo", "mine");
    scratch_assert_holds("blob", "tokens");
}

static bool reads_bytes(const char *folder) {
    olk_lm_source *source = open_source(folder);
    olk_lm_info info = OLK_LM_INFO_INIT;
    olk_lm_source_describe(source, &info);
    olk_lm_source_close(source);
    return info.reads_bytes;
}

static void an_export_remembers_reading_bytes(void **state) {
    (void)state;
    copy_model("marked", GPT2, "'oarlock_trained_on_bytes': true");
    make_config("random", "marked", "");
    run_export((export_request){GPT2, "told", .trained_on_bytes = true});
    run_export((export_request){.from = "marked", .to = "continued"});
    run_export((export_request){.from = "random", .to = "on-ids"});
    run_export((export_request){.from = NULL, .to = "built-in"});
    if (rank == 0)
        assert_true(reads_bytes("told") && reads_bytes("continued") && !reads_bytes("on-ids") &&
                    reads_bytes("built-in"));
}

static void a_failed_export_is_the_jobs_error_and_spares_the_old_one(void **state) {
    (void)state;
    run_export((export_request){.from = LLAMA_TIED, .to = OUT});
    copy_model("theirs", LLAMA_TIED, "");
    scratch_write("file", BYTES("mine"));
    static const struct {
        export_request request;
        olk_status kind;
        const char *text;
    } cases[] = {
        {{GPT2, OUT, .file_size_limit = 100}, OLK_ERROR_IO, "config.json: File too large"},
        {{GPT2, OUT, .file_size_limit = 20000}, OLK_ERROR_IO, "model.safetensors: File too large"},
        {{GPT2, OUT, .dtype = OLK_I32}, OLK_ERROR_DTYPE, "not i32"},
        {{GPT2, .to = "theirs"}, OLK_ERROR_ARGUMENT, "theirs/config.json was not written by Oarlock"},
        {{GPT2, .to = "file"}, OLK_ERROR_IO, "file is a file"},
        {{GPT2, .to = "absent/model"}, OLK_ERROR_IO, "No such file"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        olk_error error = try_export(cases[i].request);
        assert_error(&error, cases[i].kind, cases[i].text);
        assert_string_equal(error.op, "olk_lm_save");
        assert_string_equal(error.file, __FILE__);
        if (rank == 0)
            assert_same_tensors(OUT, LLAMA_TIED, "F32", 0);
        assert_same_tensors("theirs", LLAMA_TIED, "F32", 0);
        assert_false(scratch_exists(OUT "/.oarlock-new"));
    }
    scratch_assert_holds("file", "mine");
}

static void add_score_weight(olk_model *model, void *context) {
    (void)context;
    olk_model_add_parameter(model, "score.weight", OLK_SHAPE(2, 3), NULL);
}

static void exports_leave_out_the_parameters_of_a_head(void **state) {
    (void)state;
    olk_job_options alone = test_job_options();
    alone.alone = true;
    olk_job *job = test_job_create(&alone);
    olk_lm_source *source = open_source(LLAMA_UNTIED);
    olk_lm_options options = OLK_LM_OPTIONS_INIT;
    options.head_setup = add_score_weight;
    olk_lm *lm = olk_lm_create(job, source, &options);
    olk_checkpoint_contents contents = OLK_CHECKPOINT_CONTENTS_INIT;
    contents.model = olk_lm_model(lm);
    olk_checkpoint_save(job, "checkpoint", &contents);
    olk_lm_save(lm, "saved", OLK_F32);
    assert_job_ok(job);
    assert_same_tensors("saved", LLAMA_UNTIED, "F32", 0);

    olk_checkpoint *checkpoint = olk_checkpoint_open("checkpoint", NULL);
    float head_weight;
    assert_int_equal(
        olk_checkpoint_read(checkpoint, "score.weight", OLK_SHAPE(2, 3), 0, 1, &head_weight, NULL), OLK_OK);
    assert_int_equal(olk_lm_export(source, checkpoint, OUT, OLK_F32, (olk_progress){0}, NULL), OLK_OK);
    assert_same_tensors(OUT, LLAMA_UNTIED, "F32", 0);
    olk_checkpoint_close(checkpoint);
    olk_lm_destroy(lm);
    olk_lm_source_close(source);
    test_job_destroy(job);
}

int main(void) {
    if (olk_world_start(&rank, NULL, NULL) != OLK_OK)
        return 1;
    const struct CMUnitTest tests[] = {
        scratch_test(an_export_is_the_folder_that_was_loaded),
        scratch_test(exporting_over_the_source_loses_nothing_else),
        scratch_test(an_export_remembers_reading_bytes),
        scratch_test(a_failed_export_is_the_jobs_error_and_spares_the_old_one),
        scratch_test(tensors_larger_than_a_slice_keep_their_order),
        scratch_test(exports_leave_out_the_parameters_of_a_head),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
