/* A model's folder. An input is its config.json, then after a NUL its index, and after another its
 * generation_config.json. The shards are those of a GPT-2 in which every size is 1. */
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "oarlock.h"
#include "runtime/core/arithmetic.h"
#include "tests/fuzz/harness.h"

#define SEED(literal) fuzz_seed(literal, sizeof(literal) - 1)
#define SMALL                                                                                                \
    "\"num_hidden_layers\":2,\"hidden_size\":24,\"num_attention_heads\":4,\"num_key_value_heads\":2,"

void fuzz_make_seeds(void) {
    SEED(
        "{\"model_type\":\"gpt2\",\"vocab_size\":1,\"n_positions\":1,\"n_embd\":1,\"n_head\":1,\"n_layer\":1,"
        "\"n_inner\":1,\"activation_function\":\"gelu\",\"tie_word_embeddings\":true,\"eos_token_id\":0}\0"
        "{\"metadata\":{},\"weight_map\":{\"wte.weight\":\"a\",\"h.0.ln_1.bias\":\"b\",\"wpe.weight\":\"a\"}}"
        "\0"
        "{\"eos_token_id\":[1,2]}");
    SEED("\xef\xbb\xbf{" SMALL
         "\"model_type\":\"llama\",\"pad_token_id\":-1,\"mlp_bias\":true,\"rope_theta\":5e5,"
         "\"rope_scaling\":{\"rope_type\":\"llama3\",\"factor\":8,\"low_freq_factor\":1,\"high_freq_factor\":"
         "4,"
         "\"original_max_position_embeddings\":8192},\"eos_token_id\":[1,8,9]}");
    SEED("{" SMALL "\"model_type\":\"qwen2\",\"use_sliding_window\":true,\"sliding_window\":4,"
         "\"max_window_layers\":1,\"rope_parameters\":{\"type\":\"linear\",\"factor\":2.5}}");
    SEED("{" SMALL
         "\"model_type\":\"qwen3\",\"head_dim\":8,\"attention_bias\":true,\"use_sliding_window\":true,"
         "\"layer_types\":[\"sliding_attention\",\"full_attention\"],\"oarlock_trained_on_bytes\":true}");
    SEED("{" SMALL
         "\"model_type\":\"mistral\",\"sliding_window\":null,\"head_dim\":null,\"rms_norm_eps\":1e-5}");
    SEED("{\"model_type\":\"mixtral\",\"num_local_experts\":8,\"quantization_config\":{\"bits\":4}}");
}

static const char *path_of(const char *name) {
    static char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", fuzz_folder(), name);
    return path;
}

/* Of modules with a weight, which is a matrix unless it is a norm's, and but for the embeddings a bias. */
static void write_shard(const char *name, const char *const *modules, bool biases) {
    olk_safetensors_writer *writer = olk_safetensors_writer_create(path_of(name), OLK_F32, NULL);
    int64_t sizes[16];
    int count = 0;
    for (; *modules; modules++) {
        int64_t outputs = strstr(*modules, "c_attn") ? 3 : 1;
        for (int is_bias = 0; is_bias <= biases; is_bias++) {
            char tensor[64];
            snprintf(tensor, sizeof tensor, "%s.%s", *modules, is_bias ? "bias" : "weight");
            olk_shape shape = is_bias || strstr(*modules, "ln_") ? OLK_SHAPE(outputs) : OLK_SHAPE(1, outputs);
            FUZZ_REQUIRE(olk_safetensors_writer_add(writer, tensor, shape, NULL) == OLK_OK);
            sizes[count++] = outputs;
        }
    }
    for (int i = 0; i < count; i++)
        olk_safetensors_writer_write(writer, i, 0, sizes[i], (const float[3]){0}, NULL);
    FUZZ_REQUIRE(olk_safetensors_writer_finish(writer, NULL) == OLK_OK);
    olk_safetensors_writer_destroy(writer);
}

static void prepare_folder(void) {
    if (mkdir(path_of("copy"), 0700) != 0)
        return;
    write_shard("a", (const char *[]){"wte", "wpe", NULL}, false);
    write_shard("b",
                (const char *[]){"h.0.ln_1", "h.0.attn.c_attn", "h.0.attn.c_proj", "h.0.ln_2", "h.0.mlp.c_fc",
                                 "h.0.mlp.c_proj", "ln_f", NULL},
                true);
}

/* Returns how many of the files there are. */
static int write_files(const uint8_t *data, size_t size) {
    static const char *const names[] = {"config.json", "model.safetensors.index.json",
                                        "generation_config.json"};
    int written = 0;
    for (size_t i = 0, at = 0; i < COUNT_OF(names); i++) {
        unlink(path_of(names[i]));
        if (at >= size)
            continue;
        size_t length = strnlen((const char *)data + at, size - at);
        fuzz_write(names[i], data + at, length);
        at += length + 1;
        written++;
    }
    return written;
}

static olk_lm_source *open_source(const char *folder, bool from_scratch, olk_lm_info *info) {
    olk_lm_source_options options = OLK_LM_SOURCE_OPTIONS_INIT;
    options.from_scratch = from_scratch;
    olk_error error = {.kind = OLK_OK};
    olk_lm_source *source = olk_lm_source_open(folder, &options, &error);
    FUZZ_REQUIRE(source ? error.kind == OLK_OK : error.kind != OLK_OK && error.message[0]);
    *info = (olk_lm_info)OLK_LM_INFO_INIT;
    olk_lm_source_describe(source, info);
    return source;
}

static void check_it_reads_back(const olk_lm_source *source, const olk_lm_info *info) {
    unlink(path_of("copy/config.json"));
    unlink(path_of("copy/generation_config.json"));
    FUZZ_REQUIRE(olk_lm_source_write(source, path_of("copy"), false, (olk_progress){0}, NULL) == OLK_OK);
    olk_lm_info again;
    olk_lm_source *copy = open_source(path_of("copy"), true, &again);
    FUZZ_REQUIRE(copy && again.parameters == info->parameters && again.family == info->family);
    olk_lm_source_close(copy);
}

void fuzz_one(const uint8_t *data, size_t size) {
    prepare_folder();
    bool has_index = write_files(data, size) > 1;
    olk_lm_info info;
    olk_lm_source *source = open_source(fuzz_folder(), !has_index, &info);
    if (!source)
        return;
    FUZZ_REQUIRE(info.parameters > 0 && info.heads % info.kv_heads == 0 && info.random_weights == !has_index);
    olk_lm_end_tokens ends;
    if (olk_lm_source_end_tokens(source, &ends, NULL) == OLK_OK)
        FUZZ_REQUIRE(ends.count <= OLK_LM_MAX_END_TOKENS && !olk_lm_is_end_token(&ends, -1));
    check_it_reads_back(source, &info);
    olk_lm_source_close(source);
}
