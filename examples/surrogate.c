/* An MPI solver that trains a network as it runs, to stand in for a costly term of its equation:
 *
 *     mpirun -np 3 build/bin/surrogate
 *
 * The solver owns MPI, and spreads a flame round a ring of cells. After each time step the ranks give 0, 3
 * and 100 of their cells to a step of training. To show that this uneven split does not matter, rank 0 also
 * trains a twin on all of those cells, in a job of its own. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include <oarlock.h>
#include <oarlock/mpi.h>

enum {
    CELLS = 100, /* of each rank */
    HIDDEN = 16,
    STEPS = 200
};

/* The solver, which knows nothing of Oarlock. */

typedef struct solver {
    MPI_Comm ring;
    int rank, ranks;
    double temperature[CELLS];
    double heating[CELLS];
} solver;

/* Imagine that this takes a stiff integration of fifty species. */
static double chemistry(double temperature) {
    return 4 * (1 - temperature) * exp(2 * (temperature - 1));
}

static solver start_solver(MPI_Comm ring) {
    solver flame = {.ring = ring};
    MPI_Comm_rank(ring, &flame.rank);
    MPI_Comm_size(ring, &flame.ranks);
    for (int i = 0; i < CELLS; i++)
        flame.temperature[i] = pow(sin(M_PI * i / CELLS), 2);
    return flame;
}

static void advance(solver *flame) {
    int left = (flame->rank + flame->ranks - 1) % flame->ranks, right = (flame->rank + 1) % flame->ranks;
    double *cells = flame->temperature, before, after;
    MPI_Sendrecv(&cells[CELLS - 1], 1, MPI_DOUBLE, right, 0, &before, 1, MPI_DOUBLE, left, 0, flame->ring,
                 MPI_STATUS_IGNORE);
    MPI_Sendrecv(&cells[0], 1, MPI_DOUBLE, left, 0, &after, 1, MPI_DOUBLE, right, 0, flame->ring,
                 MPI_STATUS_IGNORE);
    for (int i = 0; i < CELLS; i++) {
        double own = cells[i], next = i + 1 < CELLS ? cells[i + 1] : after;
        cells[i] += 0.2 * (before - 2 * own + next) + 0.001 * flame->heating[i];
        flame->heating[i] = chemistry(cells[i]);
        before = own;
    }
}

/* The surrogate: a network from a cell's temperature to its heating. */

typedef struct surrogate {
    olk_job *job;
    olk_model *model;
    olk_parameter *weights[2], *biases[2];
    olk_optimizer *optimizer;
} surrogate;

static void give_up(const olk_error *error) {
    char text[OLK_ERROR_TEXT_SIZE];
    olk_error_format(error, text, sizeof text);
    fprintf(stderr, "surrogate: %s\n", text);
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
}

/* Collective over `ranks`. */
static surrogate create_surrogate(MPI_Comm ranks) {
    olk_error error;
    surrogate net = {.job = olk_job_create_on(ranks, NULL, &error)};
    if (!net.job)
        give_up(&error);

    net.model = olk_model_create(net.job, OLK_F32);
    olk_parameter_options random = OLK_PARAMETER_OPTIONS_INIT;
    random.deviation = 2;
    net.weights[0] = olk_model_add_parameter(net.model, "hidden.weight", OLK_SHAPE(HIDDEN, 1), &random);
    net.biases[0] = olk_model_add_parameter(net.model, "hidden.bias", OLK_SHAPE(HIDDEN), &random);
    net.weights[1] = olk_model_add_parameter(net.model, "output.weight", OLK_SHAPE(1, HIDDEN), NULL);
    net.biases[1] = olk_model_add_parameter(net.model, "output.bias", OLK_SHAPE(1), NULL);
    olk_model_build(net.model, OLK_WEIGHTS_RANDOM);

    olk_optimizer_options options = OLK_OPTIMIZER_OPTIONS_INIT;
    options.learning_rate = 0.03;
    options.weight_decay = 0;
    options.beta2 = 0.999;
    net.optimizer = olk_optimizer_create(net.model, &options);
    return net;
}

static void destroy_surrogate(const surrogate *net) {
    olk_optimizer_destroy(net->optimizer);
    olk_model_destroy(net->model);
    olk_error error;
    if (olk_job_destroy(net->job, &error) != OLK_OK)
        give_up(&error);
}

/* The solver's doubles as a column of floats. OLK_LOCAL lets each rank have its own number of them. */
static olk_tensor *column_of(const surrogate *net, const double *values, int count) {
    return olk_cast(olk_tensor_from(net->job, values, OLK_F64, OLK_SHAPE(count, 1), OLK_LOCAL), OLK_F32);
}

static olk_tensor *layer(const surrogate *net, int index, olk_tensor *input) {
    return olk_linear(input, olk_parameter_tensor(net->weights[index]),
                      olk_parameter_tensor(net->biases[index]));
}

static olk_tensor *forward(const surrogate *net, const double *temperature, int count) {
    return layer(net, 1, olk_tanh(layer(net, 0, column_of(net, temperature, count))));
}

/* Collective, even for a rank with no samples. Returns the mean loss over all ranks' samples. */
static double learn(const surrogate *net, const double *temperature, const double *heating, int count) {
    olk_scope_begin(net->job);
    olk_backward(olk_mean_squared_error(forward(net, temperature, count), column_of(net, heating, count)));
    olk_scope_end(net->job);
    if (olk_optimizer_step(net->optimizer) != OLK_OK)
        give_up(olk_job_error(net->job));
    olk_step_info step = OLK_STEP_INFO_INIT;
    olk_optimizer_last_step(net->optimizer, &step);
    return step.loss;
}

/* Local: any rank may call it at any time, whatever the others are doing. */
static void predict(const surrogate *net, const double *temperature, double *heating, int count) {
    olk_scope_begin(net->job);
    olk_inference_begin(net->job);
    if (olk_tensor_read(forward(net, temperature, count), heating, OLK_F64, count) != OLK_OK)
        give_up(olk_job_error(net->job));
    olk_inference_end(net->job);
    olk_scope_end(net->job);
}

/* The two together. */

static int samples_of(const solver *flame, int rank) {
    static const int samples[] = {CELLS, 3, 0};
    return samples[(flame->ranks - 1 - rank) % 3];
}

/* Rank 0 collects the samples that the ranks have just learnt from, and teaches them to the twin. */
static void teach_twin(const solver *flame, const surrogate *twin) {
    double *temperature = calloc(2 * (size_t)flame->ranks * CELLS, sizeof *temperature);
    if (!temperature) {
        MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
        return;
    }
    double *heating = temperature + (size_t)flame->ranks * CELLS;
    MPI_Gather(flame->temperature, CELLS, MPI_DOUBLE, temperature, CELLS, MPI_DOUBLE, 0, flame->ring);
    MPI_Gather(flame->heating, CELLS, MPI_DOUBLE, heating, CELLS, MPI_DOUBLE, 0, flame->ring);
    int count = 0;
    for (int rank = 0; rank < flame->ranks; rank++) {
        for (int i = 0; i < samples_of(flame, rank); i++, count++) {
            temperature[count] = temperature[rank * CELLS + i];
            heating[count] = heating[rank * CELLS + i];
        }
    }
    if (flame->rank == 0)
        learn(twin, temperature, heating, count);
    free(temperature);
}

static double distance(const double *these, const double *those) {
    double squares = 0;
    for (int i = 0; i < CELLS; i++)
        squares += pow(these[i] - those[i], 2);
    return sqrt(squares / CELLS);
}

static bool judge(const solver *flame, const surrogate *net, const surrogate *twin) {
    double predicted[CELLS], by_twin[CELLS];
    predict(net, flame->temperature, predicted, CELLS);
    predict(twin, flame->temperature, by_twin, CELLS);
    double error = distance(predicted, flame->heating), difference = distance(predicted, by_twin);
    printf("the surrogate is %.3f from the chemistry, and %.1e from its twin of one rank\n", error,
           difference);
    return error < 0.03 && difference < 1e-4;
}

int main(int argc, char **argv) {
    int provided;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    solver flame = start_solver(MPI_COMM_WORLD);
    surrogate net = create_surrogate(flame.ring), twin = {0};
    if (flame.rank == 0)
        twin = create_surrogate(MPI_COMM_SELF);

    for (int step = 1; step <= STEPS; step++) {
        advance(&flame);
        double loss = learn(&net, flame.temperature, flame.heating, samples_of(&flame, flame.rank));
        teach_twin(&flame, &twin);
        if (flame.rank == 0 && (step == 1 || step % 50 == 0))
            printf("step %3d  loss %.6f\n", step, loss);
    }

    bool passed = flame.rank != 0 || judge(&flame, &net, &twin);
    if (flame.rank == 0)
        destroy_surrogate(&twin);
    destroy_surrogate(&net);
    MPI_Finalize();
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
