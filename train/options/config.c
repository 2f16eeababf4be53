#include "tools/cli/train/plan.h"

#include <inttypes.h>
#include <math.h>

#include "tools/cli/common/batches.h"
#include "tools/cli/common/console.h"
#include "tools/cli/common/startup.h"
#include "tools/cli/train/defaults.h"
#include "tools/cli/train/identity.h"
#include "tools/cli/train/inputs.h"
#include "tools/cli/train/migration.h"
#include "tools/cli/train/repair.h"
#include "tools/cli/train/serving.h"
#include "util/gpu.h"

static int64_t smaller(int64_t a, int64_t b) {
    return a < b ? a : b;
}

/* `value`, but at least 1 and at most `most`. */
static int64_t from_one_to(int64_t most, int64_t value) {
    int64_t bounded = smaller(value, most);
    return bounded < 1 ? 1 : bounded;
}

static int64_t divide_up(int64_t total, int64_t part) {
    return (total + part - 1) / part;
}

static olk_status open_model(train_plan *plan, olk_job *meeting, olk_error *error) {
    train_options *options = &plan->options;
    if (plan_has_out(plan) && repair_source(plan, meeting) != OLK_OK)
        return meeting_failed_elsewhere(meeting, error);
    olk_lm_source_options opening = OLK_LM_SOURCE_OPTIONS_INIT;
    opening.from_scratch = options->from_scratch || options->only_plans;
    opening.resumes = identity_has_checkpoint(plan);
    opening.progress = olk_job_progress(meeting);
    plan->source = olk_lm_source_open(options->model, &opening, error);
    if (!plan->source)
        return error->kind;
    if (olk_lm_source_agree(meeting, plan->source) != OLK_OK)
        return meeting_failed_elsewhere(meeting, error);
    plan->model = (olk_lm_info)OLK_LM_INFO_INIT;
    olk_lm_source_describe(plan->source, &plan->model);

    if (options->seq_len == UNSET)
        options->seq_len = smaller(plan->model.context, LONGEST_DEFAULT_ROW);
    if (plan->model.context_is_limit && options->seq_len > plan->model.context)
        return olk_error_set(error, OLK_ERROR_ARGUMENT,
                             "--seq-len is %" PRId64 ", but this model has positions for at most %" PRId64
                             " tokens",
                             options->seq_len, plan->model.context);
    return OLK_OK;
}

static int64_t default_batch(const train_plan *plan) {
    int64_t tokens = BUILT_IN_BATCH_TOKENS;
    if (plan->options.model) {
        tokens = FEWEST_BATCH_TOKENS;
        while (tokens < smaller(MOST_BATCH_TOKENS, plan->model.parameters / PARAMETERS_PER_BATCH_TOKEN))
            tokens *= 2;
    }
    return from_one_to(plan->data ? olk_dataset_rows(plan->data) / FEWEST_STEPS_A_PASS : INT64_MAX,
                       tokens / plan->options.seq_len);
}

/* The warm-up shrinks with the run, or a trial's rates might be too small to move the weights. */
static void shorten_to_trial(train_plan *plan) {
    train_options *options = &plan->options;
    if (options->warmup != UNSET)
        options->warmup = options->warmup * plan->trial_steps / options->steps;
    options->steps = plan->trial_steps;
    plan->total_rows = options->steps * options->batch;
}

static olk_status resolve_length(train_plan *plan, olk_error *error) {
    train_options *options = &plan->options;
    if (options->batch == UNSET)
        options->batch = default_batch(plan);
    if (options->steps == UNSET && options->epochs == UNSET) {
        if (options->model)
            options->epochs = 1;
        else
            options->steps = from_one_to(BUILT_IN_STEPS, BUILT_IN_STEPS * BUILT_IN_BATCH_TOKENS /
                                                             (options->batch * options->seq_len));
    }

    double rows = options->epochs == UNSET ? (double)options->steps * (double)options->batch
                                           : options->epochs * (double)olk_dataset_rows(plan->data);
    /* Below this, doubles count exactly. */
    if (rows * (double)options->seq_len > 0x1p53)
        return olk_error_set(
            error, OLK_ERROR_ARGUMENT,
            "the run would take %.3g tokens, and the most is %.3g: lower --steps or --epochs",
            rows * (double)options->seq_len, 0x1p53);
    plan->total_rows = llround(fmax(rows, 1));
    options->steps = divide_up(plan->total_rows, options->batch);
    if (plan->trial_steps && options->steps > plan->trial_steps)
        shorten_to_trial(plan);
    return OLK_OK;
}

static double default_lr(const train_plan *plan) {
    if (!plan->options.model)
        return BUILT_IN_LR;
    if (!plan->model.random_weights)
        return FINE_TUNING_LR;
    double rate = SMALL_MODEL_LR / cbrt(fmax(1, (double)plan->model.parameters / SMALL_MODEL_PARAMETERS));
    /* A round figure, which can be typed again and is the same with any maths library. */
    return round(rate * 1e6) / 1e6;
}

static olk_status resolve_schedule(train_plan *plan, olk_error *error) {
    train_options *options = &plan->options;
    if (options->lr == UNSET)
        options->lr = default_lr(plan);
    if (options->warmup == UNSET)
        options->warmup = llround(WARMUP_FRACTION * (double)options->steps);
    if (options->min_lr > options->lr)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "--min-lr %g is above the peak rate, --lr %g",
                             options->min_lr, options->lr);

    plan->schedule = (olk_schedule)OLK_SCHEDULE_INIT;
    plan->schedule.kind = options->schedule;
    plan->schedule.peak_rate = options->lr;
    plan->schedule.final_rate = options->min_lr;
    plan->schedule.warmup_steps = options->warmup;
    plan->schedule.steps = options->steps;
    return OLK_OK;
}

static void resolve_validation(train_plan *plan) {
    train_options *options = &plan->options;
    if (options->eval_every == UNSET)
        options->eval_every = divide_up(options->steps, VALIDATIONS_A_RUN);
    if (options->eval_tokens == UNSET)
        options->eval_tokens = VALIDATION_TOKENS;
    plan->val_rows = olk_dataset_rows(plan->val_data);
    if (reading_describe(plan->val_data).inputs >
        options->eval_tokens) /* which padding does not count against */
        plan->val_rows = from_one_to(
            plan->val_rows, (int64_t)((double)options->eval_tokens / plan_tokens_in(plan->val_data, 1)));
    if (plan->trial_steps) {
        options->eval_every = 0;
        plan->val_rows = smaller(plan->val_rows, options->batch);
    }
}

static olk_status compare_options(const train_plan *plan, olk_job *meeting, olk_error *error) {
    json_t *settings = train_options_to_json(&plan->options);
    if (json_object_set_new(settings, "dry_run", json_boolean(plan->options.dry_run)) != 0 ||
        json_object_set_new(settings, "the use of --val-data",
                            json_boolean(plan->options.val_data.count > 0)) != 0) {
        json_decref(settings);
        settings = NULL;
    }
    olk_status status = meeting_compare(meeting, settings, error);
    json_decref(settings);
    return status;
}

static olk_status open_gpu(train_plan *plan, olk_error *error) {
    return plan->options.gpu ? gpu_look_up("--gpu", plan->options.gpu, &plan->gpu, error) : OLK_OK;
}

olk_status plan_open(train_plan *plan, olk_job *meeting, olk_error *error) {
    migration_recall(plan);
    if (compare_options(plan, meeting, error) != OLK_OK || open_gpu(plan, error) != OLK_OK ||
        open_model(plan, meeting, error) != OLK_OK ||
        layout_check(&plan->options, &plan->model, olk_job_ranks(meeting, OLK_AXIS_WORLD), error) != OLK_OK ||
        inputs_find(plan, meeting, error) != OLK_OK || inputs_open(plan, meeting, error) != OLK_OK)
        return error->kind;
    if (plan->evaluates) {
        plan->options.batch = plan->total_rows = olk_dataset_rows(plan->data);
        return OLK_OK;
    }
    if (resolve_length(plan, error) != OLK_OK || resolve_schedule(plan, error) != OLK_OK)
        return error->kind;
    if (plan->val_data)
        resolve_validation(plan);
    return plan_has_out(plan) ? serving_prepare(plan, error) : OLK_OK;
}

olk_status plan_open_model(train_plan *plan, olk_job *job, int ranks, olk_error *error) {
    train_options *options = &plan->options;
    if (open_gpu(plan, error) != OLK_OK || open_model(plan, job, error) != OLK_OK ||
        layout_check(options, &plan->model, ranks, error) != OLK_OK)
        return error->kind;
    if (options->data.count > 0 && (options->batch == UNSET || options->steps == UNSET)) {
        console_note("reading the data, on which the default --batch and --steps depend");
        if (inputs_find(plan, job, error) != OLK_OK || inputs_open(plan, job, error) != OLK_OK) {
            if (options->batch == UNSET)
                return error->kind;
            console_note("warning: the run's length is not known: %s", error->message);
        }
    }
    if (options->batch == UNSET)
        options->batch = default_batch(plan);
    return plan->data || options->steps != UNSET ? resolve_length(plan, error) : OLK_OK;
}

bool plan_has_out(const train_plan *plan) {
    return !plan->trial_steps && !plan->evaluates && !plan->options.only_plans;
}

double plan_tokens_in(const olk_dataset *data, int64_t rows) {
    return (double)rows * ((double)reading_describe(data).inputs / (double)olk_dataset_rows(data));
}

static int64_t default_micro_batch(const train_options *options, int64_t share) {
    int64_t tokens = options->device == OLK_DEVICE_CUDA ? CUDA_MICRO_BATCH_TOKENS : CPU_MICRO_BATCH_TOKENS;
    int64_t most = options->pp > 1 ? share / (MICRO_BATCHES_A_STAGE * options->pp) : share;
    return from_one_to(most, tokens / options->seq_len);
}

void plan_fit_to_job(train_plan *plan, const olk_job *job) {
    olk_job_info info = OLK_JOB_INFO_INIT;
    olk_memory_info memory = OLK_MEMORY_INFO_INIT;
    olk_job_describe(job, &info);
    olk_job_memory(job, &memory);

    train_options *options = &plan->options;
    options->device = info.device;
    options->threads = info.threads;
    options->memory_limit = memory.limit;
    if (options->dtype == UNSET)
        options->dtype = info.fast_bf16 ? OLK_BF16 : OLK_F32;
    int64_t share = batch_largest_share(job, options->batch);
    options->micro_batch = options->micro_batch == UNSET ? default_micro_batch(options, share)
                                                         : smaller(options->micro_batch, share);
    plan->advice = layout_memory_advice(options, job);
}

void plan_close(train_plan *plan) {
    olk_dataset_close(plan->val_data);
    olk_dataset_close(plan->data);
    text_format_close(&plan->text);
    file_search_free(&plan->val_search);
    file_search_free(&plan->data_search);
    olk_lm_source_close(plan->source);
    train_options_free(&plan->options);
}

json_t *plan_to_json(const train_plan *plan) {
    json_t *object =
        json_pack("{ss sI sb sI sI}", "family", plan->model.family, "parameters",
                  (json_int_t)plan->model.parameters, "random_weights", plan->model.random_weights,
                  "data_tokens", (json_int_t)olk_dataset_tokens(plan->data), "val_data_tokens",
                  (json_int_t)(plan->val_data ? olk_dataset_tokens(plan->val_data) : 0));
    olk_chat_info chat = inputs_chat(plan);
    if (json_object_update_new(object, train_options_to_json(&plan->options)) == 0 &&
        json_object_set_new(object, "data_version",
                            json_integer(plan->is_migrated ? FIRST_DATA_VERSION : DATA_VERSION)) == 0 &&
        json_object_set_new(object, "chat_format", json_from_bytes(chat.format)) == 0 &&
        json_object_set_new(object, "chat_date", json_from_bytes(chat.date)) == 0)
        return object;
    json_decref(object);
    return NULL;
}
