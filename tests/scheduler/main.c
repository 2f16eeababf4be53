/* test_scheduler [PATTERN] runs the tests whose names match, with * and ? as wildcards. */
#include "tests/scheduler/suites.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

void assert_same_on_all_ranks(olk_job *job, const void *data, size_t bytes) {
    void *first_ranks = memcpy(test_malloc(bytes), data, bytes);
    assert_int_equal(olk_broadcast_host(job, first_ranks, (int64_t)bytes, OLK_AXIS_WORLD, 0), OLK_OK);
    assert_true(memcmp(first_ranks, data, bytes) == 0);
    test_free(first_ranks);
}

void assert_steps_match(tiny_trainer *trainer, olk_step_info actual, olk_step_info expected,
                        double tolerance) {
    assert_int_equal(actual.outcome, OLK_STEP_UPDATED);
    assert_int_equal(expected.outcome, OLK_STEP_UPDATED);
    assert_true(expected.loss > 0 && expected.grad_norm > 0);
    assert_near(actual.count, expected.count, 0);
    assert_near(actual.loss, expected.loss, tolerance * expected.loss);
    assert_near(actual.grad_norm, expected.grad_norm, tolerance * expected.grad_norm);
    double metrics[] = {actual.loss, actual.grad_norm, (double)actual.step, (double)actual.peak_bytes};
    assert_same_on_all_ranks(trainer->job, metrics, sizeof metrics);
}

double relative_distance(const float *actual, const float *expected, int64_t count) {
    double difference = 0, size = 0;
    for (int64_t i = 0; i < count; i++) {
        difference += pow((double)actual[i] - expected[i], 2);
        size += pow(expected[i], 2);
    }
    return difference == 0 ? 0 : sqrt(difference / size);
}

bool is_simulated(void) {
    return getenv("OARLOCK_SIM_ORDER") != NULL;
}

bool allows_plain_loop(void) {
    return tested_layout.zero < 2 && tested_layout.pipeline == 1 && !tested_layout.recompute;
}

int main(int argc, char **argv) {
    int ranks;
    olk_error error;
    if (olk_world_start(NULL, &ranks, &error) != OLK_OK) {
        print_error("%s\n", error.message);
        return 1;
    }
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    int failed = test_same_answer();
    failed += test_optimizers();
    failed += test_step_memory();
    if (ranks == 1) {
        failed += test_models();
        failed += test_misuse();
        failed += test_rematerialize();
        failed += test_joining();
    }
    return failed != 0;
}
