/* Trains a convolutional network to read handwritten digits, on any number of ranks, on CPUs or GPUs:
 *
 *     mpirun -np 2 build/bin/mnist t10k-images-idx3-ubyte.gz t10k-labels-idx1-ubyte.gz
 *
 * The files are MNIST's, gzipped or not. It learns from the first four fifths of the digits, and is tested on
 * the rest. Each rank takes its share of every batch. */
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <oarlock.h>
#include <zlib.h>

enum {
    SIDE = 28,
    CLASSES = 10,
    FEWEST_DIGITS = 5,
    MOST_DIGITS = 1000000,
    BATCH = 64,
    PASSES = 5
};

/* The network */

typedef struct layer {
    olk_parameter *weight, *bias;
} layer;

typedef struct network {
    layer first, second, last;
} network;

static layer add_layer(olk_model *model, const char *weight_name, const char *bias_name, olk_shape shape) {
    double inputs = 1;
    for (int dim = 1; dim < shape.dims; dim++)
        inputs *= (double)shape.size[dim];
    olk_parameter_options random = OLK_PARAMETER_OPTIONS_INIT;
    random.deviation = 1 / sqrt(inputs);
    layer added;
    added.weight = olk_model_add_parameter(model, weight_name, shape, &random);
    added.bias = olk_model_add_parameter(model, bias_name, OLK_SHAPE(shape.size[0]), NULL);
    return added;
}

static network build_network(olk_model *model) {
    network net;
    net.first = add_layer(model, "first.weight", "first.bias", OLK_SHAPE(16, 1, 5, 5));
    net.second = add_layer(model, "second.weight", "second.bias", OLK_SHAPE(32, 16, 5, 5));
    net.last = add_layer(model, "last.weight", "last.bias", OLK_SHAPE(CLASSES, 512));
    olk_model_build(model, OLK_WEIGHTS_RANDOM);
    return net;
}

static olk_tensor *convolve_and_pool(layer filters, olk_tensor *images) {
    olk_tensor *features =
        olk_conv2d(images, olk_parameter_tensor(filters.weight), olk_parameter_tensor(filters.bias), NULL);
    return olk_relu(olk_max_pool2d(features, 2, 2, NULL));
}

/* From bytes [rows, 28, 28] to logits [rows, 10]. */
static olk_tensor *classify(const network *net, olk_tensor *pixels) {
    int64_t rows = olk_tensor_shape(pixels).size[0];
    olk_tensor *x = olk_scale(olk_cast(pixels, OLK_F32), 1 / 255.0);
    x = convolve_and_pool(net->first,
                          olk_reshape(x, OLK_SHAPE(rows, 1, SIDE, SIDE))); /* [rows, 16, 12, 12] */
    x = convolve_and_pool(net->second, x);                                 /* [rows, 32, 4, 4] */
    return olk_linear(olk_reshape(x, OLK_SHAPE(rows, 512)), olk_parameter_tensor(net->last.weight),
                      olk_parameter_tensor(net->last.bias));
}

/* The data */

typedef struct digits {
    olk_tensor *images, *labels; /* all of them, on every rank */
    int32_t *order;              /* the first `for_training` are shuffled for each pass */
    int64_t count, for_training;
} digits;

/* With no `data`, checks that the file ends here, which is also when zlib compares its checksum. */
static olk_status read_bytes(gzFile file, const char *path, void *data, int64_t count, olk_error *error) {
    char extra;
    int got = data ? gzread(file, data, (unsigned)count) : gzread(file, &extra, 1), code;
    const char *reason = gzerror(file, &code); /* which starts with the path */
    if (code != Z_OK)
        return olk_error_set(error, OLK_ERROR_IO, "cannot read %s", reason);
    if (got != count)
        return olk_error_set(error, OLK_ERROR_PARSE, "%s is %s than its header says", path,
                             got < count ? "cut short: it has less" : "longer");
    return OLK_OK;
}

/* An IDX file starts with two zeros, 8 for bytes, the number of dimensions, and their big-endian sizes. */
static olk_status read_shape(gzFile file, const char *path, olk_shape *shape, olk_error *error) {
    bool images = shape->dims == 3;
    unsigned char word[4] = {0};
    if (read_bytes(file, path, word, 4, error) == OLK_ERROR_IO)
        return error->kind;
    if (memcmp(word, (unsigned char[]){0, 0, 8, (unsigned char)shape->dims}, 4) != 0)
        return olk_error_set(error, OLK_ERROR_PARSE, "%s is not an IDX file of %s, such as %s", path,
                             images ? "images" : "labels",
                             images ? "t10k-images-idx3-ubyte.gz" : "t10k-labels-idx1-ubyte.gz");
    for (int dim = 0; dim < shape->dims; dim++) {
        if (read_bytes(file, path, word, 4, error) != OLK_OK)
            return error->kind;
        shape->size[dim] = (int64_t)word[0] << 24 | word[1] << 16 | word[2] << 8 | word[3];
    }
    if (images && (shape->size[1] != SIDE || shape->size[2] != SIDE))
        return olk_error_set(error, OLK_ERROR_PARSE, "%s has images of %lld by %lld, not %d by %d", path,
                             (long long)shape->size[1], (long long)shape->size[2], SIDE, SIDE);
    if (shape->size[0] < FEWEST_DIGITS || shape->size[0] > MOST_DIGITS)
        return olk_error_set(error, OLK_ERROR_PARSE, "%s has %lld digits, but must have %d to %d", path,
                             (long long)shape->size[0], FEWEST_DIGITS, MOST_DIGITS);
    return OLK_OK;
}

static olk_status read_values(gzFile file, const char *path, olk_shape shape, unsigned char **values,
                              olk_error *error) {
    int64_t count = shape.size[0] * (shape.dims == 3 ? SIDE * SIDE : 1);
    *values = count > 0 ? malloc((size_t)count) : NULL;
    if (!*values)
        return olk_error_set(error, OLK_ERROR_OUT_OF_MEMORY, "%s does not fit in memory", path);
    if (read_bytes(file, path, *values, count, error) != OLK_OK)
        return error->kind;
    for (int64_t i = 0; shape.dims == 1 && i < count; i++)
        if ((*values)[i] >= CLASSES)
            return olk_error_set(error, OLK_ERROR_PARSE, "label %lld of %s is %d, which is not a digit",
                                 (long long)i, path, (*values)[i]);
    return read_bytes(file, path, NULL, 0, error);
}

/* Reads images, which have three dimensions, or labels, which have one. An error becomes the job's. */
static olk_tensor *read_idx(olk_job *job, const char *path, int dims) {
    olk_error error;
    olk_shape shape = {.dims = dims};
    unsigned char *values = NULL;
    gzFile file = gzopen(path, "rb");
    if (!file)
        olk_error_set(&error, OLK_ERROR_IO, "cannot open %s: %s", path, strerror(errno));
    if (!file || read_shape(file, path, &shape, &error) != OLK_OK ||
        read_values(file, path, shape, &values, &error) != OLK_OK)
        olk_raise(job, &error);
    olk_tensor *tensor = olk_tensor_from(job, values, OLK_U8, shape, OLK_REPLICATED);
    free(values);
    gzclose(file);
    return tensor;
}

static digits read_digits(olk_job *job, const char *images_path, const char *labels_path) {
    digits data;
    data.images = read_idx(job, images_path, 3);
    data.labels = read_idx(job, labels_path, 1);
    data.count = olk_tensor_shape(data.images).size[0];
    data.for_training = data.count * 4 / 5;
    data.order = calloc((size_t)data.count + 1, sizeof *data.order);
    for (int32_t i = 0; data.order && i < data.count; i++)
        data.order[i] = i;

    olk_error error = {0};
    int64_t labels = olk_tensor_shape(data.labels).size[0];
    if (labels != data.count)
        olk_error_set(&error, OLK_ERROR_PARSE, "%s has %lld images, but %s has %lld labels", images_path,
                      (long long)data.count, labels_path, (long long)labels);
    else if (!data.order)
        olk_error_set(&error, OLK_ERROR_OUT_OF_MEMORY, "the digits do not fit in memory");
    if (error.kind != OLK_OK)
        olk_raise(job, &error);
    return data;
}

/* Every rank has the same seed, and so the same order. */
static void shuffle(digits *data, unsigned short seed[3]) {
    for (int64_t i = data->for_training - 1; i > 0; i--) {
        int64_t other = nrand48(seed) % (i + 1);
        int32_t kept = data->order[i];
        data->order[i] = data->order[other];
        data->order[other] = kept;
    }
}

/* This rank's share, perhaps none, of the batch that starts at `start` in the order and stops by `end`. */
static void take_batch(olk_job *job, const digits *data, int64_t start, int64_t end, olk_tensor **images,
                       olk_tensor **labels) {
    int64_t first, count;
    olk_job_share(job, end - start < BATCH ? end - start : BATCH, &first, &count);
    olk_tensor *rows =
        olk_tensor_from(job, data->order + start + first, OLK_I32, OLK_SHAPE(count), OLK_LOCAL);
    *images = olk_index_select(data->images, 0, rows);
    *labels = olk_index_select(data->labels, 0, rows);
}

/* Training. Calls need no checks between them: the first error on any rank becomes the job's, and ends the
 * loops on all. */

/* Returns the mean loss. The rate falls along a cosine over all the passes. */
static double train_pass(olk_job *job, const network *net, olk_optimizer *adamw, const digits *data) {
    olk_schedule schedule = OLK_SCHEDULE_INIT;
    schedule.peak_rate = 0.01;
    schedule.steps = PASSES * ((data->for_training + BATCH - 1) / BATCH);
    olk_step_info last = OLK_STEP_INFO_INIT;
    olk_optimizer_last_step(adamw, &last);

    double loss = 0;
    for (int64_t start = 0; start < data->for_training && olk_job_status(job) == OLK_OK; start += BATCH) {
        olk_scope_begin(job);
        olk_tensor *images, *labels;
        take_batch(job, data, start, data->for_training, &images, &labels);
        olk_backward(olk_cross_entropy(classify(net, images), labels));
        olk_optimizer_set_rate(adamw, olk_schedule_rate(&schedule, last.step + 1));
        olk_optimizer_step(adamw);
        olk_scope_end(job);
        olk_optimizer_last_step(adamw, &last);
        loss += last.loss * last.count;
    }
    return loss / (double)data->for_training;
}

/* Returns how many of the digits that were kept back are read right. */
static int64_t test(olk_job *job, const network *net, const digits *data) {
    int64_t right = 0;
    olk_inference_begin(job);
    for (int64_t start = data->for_training; start < data->count; start += BATCH) {
        olk_scope_begin(job);
        olk_tensor *images, *labels;
        take_batch(job, data, start, data->count, &images, &labels);
        olk_tensor *hits = olk_equal(olk_argmax(classify(net, images), OLK_AXES(1), false), labels);
        int64_t count = 0;
        olk_tensor_read(olk_sum(olk_cast(hits, OLK_F32), OLK_AXES(0), false), &count, OLK_I64, 1);
        olk_scope_end(job);
        right += count;
    }
    olk_inference_end(job);
    olk_all_reduce_host(job, &right, OLK_I64, 1, OLK_AXIS_DATA, OLK_SUM);
    return right;
}

static void run(olk_job *job, const char *images_path, const char *labels_path) {
    digits data = read_digits(job, images_path, labels_path);
    olk_model *model = olk_model_create(job, OLK_F32);
    network net = build_network(model);
    olk_optimizer *adamw = olk_optimizer_create(model, NULL);

    unsigned short seed[3] = {1, 2, 3};
    for (int pass = 1; pass <= PASSES && olk_job_status(job) == OLK_OK; pass++) {
        shuffle(&data, seed);
        double loss = train_pass(job, &net, adamw, &data);
        int64_t right = test(job, &net, &data), tested = data.count - data.for_training;
        if (olk_job_status(job) == OLK_OK && olk_job_rank(job, OLK_AXIS_WORLD) == 0)
            printf("pass %d  loss %.4f  accuracy %.2f%%  (%lld of %lld)\n", pass, loss,
                   100.0 * (double)right / (double)tested, (long long)right, (long long)tested);
    }
    olk_optimizer_destroy(adamw);
    olk_model_destroy(model);
    free(data.order);
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fputs("usage: mnist IMAGES LABELS\n", stderr);
        return EXIT_FAILURE;
    }
    int rank = 0;
    olk_error error;
    olk_job *job = olk_world_start(&rank, NULL, &error) == OLK_OK ? olk_job_create(NULL, &error) : NULL;
    if (job) {
        run(job, argv[1], argv[2]);
        if (olk_job_destroy(job, &error) == OLK_OK)
            return EXIT_SUCCESS;
    }
    char text[OLK_ERROR_TEXT_SIZE];
    olk_error_format(&error, text, sizeof text);
    if (rank == 0)
        fprintf(stderr, "mnist: %s\n", text);
    return EXIT_FAILURE;
}
