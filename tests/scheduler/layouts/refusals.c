/* Layouts that cannot work, and calls that a layout cannot serve, are refused by name. */
#include "tests/scheduler/layouts/suites.h"

#include "tests/scheduler/layouts/toy.h"

static void assert_refused(training_run *self, olk_status kind, const char *text) {
    olk_error error = run_abandon(self);
    assert_error(&error, kind, text);
}

static training_run try_tested(recipe settings) {
    return run_try(settings, tested_layout, layout_job_options(tested_layout));
}

static void mesh_that_does_not_fit_is_refused_with_those_that_do(void **state) {
    (void)state;
    const int misfits[][2] = {{4, 1}, {1, 5}, {2, 2}, {7, 1}, {6, 6}, {1 << 16, 1 << 16}};
    for (int i = 0; i < COUNT_OF(misfits); i++) {
        olk_job_options options = layout_job_options((layout){1, misfits[i][0], misfits[i][1]});
        olk_error error;
        assert_null(olk_job_create(&options, &error));
        assert_error(&error, OLK_ERROR_ARGUMENT, "6 ranks");
        assert_error(&error, OLK_ERROR_ARGUMENT, "2 x 3");
    }
}

static void more_stages_than_blocks_are_refused_before_any_allocation(void **state) {
    (void)state;
    transformer_write_config(&(transformer){true, 11, 1, 8, 8, 2}, "one_layer", 4);
    const recipe recipes[] = {toy_recipe(toy_describe_plain), {.folder = "one_layer"}};
    for (int i = 0; i < COUNT_OF(recipes); i++) {
        training_run tested = try_tested(recipes[i]);
        assert_int_equal(run_memory(&tested).peak, 0);
        assert_refused(&tested, OLK_ERROR_ARGUMENT,
                       "the model has 3; on these ranks the stages can number 1, 2");
    }
}

static void parameter_tensor_needs_unsharded_weights_and_gradients(void **state) {
    (void)state;
    training_run tested = run_open_tested(toy_recipe(toy_describe_plain));
    olk_barrier(tested.job, OLK_AXIS_WORLD);
    assert_true(olk_tensor_failed(olk_parameter_tensor(olk_model_find_parameter(tested.model, "table"))));
    assert_refused(&tested, OLK_ERROR_UNSUPPORTED, "block");
}

static olk_tensor *kept;

static void embed_and_keep(olk_block *block, void *model) {
    kept = olk_keep(block_weight(block, model, "table"));
    toy_embed(block, model);
}

static void describe_keeper(olk_model *model) {
    toy_add_parameter(model, "table", OLK_SHAPE(TOY_VOCABULARY, TOY_WIDTH), REPLICATED);
    toy_add_block(model, embed_and_keep, "table");
    toy_add_block(model, toy_loss, "table");
}

static void parameter_kept_from_a_block_is_not_read_once_released(void **state) {
    (void)state;
    float values[TOY_VOCABULARY * TOY_WIDTH];
    for (int through_op = 0; through_op < 2; through_op++) {
        training_run tested = run_open_tested(toy_recipe(describe_keeper));
        run_step(&tested, 0);
        olk_barrier(tested.job, OLK_AXIS_WORLD);
        olk_tensor_read(through_op ? olk_gelu(kept) : kept, values, OLK_F32, COUNT_OF(values));
        assert_refused(&tested, OLK_ERROR_ARGUMENT, "block");
    }
}

static void ranks_that_choose_different_options_are_told(void **state) {
    (void)state;
    int rank;
    olk_world_start(&rank, NULL, NULL);
    for (int zero = 1; zero <= 3; zero++) {
        layout own = tested_layout;
        own.zero = rank == 0 ? zero - 1 : zero;
        training_run tested = run_try(toy_recipe(toy_describe_plain), own, layout_job_options(own));
        run_forward_backward(&tested, 0);
        assert_int_equal(olk_optimizer_step(tested.optimizer), OLK_ERROR_MISMATCH);
        assert_refused(&tested, OLK_ERROR_MISMATCH, "");
    }
}

static void activate(olk_block *block, void *model) {
    (void)model;
    olk_block_return(block, olk_gelu(olk_block_input(block, 0)));
}

/* As if each had timed its blocks. Left alone, neither rank would run the one in the middle. */
static void describe_with_own_costs(olk_model *model) {
    int rank;
    olk_world_start(&rank, NULL, NULL);
    toy_add_parameter(model, "table", OLK_SHAPE(TOY_VOCABULARY, TOY_WIDTH), REPLICATED);
    toy_add_block(model, toy_embed, "table");
    olk_model_set_block_cost(model, rank == 0 ? 10 : 1);
    toy_add_block(model, activate, "");
    toy_add_block(model, toy_loss, "table");
    olk_model_set_block_cost(model, rank == 0 ? 1 : 10);
}

static void ranks_that_partition_the_stages_differently_are_told(void **state) {
    (void)state;
    training_run tested = try_tested(toy_recipe(describe_with_own_costs));
    assert_refused(&tested, OLK_ERROR_MISMATCH, "olk_model_set_block_cost");
}

static int calls;

static void shrink_when_called_again(olk_block *block, void *model) {
    olk_tensor *embedded =
        olk_embedding(block_weight(block, model, "table"), olk_block_field(block, OLK_FIELD_TOKENS));
    olk_block_return(block, calls++ ? olk_slice(embedded, 0, 0, 1) : embedded);
}

static void describe_fickle(olk_model *model) {
    toy_add_parameter(model, "table", OLK_SHAPE(TOY_VOCABULARY, TOY_WIDTH), REPLICATED);
    toy_add_block(model, shrink_when_called_again, "table");
    toy_add_block(model, toy_loss, "table");
}

static void block_that_recomputes_something_else_is_refused(void **state) {
    (void)state;
    calls = 0;
    training_run tested = run_open_tested(toy_recipe(describe_fickle));
    run_forward_backward(&tested, 0);
    assert_refused(&tested, OLK_ERROR_AUTOGRAD, "recomputed");
}

/* Activations of one stage would meet the labels of other samples on the next. */
static void stages_that_split_the_batch_differently_are_told(void **state) {
    (void)state;
    training_run tested = run_open_tested(toy_recipe(toy_describe_plain));
    tested.chosen.micro_batch = 1 + olk_job_rank(tested.job, OLK_AXIS_PIPELINE);
    run_forward_backward(&tested, 0);
    assert_int_not_equal(olk_optimizer_step(tested.optimizer), OLK_OK);
    assert_false(run_abandon(&tested).fatal);
}

void add_refusals(void) {
    ADD_IN_LAYOUTS(mesh_that_does_not_fit_is_refused_with_those_that_do, "", "dp6");
    ADD_IN_LAYOUTS(more_stages_than_blocks_are_refused_before_any_allocation, "", "pp4");
    ADD_IN_LAYOUTS(parameter_tensor_needs_unsharded_weights_and_gradients, "", "dp2 zero2, dp2 zero3, pp2");
    ADD_IN_LAYOUTS(parameter_kept_from_a_block_is_not_read_once_released, "", "dp2 zero3");
    ADD_IN_LAYOUTS(ranks_that_choose_different_options_are_told, "", "dp2");
    ADD_IN_LAYOUTS(ranks_that_partition_the_stages_differently_are_told, "", "pp2");
    ADD_IN_LAYOUTS(block_that_recomputes_something_else_is_refused, "", "dp1 recompute");
    ADD_IN_LAYOUTS(stages_that_split_the_batch_differently_are_told, "", "pp2");
}
