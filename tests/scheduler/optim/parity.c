/* Every optimizer reaches PyTorch's weights: on any layout, across a checkpoint, and across
 * a failed update. */
#include <stdio.h>
#include <stdlib.h>

#include "tests/scheduler/optim/network.h"

/* Weights are near 0.4 and move by 0.003 or more. */
#define TOLERANCE 2e-6

enum {
    CASES = 12,
    FIRST_WITH_GROUP = 9
};
static optimizer_case cases[CASES];

static olk_optimizer_options *add_case(int *count, const char *name, olk_optimizer_options options,
                                       double rate, double momentum, double decay) {
    options.learning_rate = rate;
    options.momentum = momentum;
    options.weight_decay = decay;
    cases[*count] = (optimizer_case){name, .options = options};
    return &cases[(*count)++].options;
}

static olk_optimizer_options *add_group(optimizer_case *rule, double rate, double momentum, double decay) {
    rule->has_group = true;
    rule->of_group = rule->options;
    rule->of_group.learning_rate = rate;
    rule->of_group.momentum = momentum;
    rule->of_group.weight_decay = decay;
    return &rule->of_group;
}

static void make_cases(void) {
    const olk_optimizer_options sgd = OLK_SGD_INIT, adam = OLK_ADAM_INIT, adamw = OLK_ADAMW_INIT,
                                rmsprop = OLK_RMSPROP_INIT;
    int count = 0;
    add_case(&count, "sgd", sgd, 0.2, 0, 0.1);
    add_case(&count, "momentum", sgd, 0.1, 0.9, 0.1)->clip = 0.5;
    add_case(&count, "dampening", sgd, 0.1, 0.8, 0)->dampening = 0.4;
    add_case(&count, "nesterov", sgd, 0.1, 0.9, 0.05)->nesterov = true;
    add_case(&count, "adam", adam, 0.02, 0, 0.1);
    cases[count++] = (optimizer_case){"adamw", .options = adamw};
    cases[count++] = (optimizer_case){"rmsprop", .options = rmsprop};
    add_case(&count, "rmsprop_momentum", rmsprop, 0.003, 0.7, 0.1);
    olk_optimizer_options *options = add_case(&count, "centred", rmsprop, 0.01, 0, 0);
    options->centred = true;
    options->alpha = 0.9;
    options->epsilon = 1e-3;
    options->clip = 0.5;

    add_case(&count, "sgd_groups", sgd, 0.2, 0, 0)->clip = 0.5;
    add_group(&cases[count - 1], 0.05, 0.9, 0.2);
    add_case(&count, "adamw_groups", adamw, 0.01, 0, 0.01);
    options = add_group(&cases[count - 1], 0.03, 0, 0.5);
    options->beta1 = 0.5;
    options->beta2 = 0.9;
    add_case(&count, "rmsprop_groups", rmsprop, 0.002, 0.5, 0)->centred = true;
    add_group(&cases[count - 1], 0.002, 0, 0)->alpha = 0.8;
}

static void assert_has_pytorchs_weights(network *net) {
    float weights[WEIGHTS], expected[WEIGHTS];
    network_read(net, weights);
    read_fixture(net->rule->name, expected, OLK_F32, WEIGHTS);
    for (int i = 0; i < WEIGHTS; i++)
        test_check_near(weights[i], expected[i], TOLERANCE, net->rule->name, __FILE__, __LINE__);
}

static olk_job *create_job(void) {
    olk_job_options options = layout_job_options(tested_layout);
    return test_job_create(&options);
}

static void optimizers_match_pytorch(void **state) {
    (void)state;
    olk_job *job = create_job();
    for (int i = 0; i < CASES; i++) {
        network net;
        network_open(&net, job, tested_layout, &cases[i]);
        network_train(&net, 1, STEPS);
        assert_has_pytorchs_weights(&net);
        network_close(&net);
    }
    test_job_destroy(job);
}

/* Loads one folder and saves the other, unless it is NULL. */
static void train_part(olk_job *job, layout chosen, const optimizer_case *rule, const char *from,
                       int first_step, int last_step, const char *to) {
    network net;
    network_open(&net, job, chosen, rule);
    olk_checkpoint *checkpoint = from ? olk_checkpoint_open(from, NULL) : NULL;
    if (from)
        olk_checkpoint_load(checkpoint, net.model, net.optimizer);
    olk_checkpoint_close(checkpoint);
    network_train(&net, first_step, last_step);
    if (to)
        olk_checkpoint_save(job, to,
                            &(olk_checkpoint_contents){sizeof(olk_checkpoint_contents), net.model,
                                                       .optimizer = net.optimizer});
    else
        assert_has_pytorchs_weights(&net);
    assert_job_ok(job);
    network_close(&net);
}

/* The first checkpoint has a parameter that was never updated, and the second one that is frozen. */
static void state_resumes_on_other_layouts(void **state) {
    (void)state;
    static int folders;
    olk_job_options options = reference_job_options();
    olk_job *job = create_job(), *alone = test_job_create(&options);
    const int chosen[] = {2, 4, FIRST_WITH_GROUP, FIRST_WITH_GROUP + 2};
    for (int i = 0; i < COUNT_OF(chosen); i++) {
        char first[32], second[32], third[32];
        snprintf(first, sizeof first, "%d", folders++);
        snprintf(second, sizeof second, "%d", folders++);
        snprintf(third, sizeof third, "%d", folders++);
        const optimizer_case *rule = &cases[chosen[i]];
        train_part(job, tested_layout, rule, NULL, 1, 1, first);
        train_part(job, tested_layout, rule, first, 2, 3, second);
        if (olk_job_rank(job, OLK_AXIS_WORLD) == 0)
            train_part(alone, ONE_RANK, rule, second, 4, 5, third);
        olk_barrier(job, OLK_AXIS_WORLD);
        train_part(job, tested_layout, rule, third, 6, STEPS, NULL);
    }
    test_job_destroy(alone);
    test_job_destroy(job);
}

/* The last rank's update stops part of the way, and the next step's rates are set before it is finished. */
static void recovery_finishes_an_update(void **state) {
    (void)state;
    char faults[256];
    int last = launched_ranks() - 1;
    snprintf(faults, sizeof faults,
             "rank=%d,step=2,at=optimizer,kind=launch,skip=1;rank=0,step=5,at=optimizer,kind=launch,skip=2",
             last);
    setenv("OARLOCK_FAULT", faults, 1);
    olk_job *job = create_job();
    unsetenv("OARLOCK_FAULT");
    network net;
    network_open(&net, job, tested_layout, &cases[CASES - 1]);
    int recoveries = 0;
    for (int64_t step = 1; step <= STEPS;) {
        if (network_step(&net, (int)step) == OLK_OK) {
            step++;
            continue;
        }
        assert_in_range(++recoveries, 1, 2);
        assert_int_equal(olk_recover(job, &step), OLK_OK);
    }
    assert_int_equal(recoveries, 2);
    assert_has_pytorchs_weights(&net);
    network_close(&net);
    test_job_destroy(job);
}

int test_parity(void) {
    make_cases();
    ADD_IN_LAYOUTS(optimizers_match_pytorch, "any zero0, dp2 zero1, dp2 zero2 micro2, any zero3 recompute",
                   "dp3 zero1, dp3 zero2 micro1, tp2, pp2 micro2, pp3 recompute");
    ADD_IN_LAYOUTS(state_resumes_on_other_layouts, "any zero3", "dp3 zero1, tp2, pp3");
    ADD_IN_LAYOUTS(recovery_finishes_an_update, "dp1, dp2 zero1", "dp3 zero0");
    return run_added_tests("parity");
}
