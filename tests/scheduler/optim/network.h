/* make_fixture.py's network, on any layout. */
#ifndef OLK_TESTS_SCHEDULER_OPTIM_NETWORK_H
#define OLK_TESTS_SCHEDULER_OPTIM_NETWORK_H

#include "tests/scheduler/layouts/layout.h"
#include "tests/support/learner.h"

enum {
    EMBEDDING,
    UP,
    BIAS,
    SOMETIMES,
    HEAD,
    PARAMETERS,
    WEIGHTS = 512, /* in all of them */
    STEPS = 6,
    SAMPLES = 7
};

typedef struct optimizer_case {
    const char *name;
    olk_optimizer_options options;
    bool has_group; /* of UP and SOMETIMES */
    olk_optimizer_options of_group;
} optimizer_case;

typedef struct network {
    olk_job *job;
    const optimizer_case *rule;
    int micro_batch;
    olk_model *model;
    olk_parameter *parameters[PARAMETERS];
    olk_optimizer *optimizer;
    int step;
    int32_t ids[STEPS][SAMPLES], targets[STEPS][SAMPLES];
} network;

void read_fixture(const char *name, void *data, olk_dtype dtype, int64_t count);

/* The job stays the caller's. With no rule there is no optimizer. */
void network_open(network *net, olk_job *job, layout chosen, const optimizer_case *rule);
void network_close(network *net);

/* Runs that step, from 1, and returns its vote. */
olk_status network_step(network *net, int step);
void network_train(network *net, int first_step, int last_step);
void network_read(network *net, float weights[WEIGHTS]);

/* A vote, so that no rank hears here of an error that another goes on to cause. */
#define assert_all_ok(job) (olk_barrier(job, OLK_AXIS_WORLD) == OLK_OK ? (void)0 : assert_job_ok(job))

/* Fails unless the job has this error, and recovers. */
#define assert_refused(job, kind, text)                                                                      \
    (assert_error(olk_job_error(job), kind, text), assert_true(olk_recover(job, NULL) == OLK_OK))

int test_parity(void);
int test_settings(void);
int test_gradients(void);

#endif
