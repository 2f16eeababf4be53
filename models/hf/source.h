/* Where a model comes from: a checked folder, or the built-in config. */
#ifndef OLK_MODELS_HF_SOURCE_H
#define OLK_MODELS_HF_SOURCE_H

#include "models/hf/digest.h"
#include "models/hf/sidecar_files.h"
#include "oarlock/language_model.h"
#include "runtime/fs/permissions.h"

#define OLK_TRAINED_ON_BYTES_KEY "oarlock_trained_on_bytes"
#define OLK_END_TOKENS_KEY "eos_token_id"
/* This key names a file that transformers reads in place of model.safetensors. */
#define OLK_WEIGHTS_KEY "transformers_weights"

/* Its weights' files stay open, so it outlives an export over its own folder. */
struct olk_lm_source {
    char folder[PATH_MAX]; /* empty for the built-in model */
    json_t *json;          /* the config as it was read */
    olk_lm_config config;
    olk_lm_tables tables;
    olk_lm_tensor_map tensor_map;
    bool random_weights;
    bool trained_on_bytes;
    bool has_tokenizer;
    bool resumes;
    bool unvetted; /* it would have been refused, were a run not resuming */
    bool agreed;   /* olk_lm_source_agree has passed */
    olk_lm_weights weights;
    olk_lm_digest *digests; /* of each tensor in the tensor map, once it has agreed on weights */
    olk_sidecars sidecars;
    olk_readers readers;
};

#endif
