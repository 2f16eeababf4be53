/* first.c: a network of two layers, and a loop that trains it. */
#include "rings.h"

static void train(olk_job *job) {
    olk_model *model = olk_model_create(job, OLK_F32);
    olk_parameter_options random = OLK_PARAMETER_OPTIONS_INIT;
    random.deviation = 0.3;
    olk_parameter *up = olk_model_add_parameter(model, "up", OLK_SHAPE(HIDDEN, 2), &random);
    olk_parameter *bias = olk_model_add_parameter(model, "bias", OLK_SHAPE(HIDDEN), &random);
    olk_parameter *down = olk_model_add_parameter(model, "down", OLK_SHAPE(RINGS, HIDDEN), &random);
    olk_model_build(model, OLK_WEIGHTS_RANDOM);

    olk_optimizer_options options = OLK_OPTIMIZER_OPTIONS_INIT;
    options.learning_rate = 0.03;
    olk_optimizer *adamw = olk_optimizer_create(model, &options);

    for (int step = 1; step <= STEPS; step++) {
        samples share = load_samples(job, step);
        olk_scope_begin(job);
        olk_tensor *x = olk_tensor_from(job, share.points, OLK_F32, OLK_SHAPE(share.count, 2), OLK_LOCAL);
        olk_tensor *y = olk_tensor_from(job, share.rings, OLK_I32, OLK_SHAPE(share.count), OLK_LOCAL);
        olk_tensor *hidden = olk_gelu(olk_linear(x, olk_parameter_tensor(up), olk_parameter_tensor(bias)));
        olk_backward(olk_cross_entropy(olk_linear(hidden, olk_parameter_tensor(down), NULL), y));
        olk_scope_end(job);
        if (olk_optimizer_step(adamw) != OLK_OK)
            break;
        print_step(job, adamw);
    }
    olk_optimizer_destroy(adamw);
    olk_model_destroy(model);
}

int main(void) {
    int rank = 0;
    olk_error error;
    olk_job *job = olk_world_start(&rank, NULL, &error) == OLK_OK ? olk_job_create(NULL, &error) : NULL;
    if (!job)
        return print_failure(rank, &error);
    train(job);
    return olk_job_destroy(job, &error) == OLK_OK ? 0 : print_failure(rank, &error);
}
