/* The models that make_family_fixtures.py wrote, and running any fixture in a layout. */
#ifndef OLK_TESTS_MODELS_FAMILIES_H
#define OLK_TESTS_MODELS_FAMILIES_H

#include "tests/models/fixtures.h"

#define FAMILIES FIXTURES "/../families"
#define QWEN2 FAMILIES "/qwen2"
#define QWEN3 FAMILIES "/qwen3"
#define MISTRAL FAMILIES "/mistral"

enum {
    FAMILY_VOCABULARY = 61,
    FAMILY_PROMPT = 16 /* the first of the fixtures' tokens */
};

/* All of FIXTURE_TOKENS. */
const int32_t *family_tokens(void);

/* Turns each 'null' in a folder's config into null, which make_config cannot write. */
void make_nulls(const char *folder);

/* Sizes of 0 mean 1, and the data axis takes the remaining ranks. */
typedef struct family_layout {
    int tensor_ranks, stages, zero;
    bool alone, recompute;
} family_layout;

olk_job *family_job(family_layout layout);

/* Runs a check on a new job in each of the layouts that there are for this number of ranks. */
typedef void layout_check(olk_job *job, family_layout layout);
void in_each_layout(layout_check *check);

typedef struct family_model {
    olk_lm_source *source;
    olk_lm *lm;
} family_model;

/* `options` may be NULL. */
family_model family_load(olk_job *job, const char *folder, family_layout layout,
                         const olk_lm_options *options);
void family_unload(family_model model);

/* Compares the logits after FAMILY_PROMPT tokens with those that transformers gives for a
 * fixture's variant. */
void assert_logits_of_variant(olk_lm_sequence *sequence, const char *fixture, size_t variant,
                              double tolerance);

/* Of logits near 1, after a few layers of f32 rounding. */
#define F32_LOGITS 1e-5

#endif
