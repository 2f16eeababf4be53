/* A language model in a job. It has one block for the embedding, one for each decoder layer, and one for the
 * final norm and the head. */
#ifndef OLK_MODELS_LANGUAGE_MODEL_H
#define OLK_MODELS_LANGUAGE_MODEL_H

#include "models/hf/source.h"
#include "runtime/core/error.h"

/* The context of a block's function. */
typedef struct olk_lm_block {
    const olk_lm *lm;
    int layer; /* from 0; -1 in the first and last blocks */
    const olk_lm_table *table;
    olk_lm_parameters parameters[OLK_LM_MAX_MODULES]; /* one for each module of the table */
} olk_lm_block;

struct olk_lm {
    olk_job *job;
    const olk_lm_source *source;
    olk_lm_options options;
    olk_model *model;
    olk_tensor *rope_frequencies; /* NULL without RoPE */
    bool defers_additions;        /* a layer leaves its last residual addition to the next block's norm */
    olk_lm_block blocks[];
};

/* What a head is given. */
struct olk_lm_output {
    const olk_lm_call *call;
    olk_tensor *hidden_states;
};

/* A forward-only run: the `block_argument` of olk_forward. Whatever the head returns goes to olk_forward's
 * receiver. */
typedef struct olk_lm_inference {
    olk_lm_head_function *head; /* takes the place of the model's; NULL if no output is wanted */
    olk_kv_cache *kv_caches;    /* one for each layer, which attention reads and extends; or NULL */
} olk_lm_inference;

/* The functions of the three kinds of block. Their context is an olk_lm_block. */
olk_block_function olk_lm_embedding_block, olk_lm_layer_block, olk_lm_head_block;

/* The head of a model whose options name none. */
olk_lm_head_function olk_lm_default_head;

/* Builds the model, and loads or draws its weights. Returns the job's status. Collective. */
olk_status olk_lm_build(const olk_origin *origin, olk_lm *lm);

/* The parameter that one part of a stored tensor becomes. */
olk_parameter *olk_lm_parameter(const olk_lm *lm, const olk_lm_tensor *tensor, int part);

bool olk_lm_is_on_meta(const olk_lm *lm);

/* The caller's site, for a function that takes OLK_SITE. */
#define OLK_SITE_OF(origin) (origin)->file, (origin)->line

/* These call olk_raise in the name of the call at `origin`. */
olk_status olk_lm_raise(const olk_origin *origin, olk_job *job, olk_error *error);
olk_status olk_lm_raise_no_host_memory(const olk_origin *origin, olk_job *job);

#endif
