/* A small model with its job and its optimizer, for tests that take a few training steps. Each suite says
 * what the model is, and what its batches are. */
#ifndef OLK_TESTS_SUPPORT_LEARNER_H
#define OLK_TESTS_SUPPORT_LEARNER_H

#include "tests/support/support.h"

typedef struct learner learner;

typedef struct learner_task {
    void (*describe)(olk_model *model); /* adds the parameters and the blocks */
    /* Calls olk_forward_backward on a batch that depends only on the step. */
    olk_status (*run_batch)(const learner *self, int64_t step);
} learner_task;

struct learner {
    const learner_task *task;
    olk_job *job;
    olk_model *model;
    olk_optimizer *optimizer;
};

/* All the parameters' weights, end to end in the order that they were added, and then zeros. */
typedef struct learner_weights {
    float at[2048];
} learner_weights;

/* Functions that return a status leave any error with the job. The job stays the caller's. */

/* A learner whose model has yet to be built. `options` may be NULL. */
learner learner_describe(const learner_task *task, olk_job *job, olk_dtype dtype,
                         const olk_model_options *options);
/* Builds the model and gives it AdamW. Returns the same status on every rank. */
olk_status learner_build(learner *self);
void learner_close(learner *self);

olk_status learner_run_batch(const learner *self, int64_t step);
/* Runs the batch, and then the optimizer. */
olk_status learner_step(const learner *self, int64_t step);
/* Returns the same status on every rank. */
olk_status learner_read(const learner *self, learner_weights *weights);

/* For any model. */

int64_t weight_count(const olk_parameter *parameter);
/* Reads all the parameters end to end into an array with room for `room`, and returns how many weights that
 * is. */
int64_t read_all_weights(const olk_model *model, float *weights, int64_t room);
/* A block's tensor for a parameter of the model, by name. */
olk_tensor *block_weight(olk_block *block, const olk_model *model, const char *name);
olk_step_info last_step_of(const olk_optimizer *optimizer);

#endif
