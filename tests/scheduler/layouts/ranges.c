/* A parameter is initialised, written and read by its global indices, however it is sharded. */
#include "tests/scheduler/layouts/suites.h"

#include <string.h>

#include "tests/scheduler/layouts/toy.h"

#define SMALL_COUNT (7 * 10 * 9)
/* Each of two tensor-parallel ranks has more than the 2^20 weights that the library moves at once. */
#define LARGE OLK_SHAPE(2099, 1001)

static void describe_small(olk_model *model) {
    const olk_sharding splits[] = {REPLICATED, OLK_CUT(0), OLK_CUT_IN(1, 2), OLK_CUT(-1)};
    const char *names[] = {"replicated", "outer", "middle", "inner"};
    for (int i = 0; i < COUNT_OF(splits); i++)
        toy_add_parameter(model, names[i], OLK_SHAPE(7, 10, 9), splits[i]);
    toy_add_block(model, toy_embed, "replicated outer inner");
    toy_add_block(model, toy_loss, "middle inner");
}

/* Every rank draws the same range. */
static void draw_range(uint64_t *random, int64_t *first, int64_t *count) {
    *first = test_random_below(random, SMALL_COUNT);
    *count = test_random_below(random, SMALL_COUNT - *first + 1);
    if (test_random_below(random, 2))
        *count %= 12;
}

/* A rank writes only where it says that it holds something. The first value is a negative zero, which adding
 * up the ranks' floats would lose. */
static void write_some(olk_parameter *parameter, float *expected, uint64_t *random) {
    int64_t first, count;
    draw_range(random, &first, &count);
    for (int64_t i = 0; i < count; i++)
        expected[first + i] = i == 0 ? -0.0F : (float)test_random_real(random);
    if (olk_parameter_holds(parameter, first, count))
        olk_parameter_write(parameter, first, count, expected + first);
}

/* On every rank, and then on one alone, which changes with the range. */
static void assert_reads(const training_run *self, olk_parameter *parameter, int64_t first, int64_t count,
                         const float *expected) {
    float *values = test_malloc(count * sizeof *values);
    olk_parameter_read(parameter, first, count, values);
    assert_job_ok(self->job);
    assert_true(memcmp(values, expected + first, count * sizeof *values) == 0);

    int root = (int)(first % olk_job_ranks(self->job, OLK_AXIS_WORLD));
    bool is_root = olk_job_rank(self->job, OLK_AXIS_WORLD) == root;
    memset(values, 0xff, count * sizeof *values);
    olk_parameter_gather(parameter, first, count, is_root ? values : NULL, root);
    assert_job_ok(self->job);
    assert_true(!is_root || memcmp(values, expected + first, count * sizeof *values) == 0);
    test_free(values);
}

static void any_range_is_written_and_read(void **state) {
    (void)state;
    training_run tested = run_open_tested(toy_recipe(describe_small));
    uint64_t random = 1;
    for (int p = 0; p < olk_model_parameter_count(tested.model); p++) {
        olk_parameter *parameter = olk_model_parameter(tested.model, p);
        float expected[SMALL_COUNT];
        olk_parameter_read(parameter, 0, SMALL_COUNT, expected);
        for (int round = 0; round < 12; round++) {
            int64_t first, count;
            write_some(parameter, expected, &random);
            draw_range(&random, &first, &count);
            assert_reads(&tested, parameter, first, count, expected);
        }
        assert_reads(&tested, parameter, 0, SMALL_COUNT, expected);
    }
    assert_replicas_agree(&tested);
    run_close(&tested);
}

/* The two ranges are as long, but come from different ranks, which would wait for each other. */
static void gathers_of_different_ranges_are_a_mismatch(void **state) {
    (void)state;
    training_run tested = run_open_tested(toy_recipe(describe_small));
    float values[2];
    int64_t first = olk_job_rank(tested.job, OLK_AXIS_WORLD) == 0 ? SMALL_COUNT - COUNT_OF(values) : 0;
    olk_parameter_gather(olk_model_find_parameter(tested.model, "outer"), first, COUNT_OF(values), values, 0);
    assert_int_equal(olk_barrier(tested.job, OLK_AXIS_WORLD), OLK_ERROR_MISMATCH);
    assert_error(olk_job_error(tested.job), OLK_ERROR_MISMATCH, "gather (root 0) of u8 [8]");
    assert_error(olk_job_error(tested.job), OLK_ERROR_MISMATCH, "which rank gives which part");
    assert_int_equal(olk_recover(tested.job, NULL), OLK_OK);
    run_close(&tested);
}

static void describe_large(olk_model *model) {
    toy_add_parameter(model, "large", LARGE, OLK_CUT(1));
}

static void large_parameter_is_the_same_as_on_one_rank(void **state) {
    (void)state;
    training_run tested = run_open_tested(toy_recipe(describe_large));
    training_run reference = run_open_reference(toy_recipe(describe_large));
    olk_parameter *parameter = olk_model_parameter(tested.model, 0);
    int64_t count = weight_count(parameter);
    float *expected = test_malloc(count * sizeof *expected);
    olk_parameter_read(olk_model_parameter(reference.model, 0), 0, count, expected);
    run_close(&reference);
    assert_reads(&tested, parameter, 0, count, expected);

    for (int64_t i = 5; i < count; i++)
        expected[i] = (float)i;
    olk_parameter_write(parameter, 5, count - 5, expected + 5);
    assert_reads(&tested, parameter, 3, count - 3, expected);
    test_free(expected);
    run_close(&tested);
}

void add_ranges(void) {
    ADD_IN_LAYOUTS(any_range_is_written_and_read, "",
                   "pp2, dp3 zero1, dp3 zero3, tp3, dp3 tp2 zero2, dp2 tp2 pp2 zero3");
    ADD_IN_LAYOUTS(gathers_of_different_ranges_are_a_mismatch, "", "tp2");
    ADD_IN_LAYOUTS(large_parameter_is_the_same_as_on_one_rank, "", "tp2, dp2 tp2 zero3");
}
