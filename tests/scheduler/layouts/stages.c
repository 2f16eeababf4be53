/* How blocks are partitioned into pipeline stages. Meta stands in for the ranks. */
#include "tests/scheduler/layouts/suites.h"

#include <math.h>

#include "tests/scheduler/layouts/toy.h"

#define MAX_BLOCKS 10

static double costs[MAX_BLOCKS];
static int block_count;

static training_run open_on_stages(recipe settings, int stages, int rank) {
    layout chosen = {1, 1, stages};
    return run_open(settings, chosen, layout_meta_options(chosen, rank));
}

static void describe_costs(olk_model *model) {
    for (int i = 0; i < block_count; i++) {
        toy_add_block(model, toy_loss, "");
        olk_model_set_block_cost(model, costs[i]);
    }
}

/* By trying every partition: a bit of `splits` is set where a stage ends. */
static double least_cost_of_costliest(int stages) {
    double best = INFINITY;
    for (unsigned splits = 0; splits < 1U << (block_count - 1); splits++) {
        double costliest = 0, sum = 0;
        for (int i = 0; i < block_count; i++) {
            costliest = fmax(costliest, sum += costs[i]);
            if (splits >> i & 1)
                sum = 0;
        }
        if (__builtin_popcount(splits) == stages - 1)
            best = fmin(best, costliest);
    }
    return best;
}

/* Also checks that the stages are consecutive, and that none is empty. */
static double cost_of_costliest(const olk_model *model, int stages) {
    double costliest = 0, sum = 0;
    int stage = 0;
    assert_int_equal(olk_model_block_stage(model, 0), 0);
    for (int i = 0; i < block_count; i++) {
        if (olk_model_block_stage(model, i) != stage) {
            assert_int_equal(olk_model_block_stage(model, i), ++stage);
            sum = 0;
        }
        costliest = fmax(costliest, sum += costs[i]);
    }
    assert_int_equal(stage, stages - 1);
    assert_int_equal(olk_model_block_stage(model, -1), -1);
    assert_int_equal(olk_model_block_stage(model, block_count), -1);
    return costliest;
}

static void costliest_stage_has_as_little_as_it_can(void **state) {
    (void)state;
    const double units[] = {1, 0x1p-40, 0x1p70};
    uint64_t random = 1;
    for (int round = 0; round < 200; round++) {
        block_count = 1 + (int)test_random_below(&random, MAX_BLOCKS);
        int stages = 1 + (int)test_random_below(&random, block_count);
        for (int i = 0; i < block_count; i++)
            costs[i] =
                (double)test_random_below(&random, round % 2 ? 3 : 100) * units[round % COUNT_OF(units)];
        training_run meta = open_on_stages(toy_recipe(describe_costs), stages, round % stages);
        assert_near(cost_of_costliest(meta.model, stages), least_cost_of_costliest(stages), 0);
        run_close(&meta);
    }
}

/* A layer has 28672 weights, and the output layer as many as four of them. The embedding, as large, is only
 * looked up. So twelve layers' worth are divided. */
static void output_layer_counts_and_embedding_does_not(void **state) {
    (void)state;
    const int expected[][10] = {[2] = {0, 0, 0, 0, 0, 0, 0, 1, 1, 1}, [3] = {0, 0, 0, 0, 0, 1, 1, 1, 1, 2}};
    for (int tied = 0; tied < 2; tied++) {
        transformer_write_config(&(transformer){false, 1792, 8, 64, 64, 4, 4, 16, .tied = tied}, "balanced",
                                 4);
        for (int stages = 2; stages <= 3; stages++) {
            training_run meta = open_on_stages((recipe){.folder = "balanced"}, stages, 0);
            for (int block = 0; block < COUNT_OF(expected[stages]); block++)
                assert_int_equal(olk_model_block_stage(meta.model, block), expected[stages][block]);
            run_close(&meta);
        }
    }
}

void add_stages(void) {
    ADD_IN_LAYOUTS(costliest_stage_has_as_little_as_it_can, "", "dp1");
    ADD_IN_LAYOUTS(output_layer_counts_and_embedding_does_not, "", "dp1");
}
