#include "tests/train/toy.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool is_last_rank(const olk_job *job) {
    return job && olk_job_rank(job, OLK_AXIS_WORLD) == olk_job_ranks(job, OLK_AXIS_WORLD) - 1;
}

static void raise_in_job(olk_job *job, olk_status kind) {
    olk_error error;
    olk_error_set(&error, kind, "injected");
    olk_raise(job, &error);
}

static void run_first(olk_block *block, void *context) {
    toy *work = context;
    olk_tensor *inputs = olk_cast(olk_block_field(block, 0), OLK_F32);
    int64_t samples = olk_tensor_shape(inputs).size[0];
    if (is_last_rank(work->job) && work->most_samples_at_once && samples > work->most_samples_at_once)
        raise_in_job(work->job, OLK_ERROR_OUT_OF_MEMORY);
    if (is_last_rank(work->job) && work->fails_once_in_backend && work->events[OLK_EVENT_STEP] == 2) {
        work->fails_once_in_backend = false;
        raise_in_job(work->job, OLK_ERROR_BACKEND);
    }
    olk_block_return(block, olk_relu(olk_linear(inputs, olk_block_parameter(block, work->first), NULL)));
}

static void run_last(olk_block *block, void *context) {
    const toy *work = context;
    olk_tensor *logits = olk_linear(olk_block_input(block, 0), olk_block_parameter(block, work->last), NULL);
    olk_block_return(block, olk_cross_entropy(logits, olk_block_field(block, 1)));
}

static olk_model *make_model(olk_job *job, const olk_model_options *options, void *context) {
    toy *work = context;
    olk_model *model = olk_model_create(job, OLK_F32);
    if (!work->ignores_options)
        olk_model_configure(model, options);
    olk_parameter_options random = OLK_PARAMETER_OPTIONS_INIT;
    random.deviation = 0.1;
    olk_shape shape =
        work->is_transposed ? OLK_SHAPE(TOY_FEATURES, TOY_HIDDEN) : OLK_SHAPE(TOY_HIDDEN, TOY_FEATURES);
    work->first = olk_model_add_parameter(model, "first", shape, &random);
    work->last = olk_model_add_parameter(model, "last", OLK_SHAPE(TOY_CLASSES, TOY_HIDDEN), &random);
    olk_model_add_block(model, run_first, work, &work->first, 1);
    olk_model_add_block(model, run_last, work, &work->last, 1);
    olk_model_build(model, OLK_WEIGHTS_RANDOM);
    return model;
}

static olk_status save_model(olk_model *model, const char *folder, void *context, olk_error *error) {
    (void)model, (void)context;
    char path[1024];
    snprintf(path, sizeof path, "%s/weights", folder);
    FILE *file = fopen(path, "ae");
    return file && fclose(file) == 0 ? OLK_OK : olk_error_set(error, OLK_ERROR_IO, "cannot write %s", path);
}

void toy_use_model(toy *work) {
    olk_model_source model = OLK_MODEL_SOURCE_INIT;
    model.name = "toy";
    model.make = make_model;
    model.save = save_model;
    model.context = work;
    assert_int_equal(olk_trainer_set_model(work->trainer, &model), OLK_OK);
}

/* The feature that a sample's label names stands out. */
static olk_status fill_samples(int64_t first, int64_t count, void *const *fields, void *context,
                               olk_error *error) {
    (void)context, (void)error;
    float *features = fields[0];
    int32_t *labels = fields[1];
    for (int64_t i = 0; i < count; i++) {
        labels[i] = (int32_t)((first + i) % TOY_CLASSES);
        for (int j = 0; j < TOY_FEATURES; j++)
            features[i * TOY_FEATURES + j] =
                (j == labels[i] ? 2.0f : 0.0f) + sinf((float)(first + i + j)) / 4;
    }
    return OLK_OK;
}

static olk_status read_for_training(int64_t first, int64_t count, void *const *fields, void *context,
                                    olk_error *error) {
    toy *work = context;
    if (work->reads == 0)
        work->first_read = first;
    work->reads++;
    if (is_last_rank(work->job) && work->reads == work->fail_at_read)
        return olk_error_set(error, OLK_ERROR_PARSE, "this sample is unreadable");
    for (int64_t i = 0; i < count; i++)
        work->times_read[first + i]++;
    return fill_samples(first, count, fields, context, error);
}

olk_batch_source toy_source(toy *work) {
    olk_batch_source source = OLK_BATCH_SOURCE_INIT;
    source.samples = TOY_SAMPLES;
    source.fields[0] = (olk_field){.dtype = OLK_F32, .row_shape = OLK_SHAPE(TOY_FEATURES), .present = true};
    source.fields[1] = (olk_field){.dtype = OLK_I32, .present = true};
    source.read = read_for_training;
    source.context = work;
    return source;
}

void toy_use_data(toy *work) {
    olk_batch_source source = toy_source(work);
    assert_int_equal(olk_trainer_set_data(work->trainer, &source), OLK_OK);
    source.samples = 10;
    source.read = fill_samples;
    assert_int_equal(olk_trainer_set_val_data(work->trainer, &source), OLK_OK);
}

static void misbehave(const toy *work, const olk_event *event) {
    if (event->kind == OLK_EVENT_STEP && event->step == work->stop_at_step)
        olk_trainer_stop(event->trainer);
    if (event->kind == work->raise_in && event->step == work->raise_at_step) {
        olk_error error;
        olk_error_set(&error, work->raise_as, "the callback objects");
        olk_trainer_raise(event->trainer, &error);
    }
}

static void on_event(const olk_event *event, void *context) {
    toy *work = context;
    size_t length = strlen(work->messages);
    work->events[event->kind]++;
    if (is_last_rank(event->job))
        misbehave(work, event);
    if (work->also_call)
        work->also_call(event, work);
    if (event->kind == OLK_EVENT_MESSAGE) {
        snprintf(work->messages + length, sizeof work->messages - length, "%s\n", event->text);
    } else if (event->kind == OLK_EVENT_START) {
        work->job = event->job;
        work->start_step = event->step;
    } else if (event->kind == OLK_EVENT_STEP && work->events[OLK_EVENT_STEP] == 1) {
        work->first_loss = event->loss;
    } else if (event->kind == OLK_EVENT_END || event->kind == OLK_EVENT_FAILURE) {
        work->job = NULL;
        if (event->model && work->last)
            olk_parameter_read(work->last, 0, TOY_WEIGHTS, work->weights);
    }
}

void toy_open(toy *work, const olk_trainer_setup *setup, const char *out) {
    *work = (toy){.trainer = olk_trainer_create(setup, NULL)};
    olk_trainer_set_callback(work->trainer, on_event, work);
    olk_trainer_set(work->trainer, "device", getenv("OARLOCK_TEST_DEVICE"));
    olk_trainer_set(work->trainer, "out", out);
    olk_trainer_set_number(work->trainer, "threads", 1);
    olk_trainer_set_number(work->trainer, "steps", 6);
    olk_trainer_set_number(work->trainer, "batch", 8);
    olk_trainer_set_number(work->trainer, "lr", 0.1);
    assert_null(olk_trainer_error(work->trainer));
}

olk_trainer_info toy_result(const toy *work) {
    olk_trainer_info info = OLK_TRAINER_INFO_INIT;
    assert_int_equal(olk_trainer_describe(work->trainer, &info), OLK_OK);
    return info;
}
