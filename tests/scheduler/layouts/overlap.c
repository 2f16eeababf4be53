/* What travels while the device computes, read from the simulator's log: by order, never by time. */
#include "tests/scheduler/layouts/suites.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/scheduler/layouts/toy.h"
#include "tests/sim/probe.h"

#define LAYERS 5

static const olk_sim_probe *probe;

static void run_layer(olk_block *block, void *weight) {
    olk_block_return(block, olk_linear(olk_block_input(block, 0), olk_block_parameter(block, weight), NULL));
}

/* Each block has one bucket, and each layer one matmul in forward. */
static void describe_chain(olk_model *model) {
    toy_add_parameter(model, "table", OLK_SHAPE(TOY_VOCABULARY, TOY_WIDTH), REPLICATED);
    toy_add_block(model, toy_embed, "table");
    for (int i = 0; i < LAYERS; i++) {
        char name[32];
        snprintf(name, sizeof name, "layer%d", i);
        toy_add_parameter(model, name, OLK_SHAPE(TOY_WIDTH, TOY_WIDTH), REPLICATED);
        olk_parameter *weight = olk_model_find_parameter(model, name);
        olk_model_add_block(model, run_layer, weight, &weight, 1);
    }
    toy_add_block(model, toy_loss, "table");
}

static olk_sim_record record_steady_step(void) {
    training_run tested = run_open_tested(toy_recipe(describe_chain));
    run_step(&tested, 0);
    run_step(&tested, 1);
    probe->start();
    run_step(&tested, 2);
    olk_sim_record record = probe->stop();
    run_close(&tested);
    return record;
}

/* The place of the `index`-th entry of a kind on a stream. Events that no stream waits for are the host's. */
static int64_t place_of(const olk_sim_record *record, olk_sim_work work, int stream, int index) {
    for (int64_t i = 0; i < record->log_length; i++)
        if (record->log[i].work == work && record->log[i].stream == stream &&
            (work != OLK_SIM_EVENT_RECORD || record->log[i].other_stream >= 0) && index-- == 0)
            return i;
    fail_msg("the log has too few entries of kind %d", (int)work);
    return -1;
}

static int count_between(const olk_sim_record *record, olk_sim_work work, int64_t first, int64_t end) {
    int count = 0;
    for (int64_t i = first; i < end; i++)
        count += record->log[i].work == work;
    return count;
}

/* A step begins by uploading its batch. */
static int compute_stream(const olk_sim_record *record) {
    int64_t i = 0;
    while (record->log[i].work != OLK_SIM_COPY)
        assert_true(++i < record->log_length);
    return record->log[i].stream;
}

/* How many transfers of a kind have no matmul to hide behind. For each transfer in turn, the compute stream
 * records an event when it may start, and later waits for its end. Those two places do not depend on how soon
 * NCCL enqueues it. */
static int count_exposed(const olk_sim_record *record, olk_sim_work kind) {
    int compute = compute_stream(record), transfers = 0, exposed = 0;
    for (int64_t i = 0; i < record->log_length; i++) {
        olk_sim_work work = record->log[i].work;
        if (work == kind &&
            count_between(record, OLK_SIM_MATMUL, place_of(record, OLK_SIM_EVENT_RECORD, compute, transfers),
                          place_of(record, OLK_SIM_EVENT_WAIT, compute, transfers)) == 0)
            exposed++;
        if (work == OLK_SIM_ALL_GATHER || work == OLK_SIM_REDUCE_SCATTER)
            transfers++;
    }
    return exposed;
}

/* Nothing comes before the embedding, and it has no matmul, which exposes two transfers each way. The last
 * block keeps its weights from forward to backward. */
static void next_block_is_gathered_while_this_one_computes(void **state) {
    (void)state;
    olk_sim_record record = record_steady_step();
    assert_int_equal(count_between(&record, OLK_SIM_ALL_GATHER, 0, record.log_length), 2 * (LAYERS + 2) - 1);
    assert_int_equal(count_exposed(&record, OLK_SIM_ALL_GATHER), 2);
}

static void gradients_are_scattered_while_backward_goes_on(void **state) {
    (void)state;
    olk_sim_record record = record_steady_step();
    assert_int_equal(count_between(&record, OLK_SIM_REDUCE_SCATTER, 0, record.log_length), LAYERS + 2);
    assert_int_equal(count_exposed(&record, OLK_SIM_REDUCE_SCATTER), 2);
}

/* The last step's new weights are still on their way. */
static void each_block_waits_only_for_its_own_new_weights(void **state) {
    (void)state;
    olk_sim_record record = record_steady_step();
    for (int layer = 0; layer < LAYERS; layer++) {
        int64_t matmul = place_of(&record, OLK_SIM_MATMUL, compute_stream(&record), layer);
        assert_int_equal(count_between(&record, OLK_SIM_EVENT_WAIT, 0, matmul), layer + 2);
    }
}

static void steady_step_allocates_nothing_and_waits_once(void **state) {
    (void)state;
    olk_sim_record record = record_steady_step();
    assert_int_equal(record.allocations, 0);
    assert_int_equal(record.host_waits, 1);
    assert_int_equal(probe->live_resources(), 0);
}

void add_overlap(void) {
    const char *path = getenv("OARLOCK_CUDA_PLUGIN");
    void *plugin = path ? dlopen(path, RTLD_NOW) : NULL;
    probe = plugin ? dlsym(plugin, OLK_SIM_PROBE) : NULL;
    if (!probe)
        return;
    ADD_IN_LAYOUTS(next_block_is_gathered_while_this_one_computes, "dp2 zero3", "");
    ADD_IN_LAYOUTS(gradients_are_scattered_while_backward_goes_on, "dp2 zero3", "");
    ADD_IN_LAYOUTS(each_block_waits_only_for_its_own_new_weights, "dp2 zero1", "");
    ADD_IN_LAYOUTS(steady_step_allocates_nothing_and_waits_once,
                   "dp2 zero1, dp2 zero3 micro1, tp2, pp2 micro1", "");
}
