/* Where a model comes from: a checked folder, or the built-in config. */
#ifndef OLK_MODELS_SOURCE_H
#define OLK_MODELS_SOURCE_H

#include "models/companions.h"
#include "models/weights.h"
#include "oarlock/language_model.h"

#define OLK_TRAINED_ON_BYTES_KEY "oarlock_trained_on_bytes"

/* Its files stay open, so it outlives an export over its own folder. */
struct olk_lm_source {
    char folder[PATH_MAX]; /* empty for the built-in model */
    json_t *json;          /* the config as it was read */
    olk_lm_config config;
    olk_lm_layout layout;
    bool random_weights;
    bool trained_on_bytes;
    olk_lm_weights weights;
    olk_companions companions;
};

#endif
