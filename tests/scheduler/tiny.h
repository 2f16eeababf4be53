/* A small transformer that uses every op, with its job, its optimizer and made-up data. */
#ifndef OLK_TESTS_SCHEDULER_TINY_H
#define OLK_TESTS_SCHEDULER_TINY_H

#include "tests/scheduler/layouts/layout.h"
#include "tests/support/learner.h"

enum {
    TINY_WIDTH = 32,
    TINY_VOCABULARY = 97,
    TINY_TOKENS = 16
};

typedef struct tiny_options {
    olk_dtype dtype;
    double dropout;
    bool tied;
    bool head_norms;    /* on each head of Q and K, as Qwen3 has */
    bool plain_loop;    /* olk_backward, and no blocks */
    const char *frozen; /* the start of the frozen parameters' names, or NULL */
    const olk_optimizer_options *optimizer;
} tiny_options;

/* A global batch, which is the same on any number of ranks. */
typedef struct tiny_batch {
    int64_t seed;
    int64_t samples, micro_batch;
    int64_t first_sample; /* of the seed's endless samples */
    const int *targets;   /* for each sample, how many labels are not ignored; NULL: a random number */
    const char
        *branches; /* for each sample, the extra layer that it takes, 'a' to 'c'; needs micro_batch 1 */
    bool equal_samples;
    bool poisoned; /* the last sample has an infinity */
} tiny_batch;

typedef struct tiny_trainer {
    tiny_options options;
    olk_job *job;
    olk_model *model;
    olk_optimizer *optimizer;
} tiny_trainer;

/* All the parameters' values, end to end in the order added. */
#define TINY_MAX_VALUES 32768
typedef struct tiny_values {
    int64_t count;
    float at[TINY_MAX_VALUES];
} tiny_values;

/* In the layout under test. NULL job options mean its mesh, on the device under test. */
tiny_trainer *tiny_create(tiny_options options, const olk_job_options *job_options);
/* The same model on this process alone, on cpu. */
tiny_trainer *tiny_create_reference(tiny_options options);
void tiny_destroy(tiny_trainer *trainer);

void tiny_forward_backward(tiny_trainer *trainer, tiny_batch batch);
olk_step_info tiny_end_step(tiny_trainer *trainer);
olk_step_info tiny_step(tiny_trainer *trainer, tiny_batch batch);
/* Returns the loss's sum. `count` may be NULL. */
double tiny_evaluate(tiny_trainer *trainer, tiny_batch batch, double *count);

bool tiny_is_frozen(const tiny_trainer *trainer, const char *name);
/* Where a parameter starts in tiny_values. */
int64_t tiny_offset(const tiny_trainer *trainer, const olk_parameter *parameter);
void tiny_read_weights(tiny_trainer *trainer, tiny_values *weights);
/* Frozen parameters give zeros. */
void tiny_read_gradients(tiny_trainer *trainer, tiny_values *gradients);

#endif
