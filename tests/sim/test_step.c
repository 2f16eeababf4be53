/* What a training step asks of the device, read from the simulator's log: by order, never by time. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/sim/probe.h"
#include "tests/support/support.h"

#define LAYERS 6
#define FEATURES 16
#define SAMPLES 8

typedef struct layer {
    olk_parameter *weight;
    int index;
} layer;

typedef struct training {
    olk_job *job;
    olk_model *model;
    olk_optimizer *optimizer;
    layer layers[LAYERS];
    float inputs[SAMPLES * FEATURES];
    int32_t labels[SAMPLES];
    olk_batch batch;
} training;

static const olk_sim_probe *probe;

static void run_layer(olk_block *block, void *context) {
    const layer *self = context;
    olk_tensor *input = self->index == 0 ? olk_block_field(block, 0) : olk_block_input(block, 0);
    olk_tensor *output = olk_linear(input, olk_block_parameter(block, self->weight), NULL);
    olk_block_return(block, self->index < LAYERS - 1 ? olk_gelu(output)
                                                     : olk_cross_entropy(output, olk_block_field(block, 1)));
}

static void take_step(training *run) {
    olk_forward_backward(run->model, &run->batch);
    olk_optimizer_step(run->optimizer);
    assert_job_ok(run->job);
    olk_step_info info = OLK_STEP_INFO_INIT;
    assert_int_equal(olk_optimizer_last_step(run->optimizer, &info), OLK_OK);
    assert_int_equal(info.outcome, OLK_STEP_UPDATED);
}

/* Takes the first steps too, which fill the pool. */
static void begin_training(training *run, int64_t micro_batch_size) {
    run->job = test_job_create(NULL);
    run->model = olk_model_create(run->job, OLK_F32);
    olk_parameter_options options = OLK_PARAMETER_OPTIONS_INIT;
    options.deviation = 0.3;
    for (int i = 0; i < LAYERS; i++) {
        char name[32];
        snprintf(name, sizeof name, "layer%d", i);
        run->layers[i] =
            (layer){olk_model_add_parameter(run->model, name, OLK_SHAPE(FEATURES, FEATURES), &options), i};
        olk_model_add_block(run->model, run_layer, &run->layers[i], &run->layers[i].weight, 1);
    }
    olk_model_build(run->model, OLK_WEIGHTS_RANDOM);
    run->optimizer = olk_optimizer_create(run->model, NULL);

    uint64_t random = (uint64_t)olk_job_rank(run->job, OLK_AXIS_DATA);
    for (int i = 0; i < COUNT_OF(run->inputs); i++)
        run->inputs[i] = (float)test_random_real(&random);
    for (int i = 0; i < SAMPLES; i++)
        run->labels[i] = (int32_t)test_random_below(&random, FEATURES);
    run->batch = (olk_batch){
        .size = sizeof(olk_batch),
        .rows = SAMPLES * olk_job_ranks(run->job, OLK_AXIS_DATA),
        .micro_rows = micro_batch_size,
        .fields = {{run->inputs, OLK_F32, OLK_SHAPE(FEATURES), true}, {run->labels, OLK_I32, {0}, true}}};
    take_step(run);
    take_step(run);
}

static void end_training(training *run) {
    olk_optimizer_destroy(run->optimizer);
    olk_model_destroy(run->model);
    test_job_destroy(run->job);
}

static olk_sim_record record_steady_step(int64_t micro_batch_size) {
    training run;
    begin_training(&run, micro_batch_size);
    probe->start();
    take_step(&run);
    olk_sim_record record = probe->stop();
    end_training(&run);
    return record;
}

static int64_t last_of(const olk_sim_record *record, olk_sim_work work) {
    int64_t i = record->log_length - 1;
    while (i >= 0 && record->log[i].work != work)
        i--;
    assert_true(i >= 0);
    return i;
}

static int count_before(const olk_sim_record *record, int64_t end, olk_sim_work work, int stream) {
    int count = 0;
    for (int64_t i = 0; i < end; i++)
        count += record->log[i].work == work && record->log[i].stream == stream;
    return count;
}

static void gradients_are_summed_while_backward_goes_on(void **state) {
    (void)state;
    olk_sim_record record = record_steady_step(0);
    int64_t end_of_backward = last_of(&record, OLK_SIM_MATMUL);
    int compute = record.log[end_of_backward].stream;
    int communication = record.log[last_of(&record, OLK_SIM_ALL_REDUCE)].stream;
    assert_int_not_equal(communication, compute);
    /* The first layer's gradient is the last to be ready, and NCCL may not have enqueued the second's yet. */
    assert_in_range(count_before(&record, end_of_backward, OLK_SIM_ALL_REDUCE, communication), LAYERS - 2,
                    LAYERS - 1);
    assert_int_equal(count_before(&record, end_of_backward, OLK_SIM_EVENT_WAIT, compute), 0);
}

static void micro_batches_add_no_collectives(void **state) {
    (void)state;
    int counts[2];
    for (int i = 0; i < 2; i++) {
        olk_sim_record record = record_steady_step(i == 0 ? 0 : 3);
        int communication = record.log[last_of(&record, OLK_SIM_ALL_REDUCE)].stream;
        counts[i] = count_before(&record, record.log_length, OLK_SIM_ALL_REDUCE, communication);
    }
    assert_int_equal(counts[1], counts[0]);
}

static void a_steady_step_allocates_nothing_and_waits_once(void **state) {
    (void)state;
    for (int64_t micro_batch_size = 0; micro_batch_size <= 3; micro_batch_size += 3) {
        olk_sim_record record = record_steady_step(micro_batch_size);
        assert_true(record.launches > LAYERS);
        assert_int_equal(record.allocations, 0);
        assert_int_equal(record.host_waits, 1);
    }
}

static void a_job_frees_all_that_it_took_from_the_driver(void **state) {
    (void)state;
    training run;
    begin_training(&run, 0);
    assert_true(probe->live_resources() > 0);
    end_training(&run);
    assert_int_equal(probe->live_resources(), 0);
}

static int find_probe(void **state) {
    (void)state;
    const char *path = getenv("OARLOCK_CUDA_PLUGIN");
    void *plugin = path ? dlopen(path, RTLD_NOW) : NULL;
    probe = plugin ? dlsym(plugin, OLK_SIM_PROBE) : NULL;
    if (!probe)
        print_error("OARLOCK_CUDA_PLUGIN must name the simulator\n");
    return probe ? 0 : -1;
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gradients_are_summed_while_backward_goes_on),
        cmocka_unit_test(micro_batches_add_no_collectives),
        cmocka_unit_test(a_steady_step_allocates_nothing_and_waits_once),
        cmocka_unit_test(a_job_frees_all_that_it_took_from_the_driver),
    };
    return cmocka_run_group_tests(tests, find_probe, NULL);
}
