/* The parts of the scheduler's tests, and the checks that they share. A part returns how
 * many tests failed. */
#ifndef OLK_TESTS_SCHEDULER_SUITES_H
#define OLK_TESTS_SCHEDULER_SUITES_H

#include "tests/scheduler/tiny.h"

/* These run on any number of ranks. */
int test_same_answer(void);
int test_optimizers(void);
int test_step_memory(void);
/* These need only one. */
int test_models(void);
int test_misuse(void);
int test_rematerialize(void);
int test_joining(void);

/* Both steps updated the weights, on the same count, with losses and gradient norms within a relative
 * `tolerance`; and every rank was told the same. */
#define F32_MATCH 1e-5
void assert_steps_match(tiny_trainer *trainer, olk_step_info actual, olk_step_info expected,
                        double tolerance);
/* The root mean square of the difference, relative to that of `expected`. */
double relative_distance(const float *actual, const float *expected, int64_t count);
void assert_same_on_all_ranks(olk_job *job, const void *data, size_t bytes);
/* Whether the device is the simulator, on which long runs are left out. */
bool is_simulated(void);
/* Whether the layout under test has a use for a loop without blocks. */
bool allows_plain_loop(void);

#endif
