#include "train/options/config.h"

#include <limits.h>
#include <math.h>
#include <string.h>

#include "runtime/core/arithmetic.h"
#include "train/data/dataloader.h"
#include "train/events.h"
#include "train/layout/advice.h"
#include "train/options/defaults.h"
#include "util/gpu.h"
#include "util/json.h"

/* This leaves room for the names of the files inside. */
#define MAX_OUT_LENGTH (PATH_MAX - 512)

/* `value`, but at most `most`, and above all at least 1. */
static int64_t from_one_to(int64_t most, int64_t value) {
    return olk_max_i64(1, olk_min_i64(value, most));
}

train_options config_from(const train_options *given) {
    olk_parallel_config usual = OLK_PARALLEL_NONE;
    usual.zero = 1;
    train_options config = *given;
    config.parallel = olk_parallel_with_defaults(given->parallel, usual);
    if (config.gpu && config.device == OLK_DEVICE_AUTO)
        config.device = OLK_DEVICE_CUDA;
    /* These two add the decay to the gradient before they normalise it, where 0.1 would drown it. */
    bool decays_gradient = config.optimizer == OLK_ADAM || config.optimizer == OLK_RMSPROP;
    if (config.weight_decay == UNSET)
        config.weight_decay = decays_gradient ? 0 : DEFAULT_WEIGHT_DECAY;
    return config;
}

static const char *find_conflict(const train_run *run) {
    const train_options *config = &run->config;
    bool has_val_data = config->val_data.count > 0 || run_validates(run);
    if (config->steps != UNSET && config->epochs != UNSET)
        return "{steps} and {epochs} both set the run's length: give one of them";
    if (!has_val_data && (config->eval_every != UNSET || config->eval_tokens != UNSET))
        return "{eval_every} and {eval_tokens} need {val_data}";
    if (config->schedule == OLK_SCHEDULE_CONSTANT && config->min_lr > 0)
        return "{min_lr} needs a schedule that decays: cosine or linear";
    if (config->momentum > 0 && config->optimizer != OLK_SGD && config->optimizer != OLK_RMSPROP)
        return "{momentum} needs {optimizer} sgd or rmsprop";
    if (config->gpu && config->device == OLK_DEVICE_CPU)
        return "{gpu} names a GPU, and {device} is cpu: give one of them";
    if (config->out && strlen(config->out) > MAX_OUT_LENGTH)
        return "{out} is too long a path for the system";
    return NULL;
}

olk_status config_check(const train_run *run, olk_error *error) {
    const char *conflict = find_conflict(run);
    return conflict ? olk_error_set(error, OLK_ERROR_ARGUMENT, "%s", spell_options(conflict).text) : OLK_OK;
}

olk_status config_resolve_gpu(train_run *run, olk_error *error) {
    if (!run->config.gpu)
        return OLK_OK;
    return gpu_look_up(spell_options("{gpu}").text, run->config.gpu, &run->gpu, error);
}

void config_resolve_batch(train_run *run) {
    int64_t most = run->data.samples > 0 ? run->data.samples / MIN_STEPS_PER_EPOCH : INT64_MAX;
    if (run->config.batch == UNSET)
        run->config.batch = from_one_to(most, run->model.default_batch);
}

olk_status config_resolve_length(train_run *run, olk_error *error) {
    train_options *config = &run->config;
    config_resolve_batch(run);
    if (config->steps == UNSET && config->epochs == UNSET) {
        if (run->model.default_samples > 0)
            config->steps = from_one_to(BUILT_IN_STEPS, run->model.default_samples / config->batch);
        else
            config->epochs = 1;
    }

    double samples = config->epochs == UNSET ? (double)config->steps * (double)config->batch
                                             : config->epochs * (double)run->data.samples;
    double tokens = samples * (double)run_sample_length(run);
    /* Below this, doubles count exactly. */
    if (tokens > 0x1p53)
        return option_error(error, OLK_ERROR_ARGUMENT,
                            "the run would take %.3g %ss, and the most is %.3g: lower {steps} or {epochs}",
                            tokens, run_has_sequences(run) ? "token" : "sample", 0x1p53);
    run->total_samples = llround(fmax(samples, 1));
    config->steps = olk_divide_up(run->total_samples, config->batch);
    return OLK_OK;
}

olk_status config_resolve_schedule(train_run *run, olk_error *error) {
    train_options *config = &run->config;
    if (config->lr == UNSET)
        config->lr = run->model.default_lr;
    if (config->warmup == UNSET)
        config->warmup = llround(WARMUP_FRACTION * (double)config->steps);
    if (config->min_lr > config->lr)
        return option_error(error, OLK_ERROR_ARGUMENT, "{min_lr} %g is above the peak rate, {lr} %g",
                            config->min_lr, config->lr);

    run->schedule = (olk_schedule)OLK_SCHEDULE_INIT;
    run->schedule.kind = config->schedule;
    run->schedule.peak_rate = config->lr;
    run->schedule.final_rate = config->min_lr;
    run->schedule.warmup_steps = config->warmup;
    run->schedule.steps = config->steps;
    return OLK_OK;
}

void config_resolve_validation(train_run *run) {
    train_options *config = &run->config;
    if (!run_validates(run))
        return;
    if (config->eval_every == UNSET)
        config->eval_every = olk_divide_up(config->steps, VALIDATIONS_PER_RUN);
    run->val_samples = run->val_data.samples;
    /* The data provider sets this limit if it has one. Padding does not count against it. */
    if (config->eval_tokens != UNSET && run->val_data.tokens > config->eval_tokens) {
        double samples = (double)config->eval_tokens / tokens_in(&run->val_data, 1);
        run->val_samples = from_one_to(run->val_samples, (int64_t)samples);
    }
}

static int64_t default_micro_batch(const train_run *run, int64_t local_batch) {
    int stages = run->config.parallel.pp;
    int64_t tokens = run->config.device == OLK_DEVICE_CUDA ? CUDA_MICRO_BATCH_TOKENS : CPU_MICRO_BATCH_TOKENS;
    int64_t most = stages > 1 ? local_batch / (MICRO_BATCHES_PER_STAGE * stages) : local_batch;
    return from_one_to(most, tokens / run_sample_length(run));
}

void config_resolve_for_job(train_run *run, const olk_job *job) {
    olk_job_info info = OLK_JOB_INFO_INIT;
    olk_memory_info memory = OLK_MEMORY_INFO_INIT;
    olk_job_describe(job, &info);
    olk_job_memory(job, &memory);

    train_options *config = &run->config;
    config->device = info.device;
    config->threads = info.threads;
    config->memory_limit = memory.limit;
    if (config->dtype == UNSET)
        config->dtype = info.fast_bf16 ? OLK_BF16 : OLK_F32;
    int64_t local_batch = largest_local_batch(job, config->batch);
    if (config->parallel.micro_batch == UNSET)
        config->parallel.micro_batch = default_micro_batch(run, local_batch);
    else
        config->parallel.micro_batch = olk_min_i64(config->parallel.micro_batch, local_batch);
    run->advice = layout_memory_advice(run, job);
}

olk_job_options config_job_options(const train_options *config) {
    olk_job_options options = OLK_JOB_OPTIONS_INIT;
    olk_parallel_to_job_options(config->parallel, &options);
    options.device = config->device;
    options.threads = config->threads == UNSET ? 0 : (int)config->threads;
    options.memory_limit = config->memory_limit == UNSET ? 0 : config->memory_limit;
    options.seed = config->seed;
    options.deterministic = config->deterministic;
    options.timeout = config->timeout;
    return options;
}

olk_optimizer_options config_optimizer_options(const train_options *config) {
    olk_optimizer_options options = OLK_OPTIMIZER_OPTIONS_INIT;
    options.kind = config->optimizer;
    options.momentum = config->momentum;
    options.learning_rate = config->lr;
    options.weight_decay = config->weight_decay;
    options.clip = config->clip;
    return options;
}

/* "family" comes first, since a run.json that was truncated is recognised by how it begins. */
json_t *config_to_json(const train_run *run, option_filter *is_wanted) {
    json_t *object =
        json_pack("{so sI sb}", "family", json_from_bytes(run->model.family), "parameters",
                  (json_int_t)run->model.parameters, "random_weights", run->model.random_weights);
    object = json_merge(object, options_to_json(&run->config, is_wanted));
    return json_merge(object, run->data_provider->settings(run));
}
