#include "tests/scheduler/layouts/run.h"

#include <float.h>

#include "tests/models/fixtures.h"

#define EVALUATION_SEED 1000

static void create_model(training_run *self) {
    olk_model_options model_options = layout_model_options(self->chosen);
    if (self->settings.describe) {
        self->model = olk_model_create(self->job, self->settings.dtype);
        olk_model_configure(self->model, &model_options);
        self->settings.describe(self->model);
        olk_model_build(self->model, OLK_WEIGHTS_RANDOM);
        return;
    }
    olk_lm_options options = OLK_LM_OPTIONS_INIT;
    options.dtype = self->settings.dtype;
    options.dropout = self->settings.dropout;
    options.model = &model_options;
    self->source = open_source(self->settings.folder);
    self->lm = olk_lm_create(self->job, self->source, &options);
    self->model = olk_lm_model(self->lm);
}

training_run run_try(recipe settings, layout chosen, olk_job_options options) {
    /* More would only wait for each other, on models this small. */
    options.threads = 1;
    training_run self = {.settings = settings, .chosen = chosen, .job = test_job_create(&options)};
    create_model(&self);
    olk_optimizer_options rule = OLK_OPTIMIZER_OPTIONS_INIT;
    rule.kind = settings.sgd ? OLK_SGD : OLK_ADAMW;
    rule.learning_rate = settings.sgd ? 0.1 : 3e-3;
    rule.weight_decay = settings.sgd ? 0.01 : 0.5;
    self.optimizer = olk_optimizer_create(self.model, &rule);
    return self;
}

training_run run_open(recipe settings, layout chosen, olk_job_options options) {
    training_run self = run_try(settings, chosen, options);
    assert_job_ok(self.job);
    return self;
}

training_run run_open_tested(recipe settings) {
    return run_open(settings, tested_layout, layout_job_options(tested_layout));
}

training_run run_open_reference(recipe settings) {
    return run_open(settings, ONE_RANK, reference_job_options());
}

olk_error run_abandon(training_run *self) {
    olk_optimizer_destroy(self->optimizer);
    if (self->settings.describe)
        olk_model_destroy(self->model);
    olk_lm_destroy(self->lm);
    olk_lm_source_close(self->source);
    olk_error error = {0};
    olk_job_destroy(self->job, &error);
    return error;
}

void run_close(training_run *self) {
    assert_string_equal(run_abandon(self).message, "");
}

/* This rank's samples. */
typedef struct host_batch {
    olk_batch batch;
    int32_t *tokens, *labels;
    float *spikes;
} host_batch;

static void fill_sample(const training_run *self, const host_batch *host, int seed, int64_t sample,
                        int64_t local_sample) {
    const recipe *settings = &self->settings;
    uint64_t random = (uint64_t)seed << 32 | (uint64_t)sample;
    /* Samples have different numbers of targets, so that a mean of means would show. */
    int64_t ignored = test_random_below(&random, 1 + settings->tokens / 2);
    for (int64_t t = 0, at = local_sample * settings->tokens; t < settings->tokens; t++, at++) {
        if (settings->ids) {
            host->tokens[at] = settings->ids[(seed + sample * settings->tokens + t) % settings->id_count];
            host->labels[at] = settings->ids[(sample * settings->tokens + t) % settings->id_count];
        } else {
            host->tokens[at] = (int32_t)test_random_below(&random, settings->vocabulary);
            host->labels[at] =
                t < ignored ? OLK_IGNORE : (int32_t)test_random_below(&random, settings->vocabulary);
        }
        if (self->spiked && sample == settings->samples - 1) {
            host->spikes[at] = FLT_MAX;
            host->labels[at] = (int32_t)settings->vocabulary - 1;
        }
    }
}

static host_batch make_batch(const training_run *self, int seed) {
    int64_t first, count, tokens = self->settings.tokens;
    olk_job_share(self->job, self->settings.samples, &first, &count);
    host_batch host = {.batch = OLK_BATCH_INIT,
                       .tokens = test_calloc(count * tokens, sizeof(int32_t)),
                       .labels = test_calloc(count * tokens, sizeof(int32_t)),
                       .spikes = test_calloc(count * tokens, sizeof(float))};
    for (int64_t sample = 0; sample < count; sample++)
        fill_sample(self, &host, seed, first + sample, sample);
    host.batch.rows = self->settings.samples;
    host.batch.micro_rows = self->chosen.micro_batch;
    olk_field *fields = host.batch.fields;
    fields[OLK_FIELD_TOKENS] = (olk_field){count ? host.tokens : NULL, OLK_I32, OLK_SHAPE(tokens), true};
    fields[OLK_FIELD_LABELS] = (olk_field){count ? host.labels : NULL, OLK_I32, OLK_SHAPE(tokens), true};
    if (self->settings.describe)
        fields[FIELD_SPIKE] = (olk_field){count ? host.spikes : NULL, OLK_F32, OLK_SHAPE(tokens, 1), true};
    return host;
}

static void free_batch(host_batch *host) {
    test_free(host->tokens);
    test_free(host->labels);
    test_free(host->spikes);
}

olk_status run_forward_backward(training_run *self, int seed) {
    host_batch host = make_batch(self, seed);
    olk_status status = olk_forward_backward(self->model, &host.batch);
    free_batch(&host);
    return status;
}

olk_step_info run_step(training_run *self, int seed) {
    run_forward_backward(self, seed);
    olk_optimizer_step(self->optimizer);
    assert_job_ok(self->job);
    return last_step_of(self->optimizer);
}

double run_evaluate(training_run *self) {
    host_batch host = make_batch(self, EVALUATION_SEED);
    double sum = 0, count = 0;
    olk_evaluate(self->model, &host.batch, &sum, &count);
    free_batch(&host);
    assert_job_ok(self->job);
    return sum / count;
}

olk_memory_info run_memory(const training_run *self) {
    olk_memory_info memory = OLK_MEMORY_INFO_INIT;
    assert_int_equal(olk_job_memory(self->job, &memory), OLK_OK);
    return memory;
}

void assert_replicas_agree(training_run *self) {
    olk_status status = olk_model_check_replicas(self->model);
    assert_job_ok(self->job);
    assert_int_equal(status, OLK_OK);
}

void assert_same_everywhere(training_run *self, double value) {
    double first_ranks = value;
    olk_broadcast_host(self->job, &first_ranks, sizeof first_ranks, OLK_AXIS_WORLD, 0);
    assert_job_ok(self->job);
    assert_near(value, first_ranks, 0);
}
