/* The settings of rotary position embeddings, and the frequencies that they give. */
#ifndef OLK_MODELS_LAYERS_ROPE_H
#define OLK_MODELS_LAYERS_ROPE_H

#include "models/hf/config_reader.h"

typedef enum olk_rope_type {
    OLK_ROPE_DEFAULT,
    OLK_ROPE_LINEAR,
    OLK_ROPE_LLAMA3
} olk_rope_type;

typedef struct olk_rope_settings {
    olk_rope_type type;
    double theta;
    double factor;                  /* linear and llama3 */
    double low_factor, high_factor; /* llama3 */
    int64_t original_context;       /* llama3 */
} olk_rope_settings;

/* Reads either spelling: rope_theta and rope_scaling (transformers 4), or rope_parameters (5). */
olk_rope_settings olk_rope_settings_read(const olk_config_reader *reader, int64_t context);

/* Puts them into a config so that both versions read the same. False if memory ran out. */
bool olk_rope_settings_write(const olk_rope_settings *settings, json_t *config);

/* Fills `frequencies`, which is [head_dim / 2]. */
void olk_rope_frequencies(const olk_rope_settings *settings, int64_t head_dim, float *frequencies);

#endif
