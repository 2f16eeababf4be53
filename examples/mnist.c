/* Trains a convolutional network to read handwritten digits, on any number of ranks, on CPUs or GPUs:
 *
 *     mpirun -np 2 build/bin/mnist t10k-images-idx3-ubyte.gz t10k-labels-idx1-ubyte.gz [OUT]
 *
 * The files are MNIST's, gzipped or not. It learns from the first four fifths of the digits, and is validated
 * on the rest. olk_trainer runs the loop, so this file has only the model, the data and an accuracy. With an
 * output folder the run keeps checkpoints and resumes, and `oarlock report OUT` draws it. */
#include <errno.h>
#include <limits.h>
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
    EPOCHS = 5
};

/* The fields of a batch. */
enum {
    IMAGE,
    LABEL
};

/* The network */

enum {
    PARAMETERS = 6 /* a weight and a bias for each of two convolutions and a linear layer */
};

typedef struct network {
    olk_job *job;
    olk_parameter *parameters[PARAMETERS];
} network;

static void add_layer(olk_model *model, const char *name, olk_shape shape, olk_parameter **weight_and_bias) {
    double inputs = 1;
    for (int dim = 1; dim < shape.dims; dim++)
        inputs *= (double)shape.size[dim];
    olk_parameter_options random = OLK_PARAMETER_OPTIONS_INIT;
    random.deviation = 1 / sqrt(inputs);
    char full_name[32];
    snprintf(full_name, sizeof full_name, "%s.weight", name);
    weight_and_bias[0] = olk_model_add_parameter(model, full_name, shape, &random);
    snprintf(full_name, sizeof full_name, "%s.bias", name);
    weight_and_bias[1] = olk_model_add_parameter(model, full_name, OLK_SHAPE(shape.size[0]), NULL);
}

static olk_tensor *convolve_and_pool(olk_tensor *images, olk_tensor *weight, olk_tensor *bias) {
    return olk_relu(olk_max_pool2d(olk_conv2d(images, weight, bias, NULL), 2, 2, NULL));
}

/* From bytes [samples, 28, 28] to logits [samples, 10]. */
static olk_tensor *classify(olk_tensor *pixels, olk_tensor *const *weights) {
    int64_t samples = olk_tensor_shape(pixels).size[0];
    olk_tensor *x = olk_scale(olk_cast(pixels, OLK_F32), 1 / 255.0);
    x = olk_reshape(x, OLK_SHAPE(samples, 1, SIDE, SIDE));
    x = convolve_and_pool(x, weights[0], weights[1]); /* [samples, 16, 12, 12] */
    x = convolve_and_pool(x, weights[2], weights[3]); /* [samples, 32, 4, 4] */
    return olk_linear(olk_reshape(x, OLK_SHAPE(samples, 512)), weights[4], weights[5]);
}

static void compute_loss(olk_block *block, void *context) {
    const network *net = context;
    olk_tensor *weights[PARAMETERS];
    for (int i = 0; i < PARAMETERS; i++)
        weights[i] = olk_block_parameter(block, net->parameters[i]);
    olk_tensor *logits = classify(olk_block_field(block, IMAGE), weights);
    olk_block_return(block, olk_cross_entropy(logits, olk_block_field(block, LABEL)));
}

static olk_model *make_network(olk_job *job, const olk_model_options *options, void *context) {
    network *net = context;
    net->job = job;
    olk_model *model = olk_model_create(job, OLK_F32);
    olk_model_configure(model, options);
    add_layer(model, "first", OLK_SHAPE(16, 1, 5, 5), &net->parameters[0]);
    add_layer(model, "second", OLK_SHAPE(32, 16, 5, 5), &net->parameters[2]);
    add_layer(model, "last", OLK_SHAPE(CLASSES, 512), &net->parameters[4]);
    olk_model_add_block(model, compute_loss, net, net->parameters, PARAMETERS);
    olk_model_build(model, OLK_WEIGHTS_RANDOM);
    return model;
}

/* Rank 0 has all of the weights, and writes them in a format that PyTorch reads. */
static olk_status save_network(olk_model *model, const char *folder, void *context, olk_error *error) {
    (void)model, (void)error;
    const network *net = context;
    if (olk_job_rank(net->job, OLK_AXIS_WORLD) != 0)
        return OLK_OK;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/model.safetensors", folder);
    olk_scope_begin(net->job);
    olk_named_tensor tensors[PARAMETERS];
    for (int i = 0; i < PARAMETERS; i++)
        tensors[i] = (olk_named_tensor){olk_parameter_name(net->parameters[i]),
                                        olk_parameter_tensor(net->parameters[i])};
    olk_status status = olk_tensors_save(net->job, path, tensors, PARAMETERS, OLK_FORMAT_SAFETENSORS);
    olk_scope_end(net->job);
    return status;
}

/* The data */

typedef struct digits {
    unsigned char *images, *labels;
    int64_t count;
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

/* Reads images, which have three dimensions, or labels, which have one. The caller frees the values. */
static olk_status read_idx(const char *path, int dims, unsigned char **values, int64_t *count,
                           olk_error *error) {
    gzFile file = gzopen(path, "rb");
    if (!file)
        return olk_error_set(error, OLK_ERROR_IO, "cannot open %s: %s", path, strerror(errno));
    olk_shape shape = {.dims = dims};
    olk_status status = read_shape(file, path, &shape, error);
    if (status == OLK_OK)
        status = read_values(file, path, shape, values, error);
    *count = shape.size[0];
    gzclose(file);
    return status;
}

static olk_status load_digits(const char *images_path, const char *labels_path, digits *all,
                              olk_error *error) {
    int64_t labels = 0;
    if (read_idx(images_path, 3, &all->images, &all->count, error) != OLK_OK)
        return error->kind;
    if (read_idx(labels_path, 1, &all->labels, &labels, error) != OLK_OK)
        return error->kind;
    if (labels != all->count)
        return olk_error_set(error, OLK_ERROR_PARSE, "%s has %lld images, but %s has %lld labels",
                             images_path, (long long)all->count, labels_path, (long long)labels);
    return OLK_OK;
}

static digits slice_of(digits all, int64_t first, int64_t count) {
    return (digits){all.images + first * SIDE * SIDE, all.labels + first, count};
}

static olk_status read_digits(int64_t first, int64_t count, void *const *fields, void *context,
                              olk_error *error) {
    (void)error;
    digits wanted = slice_of(*(const digits *)context, first, count);
    memcpy(fields[IMAGE], wanted.images, count * SIDE * SIDE);
    memcpy(fields[LABEL], wanted.labels, count);
    return OLK_OK;
}

static olk_batch_source source_of(digits *data) {
    olk_batch_source source = OLK_BATCH_SOURCE_INIT;
    source.samples = data->count;
    source.fields[IMAGE] = (olk_field){.dtype = OLK_U8, .row_shape = OLK_SHAPE(SIDE, SIDE), .present = true};
    source.fields[LABEL] = (olk_field){.dtype = OLK_U8, .present = true};
    source.read = read_digits;
    source.context = data;
    uLong of_images = crc32(0, data->images, (uInt)(data->count * SIDE * SIDE));
    source.fingerprint = crc32(of_images, data->labels, (uInt)data->count);
    return source;
}

/* Training */

typedef struct experiment {
    network net;
    digits training, validation;
    int64_t steps_per_epoch;
} experiment;

/* Each rank classifies its shard of every batch. Calls need no checks, since the trainer finds any error. */
static int64_t count_correct(const network *net, digits data) {
    olk_job *job = net->job;
    int64_t correct = 0;
    olk_inference_begin(job);
    for (int64_t start = 0; start < data.count; start += BATCH) {
        int64_t first, count, hits = 0;
        olk_job_share(job, data.count - start < BATCH ? data.count - start : BATCH, &first, &count);
        digits shard = slice_of(data, start + first, count);
        olk_scope_begin(job);
        olk_tensor *weights[PARAMETERS];
        for (int i = 0; i < PARAMETERS; i++)
            weights[i] = olk_parameter_tensor(net->parameters[i]);
        olk_tensor *images =
            olk_tensor_from(job, shard.images, OLK_U8, OLK_SHAPE(count, SIDE, SIDE), OLK_LOCAL);
        olk_tensor *labels = olk_tensor_from(job, shard.labels, OLK_U8, OLK_SHAPE(count), OLK_LOCAL);
        olk_tensor *is_hit = olk_equal(olk_argmax(classify(images, weights), OLK_AXES(1), false), labels);
        olk_tensor_read(olk_sum(olk_cast(is_hit, OLK_F32), OLK_AXES(0), false), &hits, OLK_I64, 1);
        olk_scope_end(job);
        correct += hits;
    }
    olk_inference_end(job);
    olk_all_reduce_host(job, &correct, OLK_I64, 1, OLK_AXIS_DATA, OLK_SUM);
    return correct;
}

static void on_event(const olk_event *event, void *context) {
    const experiment *run = context;
    if (event->kind == OLK_EVENT_MESSAGE && event->level != OLK_LEVEL_INFO) {
        char text[8192];
        olk_escape_text(event->text, text, sizeof text);
        fprintf(stderr, "mnist: %s\n", text);
    }
    if (event->kind != OLK_EVENT_VALIDATION || event->step == 0)
        return;
    int64_t correct = count_correct(&run->net, run->validation), tested = run->validation.count;
    if (event->rank == 0 && olk_job_status(event->job) == OLK_OK)
        printf("epoch %lld  val_loss %.4f  accuracy %.2f%%  (%lld of %lld)\n",
               (long long)(event->step / run->steps_per_epoch), event->loss,
               100.0 * (double)correct / (double)tested, (long long)correct, (long long)tested);
}

static void configure(olk_trainer *trainer, experiment *run, digits all) {
    int64_t for_training = all.count * 4 / 5, batch = for_training < BATCH ? for_training : BATCH;
    run->training = slice_of(all, 0, for_training);
    run->validation = slice_of(all, for_training, all.count - for_training);
    run->steps_per_epoch = (for_training + BATCH - 1) / BATCH;

    olk_model_source model = OLK_MODEL_SOURCE_INIT;
    model.name = "mnist";
    model.make = make_network;
    model.save = save_network;
    model.context = &run->net;
    olk_batch_source training = source_of(&run->training), validation = source_of(&run->validation);
    olk_trainer_set_model(trainer, &model);
    olk_trainer_set_data(trainer, &training);
    olk_trainer_set_val_data(trainer, &validation);
    olk_trainer_set_number(trainer, "batch", (double)batch);
    olk_trainer_set_number(trainer, "steps", (double)(EPOCHS * run->steps_per_epoch));
    olk_trainer_set_number(trainer, "eval_every", (double)run->steps_per_epoch);
    olk_trainer_set_number(trainer, "save_every", (double)run->steps_per_epoch);
    olk_trainer_set_number(trainer, "lr", 0.01);
    /* olk_parameter_tensor needs every rank to have all of the weights. */
    olk_trainer_set_number(trainer, "zero", 1);
}

int main(int argc, char **argv) {
    if (argc != 3 && argc != 4) {
        fputs("usage: mnist IMAGES LABELS [OUT]\n", stderr);
        return EXIT_FAILURE;
    }
    experiment run = {0};
    digits all = {0};
    olk_error error;
    olk_trainer *trainer = olk_trainer_create(NULL, NULL);
    olk_trainer_set_callback(trainer, on_event, &run);
    olk_trainer_set(trainer, "out", argc == 4 ? argv[3] : "");
    if (load_digits(argv[1], argv[2], &all, &error) == OLK_OK)
        configure(trainer, &run, all);
    else
        olk_trainer_raise(trainer, &error); /* Training then fails with it, on every rank. */

    olk_status status = olk_trainer_train(trainer);
    olk_trainer_destroy(trainer);
    free(all.images);
    free(all.labels);
    return status == OLK_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
