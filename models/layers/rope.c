/* RoPE's config keys and frequencies, as transformers defines them. */
#include "models/layers/rope.h"

#include <math.h>

static const char *const type_names[] = {"default", "linear", "llama3", NULL};

/* As in transformers 5, rope_scaling wins over rope_parameters unless it is empty. */
static olk_config_reader find_parameters(const olk_config_reader *reader) {
    static const char *const keys[] = {"rope_parameters", "rope_scaling"};
    olk_config_reader inner = {NULL, reader->path, reader->error};
    for (int i = 0; i < 2; i++) {
        json_t *value = json_object_get(reader->object, keys[i]);
        if (json_object_size(value) > 0)
            inner.object = value;
        else if (olk_config_has(reader, keys[i]) && !json_is_object(value))
            olk_config_refuse_key(reader, OLK_ERROR_PARSE, keys[i], "it must be an object or null");
    }
    const char *key;
    json_t *value;
    json_object_foreach(inner.object, key, value) {
        if (json_is_object(value))
            olk_config_refuse_key(&inner, OLK_ERROR_UNSUPPORTED, key,
                                  "all layers must share their RoPE settings");
    }
    return inner;
}

static double read_factor(const olk_config_reader *reader, const char *key) {
    if (!olk_config_has(reader, key))
        olk_config_refuse_key(reader, OLK_ERROR_PARSE, key, "this type of RoPE needs a number there");
    return olk_config_real(reader, key, 1, 1e-6, 1e9);
}

static void refuse_partial_rotation(const olk_config_reader *reader) {
    const char *key = "partial_rotary_factor";
    if (olk_config_has(reader, key) && olk_config_real(reader, key, 1, 0, 1) != 1)
        olk_config_refuse_key(reader, OLK_ERROR_UNSUPPORTED, key, "only 1 is supported");
}

olk_rope_settings olk_rope_settings_read(const olk_config_reader *reader, int64_t context) {
    olk_config_reader inner = find_parameters(reader);
    refuse_partial_rotation(reader);
    refuse_partial_rotation(&inner);
    const char *type_key = olk_config_has(&inner, "rope_type") ? "rope_type" : "type";
    const olk_config_reader *with_theta = olk_config_has(&inner, "rope_theta") ? &inner : reader;
    olk_rope_settings settings = {.type = olk_config_choice(&inner, type_key, type_names)};
    settings.theta = olk_config_real(with_theta, "rope_theta", 1e4, 1, 1e30);
    if (settings.type != OLK_ROPE_DEFAULT)
        settings.factor = read_factor(&inner, "factor");
    if (settings.type == OLK_ROPE_LLAMA3) {
        const char *key = "original_max_position_embeddings";
        settings.original_context =
            olk_config_integer(olk_config_has(reader, key) ? reader : &inner, key, context, 1, INT32_MAX);
        settings.low_factor = read_factor(&inner, "low_freq_factor");
        settings.high_factor = read_factor(&inner, "high_freq_factor");
        if (settings.high_factor <= settings.low_factor)
            olk_config_refuse_key(&inner, OLK_ERROR_PARSE, "high_freq_factor",
                                  "it must exceed low_freq_factor");
    }
    return settings;
}

static json_t *make_scaling(const olk_rope_settings *settings) {
    const char *type = type_names[settings->type];
    if (settings->type == OLK_ROPE_DEFAULT)
        return json_null();
    if (settings->type == OLK_ROPE_LINEAR)
        return json_pack("{s:s, s:f}", "rope_type", type, "factor", settings->factor);
    return json_pack("{s:s, s:f, s:f, s:f, s:I}", "rope_type", type, "factor", settings->factor,
                     "low_freq_factor", settings->low_factor, "high_freq_factor", settings->high_factor,
                     "original_max_position_embeddings", (json_int_t)settings->original_context);
}

/* transformers 4 ignores rope_parameters, and would quietly use its own theta. Both versions read the two
 * keys that this writes. */
bool olk_rope_settings_write(const olk_rope_settings *settings, json_t *config) {
    return json_object_set_new(config, "rope_theta", json_real(settings->theta)) == 0 &&
           json_object_set_new(config, "rope_scaling", make_scaling(settings)) == 0;
}

/* Llama 3 divides the frequencies whose wavelength is long beside the original context, keeps those whose
 * wavelength is short, and interpolates between the two. */
static double scale_as_llama3(const olk_rope_settings *settings, double frequency) {
    double turns = (double)settings->original_context * frequency / (2 * M_PI);
    double kept = (turns - settings->low_factor) / (settings->high_factor - settings->low_factor);
    kept = fmin(fmax(kept, 0), 1);
    return frequency * (kept + (1 - kept) / settings->factor);
}

void olk_rope_frequencies(const olk_rope_settings *settings, int64_t head_dim, float *frequencies) {
    for (int64_t i = 0; i < head_dim / 2; i++) {
        /* This is f32, as in transformers, because at large positions that rounding is part of a trained
         * model. */
        double frequency = 1.0f / powf((float)settings->theta, (float)(2 * i) / (float)head_dim);
        if (settings->type == OLK_ROPE_LINEAR)
            frequency /= settings->factor;
        else if (settings->type == OLK_ROPE_LLAMA3)
            frequency = scale_as_llama3(settings, frequency);
        frequencies[i] = (float)frequency;
    }
}
