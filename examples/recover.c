/* Catches an error in a custom training loop, recovers and goes on:
 *
 *     mpirun -np 3 build/bin/recover
 *
 * The last rank's part of one batch is malformed. Every rank gets that error from the same step, and all move
 * on to the next batch. OARLOCK_FAULT can add others, as in rank=0,step=6,at=backward,kind=launch. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include <oarlock.h>

enum {
    FEATURES = 4,
    BATCH = 12,
    STEPS = 8,
    MALFORMED_BATCH = 3,
    MOST_RECOVERIES = 5
};

/* The task is to say which of a sample's features is set. */
static olk_tensor *batch_loss(olk_job *job, olk_parameter *weight, int batch) {
    int64_t first, count;
    olk_job_share(job, BATCH, &first, &count);
    float samples[BATCH][FEATURES] = {{0}};
    int32_t labels[BATCH];
    for (int64_t i = 0; i < count; i++) {
        labels[i] = (int32_t)((batch + first + i) % FEATURES);
        samples[i][labels[i]] = 1;
    }
    bool is_last_rank = olk_job_rank(job, OLK_AXIS_WORLD) == olk_job_ranks(job, OLK_AXIS_WORLD) - 1;
    int features = batch == MALFORMED_BATCH && is_last_rank ? FEATURES - 1 : FEATURES;
    olk_tensor *input = olk_tensor_from(job, samples, OLK_F32, OLK_SHAPE(count, features), OLK_LOCAL);
    return olk_cross_entropy(olk_linear(input, olk_parameter_tensor(weight), NULL),
                             olk_tensor_from(job, labels, OLK_I32, OLK_SHAPE(count), OLK_LOCAL));
}

static void print_error(const char *heading, const olk_error *error) {
    char text[OLK_ERROR_TEXT_SIZE];
    olk_error_format(error, text, sizeof text);
    fprintf(stderr, "%s: %s\n", heading, text);
}

/* Returns whether the job can go on. All ranks have the same record, so they decide alike. */
static bool recover(olk_job *job, int *recoveries, int64_t *next_step, bool prints) {
    do {
        const olk_error *error = olk_job_error(job);
        if (error->fatal || ++*recoveries > MOST_RECOVERIES)
            return false;
        if (prints)
            print_error("recovering from", error);
    } while (olk_recover(job, next_step) != OLK_OK);
    return true;
}

static void train(olk_job *job, olk_parameter *weight, olk_optimizer *optimizer, bool prints) {
    int recoveries = 0, batch = 1;
    for (int64_t step = 1; step <= STEPS;) {
        olk_scope_begin(job);
        olk_backward(batch_loss(job, weight, batch));
        olk_status status = olk_optimizer_step(optimizer); /* a vote: the same status on every rank */
        olk_scope_end(job);
        if (status == OLK_OK) {
            olk_step_info info = OLK_STEP_INFO_INIT;
            olk_optimizer_last_step(optimizer, &info);
            if (prints)
                printf("step %" PRId64 "  batch %d  loss %.4f\n", step, batch, info.loss);
            step++;
        } else if (!recover(job, &recoveries, &step, prints)) {
            return;
        }
        /* A malformed batch would fail again. After any other error it gets another try. */
        if (status == OLK_OK || status == OLK_ERROR_SHAPE)
            batch++;
    }
    /* The last update may fail after its vote, and recovery then finishes it. */
    if (olk_barrier(job, OLK_AXIS_WORLD) != OLK_OK)
        recover(job, &recoveries, NULL, prints);
}

int main(void) {
    int rank = 0;
    olk_error error;
    olk_job *job = olk_world_start(&rank, NULL, &error) == OLK_OK ? olk_job_create(NULL, &error) : NULL;
    if (job) {
        olk_model *model = olk_model_create(job, OLK_F32);
        olk_parameter *weight = olk_model_add_parameter(model, "weight", OLK_SHAPE(FEATURES, FEATURES), NULL);
        olk_model_build(model, OLK_WEIGHTS_ZERO);
        olk_optimizer_options options = OLK_OPTIMIZER_OPTIONS_INIT;
        options.learning_rate = 0.3;
        olk_optimizer *adamw = olk_optimizer_create(model, &options);
        if (olk_barrier(job, OLK_AXIS_WORLD) == OLK_OK)
            train(job, weight, adamw, rank == 0);
        olk_optimizer_destroy(adamw);
        olk_model_destroy(model);
        if (olk_job_destroy(job, &error) == OLK_OK)
            return EXIT_SUCCESS;
    }
    /* After a fatal error, rank 0 may be the one that is gone. */
    if (rank == 0 || error.fatal)
        print_error("recover", &error);
    return EXIT_FAILURE;
}
