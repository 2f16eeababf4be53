/* Checks the launches that a profile reports, and the work that it counts for them. No timing is checked. */
#include <math.h>

#include "tests/support/support.h"

#define MOST_LAUNCHES 8

typedef struct seen {
    olk_launch_info launches[MOST_LAUNCHES];
    int count;
} seen;

static void note(const olk_launch_info *launch, void *context) {
    seen *log = context;
    assert_true(log->count < MOST_LAUNCHES && launch->seconds >= 0 && isfinite(launch->seconds));
    log->launches[log->count++] = *launch;
}

static void expect_launch(const olk_launch_info *launch, const char *kernel, double flops, double bytes) {
    assert_string_equal(launch->kernel, kernel);
    assert_int_equal(launch->flops, flops);
    assert_int_equal(launch->bytes, bytes);
}

static void launches_come_in_order_with_their_work(void **state) {
    (void)state;
    olk_job *job = test_job_create(NULL);
    olk_tensor *input = olk_zeros(job, OLK_F32, OLK_SHAPE(3, 5)),
               *weight = olk_zeros(job, OLK_F32, OLK_SHAPE(7, 5));
    olk_tensor *heads = olk_zeros(job, OLK_F32, OLK_SHAPE(2, 6, 3, 8));
    for (int profile = 0; profile < 2; profile++) {
        seen log = {0};
        olk_gelu(input);
        assert_int_equal(olk_profile_start(job), OLK_OK);
        olk_linear(input, weight, NULL);
        olk_span_begin(job, "the rest", OLK_PHASE_FORWARD);
        olk_add(input, input);
        olk_attention(heads, heads, heads, NULL);
        olk_span_end(job);
        assert_int_equal(olk_profile_stop(job, note, &log), OLK_OK);

        assert_int_equal(log.count, 3);
        const olk_launch_info *matmul = &log.launches[0];
        expect_launch(matmul, "matmul", 2 * 3 * 7 * 5, 4 * (3 * 5 + 7 * 5 + 3 * 7));
        assert_string_equal(matmul->op, "olk_linear");
        assert_memory_equal(matmul->sizes, ((int64_t[]){3, 7, 5}), sizeof matmul->sizes);
        assert_true(!matmul->transposed[0] && matmul->transposed[1] && matmul->phase == OLK_PHASE_OTHER);
        expect_launch(&log.launches[1], "add", 0, 4 * 3 * 15);
        /* There are two matmuls over half the scores, and the bytes are those of three inputs and the
         * output. */
        expect_launch(&log.launches[2], "attention", 2 * 2 * 8 * (2 * 3 * 18), 4 * 4 * (2 * 6 * 3 * 8));
        assert_int_equal(log.launches[2].phase, OLK_PHASE_FORWARD);
    }
    test_job_destroy(job);
}

static void an_error_ends_a_profile_with_no_launches(void **state) {
    (void)state;
    olk_job *job = test_job_create(NULL);
    seen log = {0};
    assert_int_equal(olk_profile_stop(job, note, &log), OLK_ERROR_ARGUMENT);
    assert_int_equal(olk_recover(job, NULL), OLK_OK);

    olk_profile_start(job);
    olk_add(olk_gelu(olk_zeros(job, OLK_F32, OLK_SHAPE(2))), olk_zeros(job, OLK_F32, OLK_SHAPE(3)));
    assert_int_equal(olk_profile_stop(job, note, &log), OLK_ERROR_SHAPE);
    assert_int_equal(olk_recover(job, NULL), OLK_OK);
    olk_profile_start(job);
    assert_int_equal(olk_profile_stop(job, note, &log), OLK_OK);
    assert_int_equal(log.count, 0);
    test_job_destroy(job);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(launches_come_in_order_with_their_work),
                                       cmocka_unit_test(an_error_ends_a_profile_with_no_launches)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
