/* Neither the layout nor the size of a micro-batch changes the answer. */
#include "tests/scheduler/suites.h"

#include <math.h>
#include <string.h>

typedef struct trainer_pair {
    tiny_trainer *tested, *reference;
} trainer_pair;

static tiny_values before, weights, expected;

static trainer_pair create_pair(tiny_options options) {
    tiny_trainer *tested = tiny_create(options, NULL);
    return (trainer_pair){tested, tiny_create_reference(options)};
}

/* The reference takes the batch as one micro-batch, unless its samples take different branches. */
static olk_step_info step_both(trainer_pair pair, tiny_batch batch) {
    olk_step_info info = tiny_step(pair.tested, batch);
    batch.micro_batch = batch.branches != NULL;
    /* A last-place difference in f32 can turn a rounding to bf16, though few of them. */
    double tolerance = pair.tested->options.dtype == OLK_BF16 ? 0x1p-8 : F32_MATCH;
    assert_steps_match(pair.tested, info, tiny_step(pair.reference, batch), tolerance);
    return info;
}

/* Also checks that the replicas have the same bits, and that they match the reference's weights. */
static void destroy_pair(trainer_pair pair) {
    olk_model_check_replicas(pair.tested->model);
    tiny_read_weights(pair.tested, &weights);
    tiny_read_weights(pair.reference, &expected);
    assert_same_on_all_ranks(pair.tested->job, &weights, sizeof weights);
    if (pair.tested->options.dtype == OLK_F32)
        assert_near(relative_distance(weights.at, expected.at, weights.count), 0, F32_MATCH);
    tiny_destroy(pair.reference);
    tiny_destroy(pair.tested);
}

static bool has_changed(tiny_trainer *trainer, const char *name) {
    olk_parameter *parameter = olk_model_find_parameter(trainer->model, name);
    int64_t offset = tiny_offset(trainer, parameter);
    tiny_read_weights(trainer, &weights);
    return relative_distance(weights.at + offset, before.at + offset, weight_count(parameter)) != 0;
}

static void assert_weights_unchanged(tiny_trainer *trainer) {
    tiny_read_weights(trainer, &weights);
    assert_near(relative_distance(weights.at, before.at, before.count), 0, 0);
}

static void parameters_used_on_only_some_ranks(void **state) {
    (void)state;
    for (int plain_loop = 0; plain_loop <= allows_plain_loop(); plain_loop++) {
        trainer_pair pair = create_pair((tiny_options){.plain_loop = plain_loop});
        tiny_read_weights(pair.tested, &before);
        const char *branches[] = {"aabb", "aaab", "bbbb"};
        for (int step = 0; step < COUNT_OF(branches); step++)
            step_both(pair, (tiny_batch){step, .samples = 4, .micro_batch = 1, .branches = branches[step]});
        assert_true(has_changed(pair.tested, "branch.a") && has_changed(pair.tested, "branch.b"));
        assert_false(has_changed(pair.tested, "branch.c"));
        destroy_pair(pair);
    }
}

static void evaluation_counts_each_sample_once(void **state) {
    (void)state;
    trainer_pair pair = create_pair((tiny_options){.tied = true});
    const int targets[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10};
    const struct { int samples, micro_batch; } splits[] = {{10, 0}, {10, 3}, {2, 0}, {1, 5}, {0, 0}};
    for (int s = 0; s < COUNT_OF(splits); s++) {
        int samples = splits[s].samples;
        double expected_sum = 0, count;
        for (int sample = 0; sample < samples; sample++)
            expected_sum += tiny_evaluate(
                pair.reference,
                (tiny_batch){.samples = 1, .first_sample = sample, .targets = targets + sample}, NULL);
        tiny_batch batch = {.samples = samples, .micro_batch = splits[s].micro_batch, .targets = targets};
        double sum = tiny_evaluate(pair.tested, batch, &count);
        assert_near(sum, expected_sum, F32_MATCH * expected_sum);
        assert_near(count, samples * (samples + 1) / 2.0, 0);
        assert_same_on_all_ranks(pair.tested->job, &sum, sizeof sum);
    }
    /* It leaves nothing behind for the next step. */
    assert_int_equal(step_both(pair, (tiny_batch){.samples = 2}).step, 1);
    destroy_pair(pair);
}

static void samples_need_not_divide_by_ranks(void **state) {
    (void)state;
    trainer_pair pair = create_pair((tiny_options){.tied = true});
    const tiny_batch batches[] = {{1, 5, 0}, {2, 7, 2}, {3, 5, 1}, {4, 2, 0}, {5, 1, 3}};
    for (int step = 0; step < COUNT_OF(batches); step++)
        assert_int_equal(step_both(pair, batches[step]).step, step + 1);
    destroy_pair(pair);
}

static void accumulation_divides_by_the_total_count(void **state) {
    (void)state;
    trainer_pair pair = create_pair((tiny_options){0});
    const int targets[] = {1, 3, 9, 15};
    for (int micro_batch = 0; micro_batch < 4; micro_batch++) {
        double sum = 0;
        for (int sample = 0; sample < 4; sample++)
            sum += tiny_evaluate(
                pair.reference,
                (tiny_batch){micro_batch, .samples = 1, .first_sample = sample, .targets = targets + sample},
                NULL);
        olk_step_info info = step_both(pair, (tiny_batch){micro_batch, 4, micro_batch, .targets = targets});
        assert_near(info.count, 28, 0);
        assert_near(info.loss, sum / 28, F32_MATCH * info.loss);
    }
    destroy_pair(pair);
}

static void ranks_and_steps_without_targets(void **state) {
    (void)state;
    trainer_pair pair = create_pair((tiny_options){.tied = true});
    const int first_half[] = {5, 11, 0, 0}, none[] = {0, 0, 0, 0};
    olk_step_info info = tiny_step(pair.tested, (tiny_batch){.samples = 4, .targets = first_half});
    assert_steps_match(pair.tested, info,
                       tiny_step(pair.reference, (tiny_batch){.samples = 2, .targets = first_half}),
                       F32_MATCH);

    tiny_read_weights(pair.tested, &before);
    assert_int_equal(tiny_step(pair.tested, (tiny_batch){.samples = 0}).outcome, OLK_STEP_NO_TARGETS);
    info = tiny_step(pair.tested, (tiny_batch){.samples = 4, .targets = none});
    assert_int_equal(info.outcome, OLK_STEP_NO_TARGETS);
    assert_near(info.count, 0, 0);
    assert_weights_unchanged(pair.tested);
    /* The reference never saw those steps, so the moments and their count were left alone too. */
    assert_int_equal(step_both(pair, (tiny_batch){1, .samples = 4}).step, 4);
    destroy_pair(pair);
}

/* Adds an infinity to one element of the last rank's gradient, and nothing to the loss. */
static void poison_gradient(tiny_trainer *trainer) {
    olk_job *job = trainer->job;
    if (olk_job_rank(job, OLK_AXIS_DATA) != olk_job_ranks(job, OLK_AXIS_DATA) - 1)
        return;
    float gradient[TINY_WIDTH] = {[TINY_WIDTH - 1] = INFINITY};
    olk_scope_begin(job);
    olk_backward_from(olk_parameter_tensor(olk_model_find_parameter(trainer->model, "head.norm")),
                      olk_tensor_from(job, gradient, OLK_F32, OLK_SHAPE(TINY_WIDTH), OLK_LOCAL));
    olk_scope_end(job);
}

static void non_finite_on_one_rank_skips_the_step_on_all(void **state) {
    (void)state;
    for (int plain_loop = 0; plain_loop <= allows_plain_loop(); plain_loop++) {
        trainer_pair pair = create_pair((tiny_options){.plain_loop = plain_loop});
        step_both(pair, (tiny_batch){1, .samples = 4});
        tiny_read_weights(pair.tested, &before);
        tiny_forward_backward(pair.tested, (tiny_batch){2, .samples = 4, .poisoned = !plain_loop});
        if (plain_loop)
            poison_gradient(pair.tested);
        assert_int_equal(tiny_end_step(pair.tested).outcome, OLK_STEP_NON_FINITE);
        assert_weights_unchanged(pair.tested);
        assert_int_equal(step_both(pair, (tiny_batch){3, .samples = 4}).step, 3);
        destroy_pair(pair);
    }
}

static void dropout_ignores_the_layout(void **state) {
    (void)state;
    for (int plain_loop = 0; plain_loop <= allows_plain_loop(); plain_loop++) {
        trainer_pair pair = create_pair((tiny_options){.dropout = 0.3, .plain_loop = plain_loop});
        tiny_read_weights(pair.reference, &before);
        /* A GPU has its own logarithms and cosines. */
        tiny_read_weights(pair.tested, &weights);
        assert_near(relative_distance(weights.at, before.at, before.count), 0,
                    test_job_options().device == OLK_DEVICE_CPU ? 0 : 1e-6);
        for (int step = 0; step < 3; step++)
            step_both(pair, (tiny_batch){step, .samples = 5, .micro_batch = step});
        destroy_pair(pair);
    }
}

static void dropout_differs_by_sample_and_step_but_not_in_evaluation(void **state) {
    (void)state;
    olk_optimizer_options still = OLK_OPTIMIZER_OPTIONS_INIT;
    still.learning_rate = 0;
    tiny_batch batch = {.samples = 2, .equal_samples = true};
    olk_step_info steps[2][2];
    double evaluated[2];
    /* Two equal samples: one model learns from the first, and another from the second. */
    for (int sample = 0; sample < 2; sample++) {
        tiny_trainer *trainer = tiny_create((tiny_options){.dropout = 0.3, .optimizer = &still}, NULL);
        batch.targets = (int[]){sample ? 0 : 9, sample ? 9 : 0};
        steps[sample][0] = tiny_step(trainer, batch);
        steps[sample][1] = tiny_step(trainer, batch);
        evaluated[sample] = tiny_evaluate(trainer, batch, NULL);
        tiny_destroy(trainer);
    }
    assert_true(fabs(steps[0][0].loss - steps[1][0].loss) > 1e-3);
    assert_true(fabs(steps[0][0].loss - steps[0][1].loss) > 1e-3);
    tiny_trainer *without = tiny_create_reference((tiny_options){0});
    double sum = tiny_evaluate(without, (tiny_batch){.samples = 1, .targets = (int[]){9}}, NULL);
    assert_near(evaluated[0], sum, F32_MATCH * sum);
    assert_near(evaluated[1], sum, F32_MATCH * sum);
    tiny_destroy(without);
}

static void plain_loop_equals_blocks(void **state) {
    (void)state;
    trainer_pair pair = {tiny_create((tiny_options){.tied = true, .plain_loop = true}, NULL),
                         tiny_create_reference((tiny_options){.tied = true})};
    const tiny_batch batches[] = {{1, 5, 0}, {2, 5, 2}, {3, 1, 0}};
    for (int step = 0; step < COUNT_OF(batches); step++)
        step_both(pair, batches[step]);
    destroy_pair(pair);
}

static void compare_gradients(trainer_pair pair) {
    tiny_forward_backward(pair.tested, (tiny_batch){.samples = 5, .micro_batch = 1});
    tiny_forward_backward(pair.reference, (tiny_batch){.samples = 5});
    tiny_read_gradients(pair.tested, &weights);
    tiny_read_gradients(pair.reference, &expected);
    /* A plain loop's are each data-parallel rank's own until the step ends. */
    if (pair.tested->options.plain_loop)
        olk_all_reduce_host(pair.tested->job, weights.at, OLK_F32, weights.count, OLK_AXIS_DATA, OLK_SUM);
    assert_same_on_all_ranks(pair.tested->job, &weights, sizeof weights);
    for (int i = 0; i < olk_model_parameter_count(pair.tested->model); i++) {
        olk_parameter *parameter = olk_model_parameter(pair.tested->model, i);
        int64_t offset = tiny_offset(pair.tested, parameter);
        assert_near(relative_distance(weights.at + offset, expected.at + offset, weight_count(parameter)), 0,
                    F32_MATCH);
    }
}

static void gradients_are_summed_over_ranks(void **state) {
    (void)state;
    for (int plain_loop = 0; plain_loop <= allows_plain_loop(); plain_loop++) {
        trainer_pair pair = create_pair((tiny_options){.tied = true, .plain_loop = plain_loop});
        compare_gradients(pair);
        /* Neither reading them nor an evaluation disturbs the step. */
        if (!plain_loop)
            tiny_evaluate(pair.tested, (tiny_batch){1, .samples = 3}, NULL);
        olk_step_info info = tiny_end_step(pair.tested);
        assert_steps_match(pair.tested, info, tiny_end_step(pair.reference), F32_MATCH);
        destroy_pair(pair);
    }
}

static void frozen_parameters_stay(void **state) {
    (void)state;
    const char *frozen[] = {"embed.tokens", "llama.key", "gpt2.norm"};
    for (int f = 0; f < COUNT_OF(frozen); f++) {
        trainer_pair pair = create_pair((tiny_options){.tied = true, .frozen = frozen[f]});
        tiny_read_weights(pair.tested, &before);
        step_both(pair, (tiny_batch){.samples = 3, .micro_batch = 1});
        assert_false(has_changed(pair.tested, frozen[f]));
        assert_true(has_changed(pair.tested, "llama.norm"));
        destroy_pair(pair);
    }
}

/* No gradient need leave the stages that have these, but their neighbours must agree on that. */
static void whole_blocks_are_frozen(void **state) {
    (void)state;
    const char *frozen[] = {"embed.", "llama.", "head."};
    for (int f = 0; f < COUNT_OF(frozen); f++) {
        trainer_pair pair = create_pair((tiny_options){.frozen = frozen[f]});
        for (int step = 0; step < 2; step++)
            step_both(pair, (tiny_batch){step, .samples = 5, .micro_batch = 1});
        destroy_pair(pair);
    }
}

static void clipping_uses_the_global_norm(void **state) {
    (void)state;
    olk_optimizer_options rule = OLK_OPTIMIZER_OPTIONS_INIT;
    rule.kind = OLK_SGD;
    rule.learning_rate = 2;
    rule.weight_decay = 0;
    rule.clip = 0.1;
    trainer_pair pair = create_pair((tiny_options){.tied = true, .optimizer = &rule});
    for (int step = 0; step < 5; step++) {
        tiny_read_weights(pair.tested, &before);
        assert_true(step_both(pair, (tiny_batch){step, .samples = 4, .micro_batch = 1}).grad_norm >
                    rule.clip);
        /* The parameters, each counted once, then move by just the rate times the threshold. */
        tiny_read_weights(pair.tested, &weights);
        double squares = 0;
        for (int64_t i = 0; i < weights.count; i++)
            squares += pow((double)weights.at[i] - before.at[i], 2);
        assert_near(sqrt(squares) / (rule.learning_rate * rule.clip), 1, F32_MATCH);
    }
    destroy_pair(pair);
}

/* What each rank computes with, rather than what olk_parameter_read would fetch from one of them. */
static void assert_replicated_weights_are_equal(tiny_trainer *trainer) {
    olk_scope_begin(trainer->job);
    for (int i = 0; i < olk_model_parameter_count(trainer->model); i++) {
        olk_parameter *parameter = olk_model_parameter(trainer->model, i);
        olk_tensor *tensor = olk_parameter_tensor(parameter);
        if (olk_tensor_placement(tensor, OLK_AXIS_TENSOR) != OLK_REPLICATED)
            continue;
        olk_tensor_read(tensor, weights.at, OLK_F32, weight_count(parameter));
        assert_same_on_all_ranks(trainer->job, weights.at, weight_count(parameter) * sizeof(float));
    }
    olk_scope_end(trainer->job);
}

/* A head's norm sees only this rank's heads, and the others only its tokens. */
static void norm_weights_do_not_drift_across_tp_ranks(void **state) {
    (void)state;
    trainer_pair pair = create_pair((tiny_options){.head_norms = true});
    tiny_read_weights(pair.tested, &before);
    for (int step = 0; step < 10; step++)
        step_both(pair, (tiny_batch){step, .samples = 3, .micro_batch = 2});
    assert_true(has_changed(pair.tested, "llama.head_norm.query"));
    assert_true(has_changed(pair.tested, "llama.head_norm.key"));
    if (allows_plain_loop())
        assert_replicated_weights_are_equal(pair.tested);
    destroy_pair(pair);
}

static void bf16_matches_too(void **state) {
    (void)state;
    trainer_pair pair = create_pair((tiny_options){OLK_BF16, .dropout = 0.1, .tied = true});
    for (int step = 0; step < 3; step++)
        step_both(pair, (tiny_batch){step, .samples = 5, .micro_batch = step});
    destroy_pair(pair);
}

static void repeated_run_gives_the_same_bits(void **state) {
    (void)state;
    olk_job_options options = layout_job_options(tested_layout);
    options.deterministic = true;
    tiny_values *results[] = {&before, &weights};
    for (int run = 0; run < 2; run++) {
        tiny_trainer *trainer = tiny_create((tiny_options){.dropout = 0.1, .tied = true}, &options);
        for (int step = 0; step < 2; step++)
            tiny_step(trainer, (tiny_batch){step, .samples = 5, .micro_batch = 2});
        tiny_read_weights(trainer, results[run]);
        tiny_destroy(trainer);
    }
    assert_near(relative_distance(weights.at, before.at, before.count), 0, 0);
}

#define EACH_ZERO "dp2 zero1, dp2 zero2, dp2 zero3,"
#define MIXED "dp3 zero3, dp2 tp2 zero1, dp2 pp2 zero2,"

static void add_tests_of_batches(void) {
    ADD_IN_LAYOUTS(parameters_used_on_only_some_ranks, "any, dp2 zero3",
                   "dp2 zero1, dp2 zero2, dp2 zero3 recompute, dp2 pp2 zero3," MIXED);
    ADD_IN_LAYOUTS(evaluation_counts_each_sample_once, "any", "tp3, pp3, dp4 zero3," MIXED);
    ADD_IN_LAYOUTS(samples_need_not_divide_by_ranks, "any", "dp4 zero2, dp4 zero3 recompute, pp4," MIXED);
    ADD_IN_LAYOUTS(accumulation_divides_by_the_total_count, "any", "tp2, pp2," EACH_ZERO);
    ADD_IN_LAYOUTS(ranks_and_steps_without_targets, "any", "tp2, pp2," EACH_ZERO MIXED);
    ADD_IN_LAYOUTS(non_finite_on_one_rank_skips_the_step_on_all, "any", "tp2, pp2," EACH_ZERO);
    ADD_IN_LAYOUTS(dropout_ignores_the_layout, "any",
                   "dp1 recompute, dp2 recompute, tp2, tp2 recompute, pp2, pp2 recompute, tp3");
    ADD_IN_LAYOUTS(dropout_differs_by_sample_and_step_but_not_in_evaluation, "any", "tp2, pp2 recompute");
}

static void add_tests_of_parameters(void) {
    ADD_IN_LAYOUTS(plain_loop_equals_blocks, "any", "tp2, dp2 zero1, tp3, dp3 zero1, dp2 tp2 zero1");
    ADD_IN_LAYOUTS(gradients_are_summed_over_ranks, "any",
                   "tp2, pp2, pp3, tp2 pp2, dp2 tp2 zero3," EACH_ZERO MIXED);
    ADD_IN_LAYOUTS(frozen_parameters_stay, "any", "dp2 zero1, dp2 zero3, tp2, pp2, dp2 pp2 zero3 recompute");
    ADD_IN_LAYOUTS(whole_blocks_are_frozen, "", "dp2 zero2, dp2 zero3, pp3 recompute, pp4, dp2 pp2 zero3");
    ADD_IN_LAYOUTS(clipping_uses_the_global_norm, "", "dp1, tp2, pp2, tp2 pp2, dp2 tp2 zero3," EACH_ZERO);
    ADD_IN_LAYOUTS(norm_weights_do_not_drift_across_tp_ranks, "", "tp2, tp3, dp2 tp2 zero1, dp2 tp2 zero3");
    ADD_IN_LAYOUTS(bf16_matches_too, "any", "pp2," EACH_ZERO);
    ADD_IN_LAYOUTS(repeated_run_gives_the_same_bits, "any", "dp3 zero2, tp3, dp2 pp2 zero3");
}

int test_same_answer(void) {
    add_tests_of_batches();
    add_tests_of_parameters();
    return run_added_tests("the same answer");
}
