/* A model of two layers with its optimizer, small enough to take thousands of steps on the simulator. It
 * takes the layout under test. */
#ifndef OLK_TESTS_JOB_ERRORS_MLP_H
#define OLK_TESTS_JOB_ERRORS_MLP_H

#include "tests/job/errors/harness.h"

enum {
    LEARNER_LAYERS = 2,
    LEARNER_WIDTH = 28 /* enough for each of four ranks to update a piece under ZeRO */
};

typedef struct learner_layer {
    olk_parameter *weight, *bias;
    olk_parameter *shared; /* in a pipeline, the last layer adds the bias of the first to its input */
    bool is_last;
} learner_layer;

/* It must stay where it is once it has a model. */
typedef struct learner {
    olk_job *job;
    olk_model *model;
    olk_optimizer *optimizer;
    learner_layer layers[LEARNER_LAYERS];
} learner;

typedef struct learner_weights {
    struct {
        float weight[LEARNER_WIDTH * LEARNER_WIDTH], bias[LEARNER_WIDTH];
    } layers[LEARNER_LAYERS];
} learner_weights;

/* Gives it a model that has yet to be built. */
void learner_describe(learner *self, olk_job *job);
/* Describes and builds the model and adds the optimizer. Returns the same status on every rank. */
olk_status learner_open(learner *self, olk_job *job);
/* Leaves the job. */
void learner_close(learner *self);

/* Forward and backward, on the batch that goes with this step. */
olk_status learner_run_batch(learner *self, int64_t step);
olk_status learner_step(learner *self, int64_t step);
olk_status learner_read(learner *self, learner_weights *weights);

/* The weights after steps `1` to `steps` of a job with no fault. */
learner_weights undisturbed_weights(int64_t steps);

/* Fails unless the weights have these bits. Then ends the learner and its job. */
void learner_finish(learner *self, const learner_weights *expected);

#endif
