/* A small model in blocks, with every kind of parameter, and what the checkpoint tests share. All ranks work
 * in one folder. */
#ifndef OLK_TESTS_SCHEDULER_CHECKPOINT_FIXTURE_H
#define OLK_TESTS_SCHEDULER_CHECKPOINT_FIXTURE_H

#include "tests/io/scratch.h"

typedef struct layout {
    int zero, tp, pp;
    bool alone;
    olk_dtype dtype;
    uint64_t seed;
} layout;

enum {
    TABLE,
    GAIN,
    UP,
    DOWN,
    FROZEN,
    UNUSED,
    PARAMETERS
};

typedef struct learner {
    olk_job *job;
    olk_model *model;
    olk_optimizer *optimizer;
    olk_parameter *parameters[PARAMETERS];
} learner;

typedef struct weights {
    float at[1024];
} weights;

learner *learner_create(layout how);
void learner_destroy(learner *trainee);

/* Takes step `step`, whose batch depends on that number alone. */
olk_step_info learner_step(learner *trainee, int64_t step);
weights learner_weights(const learner *trainee);
olk_checkpoint_contents learner_contents(const learner *trainee);

/* These fail the test unless all is well. */
void learner_save(const learner *trainee, const char *folder);
void learner_load(const learner *trainee, const char *folder);
olk_checkpoint *open_checkpoint(const char *folder);

/* Checks the job's error, and recovers from it. */
#define assert_refused(job, status, kind, text)                                                              \
    do {                                                                                                     \
        assert_int_equal(status, kind);                                                                      \
        assert_error(olk_job_error(job), kind, text);                                                        \
        assert_int_equal(olk_recover(job, NULL), OLK_OK);                                                    \
    } while (0)

extern int world_rank, world_ranks;

int test_round_trips(void);
int test_writing(void);
int test_damage(void);

#endif
