/* The optimizers against PyTorch's rules in double precision, small updates in bf16, and the schedules. */
#include "tests/scheduler/suites.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_PARAMETERS = 32
};

/* It is fed the library's gradients, so that only the update is under test. */
static struct {
    double weights[TINY_MAX_VALUES], exp_avg[TINY_MAX_VALUES], exp_avg_sq[TINY_MAX_VALUES];
    int updates[MAX_PARAMETERS];
} exact;

static tiny_values weights, gradients;

static double norm_of(const tiny_values *values) {
    double squares = 0;
    for (int64_t i = 0; i < values->count; i++)
        squares += pow(values->at[i], 2);
    return sqrt(squares);
}

static void update_exactly(const tiny_trainer *trainer, int index, const olk_optimizer_options *rule,
                           double scale) {
    olk_parameter *parameter = olk_model_parameter(trainer->model, index);
    double decay = olk_parameter_shape(parameter).dims >= 2 ? rule->weight_decay : 0;
    int updates = ++exact.updates[index];
    int64_t first = tiny_offset(trainer, parameter), end = first + weight_count(parameter);
    for (int64_t i = first; i < end; i++) {
        double direction = gradients.at[i] * scale;
        if (rule->kind == OLK_ADAMW) {
            exact.exp_avg[i] = rule->beta1 * exact.exp_avg[i] + (1 - rule->beta1) * direction;
            exact.exp_avg_sq[i] =
                rule->beta2 * exact.exp_avg_sq[i] + (1 - rule->beta2) * direction * direction;
            direction = exact.exp_avg[i] / (1 - pow(rule->beta1, updates)) /
                        (sqrt(exact.exp_avg_sq[i] / (1 - pow(rule->beta2, updates))) + rule->epsilon);
        }
        exact.weights[i] -= rule->learning_rate * (decay * exact.weights[i] + direction);
    }
}

static bool is_updated(const tiny_trainer *trainer, int index, const char *branches) {
    const char *name = olk_parameter_name(olk_model_parameter(trainer->model, index));
    bool is_branch = strstr(name, "branch.") == name;
    return !tiny_is_frozen(trainer, name) && (!is_branch || strchr(branches, name[strlen(name) - 1]));
}

/* Returns how many steps were clipped. Branch b sits out steps 1, 3 and 4, so its count of updates lags. */
static int check_optimizer(olk_optimizer_options rule, olk_dtype dtype) {
    const char *branches[] = {"aa", "ab", "aa", "aa", "bb"};
    const int targets[][2] = {{16, 16}, {1, 1}, {16, 9}, {1, 2}, {16, 16}};
    tiny_trainer *trainer =
        tiny_create((tiny_options){dtype, .tied = true, .frozen = "llama.up", .optimizer = &rule}, NULL);
    tiny_read_weights(trainer, &weights);
    memset(&exact, 0, sizeof exact);
    for (int64_t i = 0; i < weights.count; i++)
        exact.weights[i] = weights.at[i];

    int clipped = 0;
    for (int step = 0; step < COUNT_OF(branches); step++) {
        if (step >= 2)
            olk_optimizer_set_rate(trainer->optimizer, rule.learning_rate *= 0.75);
        tiny_forward_backward(trainer,
                              (tiny_batch){step, 2, 1, .targets = targets[step], .branches = branches[step]});
        tiny_read_gradients(trainer, &gradients);
        double count = targets[step][0] + targets[step][1], norm = norm_of(&gradients) / count;
        assert_near(tiny_end_step(trainer).grad_norm, norm, 1e-6 * norm);
        double clipping = rule.clip > 0 ? fmin(1, rule.clip / (norm + 1e-6)) : 1;
        if (clipping < 1)
            clipped++;
        for (int i = 0; i < olk_model_parameter_count(trainer->model); i++)
            if (is_updated(trainer, i, branches[step]))
                update_exactly(trainer, i, &rule, clipping / count);

        tiny_read_weights(trainer, &weights);
        assert_same_on_all_ranks(trainer->job, &weights, sizeof weights);
        /* Each step rounds the weight once, and its update, which is at most about the rate,
         * some ten times. */
        for (int64_t i = 0; i < weights.count; i++)
            assert_near(weights.at[i], exact.weights[i],
                        (step + 1) * FLT_EPSILON * (fabs(exact.weights[i]) + 16 * rule.learning_rate));
        tiny_read_gradients(trainer, &gradients);
        assert_near(norm_of(&gradients), 0, 0);
    }
    tiny_destroy(trainer);
    return clipped;
}

static void adamw_follows_its_rule(void **state) {
    (void)state;
    olk_optimizer_options rule = OLK_OPTIMIZER_OPTIONS_INIT;
    rule.learning_rate = 0.01;
    rule.clip = 5;
    assert_in_range(check_optimizer(rule, OLK_F32), 1, 4);
    rule = (olk_optimizer_options){sizeof rule, OLK_ADAMW, 0.003, 0.5, 0, 0.8, 0.999, 1e-3};
    check_optimizer(rule, OLK_BF16);
}

static void sgd_follows_its_rule(void **state) {
    (void)state;
    olk_optimizer_options rule = OLK_OPTIMIZER_OPTIONS_INIT;
    rule.kind = OLK_SGD;
    rule.learning_rate = 0.05;
    rule.clip = 5;
    assert_in_range(check_optimizer(rule, OLK_F32), 1, 4);
}

/* Trains a bf16 model that is only a pair of logits, from `logits` and back into them, to
 * favour the first. */
static void nudge_logits(float *logits, int steps) {
    olk_job *job = test_job_create(NULL);
    olk_model *model = olk_model_create(job, OLK_BF16);
    olk_parameter *parameter = olk_model_add_parameter(model, "logits", OLK_SHAPE(2), NULL);
    olk_model_build(model, OLK_WEIGHTS_ZERO);
    olk_parameter_write(parameter, 0, 2, logits);
    olk_optimizer_options rule = OLK_OPTIMIZER_OPTIONS_INIT;
    rule.learning_rate = 1e-5;
    olk_optimizer *optimizer = olk_optimizer_create(model, &rule);
    for (int step = 0; step < steps; step++) {
        olk_scope_begin(job);
        olk_tensor *target = olk_tensor_from(job, (int32_t[]){0}, OLK_I32, (olk_shape){0}, OLK_LOCAL);
        olk_backward(olk_cross_entropy(olk_parameter_tensor(parameter), target));
        olk_optimizer_step(optimizer);
        olk_scope_end(job);
    }
    float computed_with[2];
    olk_scope_begin(job);
    olk_tensor_read(olk_parameter_tensor(parameter), computed_with, OLK_F32, 2);
    olk_scope_end(job);
    olk_parameter_read(parameter, 0, 2, logits);
    olk_optimizer_destroy(optimizer);
    olk_model_destroy(model);
    test_job_destroy(job);
    assert_near(computed_with[0], rint(logits[0] * 128.0) / 128, 0);
    assert_near(computed_with[1], rint(logits[1] * 256.0) / 256, 0);
}

static void bf16_keeps_small_updates(void **state) {
    (void)state;
    float logits[] = {1, 1};
    nudge_logits(logits, 500);
    nudge_logits(logits, 500);
    assert_near(logits[0], 1.01, 1e-4);
    assert_near(logits[1], 0.99, 1e-4);
}

static void bf16_accumulates_many_micro_batches(void **state) {
    (void)state;
    int samples = is_simulated() ? 12 : 512;
    tiny_trainer *trainer = tiny_create((tiny_options){OLK_BF16, .tied = true}, NULL);
    tiny_forward_backward(trainer, (tiny_batch){.samples = samples, .micro_batch = 1, .equal_samples = true});
    tiny_read_gradients(trainer, &gradients);
    olk_step_info many = tiny_end_step(trainer);
    tiny_destroy(trainer);

    static tiny_values single;
    trainer = tiny_create((tiny_options){OLK_BF16, .tied = true}, NULL);
    tiny_forward_backward(trainer, (tiny_batch){.samples = 1});
    tiny_read_gradients(trainer, &single);
    olk_step_info one = tiny_end_step(trainer);
    for (int64_t i = 0; i < gradients.count; i++)
        gradients.at[i] /= (float)samples;
    assert_near(relative_distance(gradients.at, single.at, single.count), 0, F32_MATCH);
    one.count *= samples;
    assert_steps_match(trainer, many, one, F32_MATCH);
    tiny_destroy(trainer);
}

/* The rate is set between two steps, while rank 0 still owes the first one's update. */
static void a_rate_set_during_an_error_is_for_the_next_step(void **state) {
    (void)state;
    static tiny_values results[2];
    olk_job_options options = layout_job_options(tested_layout);
    options.deterministic = true;
    for (int faulty = 0; faulty < 2; faulty++) {
        if (faulty)
            setenv("OARLOCK_FAULT", "rank=0,step=1,at=optimizer,kind=launch", 1);
        tiny_trainer *trainer = tiny_create((tiny_options){0}, &options);
        unsetenv("OARLOCK_FAULT");
        tiny_forward_backward(trainer, (tiny_batch){1, .samples = 4});
        assert_int_equal(olk_optimizer_step(trainer->optimizer), OLK_OK);
        olk_optimizer_set_rate(trainer->optimizer, 0.05);
        assert_int_equal(olk_barrier(trainer->job, OLK_AXIS_WORLD), faulty ? OLK_ERROR_BACKEND : OLK_OK);
        assert_int_equal(olk_recover(trainer->job, NULL), OLK_OK);
        tiny_step(trainer, (tiny_batch){2, .samples = 4});
        tiny_read_weights(trainer, &results[faulty]);
        tiny_destroy(trainer);
    }
    assert_near(relative_distance(results[1].at, results[0].at, results[0].count), 0, 0);
}

static void schedules_have_their_values(void **state) {
    (void)state;
    const struct {
        olk_schedule_kind kind;
        int64_t warmup_steps, steps, step;
        double rate;
    } cases[] = {
        {OLK_SCHEDULE_COSINE, 4, 10, 1, 1.25}, {OLK_SCHEDULE_COSINE, 4, 10, 4, 5},
        {OLK_SCHEDULE_COSINE, 4, 10, 5, 5},    {OLK_SCHEDULE_COSINE, 4, 10, 7, 4},
        {OLK_SCHEDULE_COSINE, 4, 10, 8, 3},    {OLK_SCHEDULE_COSINE, 4, 10, 10, 3 - sqrt(3)},
        {OLK_SCHEDULE_COSINE, 4, 10, 11, 1},   {OLK_SCHEDULE_COSINE, 4, 10, 15, 1},
        {OLK_SCHEDULE_COSINE, 0, 1, 1, 5},     {OLK_SCHEDULE_COSINE, 4, 4, 4, 5},
        {OLK_SCHEDULE_COSINE, 10, 4, 4, 2},    {OLK_SCHEDULE_LINEAR, 2, 10, 1, 2.5},
        {OLK_SCHEDULE_LINEAR, 2, 10, 3, 5},    {OLK_SCHEDULE_LINEAR, 2, 10, 4, 4.5},
        {OLK_SCHEDULE_LINEAR, 2, 10, 10, 1.5}, {OLK_SCHEDULE_LINEAR, 2, 10, 99, 1},
        {OLK_SCHEDULE_CONSTANT, 5, 10, 2, 2},  {OLK_SCHEDULE_CONSTANT, 5, 10, 10, 5},
        {(olk_schedule_kind)3, 0, 10, 1, NAN}, {OLK_SCHEDULE_LINEAR, -1, 10, 1, NAN},
        {OLK_SCHEDULE_LINEAR, 0, -1, 1, NAN},
    };
    for (int r = 0; r < COUNT_OF(cases); r++) {
        olk_schedule schedule = {sizeof schedule,       cases[r].kind,          5, 1,
                                 cases[r].warmup_steps, .steps = cases[r].steps};
        double rate = olk_schedule_rate(&schedule, cases[r].step);
        if (isnan(cases[r].rate) ? !isnan(rate) : !(fabs(rate - cases[r].rate) < 1e-12))
            fail_msg("case %d has a rate of %g, not %g", r, rate, cases[r].rate);
    }
    assert_true(isnan(olk_schedule_rate(NULL, 1)));
    assert_true(isnan(olk_schedule_rate(&(olk_schedule){.steps = 10}, 1)));
}

static void an_extended_schedule_never_jumps(void **state) {
    (void)state;
    for (olk_schedule_kind kind = 0; kind <= OLK_SCHEDULE_CONSTANT; kind++)
        for (int64_t done = 2; done <= 60; done++) {
            olk_schedule schedule = {sizeof schedule, kind, .peak_rate = 1, .warmup_steps = 2, .steps = 60};
            double before = olk_schedule_rate(&schedule, done);
            assert_int_equal(olk_schedule_extend(&schedule, done, 120), OLK_OK);
            for (int64_t step = done + 1; step <= 200; step++) {
                double rate = olk_schedule_rate(&schedule, step);
                assert_true(rate > 0 && rate <= 2 * before && fabs(rate - before) < 0.0501);
                before = rate;
                /* The second extension comes inside the first one's warm-up. */
                if (step == done + 3)
                    assert_int_equal(olk_schedule_extend(&schedule, step, 200), OLK_OK);
            }
            olk_schedule unextended = {sizeof unextended, kind, .peak_rate = 1, .warmup_steps = 2,
                                       .steps = 200};
            assert_true(olk_schedule_rate(&schedule, 90) == olk_schedule_rate(&unextended, 90));
            assert_int_equal(olk_schedule_extend(&schedule, 200, 200), OLK_ERROR_ARGUMENT);
        }
    olk_schedule warming = {sizeof warming, .peak_rate = 1, .warmup_steps = 4, .steps = 8};
    assert_int_equal(olk_schedule_extend(&warming, 1, 16), OLK_OK);
    assert_true(olk_schedule_rate(&warming, 4) == 1);
}

int test_optimizers(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(adamw_follows_its_rule),
        cmocka_unit_test(sgd_follows_its_rule),
        cmocka_unit_test(bf16_keeps_small_updates),
        cmocka_unit_test(bf16_accumulates_many_micro_batches),
        cmocka_unit_test(schedules_have_their_values),
        cmocka_unit_test(an_extended_schedule_never_jumps),
        cmocka_unit_test(a_rate_set_during_an_error_is_for_the_next_step),
    };
    return cmocka_run_group_tests_name("optimizers", tests, NULL, NULL);
}
