/* A model of your own, written once and trained on any layout:
 *
 *     build/bin/sharded
 *     mpirun -np 8 build/bin/sharded 2 2 3     # TP size, PP size, ZeRO stage
 *
 * The remaining ranks are data-parallel. The model learns to add two numbers modulo a prime, and prints the
 * same losses on every layout. None of its sizes has to divide. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include <oarlock.h>

enum {
    MODULUS = 13,
    EMBEDDING_SIZE = 12,
    HIDDEN_SIZE = 2 * EMBEDDING_SIZE,
    MLP_SIZE = 75,
    LAYERS = 3,
    BATCH = 50,
    STEPS = 60
};

enum {
    FIELD_TERMS,
    FIELD_SUM
};

typedef struct layer {
    olk_parameter *up, *down;
} layer;

typedef struct network {
    olk_parameter *table, *output;
    layer layers[LAYERS];
} network;

/* The blocks know nothing of the layout. Each op works out what to send from its operands' placements. */

static void embed(olk_block *block, void *table) {
    olk_tensor *terms = olk_embedding(olk_block_parameter(block, table), olk_block_field(block, FIELD_TERMS));
    olk_block_return(block, olk_reshape(terms, OLK_SHAPE(olk_tensor_shape(terms).size[0], HIDDEN_SIZE)));
}

static void refine(olk_block *block, void *context) {
    const layer *weights = context;
    /* As in sequence parallelism, the activations between layers are sharded over the TP ranks. */
    olk_tensor *input = olk_redistribute(olk_block_input(block, 0), OLK_AXIS_TENSOR, OLK_CUT(0));
    olk_tensor *hidden = olk_gelu(olk_linear(input, olk_block_parameter(block, weights->up), NULL));
    hidden = olk_dropout(hidden, 0.05, "hidden");
    olk_block_return(block,
                     olk_add(input, olk_linear(hidden, olk_block_parameter(block, weights->down), NULL)));
}

static void score(olk_block *block, void *output) {
    olk_block_return(block,
                     olk_linear_cross_entropy(olk_block_input(block, 0), olk_block_parameter(block, output),
                                              olk_block_field(block, FIELD_SUM)));
}

/* A random matrix, sharded over the tensor-parallel ranks along dimension `dim`. */
static olk_parameter *add_matrix(olk_model *model, const char *kind, int number, olk_shape shape, int dim) {
    char name[32];
    snprintf(name, sizeof name, "%s.%d", kind, number);
    olk_parameter_options options = OLK_PARAMETER_OPTIONS_INIT;
    options.deviation = 1 / sqrt((double)shape.size[1]);
    options.sharding = OLK_CUT(dim);
    return olk_model_add_parameter(model, name, shape, &options);
}

/* Blocks are what ZeRO gathers and what pipeline stages divide. As in Megatron's MLP, `up` is column-parallel
 * and `down` is row-parallel, so the wide activations between them need no communication. */
static void describe(olk_model *model, network *net) {
    net->table = add_matrix(model, "table", 0, OLK_SHAPE(MODULUS, EMBEDDING_SIZE), 0);
    olk_model_add_block(model, embed, net->table, &net->table, 1);
    for (int i = 0; i < LAYERS; i++) {
        layer *added = &net->layers[i];
        added->up = add_matrix(model, "up", i, OLK_SHAPE(MLP_SIZE, HIDDEN_SIZE), 0);
        added->down = add_matrix(model, "down", i, OLK_SHAPE(HIDDEN_SIZE, MLP_SIZE), 1);
        olk_model_add_block(model, refine, added, (olk_parameter *[]){added->up, added->down}, 2);
    }
    net->output = add_matrix(model, "output", 0, OLK_SHAPE(MODULUS, HIDDEN_SIZE), 0);
    olk_model_add_block(model, score, net->output, &net->output, 1);
}

/* Each rank supplies its share of the global batch. Micro-batches of 13 keep a pipeline's stages busy. */
static void forward_backward(olk_job *job, olk_model *model, int step) {
    int64_t first, count;
    olk_job_share(job, BATCH, &first, &count);
    int32_t terms[BATCH][2], sums[BATCH];
    for (int i = 0; i < count; i++) {
        int pair = 61 * (step * BATCH + (int)first + i); /* a stride that mixes the pairs */
        terms[i][0] = pair % MODULUS;
        terms[i][1] = pair / MODULUS % MODULUS;
        sums[i] = (terms[i][0] + terms[i][1]) % MODULUS;
    }
    olk_batch batch = OLK_BATCH_INIT;
    batch.rows = BATCH;
    batch.micro_rows = 13;
    batch.fields[FIELD_TERMS] =
        (olk_field){.data = terms, .dtype = OLK_I32, .row_shape = OLK_SHAPE(2), .present = true};
    batch.fields[FIELD_SUM] = (olk_field){.data = sums, .dtype = OLK_I32, .present = true};
    olk_forward_backward(model, &batch);
}

static void train(olk_job *job, const olk_model_options *layout, bool prints) {
    network net;
    olk_model *model = olk_model_create(job, OLK_F32);
    olk_model_configure(model, layout);
    describe(model, &net);
    olk_model_build(model, OLK_WEIGHTS_RANDOM);

    olk_optimizer_options options = OLK_OPTIMIZER_OPTIONS_INIT;
    options.learning_rate = 0.01;
    olk_optimizer *adamw = olk_optimizer_create(model, &options);
    for (int step = 1; step <= STEPS; step++) {
        forward_backward(job, model, step);
        if (olk_optimizer_step(adamw) != OLK_OK)
            break;
        olk_step_info info = OLK_STEP_INFO_INIT;
        olk_optimizer_last_step(adamw, &info);
        if (prints && (step == 1 || step % 15 == 0))
            printf("step %2d  loss %.4f\n", step, info.loss);
    }
    olk_optimizer_destroy(adamw);
    olk_model_destroy(model);
}

/* Reads the numbers that are given, and leaves the others as they are. */
static olk_status read_numbers(char **words, int count, int *const numbers[3], olk_error *error) {
    for (int i = 0; i < count; i++) {
        char *end;
        long number = strtol(words[i], &end, 10);
        if (i == 3 || end == words[i] || *end || number != (int)number)
            return olk_error_set(
                error, OLK_ERROR_ARGUMENT,
                "unexpected \"%s\"; usage: sharded [TENSOR_RANKS [PIPELINE_RANKS [ZERO_STAGE]]]", words[i]);
        *numbers[i] = (int)number;
    }
    return OLK_OK;
}

int main(int argc, char **argv) {
    olk_job_options mesh = OLK_JOB_OPTIONS_INIT;
    olk_model_options layout = OLK_MODEL_OPTIONS_INIT;
    int *const numbers[] = {&mesh.tensor_ranks, &mesh.pipeline_ranks, &layout.zero};
    int rank = 0;
    olk_error error;
    bool ready = olk_world_start(&rank, NULL, &error) == OLK_OK &&
                 read_numbers(argv + 1, argc - 1, numbers, &error) == OLK_OK;
    olk_job *job = ready ? olk_job_create(&mesh, &error) : NULL;
    if (job) {
        train(job, &layout, rank == 0);
        if (olk_job_destroy(job, &error) == OLK_OK)
            return EXIT_SUCCESS;
    }
    char text[OLK_ERROR_TEXT_SIZE];
    olk_error_format(&error, text, sizeof text);
    if (rank == 0 || error.fatal)
        fprintf(stderr, "sharded: %s\n", text);
    return EXIT_FAILURE;
}
