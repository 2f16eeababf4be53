/* A small model in blocks, with every kind of parameter, and what the checkpoint tests share. All ranks work
 * in one folder. */
#ifndef OLK_TESTS_SCHEDULER_CHECKPOINT_FIXTURE_H
#define OLK_TESTS_SCHEDULER_CHECKPOINT_FIXTURE_H

#include "tests/io/scratch.h"
#include "tests/support/learner.h"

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

/* With a job of its own. */
learner *create_learner(layout how);
void destroy_learner(learner *tested);

/* Takes step `step`, whose batch depends on that number alone. */
olk_step_info checked_step(learner *tested, int64_t step);
learner_weights weights_of(const learner *tested);
olk_checkpoint_contents contents_of(const learner *tested);

/* These fail the test unless all is well. */
void checked_save(const learner *tested, const char *folder);
void checked_load(const learner *tested, const char *folder);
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
