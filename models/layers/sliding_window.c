/* The config keys of sliding-window attention, with transformers' defaults. */
#include "models/layers/sliding_window.h"

#include <inttypes.h>
#include <string.h>

/* Returns 0 for no window. */
static int64_t read_window(const olk_config_reader *reader) {
    return olk_config_nullable_integer(reader, "sliding_window", 4096, 0, INT64_MAX);
}

static void read_layer_type(const olk_config_reader *reader, const json_t *type, int layer,
                            olk_lm_config *config) {
    const char *name = json_is_string(type) ? json_string_value(type) : "no string";
    config->is_sliding[layer] = strcmp(name, "sliding_attention") == 0;
    if (!config->is_sliding[layer] && strcmp(name, "full_attention") != 0)
        olk_config_refuse(reader, OLK_ERROR_UNSUPPORTED,
                          "layer_types[%d] is %.100s; supported are full_attention, sliding_attention", layer,
                          name);
    if (config->is_sliding[layer] && config->sliding_window == 0)
        olk_config_refuse(
            reader, OLK_ERROR_PARSE,
            "layer_types[%d] is sliding_attention, but there is no window: sliding_window is null, "
            "or Qwen's use_sliding_window is not true",
            layer);
}

static void choose_sliding_layers(const olk_config_reader *reader, int64_t first_layer,
                                  olk_lm_config *config) {
    config->reads_sliding_window = true;
    const json_t *types = json_object_get(reader->object, "layer_types");
    bool listed = olk_config_has(reader, "layer_types");
    if (listed && (int64_t)json_array_size(types) != config->layers)
        olk_config_refuse(reader, OLK_ERROR_PARSE,
                          "layer_types lists %zu types; it needs one for each of the %" PRId64 " layers",
                          json_array_size(types), config->layers);
    for (int layer = 0; layer < config->layers; layer++) {
        if (listed)
            read_layer_type(reader, json_array_get(types, layer), layer, config);
        else
            config->is_sliding[layer] = config->sliding_window > 0 && layer >= first_layer;
    }
}

void olk_sliding_window_read(const olk_config_reader *reader, olk_lm_config *config) {
    config->sliding_window = read_window(reader);
    choose_sliding_layers(reader, 0, config);
}

void olk_sliding_window_read_optional(const olk_config_reader *reader, olk_lm_config *config) {
    if (olk_config_flag(reader, "use_sliding_window", false))
        config->sliding_window = read_window(reader);
    int64_t first_layer = 0;
    if (config->sliding_window > 0)
        first_layer = olk_config_integer(reader, "max_window_layers", 28, 0, INT32_MAX);
    choose_sliding_layers(reader, first_layer, config);
}
