/* A fault at each point of a step in turn, in sharded layouts. After all those recoveries the weights have
 * the bits of an unbroken run's. */
#include "tests/job/errors/suites.h"

#include <stdio.h>
#include <string.h>

typedef struct fault_series {
    const char *place, *kind;
    olk_status status;
    int chances; /* no fewer than a step has */
} fault_series;

typedef struct failures {
    int before_vote, after_vote;
} failures;

/* The first rank and the last alternate, and each lets one more chance pass than the time before. A fault
 * with too many to skip is triggered in a later step, or in a recovery. */
static olk_job *create_for(fault_series series) {
    char faults[8192];
    int length = 0;
    for (int i = 0; i < 2 * series.chances; i++) {
        length += snprintf(faults + length, sizeof faults - (size_t)length,
                           "rank=%d,step=%d,at=%s,kind=%s,skip=%d;", i % 2 ? ranks - 1 : 0, i + 2,
                           series.place, series.kind, i / 2);
        assert_in_range(length, 0, sizeof faults - 1);
    }
    return create_with_faults(faults);
}

static void take_step(learner *self, int64_t step, olk_status kind, failures *seen) {
    for (int64_t next_step = step; next_step == step;) {
        olk_status status = learner_step(self, step);
        bool taken = status == OLK_OK;
        assert_true(is_same_everywhere(&taken, sizeof taken));
        if (taken) {
            next_step++;
            status = olk_barrier(self->job, OLK_AXIS_WORLD);
            if (status != OLK_OK && strcmp(olk_job_error(self->job)->op, "olk_optimizer_step") == 0)
                seen->after_vote++;
        } else {
            seen->before_vote++;
        }
        while (status != OLK_OK) {
            assert_shared(olk_job_error(self->job), kind, "");
            status = olk_recover(self->job, &next_step);
        }
        assert_int_equal(next_step, taken ? step + 1 : step);
    }
}

static failures inject_all(fault_series series) {
    int64_t steps = 2 * series.chances + 2;
    learner_weights expected = undisturbed_weights(steps), weights;
    learner tested;
    failures seen = {0};
    assert_int_equal(mlp_open(&tested, create_for(series)), OLK_OK);
    for (int64_t step = 1; step <= steps; step++)
        take_step(&tested, step, series.status, &seen);
    /* Faults that are left may be triggered in these too. */
    while (olk_model_check_replicas(tested.model) != OLK_OK || learner_read(&tested, &weights) != OLK_OK) {
        assert_shared(olk_job_error(tested.job), series.status, "");
        olk_recover(tested.job, NULL);
    }
    assert_memory_equal(&weights, &expected, sizeof weights);
    olk_job *job = tested.job;
    learner_close(&tested);
    olk_job_destroy(job, NULL);
    return seen;
}

static void each_allocation_of_forward_fails(void **state) {
    (void)state;
    assert_true(inject_all((fault_series){"forward", "oom", OLK_ERROR_OUT_OF_MEMORY, 16}).before_vote >= 16);
}

static void each_allocation_of_backward_fails(void **state) {
    (void)state;
    assert_true(inject_all((fault_series){"backward", "oom", OLK_ERROR_OUT_OF_MEMORY, 16}).before_vote >= 16);
}

static void each_kernel_of_the_update_fails(void **state) {
    (void)state;
    assert_true(inject_all((fault_series){"optimizer", "launch", OLK_ERROR_BACKEND, 4}).after_vote >= 4);
}

/* Under ZeRO 1 and 2 that includes the gathering of the new weights, which the simulator
 * leaves as garbage. */
static void each_transfer_fails(void **state) {
    (void)state;
    failures seen = inject_all((fault_series){"collective", "launch", OLK_ERROR_BACKEND, 14});
    assert_true(seen.before_vote > 0);
    if (tested_layout.zero == 1 || tested_layout.zero == 2)
        assert_true(seen.after_vote > 0);
}

#define ON_TWO "dp2 zero1, dp2 zero3, tp2, pp2 micro1"
#define ON_FOUR "dp2 pp2 zero2 micro1, dp2 tp2 zero3 recompute"

int test_every_point(void) {
    ADD_IN_LAYOUTS(each_allocation_of_forward_fails, "", ON_TWO);
    ADD_IN_LAYOUTS(each_allocation_of_backward_fails, "", ON_TWO "," ON_FOUR);
    ADD_IN_LAYOUTS(each_kernel_of_the_update_fails, "dp2 zero1", "dp2 zero3, tp2, pp2 micro1," ON_FOUR);
    ADD_IN_LAYOUTS(each_transfer_fails, ON_TWO, ON_FOUR);
    return run_added_tests("every_point");
}
