/* What the tests of embedded jobs share. They run on four ranks, in a program that starts MPI itself. */
#ifndef OLK_TESTS_JOB_EMBEDDED_EMBEDDED_H
#define OLK_TESTS_JOB_EMBEDDED_EMBEDDED_H

#include "oarlock/mpi.h"
#include "tests/support/support.h"

int world_rank(void);

/* Returns this rank's half of the world, even or odd, with the higher rank first. The caller frees it. */
MPI_Comm split_world(void);

/* Creates an embedded job, or fails the test. NULL options mean test_job_options(). */
olk_job *embedded_job_on(MPI_Comm comm, const olk_job_options *options);

/* A small classifier, whose batch has one sample for each of its job's ranks. */
#define CLASSIFIER_WEIGHTS 24
typedef struct classifier {
    olk_job *job;
    olk_model *model;
    olk_parameter *weight, *unused;
    olk_optimizer *optimizer;
} classifier;

/* The classifier takes ownership of the job. Destroying it gives its last weights. */
classifier classifier_create(olk_job *job, int zero);
void classifier_destroy(const classifier *net, float weights[CLASSIFIER_WEIGHTS]);

/* These take the same step: one by a plain loop, and the other through the model's block. */
olk_status classifier_step(const classifier *net);
olk_status classifier_step_by_block(const classifier *net);

typedef enum grad_mode {
    NO_GRAD,
    WITH_GRAD
} grad_mode;

/* Returns the first logit of a fixed input, from a forward pass that uses every parameter. */
float classifier_predict(const classifier *net, grad_mode mode);

/* Gives the weights after that many undisturbed steps on `comm`. */
void classifier_expect(MPI_Comm comm, uint64_t seed, int steps, float weights[CLASSIFIER_WEIGHTS]);

int run_before_mpi(void);
int run_without_threads(void);
int run_starting(void);
int run_process_state(void);
int run_side_by_side(void);
int run_independent_ranks(void);
int run_finalizing(void); /* which finalizes MPI */

#endif
