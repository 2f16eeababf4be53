/* Sizes that other systems refuse or get silently wrong, and tied weights across stages. */
#include "tests/scheduler/layouts/suites.h"

#define SHORT_PLAN                                                                                           \
    { .sgd = true, .steps = 3, .samples = 4, .tokens = 6 }

static void vocabulary_need_not_divide(void **state) {
    (void)state;
    /* The ends, and both sides of each boundary between two shards and between three. */
    static const int32_t ids[] = {0, 16752, 16753, 25128, 25129, 33504, 33505, 50256};
    static baseline gpt2s = {"gpt2s_vocabulary",
                             {true, 50257, 1, 8, 8, 2, .tied = true},
                             {.sgd = true, .steps = 2, .samples = 2, .tokens = 4, .ids = ids, .id_count = 8}};
    assert_parity(&gpt2s);
}

/* One more class among 50257 would hide in the tolerance. Here it would not, and some shards are empty. */
static void padding_takes_no_softmax_mass(void **state) {
    (void)state;
    static baseline three_words = {"three_words", {false, 3, 1, 8, 3, 2, 2, 4, .biased = true}, SHORT_PLAN};
    assert_parity(&three_words);
}

static void nine_heads_with_three_kv_heads(void **state) {
    (void)state;
    static baseline model = {"nine_heads", {false, 97, 2, 36, 40, 9, 3, 4, .tied = true}, SHORT_PLAN};
    assert_parity(&model);
}

static void fourteen_heads_with_two_kv_heads(void **state) {
    (void)state;
    static baseline model = {"fourteen_heads", {false, 97, 2, 28, 40, 14, 2, 2, .biased = true}, SHORT_PLAN};
    assert_parity(&model);
}

static void assert_each_parameter_is_on_one_rank(recipe settings) {
    training_run tested = run_open_tested(settings);
    int32_t holders[128];
    int count = olk_model_parameter_count(tested.model);
    assert_in_range(count, 1, COUNT_OF(holders));
    for (int i = 0; i < count; i++) {
        const olk_parameter *parameter = olk_model_parameter(tested.model, i);
        holders[i] = olk_parameter_holds(parameter, 0, weight_count(parameter));
    }
    olk_all_reduce_host(tested.job, holders, OLK_I32, count, OLK_AXIS_WORLD, OLK_SUM);
    run_close(&tested);
    for (int i = 0; i < count; i++)
        assert_int_equal(holders[i], 1);
}

static void seven_layers_need_not_divide_by_stages(void **state) {
    (void)state;
    static baseline model = {"seven_layers", {false, 97, 7, 16, 20, 4, 2, 4}, SHORT_PLAN};
    assert_parity(&model);
    assert_each_parameter_is_on_one_rank(model.settings);
}

static void stages_may_outnumber_two_layers(void **state) {
    (void)state;
    static baseline model = {"two_layers", {false, 97, 2, 16, 20, 4, 2, 4}, SHORT_PLAN};
    assert_parity(&model);
    assert_each_parameter_is_on_one_rank(model.settings);
}

static void tied_weights_stay_together(void **state) {
    (void)state;
    static baseline tied = {
        "tied", {false, 97, 4, 32, 40, 4, 4, 8, .tied = true}, {.steps = 20, .samples = 4, .tokens = 16}};
    recipe settings = baseline_prepare(&tied);
    training_run tested = run_open_tested(settings);
    for (int step = 0; step < settings.steps; step++) {
        assert_near(run_step(&tested, step).loss / tied.steps[step].loss, 1, F32_TOLERANCE.loss);
        assert_replicas_agree(&tested);
    }
    double evaluated = run_evaluate(&tested);
    settings.folder = "tied.saved";
    assert_int_equal(olk_lm_save(tested.lm, settings.folder, OLK_F32), OLK_OK);
    if (olk_job_rank(tested.job, OLK_AXIS_WORLD) == 0) {
        training_run reloaded = run_open_reference(settings);
        assert_near(run_evaluate(&reloaded) / evaluated, 1, 1e-6);
        run_close(&reloaded);
    }
    run_close(&tested);
}

void add_awkward_sizes(void) {
    ADD_IN_LAYOUTS(vocabulary_need_not_divide, "", "tp2, tp3");
    ADD_IN_LAYOUTS(padding_takes_no_softmax_mass, "tp4", "tp2, dp4 zero3, dp2 tp2 zero1");
    ADD_IN_LAYOUTS(nine_heads_with_three_kv_heads, "", "tp2");
    ADD_IN_LAYOUTS(fourteen_heads_with_two_kv_heads, "", "tp4");
    ADD_IN_LAYOUTS(seven_layers_need_not_divide_by_stages, "",
                   "pp2 micro1, pp3 micro1, pp4 micro1, pp8 micro1");
    ADD_IN_LAYOUTS(stages_may_outnumber_two_layers, "", "pp3 micro1, pp4 micro3");
    ADD_IN_LAYOUTS(tied_weights_stay_together, "",
                   "dp2 pp2 zero1 micro1, dp2 pp2 zero2 micro1, dp2 pp2 zero3 micro1");
}
