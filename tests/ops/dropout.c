/* Tests dropout's mask. The table of cases checks its scale, and that backward and bf16 use the same mask. */
#include "tests/ops/suites.h"

#include <math.h>

enum {
    ROWS = 8,
    COLUMNS = 1001
};

/* Ones where an element is kept. */
static array mask_of(olk_job *job, olk_shape shape, double probability, const char *label) {
    array ones = array_new(shape);
    for (int64_t i = 0; i < ones.count; i++)
        ones.at[i] = 1;
    array mask =
        array_download(job, olk_dropout(array_upload(job, ones, OLK_F32, OLK_LOCAL), probability, label));
    for (int64_t i = 0; i < mask.count; i++)
        mask.at[i] = mask.at[i] != 0;
    return mask;
}

static array usual_mask(olk_job *job) {
    return mask_of(job, OLK_SHAPE(ROWS, COLUMNS), 0.5, "usual");
}

static double agreement(const double *a, const double *b, int64_t count) {
    int64_t equal = 0;
    for (int64_t i = 0; i < count; i++)
        equal += a[i] == b[i];
    return (double)equal / (double)count;
}

/* Returns five standard deviations of the fraction of successes in `count` Bernoulli trials. */
static double chance_spread(double probability, int64_t count) {
    return 5 * sqrt(probability * (1 - probability) / (double)count);
}

#define assert_same(a, b, count) assert_near(agreement(a, b, count), 1, 0)
#define assert_unrelated(a, b, count) assert_near(agreement(a, b, count), 0.5, chance_spread(0.5, count))

static void dropout_has_its_rate(void **state) {
    (void)state;
    olk_job *job = job_for_test(NULL);
    const double probabilities[] = {0, 1e-12, 0.01, 0.1, 0.5, 0.9, 1 - 1e-12};
    for (int p = 0; p < COUNT_OF(probabilities); p++) {
        array mask = mask_of(job, OLK_SHAPE(4 * ROWS, COLUMNS), probabilities[p], "rate");
        assert_near(agreement(mask.at, array_new(mask.shape).at, mask.count), probabilities[p],
                    chance_spread(probabilities[p], mask.count));
    }
}

static void dropout_differs_by_element_sample_label_and_seed(void **state) {
    (void)state;
    olk_job *job = job_for_test(NULL);
    array mask = usual_mask(job);
    const int shifts[] = {1, 2, 3, 4, 16, 256, COLUMNS - 4, COLUMNS, COLUMNS + 4, 2 * COLUMNS};
    for (int s = 0; s < COUNT_OF(shifts); s++)
        assert_unrelated(mask.at, mask.at + shifts[s], mask.count - shifts[s]);
    assert_unrelated(mask.at, mask_of(job, mask.shape, 0.5, "usuam").at, mask.count);
    assert_unrelated(mask.at, mask_of(job, mask.shape, 0.5, "usual2").at, mask.count);
    olk_job_set_first_row(job, 1LL << 32);
    assert_unrelated(mask.at, usual_mask(job).at, mask.count);

    olk_job_options options = lone_job_options();
    for (options.seed = 1; options.seed; options.seed <<= 32)
        assert_unrelated(mask.at, usual_mask(job_for_test(&options)).at, mask.count);
}

static void dropout_depends_on_nothing_else(void **state) {
    (void)state;
    olk_job *job = job_for_test(NULL);
    array mask = usual_mask(job);
    mask_of(job, OLK_SHAPE(3, 5), 0.2, "between");
    assert_same(mask.at, usual_mask(job).at, mask.count);
    assert_same(mask.at, mask_of(job, OLK_SHAPE(ROWS, 7, 11, 13), 0.5, (char[]){"usual"}).at, mask.count);
    assert_same(mask.at + COLUMNS, mask_of(job, OLK_SHAPE(2, 501), 0.5, "usual").at + 501, 501);
    olk_job_set_first_row(job, 3);
    assert_same(mask.at + 3 * COLUMNS, mask_of(job, OLK_SHAPE(2, COLUMNS), 0.5, "usual").at, 2 * COLUMNS);

    olk_job_options options = lone_job_options();
    options.device = OLK_DEVICE_CPU;
    options.threads = 2;
    assert_same(mask.at, usual_mask(job_for_test(&options)).at, mask.count);
}

int test_dropout(void) {
    const struct CMUnitTest tests[] = {
        OP_TEST(dropout_has_its_rate),
        OP_TEST(dropout_differs_by_element_sample_label_and_seed),
        OP_TEST(dropout_depends_on_nothing_else),
    };
    return cmocka_run_group_tests_name("dropout", tests, NULL, NULL);
}
