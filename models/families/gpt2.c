/* GPT-2 (Radford et al., 2019): learned positions, and pre-norm layers with LayerNorm and a GELU MLP. */
#include <math.h>

#include "models/family.h"
#include "models/layers/attention.h"
#include "models/layers/projection.h"
#include "runtime/core/arithmetic.h"

/* The config. */

typedef struct gpt2_settings {
    bool exact_gelu; /* otherwise it is the tanh approximation */
} gpt2_settings;

/* transformers also accepts the name that other families use, and lets that one win. */
static int64_t read_size(const olk_config_reader *reader, const char *key, const char *alias,
                         int64_t fallback, int64_t most) {
    return olk_config_integer(reader, olk_config_has(reader, alias) ? alias : key, fallback, 1, most);
}

static bool read_exact_gelu(const olk_config_reader *reader) {
    static const char *const activations[] = {"gelu_new",         "gelu_pytorch_tanh",
                                              "gelu_python_tanh", "gelu_fast",
                                              "gelu_accurate",    "gelu",
                                              "gelu_python",      NULL};
    const int first_exact_activation = 5;
    return olk_config_choice(reader, "activation_function", activations) >= first_exact_activation;
}

static bool read_has_dropout(const olk_config_reader *reader) {
    static const char *const rates[] = {"embd_pdrop", "attn_pdrop", "resid_pdrop"};
    for (int i = 0; i < COUNT_OF(rates); i++)
        if (olk_config_real(reader, rates[i], 0.1, 0, 1) > 0)
            return true;
    return false;
}

static void read_config(const olk_config_reader *reader, olk_lm_config *config) {
    gpt2_settings *settings = config->settings;
    config->vocabulary = olk_config_integer(reader, "vocab_size", 50257, 1, OLK_LM_MAX_VOCABULARY);
    config->context = read_size(reader, "n_positions", "max_position_embeddings", 1024, OLK_LM_MAX_CONTEXT);
    config->layers = read_size(reader, "n_layer", "num_hidden_layers", 12, OLK_LM_MAX_LAYERS);
    config->hidden_size = read_size(reader, "n_embd", "hidden_size", 768, OLK_LM_MAX_HIDDEN_SIZE / 4);
    config->heads = read_size(reader, "n_head", "num_attention_heads", 12, OLK_LM_MAX_HEADS);
    config->kv_heads = config->heads;
    config->head_dim = config->hidden_size / config->heads;
    olk_lm_require_even_heads(reader, config);
    config->default_end_id = 50256;
    config->intermediate_size =
        olk_config_integer_or_null(reader, "n_inner", 4 * config->hidden_size, 1, OLK_LM_MAX_HIDDEN_SIZE);
    config->norm_epsilon = olk_config_real(reader, "layer_norm_epsilon", 1e-5, 0, 1);
    config->tied = olk_config_flag(reader, "tie_word_embeddings", true);
    settings->exact_gelu = read_exact_gelu(reader);
    config->has_dropout = read_has_dropout(reader);
    olk_config_require_true(reader, "scale_attn_weights");
    olk_config_require_false(reader, "scale_attn_by_inverse_layer_idx");
    olk_config_require_false(reader, "reorder_and_upcast_attn");
}

/* The parameters. */

static const olk_lm_naming naming = {
    .base_prefix = "transformer.",
    .layer_prefix = "transformer.h.",
    .unused_tensors = (const char *const[]){"*.attn.bias", "*.attn.masked_bias", NULL},
};

static void declare_embedding(const olk_lm_config *config, olk_lm_table *table) {
    int64_t hidden = config->hidden_size;
    olk_lm_init init = OLK_LM_NORMAL(config->initializer_range);
    /* clang-format off */
    const olk_lm_module modules[] = {
        {"transformer.wte", OLK_SHAPE(config->vocabulary, hidden), OLK_LM_VOCABULARY_PARALLEL, .init = init},
        {"transformer.wpe", OLK_SHAPE(config->context, hidden),    OLK_LM_REPLICATED,          .init = init},
    };
    /* clang-format on */
    olk_lm_declare(table, modules, COUNT_OF(modules));
}

/* transformers' Conv1D is a linear layer with a bias, whose weight is stored transposed. */
#define CONV1D .bias = true, .transposed = true

static void declare_layer(const olk_lm_config *config, olk_lm_table *table) {
    int64_t hidden = config->hidden_size, head = config->head_dim;
    int64_t inner = config->intermediate_size, unit = olk_lm_mlp_unit(inner);
    olk_lm_init init = OLK_LM_NORMAL(config->initializer_range);
    /* Projections into the residual stream start smaller, so that its variance does not grow with depth. */
    olk_lm_init small = OLK_LM_NORMAL(config->initializer_range / sqrt(2.0 * (double)config->layers));
    /* clang-format off */
    const olk_lm_module modules[] = {
        {"ln_1",        OLK_SHAPE(hidden),         OLK_LM_REPLICATED,            OLK_LM_ONES, .bias = true},
        {"attn.c_attn", OLK_SHAPE(hidden, hidden), OLK_LM_COLUMN_PARALLEL(head), init, CONV1D, .parts = 3},
        {"attn.c_proj", OLK_SHAPE(hidden, hidden), OLK_LM_ROW_PARALLEL(head),    small, CONV1D},
        {"ln_2",        OLK_SHAPE(hidden),         OLK_LM_REPLICATED,            OLK_LM_ONES, .bias = true},
        {"mlp.c_fc",    OLK_SHAPE(inner, hidden),  OLK_LM_COLUMN_PARALLEL(unit), init, CONV1D},
        {"mlp.c_proj",  OLK_SHAPE(hidden, inner),  OLK_LM_ROW_PARALLEL(unit),    small, CONV1D},
    };
    /* clang-format on */
    olk_lm_declare(table, modules, COUNT_OF(modules));
}

static void declare_final_norm(const olk_lm_config *config, olk_lm_table *table) {
    olk_lm_module norm = {.name = "transformer.ln_f",
                          .shape = OLK_SHAPE(config->hidden_size),
                          .init = OLK_LM_ONES,
                          .bias = true};
    olk_lm_declare(table, &norm, 1);
}

/* The forward pass. */

static olk_tensor *embed_positions(const olk_lm_call *call) {
    olk_tensor *table = olk_lm_weight(call, "transformer.wpe");
    if (call->positions)
        return olk_embedding(table, call->positions);
    return olk_slice(table, 0, 0, olk_tensor_shape(call->tokens).size[1]);
}

static olk_tensor *embed(const olk_lm_call *call) {
    olk_tensor *positions = embed_positions(call);
    olk_tensor *tokens = olk_embedding(olk_lm_weight(call, "transformer.wte"), call->tokens);
    return olk_add(olk_lm_sequence_parallel(tokens), positions);
}

static olk_tensor *attention(const olk_lm_call *call, olk_tensor *input) {
    olk_lm_qkv qkv = olk_lm_project_qkv(call, OLK_LM_MODULES("attn.c_attn"), input);
    olk_lm_split_heads(call, &qkv);
    return olk_lm_project(call, "attn.c_proj", olk_lm_attend(call, qkv, OLK_LM_DEFAULT_SCALE));
}

static olk_tensor *mlp(const olk_lm_call *call, olk_tensor *input) {
    const gpt2_settings *settings = call->config->settings;
    olk_tensor *inner = olk_lm_project(call, "mlp.c_fc", input);
    olk_tensor *activated = settings->exact_gelu ? olk_gelu(inner) : olk_gelu_tanh(inner);
    return olk_lm_project(call, "mlp.c_proj", activated);
}

static void layer(const olk_lm_call *call, olk_lm_residual *residual) {
    olk_tensor *normed = olk_lm_residual_layer_norm(call, "ln_1", residual);
    olk_lm_add_branch(call, residual, attention(call, normed), "attention");

    normed = olk_lm_residual_layer_norm(call, "ln_2", residual);
    olk_lm_add_branch(call, residual, mlp(call, normed), "mlp");
}

static olk_tensor *final_norm(const olk_lm_call *call, olk_lm_residual *residual) {
    return olk_lm_residual_layer_norm(call, "transformer.ln_f", residual);
}

const olk_lm_family olk_gpt2_family = {
    .model_type = "gpt2",
    .architecture = "GPT2LMHeadModel",
    .base_architecture = "GPT2Model",
    .naming = &naming,
    .read_config = read_config,
    .settings_size = sizeof(gpt2_settings),
    .declare_embedding = declare_embedding,
    .declare_layer = declare_layer,
    .declare_final_norm = declare_final_norm,
    .embed = embed,
    .layer = layer,
    .final_norm = final_norm,
};
