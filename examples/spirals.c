/* Trains a small network to tell three interleaved spirals apart, on any number of ranks, on CPUs or GPUs:
 *
 *     mpirun -np 2 build/bin/spirals
 *
 * Each rank takes its share of every batch, so the losses are the same however many there are. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include <oarlock.h>

enum {
    ARMS = 3,
    HIDDEN = 64,
    BATCH = 96,
    STEPS = 120
};

typedef struct layer {
    olk_parameter *weight, *bias;
} layer;

static layer add_layer(olk_model *model, const char *weight_name, const char *bias_name, int inputs,
                       int outputs) {
    olk_parameter_options random = OLK_PARAMETER_OPTIONS_INIT;
    random.deviation = 1 / sqrt(inputs);
    layer added;
    added.weight = olk_model_add_parameter(model, weight_name, OLK_SHAPE(outputs, inputs), &random);
    added.bias = olk_model_add_parameter(model, bias_name, OLK_SHAPE(outputs), &random);
    return added;
}

static olk_tensor *apply(layer weights, olk_tensor *input) {
    return olk_linear(input, olk_parameter_tensor(weights.weight), olk_parameter_tensor(weights.bias));
}

/* Point `number` of an endless sequence. The golden ratio spreads the points evenly along each arm. */
static void make_point(int64_t number, float point[2], int32_t *arm) {
    *arm = (int32_t)(number % ARMS);
    double along = fmod((double)number * 0.6180339887498949, 1);
    double radius = 0.3 + 2.7 * along, angle = 2 * M_PI * (along + (double)*arm / ARMS);
    point[0] = (float)(radius * cos(angle));
    point[1] = (float)(radius * sin(angle));
}

/* This rank's samples of a step's batch. */
static void load_batch(olk_job *job, int step, olk_tensor **points, olk_tensor **arms) {
    int64_t first, count;
    olk_job_share(job, BATCH, &first, &count);
    float point_values[BATCH][2];
    int32_t arm_values[BATCH];
    for (int64_t i = 0; i < count; i++)
        make_point((int64_t)step * BATCH + first + i, point_values[i], &arm_values[i]);
    *points = olk_tensor_from(job, point_values, OLK_F32, OLK_SHAPE(count, 2), OLK_LOCAL);
    *arms = olk_tensor_from(job, arm_values, OLK_I32, OLK_SHAPE(count), OLK_LOCAL);
}

/* Calls need no checks between them: the first error on any rank becomes the job's, and ends the loop on all.
 */
static void train(olk_job *job, bool prints) {
    olk_model *model = olk_model_create(job, OLK_F32);
    layer first = add_layer(model, "first.weight", "first.bias", 2, HIDDEN);
    layer second = add_layer(model, "second.weight", "second.bias", HIDDEN, HIDDEN);
    layer last = add_layer(model, "last.weight", "last.bias", HIDDEN, ARMS);
    olk_model_build(model, OLK_WEIGHTS_RANDOM);

    olk_optimizer_options options = OLK_OPTIMIZER_OPTIONS_INIT;
    options.learning_rate = 0.01;
    olk_optimizer *adamw = olk_optimizer_create(model, &options);

    for (int step = 1; step <= STEPS; step++) {
        olk_scope_begin(job);
        olk_tensor *points, *arms;
        load_batch(job, step, &points, &arms);
        olk_tensor *hidden = olk_gelu(apply(second, olk_gelu(apply(first, points))));
        olk_backward(olk_cross_entropy(apply(last, hidden), arms));
        olk_status status = olk_optimizer_step(adamw);
        olk_scope_end(job);
        if (status != OLK_OK)
            break;

        olk_step_info info = OLK_STEP_INFO_INIT;
        olk_optimizer_last_step(adamw, &info);
        if (prints && (step == 1 || step % 20 == 0))
            printf("step %3d  loss %.4f\n", step, info.loss);
    }
    olk_optimizer_destroy(adamw);
    olk_model_destroy(model);
}

int main(void) {
    int rank = 0;
    olk_error error;
    olk_job *job = olk_world_start(&rank, NULL, &error) == OLK_OK ? olk_job_create(NULL, &error) : NULL;
    if (job) {
        train(job, rank == 0);
        if (olk_job_destroy(job, &error) == OLK_OK)
            return EXIT_SUCCESS;
    }
    char text[OLK_ERROR_TEXT_SIZE];
    olk_error_format(&error, text, sizeof text);
    if (rank == 0)
        fprintf(stderr, "spirals: %s\n", text);
    return EXIT_FAILURE;
}
