/* The ranks agree: on one error, and on whether a step was taken. */
#include "tests/job/errors/suites.h"

#include <stdio.h>

#define ROUNDS (brief ? 3 : 40)
#define STEPS 40

/* Draws the same numbers on every rank, and sleeps for this rank's. */
static void dawdle(uint64_t *random) {
    for (int i = 0; i < ranks; i++) {
        int64_t microseconds = test_random_below(random, 2) * test_random_below(random, 1000);
        if (i == rank)
            sleep_for(1e-6 * (double)microseconds);
    }
}

static void ranks_that_fail_at_once_agree_on_one_record(void **state) {
    (void)state;
    olk_job *job = test_job_create(NULL);
    uint64_t random = 1;
    for (int round = 0; round < ROUNDS; round++) {
        int raising = (int)test_random_below(&random, ranks);
        int allocating = (raising + 1 + (int)test_random_below(&random, ranks - 1)) % ranks;
        dawdle(&random);
        if (rank == raising)
            raise_own_error(job);
        if (rank == allocating)
            run_out_of_memory(job);
        assert_int_not_equal(olk_barrier(job, OLK_AXIS_WORLD), OLK_OK);
        const olk_error *error = olk_job_error(job);
        bool raised = error->rank == raising;
        assert_true(raised || error->rank == allocating);
        assert_shared(error, raised ? OLK_ERROR_USER : OLK_ERROR_OUT_OF_MEMORY,
                      raised ? "gives up" : "asked");
        assert_int_equal(olk_recover(job, NULL), OLK_OK);
    }
    recover_and_check(job);
    test_job_destroy(job);
}

/* The update fails after the vote, and again each time that recovery takes it up. */
static void errors_during_recovery_are_agreed_too(void **state) {
    (void)state;
    learner_weights expected = undisturbed_weights(2);
    learner tested;
    mlp_open(&tested, create_with_faults("rank=0,step=1,at=optimizer,kind=launch,skip=1;"
                                         "rank=0,step=1,at=optimizer,kind=launch,skip=1;"
                                         "rank=0,step=1,at=optimizer,kind=launch,skip=1;"
                                         "rank=1,step=1,at=optimizer,kind=launch;"
                                         "rank=1,step=1,at=optimizer,kind=launch,skip=1"));
    assert_int_equal(learner_step(&tested, 1), OLK_OK);
    int recoveries = 0;
    int64_t next_step = 0;
    for (olk_status status = olk_barrier(tested.job, OLK_AXIS_WORLD); status != OLK_OK; recoveries++) {
        assert_shared(olk_job_error(tested.job), OLK_ERROR_BACKEND, "");
        status = olk_recover(tested.job, &next_step);
    }
    assert_in_range(recoveries, 3, 5);
    assert_int_equal(next_step, 2);
    assert_int_equal(learner_step(&tested, 2), OLK_OK);
    mlp_finish(&tested, &expected);
}

/* One time in eight, a random rank fails here. */
static void perhaps_fail(olk_job *job, uint64_t *random) {
    if (!random)
        return;
    dawdle(random);
    int64_t failing = test_random_below(random, 8 * ranks);
    bool waits = test_random_below(random, 2);
    if (failing == rank)
        waits ? (void)raise_own_error(job) : run_out_of_memory(job);
}

typedef struct history {
    int attempts;
    olk_status statuses[8 * STEPS];
} history;

/* The rate is set once after each step, and therefore sometimes while an error stands. */
static void train_through_errors(learner *self, uint64_t *random, history *log) {
    for (int64_t step = 1; step <= STEPS;) {
        perhaps_fail(self->job, random);
        learner_run_batch(self, step);
        perhaps_fail(self->job, random);
        assert_in_range(log->attempts, 0, COUNT_OF(log->statuses) - 1);
        olk_status status = log->statuses[log->attempts++] = olk_optimizer_step(self->optimizer);
        perhaps_fail(self->job, random);
        int64_t next_step = step + (status == OLK_OK);
        if (status == OLK_OK)
            olk_optimizer_set_rate(self->optimizer, 0.01 / (double)++step);
        while (status != OLK_OK) {
            assert_false(olk_job_error(self->job)->fatal);
            status = olk_recover(self->job, &next_step);
        }
        assert_int_equal(next_step, step);
    }
    assert_int_equal(olk_recover(self->job, NULL), OLK_OK);
}

/* Faults inside every few steps, where a caller cannot raise an error. */
static void draw_faults(char *text, size_t size, uint64_t *random) {
    static const char *const places[] = {"optimizer", "collective", "backward"};
    int length = 0;
    for (int step = 2; step < STEPS - 4; step += 2) {
        int failing = (int)test_random_below(random, ranks), skip = (int)test_random_below(random, 4);
        length += snprintf(text + length, size - (size_t)length, "rank=%d,step=%d,at=%s,kind=launch,skip=%d;",
                           failing, step, places[step % COUNT_OF(places)], skip);
    }
}

static void a_step_is_taken_by_all_or_none_whenever_errors_come(void **state) {
    (void)state;
    learner clean, tested;
    learner_weights expected;
    history clean_log = {0}, log = {0};
    mlp_open(&clean, create_with_faults(NULL));
    train_through_errors(&clean, NULL, &clean_log);
    assert_int_equal(clean_log.attempts, STEPS);
    learner_read(&clean, &expected);
    mlp_finish(&clean, &expected);

    uint64_t random = 2;
    char faults[64 * STEPS];
    draw_faults(faults, sizeof faults, &random);
    mlp_open(&tested, create_with_faults(faults));
    train_through_errors(&tested, &random, &log);
    assert_true(log.attempts > STEPS + STEPS / 4);
    assert_true(is_same_everywhere(&log, sizeof log));
    mlp_finish(&tested, &expected);
}

/* Had a moment or Adam's count of updates changed, the steps that follow would show it. */
static void non_finite_steps_leave_weights_and_moments_alone(void **state) {
    (void)state;
    learner_weights expected = undisturbed_weights(4), before, after;
    learner tested;
    mlp_open(&tested, create_with_faults("rank=1,step=3,at=backward,kind=nan;"
                                         "rank=0,step=4,at=forward,kind=nan;"
                                         "rank=0,step=5,at=backward,kind=nan"));
    learner_step(&tested, 1);
    learner_step(&tested, 2);
    assert_int_equal(learner_read(&tested, &before), OLK_OK);
    for (int step = 3; step <= 5; step++) {
        assert_int_equal(learner_step(&tested, 100 + step), OLK_OK);
        olk_step_info info = OLK_STEP_INFO_INIT;
        olk_optimizer_last_step(tested.optimizer, &info);
        assert_int_equal(info.outcome, OLK_STEP_NON_FINITE);
        assert_int_equal(info.step, step);
        assert_int_equal(learner_read(&tested, &after), OLK_OK);
        assert_memory_equal(&after, &before, sizeof before);
    }
    learner_step(&tested, 3);
    learner_step(&tested, 4);
    mlp_finish(&tested, &expected);
}

int test_votes(void) {
    ADD_IN_LAYOUTS(ranks_that_fail_at_once_agree_on_one_record, "any", "");
    ADD_IN_LAYOUTS(errors_during_recovery_are_agreed_too, "any, dp2 zero1, dp3 zero3", SHARDED_ON_FOUR);
    ADD_IN_LAYOUTS(a_step_is_taken_by_all_or_none_whenever_errors_come, "any, dp3 zero1", SHARDED_ON_FOUR);
    ADD_IN_LAYOUTS(non_finite_steps_leave_weights_and_moments_alone, "any",
                   "dp4 zero3, tp2 pp2, dp2 pp2 zero1 micro1");
    return run_added_tests("votes");
}
