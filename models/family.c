/* Choosing a config's family, and the checks that apply to every family. */
#include "models/family.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/core/arithmetic.h"
#include "runtime/core/error.h"

static const olk_lm_family *const families[] = {
#define OLK_LM_FAMILY(name) &olk_##name##_family,
#include "models/families/list.h"
#undef OLK_LM_FAMILY
};

static const olk_lm_family *choose_family(const olk_config_reader *reader) {
    const char *types[COUNT_OF(families) + 1] = {NULL};
    for (int i = 0; i < COUNT_OF(families); i++)
        types[i] = families[i]->model_type;
    if (!olk_config_has(reader, "model_type"))
        olk_config_refuse_key(reader, OLK_ERROR_PARSE, "model_type", "it must name a family, such as llama");
    return families[olk_config_choice(reader, "model_type", types)];
}

bool olk_lm_is_base_architecture(const char *name) {
    for (int i = 0; i < COUNT_OF(families); i++)
        if (strcmp(name, families[i]->base_architecture) == 0)
            return true;
    return false;
}

static void refuse_variants(const olk_config_reader *reader) {
    static const struct {
        const char *key, *reason;
    } variants[] = {
        {"quantization_config", "a quantised model cannot be trained: start from the original"},
        {"quantization", "a quantised model cannot be trained: start from the original"},
        {"num_local_experts", "mixtures of experts are not supported"},
        {"num_experts", "mixtures of experts are not supported"},
        {"n_routed_experts", "mixtures of experts are not supported"},
        {"pruned_heads", "pruned heads are not supported"},
    };
    for (int i = 0; i < COUNT_OF(variants); i++) {
        json_t *value = json_object_get(reader->object, variants[i].key);
        if (json_object_size(value) > 0 || json_number_value(value) > 1)
            olk_config_refuse_key(reader, OLK_ERROR_UNSUPPORTED, variants[i].key, variants[i].reason);
    }
    olk_config_require_true(reader, "is_causal");
    olk_config_require_false(reader, "add_cross_attention");
}

void olk_lm_require_even_heads(const olk_config_reader *reader, const olk_lm_config *config) {
    if (config->hidden_size % config->heads != 0)
        olk_config_refuse(reader, OLK_ERROR_SHAPE,
                          "a hidden size of %" PRId64 " does not divide into %" PRId64 " heads",
                          config->hidden_size, config->heads);
}

static void check_heads(const olk_config_reader *reader, const olk_lm_config *config) {
    if (config->head_dim == 0)
        olk_lm_require_even_heads(reader, config);
    if (config->heads % config->kv_heads != 0)
        olk_config_refuse(reader, OLK_ERROR_SHAPE,
                          "num_key_value_heads is %" PRId64 ", which does not divide the %" PRId64 " heads",
                          config->kv_heads, config->heads);
    if (config->head_dim > OLK_LM_MAX_HEAD_DIM)
        olk_config_refuse(reader, OLK_ERROR_UNSUPPORTED, "the head dim is %" PRId64 "; the limit is %d",
                          config->head_dim, OLK_LM_MAX_HEAD_DIM);
    if (config->uses_rope && config->head_dim % 2 != 0)
        olk_config_refuse(reader, OLK_ERROR_SHAPE, "the head dim is %" PRId64 ", and RoPE needs an even one",
                          config->head_dim);
}

void olk_lm_config_read(const olk_config_reader *reader, olk_lm_config *config) {
    refuse_variants(reader);
    *config = (olk_lm_config){.family = choose_family(reader), .padding_id = -1};
    if (config->family->settings_size > 0) {
        config->settings = calloc(1, config->family->settings_size);
        if (!config->settings) {
            olk_error_no_host_memory(reader->error);
            return;
        }
    }
    config->initializer_range = olk_config_real(reader, "initializer_range", 0.02, 0, 1);
    if (config->initializer_range == 0) /* transformers takes 0 to mean unset. */
        config->initializer_range = 0.02;
    config->family->read_config(reader, config);
    check_heads(reader, config);
}

olk_status olk_lm_declare_parameters(const olk_lm_config *config, olk_lm_tables *tables, olk_error *error) {
    const olk_lm_family *family = config->family;
    family->declare_embedding(config, &tables->embedding);
    family->declare_layer(config, &tables->layer);

    olk_lm_module output_layer = tables->embedding.modules[0];
    output_layer.name = OLK_LM_OUTPUT_MODULE;
    olk_lm_declare(&tables->head, &output_layer, 1);
    family->declare_final_norm(config, &tables->head);

    const olk_lm_table *all[] = {&tables->embedding, &tables->layer, &tables->head};
    for (int i = 0; i < COUNT_OF(all); i++) {
        if (all[i]->error.kind != OLK_OK) {
            *error = all[i]->error;
            return error->kind;
        }
    }
    return OLK_OK;
}
