/* network.h: the same network as blocks, for any layout. */
#include "rings.h"

#define POINTS_FIELD 0
#define RINGS_FIELD 1

typedef struct network {
    olk_model *model;
    olk_optimizer *adamw;
    olk_parameter *up, *bias, *down;
} network;

static inline void hidden_block(olk_block *block, void *context) {
    const network *net = context;
    olk_tensor *up = olk_block_parameter(block, net->up), *bias = olk_block_parameter(block, net->bias);
    olk_block_return(block, olk_gelu(olk_linear(olk_block_field(block, POINTS_FIELD), up, bias)));
}

static inline void loss_block(olk_block *block, void *context) {
    const network *net = context;
    olk_tensor *logits = olk_linear(olk_block_input(block, 0), olk_block_parameter(block, net->down), NULL);
    olk_block_return(block, olk_cross_entropy(logits, olk_block_field(block, RINGS_FIELD)));
}

static inline void build_network(network *net, olk_job *job, int zero) {
    olk_model *model = net->model = olk_model_create(job, OLK_F32);
    olk_model_options layout = OLK_MODEL_OPTIONS_INIT;
    layout.zero = zero;
    olk_model_configure(model, &layout);

    /* Tensor parallelism shards the hidden units: `up` is column-parallel, and `down` row-parallel. */
    olk_parameter_options random = OLK_PARAMETER_OPTIONS_INIT;
    random.deviation = 0.3;
    random.sharding = OLK_CUT(0);
    net->up = olk_model_add_parameter(model, "up", OLK_SHAPE(HIDDEN, 2), &random);
    net->bias = olk_model_add_parameter(model, "bias", OLK_SHAPE(HIDDEN), &random);
    random.sharding = OLK_CUT(1);
    net->down = olk_model_add_parameter(model, "down", OLK_SHAPE(RINGS, HIDDEN), &random);
    olk_model_add_block(model, hidden_block, net, (olk_parameter *[]){net->up, net->bias}, 2);
    olk_model_add_block(model, loss_block, net, &net->down, 1);
    olk_model_build(model, OLK_WEIGHTS_RANDOM);

    olk_optimizer_options options = OLK_OPTIMIZER_OPTIONS_INIT;
    options.learning_rate = 0.03;
    net->adamw = olk_optimizer_create(model, &options);
}

static inline olk_status run_step(olk_job *job, const network *net, int64_t step) {
    samples share = load_samples(job, step);
    olk_batch batch = OLK_BATCH_INIT;
    batch.rows = BATCH;
    batch.micro_rows = 16;
    batch.fields[POINTS_FIELD] = (olk_field){share.points, OLK_F32, OLK_SHAPE(2), .present = true};
    batch.fields[RINGS_FIELD] = (olk_field){share.rings, OLK_I32, .present = true};
    olk_forward_backward(net->model, &batch);
    olk_status status = olk_optimizer_step(net->adamw);
    if (status == OLK_OK)
        print_step(job, net->adamw);
    return status;
}

void train(olk_job *job, const network *net);
