/* An MLP of two layers, small enough to take thousands of steps on the simulator, in the
 * layout under test. */
#ifndef OLK_TESTS_JOB_ERRORS_MLP_H
#define OLK_TESTS_JOB_ERRORS_MLP_H

#include "tests/job/errors/harness.h"
#include "tests/support/learner.h"

/* A learner whose model has yet to be built. */
learner mlp_describe(olk_job *job);
/* Also builds it. Returns the same status on every rank. */
olk_status mlp_open(learner *self, olk_job *job);

/* The weights after steps 1 to `steps` of a job with no fault. */
learner_weights undisturbed_weights(int64_t steps);

/* Fails unless the weights have these bits. Then ends the learner and its job. */
void mlp_finish(learner *self, const learner_weights *expected);

#endif
