/* Checks the test values of `bench collectives` for more ranks than a test can start. */
#include "tests/support/support.h"
#include "tools/cli/bench/collective_cases.h"

#define COUNT 5000
#define LARGEST_EXACT_BF16 256

static void sums_stay_exact_and_miss_no_rank(void **state) {
    (void)state;
    static const int jobs[] = {32, 33, 500};
    for (int job = 0; job < COUNT_OF(jobs); job++) {
        int8_t inputs[COUNT];
        float sums[COUNT] = {0};
        collective_case shape;
        for (int rank = 0; rank < jobs[job]; rank++) {
            shape = case_within(ALL_REDUCE, 2 * COUNT, OLK_BF16, rank, jobs[job]);
            case_fill(&shape, 1, inputs);
            for (int i = 0; i < COUNT; i++)
                sums[i] += inputs[i];
        }
        assert_int_equal(case_count_wrong(&shape, 1, sums), 0);
        assert_true(case_count_wrong(&shape, 2, sums) > COUNT / 2);
        for (int i = 0; i < COUNT; i++) {
            assert_in_range((int)sums[i], 1, LARGEST_EXACT_BF16);
            sums[i] -= inputs[i];
        }
        assert_true(case_count_wrong(&shape, 1, sums) >= COUNT / 17);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(sums_stay_exact_and_miss_no_rank)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
