#include "tests/scheduler/optim/network.h"

void read_fixture(const char *name, void *data, olk_dtype dtype, int64_t count) {
    olk_tensor_file *file = olk_tensor_file_open(FIXTURE, NULL);
    assert_int_equal(olk_tensor_file_read(file, olk_tensor_file_find(file, name), data, dtype, count, NULL),
                     OLK_OK);
    olk_tensor_file_close(file);
}

static void embed(olk_block *block, void *context) {
    network *net = context;
    olk_block_return(block, olk_embedding(olk_block_parameter(block, net->parameters[EMBEDDING]),
                                          olk_block_field(block, 0)));
}

static void widen(olk_block *block, void *context) {
    network *net = context;
    olk_tensor *hidden =
        olk_linear(olk_block_input(block, 0), olk_block_parameter(block, net->parameters[UP]),
                   olk_block_parameter(block, net->parameters[BIAS]));
    if (net->step == 2 || net->step == 3 || net->step == 6)
        hidden = olk_add(hidden, olk_block_parameter(block, net->parameters[SOMETIMES]));
    olk_block_return(block, olk_gelu(hidden));
}

static void classify(olk_block *block, void *context) {
    network *net = context;
    olk_tensor *logits =
        olk_linear(olk_block_input(block, 0), olk_block_parameter(block, net->parameters[HEAD]), NULL);
    olk_block_return(block, olk_cross_entropy(logits, olk_block_field(block, 1)));
}

static void build_model(network *net, layout chosen) {
    const struct {
        const char *name;
        olk_shape shape;
        olk_sharding sharding;
    } cases[PARAMETERS] = {{"embedding", OLK_SHAPE(11, 12), OLK_PLACED(OLK_REPLICATED)},
                           {"up", OLK_SHAPE(20, 12), OLK_CUT(0)},
                           {"bias", OLK_SHAPE(20), OLK_CUT(0)},
                           {"sometimes", OLK_SHAPE(20), OLK_CUT(0)},
                           {"head", OLK_SHAPE(5, 20), OLK_CUT(1)}};
    net->model = olk_model_create(net->job, OLK_F32);
    olk_model_options how = layout_model_options(chosen);
    olk_model_configure(net->model, &how);
    for (int i = 0; i < PARAMETERS; i++) {
        olk_parameter_options options = OLK_PARAMETER_OPTIONS_INIT;
        options.sharding = cases[i].sharding;
        net->parameters[i] = olk_model_add_parameter(net->model, cases[i].name, cases[i].shape, &options);
    }
    olk_model_add_block(net->model, embed, net, &net->parameters[EMBEDDING], 1);
    olk_model_add_block(net->model, widen, net, &net->parameters[UP], 3);
    olk_model_add_block(net->model, classify, net, &net->parameters[HEAD], 1);
    olk_model_build(net->model, OLK_WEIGHTS_ZERO);
}

void network_open(network *net, olk_job *job, layout chosen, const optimizer_case *rule) {
    *net = (network){job, rule, .micro_batch = chosen.micro_batch};
    build_model(net, chosen);
    for (int i = 0; i < PARAMETERS; i++) {
        float values[WEIGHTS];
        read_fixture(olk_parameter_name(net->parameters[i]), values, OLK_F32,
                     weight_count(net->parameters[i]));
        olk_parameter_write(net->parameters[i], 0, weight_count(net->parameters[i]), values);
    }
    read_fixture("ids", net->ids, OLK_I32, sizeof net->ids / sizeof(int32_t));
    read_fixture("targets", net->targets, OLK_I32, sizeof net->targets / sizeof(int32_t));
    if (rule)
        net->optimizer = olk_optimizer_create(net->model, &rule->options);
    olk_parameter *members[] = {net->parameters[UP], NULL, net->parameters[SOMETIMES]};
    if (rule && rule->has_group)
        assert_int_equal(olk_optimizer_add_group(net->optimizer, members, 3, &rule->of_group), 1);
    assert_all_ok(job);
}

void network_close(network *net) {
    olk_optimizer_destroy(net->optimizer);
    olk_model_destroy(net->model);
}

olk_status network_step(network *net, int step) {
    int64_t first;
    olk_job_share(net->job, SAMPLES, &first, NULL);
    olk_batch batch = OLK_BATCH_INIT;
    batch.rows = SAMPLES;
    batch.micro_rows = net->micro_batch;
    batch.fields[0] = (olk_field){net->ids[step - 1] + first, OLK_I32, .present = true};
    batch.fields[1] = (olk_field){net->targets[step - 1] + first, OLK_I32, .present = true};
    net->step = step;
    olk_parameter_set_frozen(net->parameters[EMBEDDING], step == 3 || step == 4);
    olk_optimizer_set_rate(net->optimizer, net->rule->options.learning_rate * (1 - (step - 1) / 10.0));
    olk_forward_backward(net->model, &batch);
    return olk_optimizer_step(net->optimizer);
}

void network_train(network *net, int first_step, int last_step) {
    for (int step = first_step; step <= last_step; step++)
        network_step(net, step);
    assert_all_ok(net->job);
}

void network_read(network *net, float weights[WEIGHTS]) {
    read_all_weights(net->model, weights, WEIGHTS);
    assert_job_ok(net->job);
}
