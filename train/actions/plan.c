/* olk_trainer_plan: the layouts of a run that fit this machine or a named one, the fastest first. */
#include <inttypes.h>
#include <stdlib.h>

#include "runtime/core/arithmetic.h"
#include "train/actions/actions.h"
#include "train/actions/plan_listing.h"
#include "train/data/custom_data.h"
#include "train/events.h"
#include "train/layout/advice.h"
#include "train/layout/workload.h"
#include "train/options/config.h"
#include "train/output/failure.h"
#include "train/run.h"

#define BYTES_PER_GIGABIT 0.125e9

/* A batch of this many tokens is as large as recipes go, so no larger one is suggested. */
#define AMPLE_BATCH_TOKENS (1 << 22)
/* A batch with fewer samples for each rank than the first is compared with one that has the second. */
#define FEW_SAMPLES_PER_RANK 4
#define AMPLE_SAMPLES_PER_RANK 8
#define MIN_SPEEDUP_TO_MENTION 1.2

/* The data matters only for the default batch size and the run's length. */
static olk_status open_data_if_needed(train_run *run, olk_job *job, olk_error *error) {
    const train_options *config = &run->config;
    const data_provider *provider = run->data_provider;
    if (provider->outline && provider->outline(run, error) != OLK_OK)
        return error->kind;
    if (!data_is_given(run) || (config->batch != UNSET && config->steps != UNSET))
        return OLK_OK;
    log_info("reading the data, on which the default {batch} and {steps} depend");
    if (provider->open(run, job, error) == OLK_OK)
        return OLK_OK;
    spell_advice(error);
    if (config->batch == UNSET)
        return error->kind;
    log_warning("the run's length is not known: %s", error->message);
    return OLK_OK;
}

/* run->total_samples stays 0 unless the steps or the data give the run a length. */
static olk_status open_inputs(train_run *run, olk_job *job, olk_error *error) {
    if (config_resolve_gpu(run, error) != OLK_OK)
        return error->kind;
    if (run->model_provider->open(run, job, error) != OLK_OK)
        return error->kind;
    if (layout_check(run, (int)run->config.ranks, error) != OLK_OK)
        return error->kind;
    if (open_data_if_needed(run, job, error) != OLK_OK)
        return error->kind;
    config_resolve_batch(run);
    return run->data.samples > 0 || run->config.steps != UNSET ? config_resolve_length(run, error) : OLK_OK;
}

static void set_ranks_per_host(olk_hardware *hardware, int64_t ranks) {
    if (hardware->device == OLK_DEVICE_CUDA) /* Each GPU has a NIC. */
        hardware->network_rate *= (double)ranks / hardware->ranks_per_host;
    hardware->ranks_per_host = (int)ranks;
}

/* The job has the whole host, which the planned ranks would share. */
static void describe_this_machine(const train_options *config, const olk_job *job, olk_hardware *hardware) {
    bool has_count = config->gpus_per_host != UNSET;
    olk_job_hardware(job, hardware);
    if (hardware->device == OLK_DEVICE_CUDA) {
        set_ranks_per_host(hardware, has_count ? config->gpus_per_host : hardware->gpus);
        return;
    }
    int64_t sharing = has_count ? olk_min_i64(config->gpus_per_host, config->ranks) : config->ranks;
    set_ranks_per_host(hardware, sharing);
    if (!has_count)
        workload_leave_room_on_host(hardware);
    hardware->memory = olk_max_i64(1, hardware->memory / sharing);
    if (config->threads == UNSET && !getenv("OMP_NUM_THREADS"))
        hardware->threads = (int)olk_max_i64(1, hardware->threads / sharing);
}

static olk_status describe_machine(const train_run *run, const olk_job *job, olk_hardware *hardware,
                                   olk_error *error) {
    const train_options *config = &run->config;
    if (config->gpu) {
        *hardware = run->gpu;
        if (config->gpus_per_host != UNSET)
            set_ranks_per_host(hardware, config->gpus_per_host);
    } else {
        describe_this_machine(config, job, hardware);
        workload_note_unknown_gpu(hardware);
    }
    if (config->network != UNSET)
        hardware->network_rate = config->network * BYTES_PER_GIGABIT;
    if (config->memory_limit == UNSET)
        return OLK_OK;
    hardware->memory = config->memory_limit;
    if (hardware->device_memory == 0 || hardware->memory <= hardware->device_memory)
        return OLK_OK;
    return option_error(
        error, OLK_ERROR_ARGUMENT,
        "{memory_limit} is %s, but %s has %s: lower it, or describe a larger GPU with {gpu} FILE",
        format_size(hardware->memory).text, hardware->name, format_size(hardware->device_memory).text);
}

/* This job is gone before any kernel is timed, since a GPU's memory belongs to one job. */
static olk_status inspect(train_run *run, olk_hardware *hardware, olk_error *error) {
    olk_job_options options = OLK_JOB_OPTIONS_INIT;
    options.alone = true;
    options.device = run->config.gpu ? OLK_DEVICE_CPU : run->config.device;
    options.threads = config_job_options(&run->config).threads;
    olk_job *job = olk_job_create(&options, error);
    if (!job)
        return error->kind;
    olk_status status = open_inputs(run, job, error);
    if (status == OLK_OK)
        status = describe_machine(run, job, hardware, error);
    olk_job_destroy(job, NULL);
    return status;
}

static bool larger_batch_may_help(const train_run *run, int64_t larger) {
    int64_t ranks = run->config.ranks, batch = run->config.batch;
    if (ranks == 1 || batch >= FEW_SAMPLES_PER_RANK * ranks ||
        batch >= AMPLE_BATCH_TOKENS / run_sample_length(run))
        return false;
    return run->data.samples == 0 || run->data.samples >= larger;
}

/* Call this before the plan is measured, which would scale only one of the two step times. */
static olk_status compare_with_larger_batch(plan_listing *list, olk_error *error) {
    const workload *step = list->step;
    const train_run *run = step->run;
    olk_batch larger = step->batch;
    larger.rows = AMPLE_SAMPLES_PER_RANK * run->config.ranks;
    if (!larger_batch_may_help(run, larger.rows))
        return OLK_OK;
    olk_plan_options options = step->options;
    options.batch = &larger;
    olk_plan *other = olk_plan_create(&options, error);
    if (!other)
        return error->kind;
    double seconds = workload_ranked_layout(step, other, 0).step_seconds;
    olk_plan_destroy(other);
    double seconds_per_sample =
        workload_ranked_layout(step, list->plan, 0).step_seconds / (double)run->config.batch;
    double speedup = seconds > 0 ? seconds_per_sample * (double)larger.rows / seconds : 0;
    if (speedup >= MIN_SPEEDUP_TO_MENTION)
        message_append(&list->batch_hint,
                       "A batch of %s limits the layouts of %s: {batch} %" PRId64
                       " would give %.1f times the tokens/s.",
                       run_format_samples(run, run->config.batch).text,
                       format_counted(run->config.ranks, "rank").text, larger.rows, speedup);
    return OLK_OK;
}

static olk_status report_plan(const workload *step, olk_plan *plan, olk_error *error) {
    plan_listing list = {.step = step, .plan = plan};
    olk_status status = olk_plan_count(plan) > 0
                            ? compare_with_larger_batch(&list, error)
                            : workload_say_ranks_needed(plan, &list.ranks_needed, &list.remedy, error);
    if (status != OLK_OK)
        return status;
    if (!step->run->config.gpu && olk_plan_measure(plan, error) != OLK_OK)
        return error->kind;
    return listing_report(&list, error);
}

static olk_status make_plan(train_run *run, olk_error *error) {
    olk_hardware hardware = OLK_HARDWARE_INIT;
    if (config_check(run, error) != OLK_OK)
        return error->kind;
    /* The planner needs no weights, and writes nothing. */
    run->config.from_scratch = true;
    run->config.out = NULL;
    if (inspect(run, &hardware, error) != OLK_OK)
        return error->kind;
    if (run->config.dtype == UNSET)
        run->config.dtype = hardware.fast_bf16 ? OLK_BF16 : OLK_F32;
    workload step;
    workload_describe(&step, run, &hardware, (int)run->config.ranks);
    olk_plan *plan = olk_plan_create(&step.options, error);
    if (!plan)
        return error->kind;
    olk_status status = report_plan(&step, plan, error);
    olk_plan_destroy(plan);
    return status;
}

olk_run_outcome action_plan(train_run *run) {
    olk_error error = run->bad_options;
    if (error.kind == OLK_OK && make_plan(run, &error) == OLK_OK)
        return OLK_RUN_FINISHED;
    bool machine_failed = error.kind == OLK_ERROR_BACKEND || error.kind == OLK_ERROR_OUT_OF_MEMORY;
    return machine_failed ? fail_without_job(run, &error) : refuse_run(run, &error);
}
