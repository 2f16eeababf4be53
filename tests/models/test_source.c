/* What opening a folder accepts and refuses. None of it needs a job. */
#include <string.h>
#include <unistd.h>

#include "tests/models/fixtures.h"

#define FOLDER "folder"
#define WEIGHTS FOLDER "/model.safetensors"
#define INDEX FOLDER "/model.safetensors.index.json"

static olk_lm_info describe(const char *folder, bool from_scratch) {
    olk_error error;
    olk_lm_source_options options = OLK_LM_SOURCE_OPTIONS_INIT;
    options.from_scratch = from_scratch;
    olk_lm_source *source = olk_lm_source_open(folder, &options, &error);
    if (!source)
        fail_msg("%s", error.message);
    olk_lm_info info = OLK_LM_INFO_INIT;
    assert_int_equal(olk_lm_source_describe(source, &info), OLK_OK);
    olk_lm_source_close(source);
    return info;
}

static void assert_refused(olk_status kind, const char *text) {
    olk_error error;
    if (olk_lm_source_open(FOLDER, NULL, &error))
        fail_msg("accepted, where \"%s\" was expected", text);
    assert_error(&error, kind, text);
    assert_error(&error, kind, FOLDER);
}

/* The counts are those of the published models. */
static void defaults_are_those_of_transformers(void **state) {
    (void)state;
    make_config(FOLDER, NULL, "'model_type': 'gpt2'");
    olk_lm_info info = describe(FOLDER, false);
    assert_int_equal(info.parameters, 124439808);
    assert_true(info.tied && info.context_is_limit && info.config_dropout && info.heads == 12);

    make_config(FOLDER, NULL,
                "'model_type': 'gpt2', 'hidden_size': 1024, 'num_hidden_layers': 24, 'n_head': 16");
    assert_int_equal(describe(FOLDER, false).parameters, 354823168);

    make_config(FOLDER, NULL, "'model_type': 'llama'");
    info = describe(FOLDER, false);
    assert_int_equal(info.parameters, 6738415616);
    assert_true(!info.tied && !info.context_is_limit && !info.config_dropout && info.context == 2048);

    make_config(
        FOLDER, NULL,
        "'model_type': 'llama', 'vocab_size': 128256, 'hidden_size': 16384, 'intermediate_size': 53248,"
        "'num_hidden_layers': 126, 'num_attention_heads': 128, 'num_key_value_heads': 8");
    assert_int_equal(describe(FOLDER, false).parameters, 405853388800);

    info = describe(NULL, false);
    assert_true(info.random_weights && info.reads_bytes && info.vocabulary == 256);
}

static void a_config_reads_however_it_was_saved(void **state) {
    (void)state;
    make_config(FOLDER, NULL, "");
    scratch_write(
        FOLDER "/config.json",
        BYTES("\xef\xbb\xbf{\r\n\t\"model_type\": \"llama\",\r\n\"head_dim\": null, \"pad_token_id\": -1,"
              "\"rope_scaling\": null, \"quantization_config\": null, \"pruned_heads\": {},"
              "\"num_key_value_heads\": null, \"note\": [\"caf\xc3\xa9\"]\r\n}\r\n\r\n"));
    assert_int_equal(describe(FOLDER "/", false).parameters, 6738415616);
    scratch_write(FOLDER "/config.json", BYTES("{\n\"model_type\": \"llama\",\n}"));
    assert_refused(OLK_ERROR_PARSE, "line 3");
    scratch_write(FOLDER "/config.json", BYTES("[]"));
    assert_refused(OLK_ERROR_PARSE, "a JSON list");
    assert_int_equal(truncate(FOLDER "/config.json", INT64_C(1) << 30), 0);
    assert_refused(OLK_ERROR_PARSE, "the limit is");
    scratch_remove(FOLDER "/config.json");
    assert_refused(OLK_ERROR_IO, "config.json: No such file");
    scratch_remove(FOLDER);
    assert_refused(OLK_ERROR_IO, "No such file");
    scratch_write(FOLDER, BYTES("{}"));
    assert_refused(OLK_ERROR_IO, "give the folder");
}

static void configs_that_cannot_be_honoured_are_refused(void **state) {
    (void)state;
    static const struct {
        const char *fixture, *changes;
        olk_status kind;
        const char *text;
    } cases[] = {
        {GPT2, "'model_type': null", OLK_ERROR_PARSE, "model_type is missing"},
        {GPT2, "'model_type': 'mixtral'", OLK_ERROR_UNSUPPORTED, "\"mixtral\"; supported are gpt2, llama"},
        {GPT2, "'quantization_config': {'quant_method': 'gptq'}", OLK_ERROR_UNSUPPORTED, "gptq"},
        {GPT2, "'activation_function': 'relu'", OLK_ERROR_UNSUPPORTED, "activation_function is \"relu\""},
        {GPT2, "'scale_attn_weights': false", OLK_ERROR_UNSUPPORTED, "scale_attn_weights is false"},
        {GPT2, "'scale_attn_by_inverse_layer_idx': true", OLK_ERROR_UNSUPPORTED, "inverse_layer_idx is true"},
        {GPT2, "'reorder_and_upcast_attn': true", OLK_ERROR_UNSUPPORTED, "reorder_and_upcast_attn"},
        {GPT2, "'add_cross_attention': true", OLK_ERROR_UNSUPPORTED, "add_cross_attention"},
        {GPT2, "'pruned_heads': {'0': [1]}", OLK_ERROR_UNSUPPORTED, "pruned_heads"},
        {GPT2, "'n_head': 0", OLK_ERROR_PARSE, "n_head is 0; it must be an integer from 1"},
        {GPT2, "'n_head': 5", OLK_ERROR_SHAPE, "24 does not divide into 5 heads"},
        {GPT2, "'n_embd': 1536", OLK_ERROR_UNSUPPORTED, "the head dim is 512"},
        {GPT2, "'n_embd': '24'", OLK_ERROR_PARSE, "n_embd is \"24\""},
        {GPT2, "'n_layer': 2.5", OLK_ERROR_PARSE, "n_layer is 2.5"},
        {GPT2, "'n_layer': 4000000000", OLK_ERROR_PARSE, "n_layer is 4000000000"},
        {LLAMA_TIED, "'num_local_experts': 8", OLK_ERROR_UNSUPPORTED, "experts"},
        {LLAMA_TIED, "'is_causal': false", OLK_ERROR_UNSUPPORTED, "is_causal"},
        {LLAMA_TIED, "'hidden_act': 'gelu'", OLK_ERROR_UNSUPPORTED, "hidden_act is \"gelu\""},
        {LLAMA_TIED, "'num_key_value_heads': 4", OLK_ERROR_SHAPE, "does not divide the 6 heads"},
        {LLAMA_TIED, "'head_dim': 5", OLK_ERROR_SHAPE, "needs an even one"},
        {LLAMA_TIED, "'vocab_size': -1", OLK_ERROR_PARSE, "vocab_size is -1"},
        {LLAMA_TIED, "'pad_token_id': 61", OLK_ERROR_PARSE, "pad_token_id is 61"},
        {LLAMA_TIED, "'rms_norm_eps': -1e-5", OLK_ERROR_PARSE, "rms_norm_eps"},
        {LLAMA_TIED, "'tie_word_embeddings': 'false'", OLK_ERROR_PARSE, "true or false"},
        {LLAMA_TIED, "'partial_rotary_factor': 0.5", OLK_ERROR_UNSUPPORTED, "partial_rotary_factor"},
        {LLAMA_TIED, "'rope_parameters': {'rope_type': 'yarn'}", OLK_ERROR_UNSUPPORTED, "\"yarn\""},
        {LLAMA_TIED, "'rope_scaling': {'type': 'dynamic'}", OLK_ERROR_UNSUPPORTED, "\"dynamic\""},
        {LLAMA_TIED, "'rope_scaling': {'type': 'linear'}", OLK_ERROR_PARSE, "factor is missing"},
        {LLAMA_TIED, "'rope_scaling': 'linear'", OLK_ERROR_PARSE, "an object or null"},
        {LLAMA_TIED, "'rope_parameters': {'full_attention': {}}", OLK_ERROR_UNSUPPORTED, "full_attention"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        make_config(FOLDER, cases[i].fixture, cases[i].changes);
        assert_refused(cases[i].kind, cases[i].text);
    }
}

static void weights_must_match_the_config(void **state) {
    (void)state;
    copy_model(FOLDER, GPT2, "'n_inner': 36");
    assert_refused(OLK_ERROR_SHAPE, "h.0.mlp.c_fc.bias is [35], where config.json makes it [36]");
    copy_model(FOLDER, GPT2, "'n_layer': 1");
    assert_refused(OLK_ERROR_UNSUPPORTED, "transformer.h.1.attn.c_attn.bias has no place");
    copy_model(FOLDER, LLAMA_TIED, "'tie_word_embeddings': false");
    assert_refused(OLK_ERROR_PARSE, "lack tensor lm_head.weight");
    copy_model(FOLDER, LLAMA_UNTIED, "'tie_word_embeddings': true");
    assert_refused(OLK_ERROR_PARSE, "lm_head.weight differs from model.embed_tokens.weight");

    make_config(FOLDER, GPT2, "");
    copy_weights(WEIGHTS, (weights_copy){GPT2, .except = "*.1.attn.c_attn.bias"});
    assert_refused(OLK_ERROR_PARSE, "lack tensor transformer.h.1.attn.c_attn.bias");
    make_config(FOLDER, GPT2, "");
    copy_weights(WEIGHTS, (weights_copy){GPT2, .extra = "wpe.weight", .extra_is = "transformer.wpe.weight"});
    assert_refused(OLK_ERROR_PARSE, "wpe.weight is stored twice");
    scratch_write_safetensors(
        WEIGHTS, "{\"ln_f.bias\":{\"dtype\":\"I8\",\"shape\":[1],\"data_offsets\":[0,1]}}", BYTES("1"));
    assert_refused(OLK_ERROR_DTYPE, "ln_f.bias is I8");
}

static void a_broken_download_does_not_train(void **state) {
    (void)state;
    static const struct {
        const char *file, *content;
        olk_status kind;
        const char *text;
    } cases[] = {
        {"tokenizer.json", "{}", OLK_ERROR_IO, "yet has tokenizer.json"},
        {".gitattributes", "", OLK_ERROR_IO, "`from_scratch`"},
        {"pytorch_model.bin", "", OLK_ERROR_UNSUPPORTED, "pytorch_model.bin, and only safetensors"},
        {"model.safetensors.part", "", OLK_ERROR_IO, "has model.safetensors.part"},
        {"model-00001-of-00002.safetensors", "", OLK_ERROR_IO, "nor model.safetensors.index.json"},
        {"model.safetensors", "", OLK_ERROR_PARSE, "truncated"},
        {"model.safetensors.index.json", "{}", OLK_ERROR_PARSE, "no weight_map"},
        {"model.safetensors.index.json", "{\"weight_map\":{\"a\":\"b\"}}", OLK_ERROR_IO, "lacks b,"},
        {"model.safetensors.index.json", "{\"weight_map\":{\"a\":\"../b\"}}", OLK_ERROR_PARSE, "one is ../b"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        make_config(FOLDER, GPT2, "");
        scratch_write(path_in(FOLDER, cases[i].file), cases[i].content, strlen(cases[i].content));
        assert_refused(cases[i].kind, cases[i].text);
        assert_true(describe(FOLDER, true).random_weights);
    }
    make_config(FOLDER, GPT2, "");
    scratch_write(FOLDER "/.DS_Store", BYTES(""));
    assert_true(describe(FOLDER, false).random_weights);
    assert_int_equal(symlink("../blobs/1234", WEIGHTS), 0);
    assert_refused(OLK_ERROR_IO, "model.safetensors is a link to a file that is not there");
    copy_model(FOLDER, GPT2, "");
    assert_int_equal(symlink("../blobs/1234", FOLDER "/tokenizer.json"), 0);
    assert_refused(OLK_ERROR_IO, "tokenizer.json is a link");
}

static void text_is_bytes_only_where_no_tokenizer_could_be_meant(void **state) {
    (void)state;
    assert_false(describe(GPT2, false).reads_bytes);
    assert_true(describe(GPT2, true).reads_bytes);
    copy_model(FOLDER, GPT2, "'oarlock_trained_on_bytes': true");
    assert_true(describe(FOLDER, false).reads_bytes);
    scratch_write(FOLDER "/tokenizer.json", BYTES("{}"));
    olk_lm_info info = describe(FOLDER, true);
    assert_true(info.has_tokenizer && !info.reads_bytes);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(defaults_are_those_of_transformers),
        scratch_test(a_config_reads_however_it_was_saved),
        scratch_test(configs_that_cannot_be_honoured_are_refused),
        scratch_test(weights_must_match_the_config),
        scratch_test(a_broken_download_does_not_train),
        scratch_test(text_is_bytes_only_where_no_tokenizer_could_be_meant),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
