/* Optimizers' options and groups: what they accept, what they cost, and what they refuse. */
#include <string.h>

#include "tests/scheduler/optim/network.h"

static optimizer_case rule_of(olk_optimizer_kind kind, double momentum) {
    optimizer_case rule = {.options = OLK_OPTIMIZER_OPTIONS_INIT};
    rule.options.kind = kind;
    rule.options.momentum = momentum;
    return rule;
}

static int64_t state_bytes(const olk_job *job) {
    olk_memory_info memory = OLK_MEMORY_INFO_INIT;
    olk_job_memory(job, &memory);
    return memory.split.optimizer;
}

static void a_shorter_struct_gets_the_defaults(void **state) {
    (void)state;
    olk_job *job = test_job_create(NULL);
    for (olk_optimizer_kind kind = OLK_ADAMW; kind <= OLK_RMSPROP; kind++) {
        optimizer_case rules[] = {rule_of(kind, 0), rule_of(kind, 0)};
        size_t size = rules[1].options.size = offsetof(olk_optimizer_options, momentum);
        memset((char *)&rules[1].options + size, 0x3f, sizeof rules[1].options - size);
        float weights[2][WEIGHTS];
        for (int i = 0; i < 2; i++) {
            network net;
            network_open(&net, job, tested_layout, &rules[i]);
            network_train(&net, 1, 2);
            network_read(&net, weights[i]);
            network_close(&net);
        }
        assert_memory_equal(weights[0], weights[1], sizeof weights[0]);
    }
    test_job_destroy(job);
}

static void settings_that_would_do_nothing_are_refused(void **state) {
    (void)state;
    static const struct {
        olk_optimizer_options options;
        const char *text;
    } cases[] = {
        {{.kind = 4}, "4 is not a kind"},
        {{.kind = OLK_SGD, .momentum = 90}, "momentum is 90"},
        {{.kind = OLK_ADAM, .epsilon = 1, .momentum = 0.9}, "adam has beta1"},
        {{.kind = OLK_SGD, .nesterov = true}, "nesterov is for sgd with momentum"},
        {{.kind = OLK_RMSPROP, .epsilon = 1, .momentum = 0.5, .dampening = 0.5}, "dampening is for sgd"},
        {{.kind = OLK_SGD, .momentum = 0.5, .dampening = 0.5, .nesterov = true}, "must be 0 with nesterov"},
        {{.kind = OLK_SGD, .centred = true}, "centred is for rmsprop"},
        {{.kind = OLK_RMSPROP, .epsilon = 1, .alpha = 1}, "alpha is 1"},
        {{.kind = OLK_RMSPROP}, "epsilon is 0"},
    };
    olk_job *job = test_job_create(NULL);
    network net;
    network_open(&net, job, tested_layout, NULL);
    for (int i = 0; i < COUNT_OF(cases); i++) {
        olk_optimizer_options options = cases[i].options;
        options.size = sizeof options;
        assert_null(olk_optimizer_create(net.model, &options));
        assert_refused(job, OLK_ERROR_ARGUMENT, cases[i].text);
    }
    network_close(&net);
    test_job_destroy(job);
}

static void a_group_is_added_on_all_ranks_or_none(void **state) {
    (void)state;
    olk_job *job = test_job_create(NULL);
    const optimizer_case plain = rule_of(OLK_SGD, 0), heavy = rule_of(OLK_SGD, 0.9),
                         adam = rule_of(OLK_ADAM, 0);
    network net;
    network_open(&net, job, tested_layout, &plain);
    const olk_optimizer_options *on_one = olk_job_rank(job, OLK_AXIS_WORLD) ? &heavy.options : &adam.options;
    assert_int_equal(olk_optimizer_add_group(net.optimizer, net.parameters, PARAMETERS, on_one), -1);
    assert_refused(job, OLK_ERROR_ARGUMENT, "the group is adam with clip 1, but the optimizer is sgd");
    assert_int_equal(state_bytes(job), 0);

    assert_int_equal(olk_optimizer_add_group(net.optimizer, &net.parameters[HEAD], 1, &heavy.options), 1);
    assert_int_equal(state_bytes(job), 512);
    assert_int_equal(olk_optimizer_add_group(net.optimizer, net.parameters, PARAMETERS, &heavy.options), -1);
    assert_refused(job, OLK_ERROR_ARGUMENT, "head is already in group 1");
    network_train(&net, 1, 1);
    assert_int_equal(olk_optimizer_add_group(net.optimizer, &net.parameters[UP], 1, &heavy.options), -1);
    assert_refused(job, OLK_ERROR_ARGUMENT, "up has been updated");
    assert_int_equal(state_bytes(job), 512);
    assert_int_equal(olk_optimizer_add_group(net.optimizer, &net.parameters[SOMETIMES], 1, &heavy.options),
                     2);
    olk_optimizer_set_group_rate(net.optimizer, 3, 0.1);
    assert_refused(job, OLK_ERROR_INDEX, "no group 3");
    network_close(&net);
    test_job_destroy(job);
}

/* With a gradient of 1 and no decay, SGD moves a weight by its rate. */
static void groups_have_their_own_rates(void **state) {
    (void)state;
    olk_job *job = test_job_create(NULL);
    olk_model *model = olk_model_create(job, OLK_F32);
    olk_parameter *pair[] = {olk_model_add_parameter(model, "a", OLK_SHAPE(2), NULL),
                             olk_model_add_parameter(model, "b", OLK_SHAPE(2), NULL)};
    olk_model_build(model, OLK_WEIGHTS_ZERO);
    olk_optimizer_options options = OLK_SGD_INIT;
    options.learning_rate = 1;
    olk_optimizer *sgd = olk_optimizer_create(model, &options);
    options.learning_rate = 4;
    int group = olk_optimizer_add_group(sgd, &pair[1], 1, &options);
    const float moved[][2] = {{1, 4}, {3, 12}, {5, 12.5f}, {6, 16.5f}};
    for (int step = 0; step < COUNT_OF(moved); step++) {
        if (step % 2)
            olk_optimizer_set_rate(sgd, step == 1 ? 2 : 1);
        if (step == 2)
            olk_optimizer_set_group_rate(sgd, group, 0.5);
        olk_scope_begin(job);
        olk_backward(olk_add(olk_add(olk_parameter_tensor(pair[0]), olk_parameter_tensor(pair[1])),
                             olk_tensor_from(job, (float[]){0, 1}, OLK_F32, OLK_SHAPE(2), OLK_REPLICATED)));
        olk_scope_end(job);
        olk_optimizer_step(sgd);
        for (int i = 0; i < 2; i++) {
            float weight;
            assert_int_equal(olk_parameter_read(pair[i], 0, 1, &weight), OLK_OK);
            assert_near(weight, -moved[step][i], 0);
        }
    }
    olk_optimizer_destroy(sgd);
    olk_model_destroy(model);
    test_job_destroy(job);
}

static void another_optimizers_checkpoint_is_refused(void **state) {
    (void)state;
    optimizer_case cases[][2] = {{rule_of(OLK_ADAMW, 0), rule_of(OLK_ADAM, 0)},
                                 {rule_of(OLK_SGD, 0), rule_of(OLK_SGD, 0.9)},
                                 {rule_of(OLK_RMSPROP, 0.9), rule_of(OLK_RMSPROP, 0.9)}};
    cases[2][0].options.centred = true;
    const char *texts[] = {
        "is adam, but the checkpoint other has adamw",
        "is sgd with momentum for embedding, but the checkpoint other has sgd without momentum",
        "has rmsprop centred with momentum"};
    olk_job *job = test_job_create(NULL);
    for (int i = 0; i < COUNT_OF(cases); i++) {
        network saved, loading;
        network_open(&saved, job, tested_layout, &cases[i][0]);
        network_train(&saved, 1, 1);
        olk_checkpoint_contents contents = {sizeof contents, saved.model, .optimizer = saved.optimizer};
        olk_checkpoint_save(job, "other", &contents);
        network_close(&saved);
        network_open(&loading, job, tested_layout, &cases[i][1]);
        olk_checkpoint *checkpoint = olk_checkpoint_open("other", NULL);
        olk_checkpoint_load(checkpoint, loading.model, loading.optimizer);
        assert_refused(job, OLK_ERROR_ARGUMENT, texts[i]);
        assert_int_equal(olk_checkpoint_load(checkpoint, loading.model, NULL), OLK_OK);
        olk_checkpoint_close(checkpoint);
        network_close(&loading);
        assert_int_equal(olk_checkpoint_remove("other", (olk_progress){0}, NULL), OLK_OK);
    }
    test_job_destroy(job);
}

int test_settings(void) {
    ADD_IN_LAYOUTS(a_shorter_struct_gets_the_defaults, "", "dp1");
    ADD_IN_LAYOUTS(settings_that_would_do_nothing_are_refused, "", "dp1");
    ADD_IN_LAYOUTS(a_group_is_added_on_all_ranks_or_none, "any", "");
    ADD_IN_LAYOUTS(groups_have_their_own_rates, "", "any");
    ADD_IN_LAYOUTS(another_optimizers_checkpoint_is_refused, "", "dp1");
    return run_added_tests("settings");
}
