#include "tests/scheduler/layouts/run.h"

#include <float.h>

#include "tests/models/fixtures.h"

#define EVALUATION_SEED 1000

static void create_model(trial *self) {
    olk_model_options model_options = layout_model_options(self->chosen);
    if (self->plan.describe) {
        self->model = olk_model_create(self->job, self->plan.dtype);
        olk_model_configure(self->model, &model_options);
        self->plan.describe(self->model);
        olk_model_build(self->model, OLK_WEIGHTS_RANDOM);
        return;
    }
    olk_lm_options options = OLK_LM_OPTIONS_INIT;
    options.dtype = self->plan.dtype;
    options.dropout = self->plan.dropout;
    options.model = &model_options;
    self->source = open_source(self->plan.folder);
    self->lm = olk_lm_create(self->job, self->source, &options);
    self->model = olk_lm_model(self->lm);
}

trial trial_try(recipe plan, layout chosen, olk_job_options options) {
    /* More would only wait for each other, on models this small. */
    options.threads = 1;
    trial self = {.plan = plan, .chosen = chosen, .job = test_job_create(&options)};
    create_model(&self);
    olk_optimizer_options rule = OLK_OPTIMIZER_OPTIONS_INIT;
    rule.kind = plan.sgd ? OLK_SGD : OLK_ADAMW;
    rule.learning_rate = plan.sgd ? 0.1 : 3e-3;
    rule.weight_decay = plan.sgd ? 0.01 : 0.5;
    self.optimizer = olk_optimizer_create(self.model, &rule);
    return self;
}

trial trial_open(recipe plan, layout chosen, olk_job_options options) {
    trial self = trial_try(plan, chosen, options);
    assert_job_ok(self.job);
    return self;
}

trial trial_open_tested(recipe plan) {
    return trial_open(plan, tested_layout, layout_job_options(tested_layout));
}

trial trial_open_reference(recipe plan) {
    return trial_open(plan, ONE_RANK, reference_job_options());
}

olk_error trial_abandon(trial *self) {
    olk_optimizer_destroy(self->optimizer);
    if (self->plan.describe)
        olk_model_destroy(self->model);
    olk_lm_destroy(self->lm);
    olk_lm_source_close(self->source);
    olk_error error = {0};
    olk_job_destroy(self->job, &error);
    return error;
}

void trial_close(trial *self) {
    assert_string_equal(trial_abandon(self).message, "");
}

/* This rank's rows. */
typedef struct host_batch {
    olk_batch batch;
    int32_t *tokens, *labels;
    float *spikes;
} host_batch;

static void fill_row(const trial *self, const host_batch *host, int seed, int64_t row, int64_t local_row) {
    const recipe *plan = &self->plan;
    uint64_t random = (uint64_t)seed << 32 | (uint64_t)row;
    /* Rows have different numbers of targets, so that a mean of means would show. */
    int64_t ignored = test_random_below(&random, 1 + plan->tokens / 2);
    for (int64_t t = 0, at = local_row * plan->tokens; t < plan->tokens; t++, at++) {
        if (plan->ids) {
            host->tokens[at] = plan->ids[(seed + row * plan->tokens + t) % plan->id_count];
            host->labels[at] = plan->ids[(row * plan->tokens + t) % plan->id_count];
        } else {
            host->tokens[at] = (int32_t)test_random_below(&random, plan->vocabulary);
            host->labels[at] =
                t < ignored ? OLK_IGNORE : (int32_t)test_random_below(&random, plan->vocabulary);
        }
        if (self->spiked && row == plan->rows - 1) {
            host->spikes[at] = FLT_MAX;
            host->labels[at] = (int32_t)plan->vocabulary - 1;
        }
    }
}

static host_batch make_batch(const trial *self, int seed) {
    int64_t first, count, tokens = self->plan.tokens;
    olk_job_share(self->job, self->plan.rows, &first, &count);
    host_batch host = {.batch = OLK_BATCH_INIT,
                       .tokens = test_calloc(count * tokens, sizeof(int32_t)),
                       .labels = test_calloc(count * tokens, sizeof(int32_t)),
                       .spikes = test_calloc(count * tokens, sizeof(float))};
    for (int64_t row = 0; row < count; row++)
        fill_row(self, &host, seed, first + row, row);
    host.batch.rows = self->plan.rows;
    host.batch.micro_rows = self->chosen.micro_rows;
    olk_field *fields = host.batch.fields;
    fields[OLK_FIELD_TOKENS] = (olk_field){count ? host.tokens : NULL, OLK_I32, OLK_SHAPE(tokens), true};
    fields[OLK_FIELD_LABELS] = (olk_field){count ? host.labels : NULL, OLK_I32, OLK_SHAPE(tokens), true};
    if (self->plan.describe)
        fields[FIELD_SPIKE] = (olk_field){count ? host.spikes : NULL, OLK_F32, OLK_SHAPE(tokens, 1), true};
    return host;
}

static void free_batch(host_batch *host) {
    test_free(host->tokens);
    test_free(host->labels);
    test_free(host->spikes);
}

olk_status trial_forward_backward(trial *self, int seed) {
    host_batch host = make_batch(self, seed);
    olk_status status = olk_forward_backward(self->model, &host.batch);
    free_batch(&host);
    return status;
}

olk_step_info trial_step(trial *self, int seed) {
    trial_forward_backward(self, seed);
    olk_optimizer_step(self->optimizer);
    assert_job_ok(self->job);
    olk_step_info info = OLK_STEP_INFO_INIT;
    assert_int_equal(olk_optimizer_last_step(self->optimizer, &info), OLK_OK);
    return info;
}

double trial_evaluate(trial *self) {
    host_batch host = make_batch(self, EVALUATION_SEED);
    double sum = 0, count = 0;
    olk_evaluate(self->model, &host.batch, &sum, &count);
    free_batch(&host);
    assert_job_ok(self->job);
    return sum / count;
}

olk_memory_info trial_memory(const trial *self) {
    olk_memory_info memory = OLK_MEMORY_INFO_INIT;
    assert_int_equal(olk_job_memory(self->job, &memory), OLK_OK);
    return memory;
}

void assert_replicas_agree(trial *self) {
    olk_status status = olk_model_check_replicas(self->model);
    assert_job_ok(self->job);
    assert_int_equal(status, OLK_OK);
}

void assert_same_everywhere(trial *self, double value) {
    double first_ranks = value;
    olk_broadcast_host(self->job, &first_ranks, sizeof first_ranks, OLK_AXIS_WORLD, 0);
    assert_job_ok(self->job);
    assert_near(value, first_ranks, 0);
}

int64_t weight_count(const olk_parameter *parameter) {
    olk_shape shape = olk_parameter_shape(parameter);
    int64_t count = 1;
    for (int i = 0; i < shape.dims; i++)
        count *= shape.size[i];
    return count;
}
