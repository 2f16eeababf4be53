#include "scheduler/planner/dry_run.h"

#include <math.h>
#include <stdlib.h>

#include "ops/autograd/backward.h"
#include "ops/autograd/training.h"
#include "ops/op.h"
#include "runtime/core/progress.h"
#include "scheduler/pipeline/pipeline.h"
#include "scheduler/zero/param_gather.h"

/* Bytes a second at which a device gives memory that the pool has had to hand back. */
#define CPU_ALLOCATION_RATE 4e9
#define CUDA_ALLOCATION_RATE 20e9

int64_t olk_largest_share(const olk_plan *plan, olk_parallel_config config) {
    return olk_divide_up(plan->batch.rows, olk_parallel_dp(config, plan->options.ranks));
}

static olk_job *create_job(const olk_plan *plan, olk_parallel_config config, int stage, olk_error *error) {
    olk_job_options options = OLK_JOB_OPTIONS_INIT;
    options.device = OLK_DEVICE_META;
    options.threads = plan->hardware.threads;
    options.deterministic = plan->options.deterministic;
    olk_parallel_to_job_options(config, &options);
    options.meta_ranks = plan->options.ranks;
    options.meta_rank = plan->options.ranks / config.pp * stage;
    olk_job *job = olk_job_create(&options, error);
    if (!job)
        return NULL;
    /* Later steps leave more holes than the first, so a layout that only just fits is charged for them. */
    job->pool.most_reserved = plan->hardware.memory - plan->hardware.memory / OLK_HOLES_SHARE;
    /* Meta imitates the planned device wherever that changes how much memory a step needs. */
    if (plan->kernels)
        job->kernels = plan->kernels;
    if (plan->hardware.logits_chunk_bytes > 0)
        job->device_info.logits_chunk_bytes = plan->hardware.logits_chunk_bytes;
    job->device_info.gathers_spare_own = plan->hardware.device == OLK_DEVICE_CPU;
    return job;
}

/* A maker that ignored its options would have a run report a layout that it does not have. */
static bool check_configured(const olk_call *call, const olk_model *model, olk_model_options asked) {
    if (model->options.zero == asked.zero && model->options.recompute == asked.recompute)
        return true;
    return olk_fail(
        call, OLK_ERROR_ARGUMENT,
        "`make` was asked for zero %d and recompute %d, but its model has zero %d and recompute %d: "
        "pass the options that `make` is given to olk_model_configure",
        asked.zero, asked.recompute, model->options.zero, model->options.recompute);
}

/* Returns a built model, or NULL with the job's error. */
static olk_model *make_model(const olk_call *call, const olk_plan *plan, olk_parallel_config config) {
    olk_model_options options = OLK_MODEL_OPTIONS_INIT;
    olk_parallel_to_model_options(config, &options);
    olk_model *model = plan->options.make(call->job, &options, plan->options.context);
    olk_call checking = olk_call_nested(call);
    if (olk_check_built(&checking, model) && check_configured(&checking, model, options))
        return model;
    if (model)
        plan->options.unmake(model, plan->options.context);
    return NULL;
}

olk_status olk_plan_inspect_model(olk_plan *plan, olk_error *error) {
    const olk_parallel_config plain = OLK_PARALLEL_NONE;
    olk_job *job = create_job(plan, plain, 0, error);
    if (!job)
        return error->kind;
    olk_model *model = make_model(&(olk_call){.job = job, .origin = {.op = "olk_plan_create"}}, plan, plain);
    if (model) {
        plan->blocks = model->block_count;
        olk_optimizer *optimizer = olk_optimizer_create(model, plan->options.optimizer);
        /* The pool rounds up by under 1/64, which another layout may not. */
        plan->least_bytes = job->pool.usage.in_use - job->pool.usage.split.activations;
        plan->least_bytes -= plan->least_bytes / 64;
        olk_optimizer_destroy(optimizer);
        plan->options.unmake(model, plan->options.context);
    }
    return olk_job_destroy(job, error);
}

/* A steady state needs the micro-batches that are in flight, one more that overlaps them, and under ZeRO 2
 * and 3 one that adds to the reduced gradients and is not the last. The step's short last micro-batch
 * follows, if it has one. */
static int64_t dry_run_samples(const olk_plan *plan, olk_parallel_config config, int stage) {
    int64_t micro_batches = config.pp - stage + 1;
    if (config.zero >= 2)
        micro_batches++;
    int64_t share = olk_largest_share(plan, config);
    if (config.micro_batch > share / micro_batches)
        return share;
    return micro_batches * config.micro_batch + share % config.micro_batch;
}

/* How long one kind of action has taken. */
typedef struct action_times {
    int64_t count;
    double least, before_last, last;
} action_times;

/* Observes the pipeline's executor, and times its actions by the cost model's clock. */
typedef struct action_timer {
    const olk_cost_model *cost_model;
    double action_began;
    action_times of_kind[OLK_ACTION_KINDS];
} action_timer;

static void time_action(void *context, olk_pipeline_action_kind kind) {
    action_timer *timer = context;
    action_times *times = &timer->of_kind[kind];
    double seconds = timer->cost_model->now - timer->action_began;
    bool is_first = times->count == 0;
    times->count++;
    times->least = is_first ? seconds : fmin(times->least, seconds);
    times->before_last = is_first ? seconds : times->last;
    times->last = seconds;
    timer->action_began = timer->cost_model->now;
}

/* A real step begins while the previous update's all-gathers are still under way, so this one starts them
 * first, and leaves out those of its own update. */
static action_timer take_step(const olk_call *planning, olk_model *model, olk_optimizer *optimizer,
                              const olk_batch *batch) {
    olk_call call = olk_call_nested(planning);
    olk_cost_model *cost_model = call.job->cost_model;
    for (int i = 0; i < model->bucket_count; i++)
        olk_weights_gather_updated(&call, model, &model->buckets[i]);
    action_timer timer = {.cost_model = cost_model, .action_began = cost_model->now};
    olk_ensure_totals(&call, &call.job->training->totals);
    olk_local_batch local;
    if (olk_batch_split(&call, model, batch, &local))
        olk_pipeline_train(&call, model, &local,
                           &(olk_pipeline_action_observer){.action_ended = time_action, .context = &timer});
    olk_call_end(&call);
    cost_model->ignores_transfers = true;
    olk_optimizer_step(optimizer);
    return timer;
}

static olk_stage_times stage_times(const action_timer *timer, olk_parallel_config config, int64_t samples) {
    const action_times *forward = &timer->of_kind[OLK_FORWARD], *backward = &timer->of_kind[OLK_BACKWARD];
    const action_times *next = &timer->of_kind[OLK_P2P_WITH_NEXT],
                       *previous = &timer->of_kind[OLK_P2P_WITH_PREVIOUS];
    /* The last micro-batch is not typical: it may be short, and its backward pass waits
     * for the reductions. */
    bool last_is_short = samples % config.micro_batch != 0;
    olk_stage_times times = {.forward = last_is_short ? forward->before_last : forward->last,
                             .backward = backward->before_last,
                             .p2p = fmax(next->least, previous->least)};
    double micro_batches = (double)samples / (double)config.micro_batch;
    times.once = fmax(0, timer->cost_model->now - micro_batches * (times.forward + times.backward) -
                             (double)(next->count + previous->count) * times.p2p);
    return times;
}

/* Near the limit, the arena has to unmap the pages of its holes and map them elsewhere. */
static double remapping_seconds(const olk_hardware *hardware, int64_t bytes) {
    return (double)bytes / (hardware->device == OLK_DEVICE_CUDA ? CUDA_ALLOCATION_RATE : CPU_ALLOCATION_RATE);
}

static void run_model(const olk_call *call, const olk_plan *plan, olk_parallel_config config,
                      olk_model *model, olk_cost_model *cost_model, olk_dry_run_result *result) {
    olk_job *job = call->job;
    olk_optimizer *optimizer = olk_optimizer_create(model, plan->options.optimizer);
    if (optimizer && job->pool.usage.peak <= plan->hardware.memory) {
        int64_t samples = dry_run_samples(plan, config, job->rank[OLK_AXIS_PIPELINE]);
        olk_batch batch = plan->batch;
        batch.rows = samples * olk_parallel_dp(config, plan->options.ranks);
        olk_parallel_to_batch(config, &batch);
        for (int i = 0; i < OLK_MAX_FIELDS; i++)
            batch.fields[i].data = NULL;
        job->cost_model = cost_model;
        action_timer timer = take_step(call, model, optimizer, &batch);
        job->cost_model = NULL;
        result->times = stage_times(&timer, config, samples);
        result->times.forward += remapping_seconds(&plan->hardware, job->pool.given_back) /
                                 (double)olk_divide_up(samples, config.micro_batch);
    }
    result->memory = job->pool.usage;
    olk_optimizer_destroy(optimizer);
}

olk_status olk_dry_run(const olk_plan *plan, olk_parallel_config config, int stage, olk_cost_model cost_model,
                       olk_dry_run_result *result, olk_stage_summary *summaries, olk_error *error) {
    *result = (olk_dry_run_result){0};
    olk_progress_report(plan->options.progress);
    olk_job *job = create_job(plan, config, stage, error);
    if (!job)
        return error->kind;
    olk_call call = {.job = job, .origin = {.op = "olk_plan_create"}};
    olk_model *model = make_model(&call, plan, config);
    if (model) {
        for (int i = 0; summaries && i < model->block_count; i++) {
            summaries[model->blocks[i].stage].blocks++;
            summaries[model->blocks[i].stage].cost += model->blocks[i].cost;
        }
        run_model(&call, plan, config, model, &cost_model, result);
        plan->options.unmake(model, plan->options.context);
    }
    free(cost_model.ends);
    olk_status status = olk_job_destroy(job, error);
    bool too_large = status == OLK_ERROR_OUT_OF_MEMORY && result->memory.peak > plan->hardware.memory;
    return too_large ? OLK_OK : status;
}
