/* What the tests of guest jobs share. They run on four ranks, in a program that starts MPI itself. */
#ifndef OLK_TESTS_JOB_EMBEDDED_GUEST_H
#define OLK_TESTS_JOB_EMBEDDED_GUEST_H

#include "oarlock/mpi.h"
#include "tests/support/support.h"

int world_rank(void);

/* This rank's half of the world, even or odd, with the higher rank first. The caller frees it. */
MPI_Comm split_world(void);

/* Fails the test unless there is a job. NULL options mean test_job_options(). */
olk_job *guest_on(MPI_Comm comm, const olk_job_options *options);

/* A small classifier, whose batch has one row for each of its job's ranks. */
#define PUPIL_WEIGHTS 24
typedef struct pupil {
    olk_job *job;
    olk_model *model;
    olk_parameter *weight, *unused;
    olk_optimizer *optimizer;
} pupil;

/* It takes the job, and destroys that too. */
pupil pupil_create(olk_job *job, int zero);
void pupil_destroy(const pupil *net, float weights[PUPIL_WEIGHTS]);

/* A step by a plain loop, and the same by the model's block. */
olk_status pupil_step(const pupil *net);
olk_status pupil_step_by_block(const pupil *net);

/* The first logit of a fixed input, by a forward pass that uses every parameter. */
float pupil_predict(const pupil *net, bool records);

/* The weights after that many undisturbed steps on `comm`. */
void pupil_expect(MPI_Comm comm, uint64_t seed, int steps, float weights[PUPIL_WEIGHTS]);

int run_before_mpi(void);
int run_without_threads(void);
int run_starting(void);
int run_manners(void);
int run_side_by_side(void);
int run_unhindered(void);
int run_finalizing(void); /* which finalizes MPI */

#endif
