/* What a user's own blocks may do, whichever stages and shards they end up on. */
#include "tests/scheduler/layouts/suites.h"

#include <math.h>

#include "tests/scheduler/layouts/toy.h"

#define MATCH 1e-5
#define MAX_WEIGHTS (TOY_VOCABULARY * TOY_WIDTH)
#define SQUARE OLK_SHAPE(TOY_WIDTH, TOY_WIDTH)

typedef struct run_pair {
    training_run tested, reference;
} run_pair;

typedef struct weights {
    float at[MAX_WEIGHTS];
} weights;

static weights read_weights(const training_run *self, const char *name) {
    weights values = {0};
    olk_parameter *parameter = olk_model_find_parameter(self->model, name);
    assert_in_range(weight_count(parameter), 0, MAX_WEIGHTS);
    olk_parameter_read(parameter, 0, weight_count(parameter), values.at);
    assert_job_ok(self->job);
    return values;
}

static void assert_unchanged(const training_run *self, const char *name, const weights *before) {
    weights now = read_weights(self, name);
    assert_memory_equal(&now, before, sizeof now);
}

static run_pair open_pair(recipe settings) {
    training_run tested = run_open_tested(settings);
    return (run_pair){tested, run_open_reference(settings)};
}

static void step_both(run_pair *pair, int seed) {
    olk_step_info actual = run_step(&pair->tested, seed), expected = run_step(&pair->reference, seed);
    assert_int_equal(actual.outcome, OLK_STEP_UPDATED);
    assert_near(actual.count, expected.count, 0);
    assert_near(actual.loss / expected.loss, 1, MATCH);
    assert_near(actual.grad_norm / expected.grad_norm, 1, MATCH);
}

static void train_both(run_pair *pair) {
    for (int step = 0; step < pair->tested.settings.steps; step++)
        step_both(pair, step);
}

static void compare_and_close(run_pair *pair) {
    assert_replicas_agree(&pair->tested);
    assert_near(run_evaluate(&pair->tested) / run_evaluate(&pair->reference), 1, MATCH);
    for (int p = 0; p < olk_model_parameter_count(pair->tested.model); p++) {
        const char *name = olk_parameter_name(olk_model_parameter(pair->tested.model, p));
        weights actual = read_weights(&pair->tested, name), expected = read_weights(&pair->reference, name);
        for (int i = 0; i < MAX_WEIGHTS; i++)
            if (!(fabsf(actual.at[i] - expected.at[i]) <= MATCH))
                fail_msg("%s[%d] is %.9g, not %.9g", name, i, actual.at[i], expected.at[i]);
    }
    run_close(&pair->reference);
    run_close(&pair->tested);
}

static void assert_matches_one_rank(void (*describe)(olk_model *model)) {
    run_pair pair = open_pair(toy_recipe(describe));
    train_both(&pair);
    compare_and_close(&pair);
}

static void add_table(olk_model *model) {
    toy_add_parameter(model, "table", OLK_SHAPE(TOY_VOCABULARY, TOY_WIDTH), OLK_CUT(0));
}

static void mix_with_table(olk_block *block, void *model) {
    olk_tensor *table = block_weight(block, model, "table");
    olk_block_return(block, olk_matmul(olk_gelu(olk_linear(olk_block_input(block, 0), table, NULL)), table));
}

static void mix_with_square(olk_block *block, void *model) {
    olk_tensor *mixed = olk_linear(olk_block_input(block, 0), block_weight(block, model, "square"), NULL);
    olk_block_return(block, olk_dropout(olk_gelu(mixed), 0.2, "mixed"));
}

/* On five stages "table" is on 0, 2 and 4, and "square" on 1 and 3. */
static void describe_shared(olk_model *model) {
    add_table(model);
    toy_add_parameter(model, "square", SQUARE, REPLICATED);
    toy_add_block(model, toy_embed, "table");
    toy_add_block(model, mix_with_square, "square");
    toy_add_block(model, mix_with_table, "table");
    toy_add_block(model, mix_with_square, "square");
    toy_add_block(model, toy_loss, "table");
}

static void parameter_is_shared_by_three_stages(void **state) {
    (void)state;
    assert_matches_one_rank(describe_shared);
}

enum {
    HIDDEN,
    LABELS,       /* integers */
    A_PARAMETER,  /* itself, with no op on it */
    PASSED_ALONG, /* the middle block returns its input */
    SIDE_LOSS,
    NEVER_USED,
    HIDDEN_AGAIN, /* the same tensor twice */
    RESULTS
};

static void return_several(olk_block *block, void *model) {
    olk_tensor *table = block_weight(block, model, "table"),
               *labels = olk_block_field(block, OLK_FIELD_LABELS);
    olk_tensor *embedded = olk_embedding(table, olk_block_field(block, OLK_FIELD_TOKENS));
    olk_tensor *results[RESULTS] = {
        [HIDDEN] = olk_redistribute(embedded, OLK_AXIS_TENSOR, OLK_CUT(1)),
        [LABELS] = olk_cast(labels, OLK_I64),
        [A_PARAMETER] = block_weight(block, model, "square"),
        [PASSED_ALONG] = embedded,
        [SIDE_LOSS] = olk_linear_cross_entropy(olk_gelu(embedded), table, labels),
        [NEVER_USED] = olk_linear(embedded, block_weight(block, model, "idle"), NULL),
    };
    results[HIDDEN_AGAIN] = results[HIDDEN];
    for (int i = 0; i < RESULTS; i++)
        olk_block_return(block, results[i]);
}

static void pass_several(olk_block *block, void *model) {
    olk_block_return(block,
                     olk_rms_norm(olk_block_input(block, HIDDEN), block_weight(block, model, "gain"), 1e-5));
    for (int i = HIDDEN + 1; i < RESULTS; i++)
        olk_block_return(block, olk_block_input(block, i));
}

static void use_several(olk_block *block, void *model) {
    olk_tensor *hidden = olk_add(olk_block_input(block, HIDDEN), olk_block_input(block, HIDDEN_AGAIN));
    hidden = olk_add(olk_replicate(olk_linear(hidden, olk_block_input(block, A_PARAMETER), NULL)),
                     olk_block_input(block, PASSED_ALONG));
    olk_tensor *loss = olk_linear_cross_entropy(hidden, block_weight(block, model, "classes"),
                                                olk_block_input(block, LABELS));
    olk_block_return(block, olk_add(loss, olk_block_input(block, SIDE_LOSS)));
}

static void describe_several(olk_model *model) {
    add_table(model);
    toy_add_parameter(model, "square", SQUARE, OLK_CUT(0));
    toy_add_parameter(model, "idle", SQUARE, OLK_CUT(1));
    toy_add_parameter(model, "gain", OLK_SHAPE(TOY_WIDTH), REPLICATED);
    toy_add_parameter(model, "classes", OLK_SHAPE(TOY_VOCABULARY, TOY_WIDTH), OLK_CUT(0));
    toy_add_parameter(model, "in_no_block", SQUARE, REPLICATED);
    toy_add_block(model, return_several, "table square idle");
    toy_add_block(model, pass_several, "gain");
    toy_add_block(model, use_several, "classes");
}

static void blocks_return_several_tensors(void **state) {
    (void)state;
    run_pair pair = open_pair(toy_recipe(describe_several));
    weights idle = read_weights(&pair.tested, "idle"), unlisted = read_weights(&pair.tested, "in_no_block");
    train_both(&pair);
    /* No gradient reached these, so they have not decayed either. */
    assert_unchanged(&pair.tested, "idle", &idle);
    assert_unchanged(&pair.tested, "in_no_block", &unlisted);
    compare_and_close(&pair);
}

static void narrow(olk_block *block, void *model) {
    olk_tensor *inner = olk_linear(olk_block_input(block, 0), block_weight(block, model, "down"),
                                   block_weight(block, model, "bias"));
    olk_block_return(block, olk_gelu(inner));
}

static void widen(olk_block *block, void *model) {
    olk_block_return(block, olk_linear(olk_block_input(block, 0), block_weight(block, model, "up"), NULL));
}

static void describe_narrow(olk_model *model) {
    add_table(model);
    toy_add_parameter(model, "down", OLK_SHAPE(3, TOY_WIDTH), OLK_CUT(0));
    toy_add_parameter(model, "bias", OLK_SHAPE(3), OLK_CUT(0));
    toy_add_parameter(model, "up", OLK_SHAPE(TOY_WIDTH, 3), OLK_CUT(1));
    toy_add_parameter(model, "nothing", OLK_SHAPE(0, TOY_WIDTH), OLK_CUT(0));
    toy_add_block(model, toy_embed, "table");
    toy_add_block(model, narrow, "down bias nothing");
    toy_add_block(model, widen, "up");
    toy_add_block(model, toy_loss, "table");
}

static void bias_of_three_is_sharded_over_four_ranks(void **state) {
    (void)state;
    assert_matches_one_rank(describe_narrow);
}

static void pass_tokens(olk_block *block, void *model) {
    (void)model;
    olk_block_return(block, olk_block_field(block, OLK_FIELD_TOKENS));
}

static void embed_input(olk_block *block, void *model) {
    olk_block_return(block, olk_embedding(block_weight(block, model, "table"), olk_block_input(block, 0)));
}

static void return_nothing(olk_block *block, void *model) {
    (void)block, (void)model;
}

static void score_logits(olk_block *block, void *model) {
    (void)model;
    olk_block_return(block,
                     olk_cross_entropy(olk_block_input(block, 0), olk_block_field(block, OLK_FIELD_LABELS)));
}

static void pass_loss(olk_block *block, void *model) {
    (void)model;
    olk_block_return(block, olk_block_input(block, 0));
}

static void describe_idle_stages(olk_model *model) {
    toy_add_parameter(model, "table", OLK_SHAPE(TOY_VOCABULARY, TOY_WIDTH), OLK_CUT(0));
    toy_add_block(model, return_nothing, "");
    toy_add_block(model, pass_tokens, "");
    toy_add_block(model, embed_input, "table");
    toy_add_block(model, toy_loss, "table");
    toy_add_block(model, pass_loss, "");
}

static void stages_need_no_parameters_or_results(void **state) {
    (void)state;
    assert_matches_one_rank(describe_idle_stages);
}

static void describe_frozen(olk_model *model) {
    olk_parameter_options frozen = {sizeof frozen, .deviation = 0.5, .frozen = true, .sharding = OLK_CUT(0)};
    olk_model_add_parameter(model, "table", OLK_SHAPE(TOY_VOCABULARY, TOY_WIDTH), &frozen);
    toy_add_block(model, toy_embed, "table");
    toy_add_block(model, toy_loss, "table");
}

/* The loss is usually left for backward to compute, while the weights are there. */
static void step_with_nothing_to_train_gives_its_loss(void **state) {
    (void)state;
    run_pair pair = open_pair(toy_recipe(describe_frozen));
    olk_step_info actual = run_step(&pair.tested, 0), expected = run_step(&pair.reference, 0);
    assert_near(actual.loss / expected.loss, 1, MATCH);
    assert_near(actual.grad_norm, 0, 0);
    compare_and_close(&pair);
}

/* "spike" is zero, so the loss stays finite whatever the field holds. */
static void add_spike(olk_block *block, void *model) {
    olk_tensor *logits = olk_linear(olk_block_input(block, 0), block_weight(block, model, "table"), NULL);
    olk_tensor *spike =
        olk_linear(olk_block_field(block, FIELD_SPIKE), block_weight(block, model, "spike"), NULL);
    olk_block_return(block, olk_add(logits, spike));
}

static void describe_spiked(olk_model *model) {
    add_table(model);
    olk_parameter_options zeros = OLK_PARAMETER_OPTIONS_INIT;
    zeros.sharding = OLK_CUT(0);
    olk_model_add_parameter(model, "spike", OLK_SHAPE(TOY_VOCABULARY, 1), &zeros);
    toy_add_block(model, toy_embed, "table");
    olk_model_set_block_cost(model, 2);
    toy_add_block(model, add_spike, "table spike");
    toy_add_block(model, score_logits, "");
}

/* The last element of a gradient on the last stage overflows. The reference never sees those steps, so Adam's
 * moments were left alone too if the next one matches. */
static void infinity_in_one_gradient_shard_skips_the_step_on_all(void **state) {
    (void)state;
    recipe settings = toy_recipe(describe_spiked);
    settings.sgd = false;
    run_pair pair = open_pair(settings);
    step_both(&pair, 1);
    step_both(&pair, 2);
    weights table = read_weights(&pair.tested, "table");
    pair.tested.spiked = true;
    for (int step = 3; step <= 5; step++) {
        olk_step_info info = run_step(&pair.tested, step);
        assert_int_equal(info.outcome, OLK_STEP_NON_FINITE);
        assert_true(isfinite(info.loss));
        assert_unchanged(&pair.tested, "table", &table);
    }
    pair.tested.spiked = false;
    step_both(&pair, 6);
    compare_and_close(&pair);
}

/* What crosses between stages has another shape in each step. */
static void batches_change_shape_between_steps(void **state) {
    (void)state;
    run_pair pair = open_pair(toy_recipe(describe_shared));
    const int sizes[][2] = {{5, 5}, {1, 1}, {8, 3}, {2, 9}, {5, 5}};
    for (int step = 0; step < COUNT_OF(sizes); step++) {
        pair.tested.settings.samples = pair.reference.settings.samples = sizes[step][0];
        pair.tested.settings.tokens = pair.reference.settings.tokens = sizes[step][1];
        step_both(&pair, step);
        assert_near(run_evaluate(&pair.tested) / run_evaluate(&pair.reference), 1, MATCH);
    }
    compare_and_close(&pair);
}

void add_blocks(void) {
    ADD_IN_LAYOUTS(
        parameter_is_shared_by_three_stages, "pp4 micro1",
        "dp2 zero2 micro1, dp2 zero3, pp3 micro1, pp5 micro2 recompute, dp2 pp3 micro1,"
        "dp2 pp3 zero1, dp2 pp3 zero2 micro1, dp2 pp3 zero3 micro1, tp2 pp3 micro2, dp2 pp4 zero3");
    ADD_IN_LAYOUTS(
        blocks_return_several_tensors, "tp2 pp2 micro2",
        "dp1 recompute, dp2 zero2 micro1, dp2 zero3, dp2 zero3 recompute micro2, tp2, tp2 recompute,"
        "pp2, pp3 micro1, pp3 micro2 recompute, dp2 pp3 zero3 micro1, tp2 pp3 micro2,"
        "dp2 tp2 pp2 zero3 micro1 recompute");
    ADD_IN_LAYOUTS(bias_of_three_is_sharded_over_four_ranks, "",
                   "tp4, dp4 zero1, dp4 zero2, dp4 zero3, tp4 pp2 micro2, dp4 tp2 zero3");
    ADD_IN_LAYOUTS(
        stages_need_no_parameters_or_results, "",
        "dp1 recompute, dp2 zero3, pp5 micro2, pp5 micro1 recompute, dp2 pp4 zero3 micro1, tp2 pp4");
    ADD_IN_LAYOUTS(
        infinity_in_one_gradient_shard_skips_the_step_on_all, "",
        "dp2, dp2 zero1, dp2 zero2, dp2 zero3, tp2, pp2 micro1, dp2 pp2 zero1, dp2 tp2 pp2 zero3 micro1");
    ADD_IN_LAYOUTS(step_with_nothing_to_train_gives_its_loss, "",
                   "dp2 zero1, dp2 zero3, dp2 pp2 zero3 micro1 recompute");
    ADD_IN_LAYOUTS(batches_change_shape_between_steps, "",
                   "pp3 micro2, dp2 pp2 zero3 micro1, tp2 pp2 micro3 recompute");
}
