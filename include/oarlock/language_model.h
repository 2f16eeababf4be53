/* GPT-2 and Llama, from and to Hugging Face folders. */
#ifndef OARLOCK_LANGUAGE_MODEL_H
#define OARLOCK_LANGUAGE_MODEL_H

#include "oarlock/model.h"

typedef struct olk_lm_source olk_lm_source;
typedef struct olk_lm olk_lm;

/* Its strings belong to the source. */
typedef struct olk_lm_info {
    size_t size;
    const char *family; /* the config's model_type */
    int64_t parameters;
    int64_t vocabulary;
    int64_t context;
    int64_t layers;
    int64_t width;
    int64_t heads;
    int64_t kv_heads;
    bool context_is_limit; /* positions are learned, so a row cannot be longer than the context */
    bool tied;             /* the output layer is the embedding */
    bool random_weights;
    bool reads_bytes;    /* text may be read as bytes, one token each */
    bool has_tokenizer;  /* the folder has a tokenizer.json */
    bool config_dropout; /* the config has dropout rates, which are not used */
} olk_lm_info;
#define OLK_LM_INFO_INIT                                                                                     \
    { .size = sizeof(olk_lm_info) }

typedef struct olk_lm_source_options {
    size_t size;
    bool from_scratch;
    olk_progress progress; /* used only while opening */
} olk_lm_source_options;
#define OLK_LM_SOURCE_OPTIONS_INIT                                                                           \
    { .size = sizeof(olk_lm_source_options) }

/* Reads a folder's config.json and checks its weights' names and shapes, without loading them. A NULL folder
 * means the built-in Llama over bytes. Weights are random with `from_scratch`, or if the folder has only a
 * config. NULL options mean the defaults. Returns a source that the caller closes, or NULL. These three are
 * local. */
OLK_API olk_lm_source *olk_lm_source_open(const char *folder, const olk_lm_source_options *options,
                                          olk_error *error);
OLK_API void olk_lm_source_close(olk_lm_source *source);
OLK_API olk_status olk_lm_source_describe(const olk_lm_source *source, olk_lm_info *info);

/* Creates and syncs the source's config.json and its tokenizer and generation files, with no weights, in a
 * folder that exists and has none of them; the folder itself is not synced. olk_lm_source_open with
 * `from_scratch` reads them back. `trained_on_bytes` is as in olk_lm_options. Local, and safe on any thread.
 */
OLK_API olk_status olk_lm_source_write(const olk_lm_source *source, const char *folder, bool trained_on_bytes,
                                       olk_error *error);

typedef struct olk_lm_options {
    size_t size;
    olk_dtype dtype;
    double dropout;                 /* on embeddings and residual branches */
    bool trained_on_bytes;          /* recorded in the export, so that it reads text as bytes again */
    const olk_model_options *model; /* NULL for the defaults; used only while creating */
    bool frozen;                    /* to evaluate and generate: no gradients and no master weights */
    bool zero_weights;              /* neither drawn nor loaded, for a checkpoint to fill */
} olk_lm_options;
#define OLK_LM_OPTIONS_INIT                                                                                  \
    { .size = sizeof(olk_lm_options) }

/* Builds the model and loads or draws this rank's part of its weights; NULL with the job's error. The caller
 * destroys it, before the source and the job. Creating is collective, destroying local. */
#define olk_lm_create(...) olk_lm_create_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_lm *olk_lm_create_at(OLK_SITE, olk_job *job, const olk_lm_source *source,
                                 const olk_lm_options *options);
OLK_API void olk_lm_destroy(olk_lm *lm);

/* The model to train, which `lm` owns. Its batches have OLK_FIELD_TOKENS and OLK_FIELD_LABELS. Local. */
OLK_API olk_model *olk_lm_model(const olk_lm *lm);

/* Writes a Hugging Face folder with weights in f32, bf16 or f16. The folder appears whole or not at all, and
 * one that was there goes only once the new one is on disk. It starts with olk_save_begin, reports its
 * progress, and returns OLK_OK on every rank or the job's error on every rank. Collective. */
#define olk_lm_save(...) olk_lm_save_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_status olk_lm_save_at(OLK_SITE, olk_lm *lm, const char *folder, olk_dtype dtype);

#endif
