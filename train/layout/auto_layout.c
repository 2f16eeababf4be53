/* Rank 0 plans for all, from rates that are not measured, so that the same options make the same choice. */
#include "train/layout/auto_layout.h"

#include <inttypes.h>
#include <stdio.h>

#include "runtime/core/arithmetic.h"
#include "train/events.h"
#include "train/layout/advice.h"
#include "train/layout/workload.h"
#include "train/options/config.h"
#include "train/output/failure.h"
#include "train/startup.h"

/* What rank 0 has found. */
typedef struct layout_choice {
    olk_planned_layout layout; /* its peak is 0 if none fits */
    bool replaces_default;     /* the user gave no layout, and the default one does not fit */
    long_text remark;          /* why the micro-batch is not what was asked for, or what would fit */
} layout_choice;

/* Fills a zeroed choice on rank 0. */
typedef olk_status layout_chooser(const workload *step, layout_choice *choice, olk_error *error);

static bool fits(const olk_planned_layout *layout) {
    return layout->peak_bytes > 0;
}

/* Sets `first` to the best layout of those that `request` allows. Returns the plan, which the caller
 * destroys, or NULL. */
static olk_plan *plan_for(const workload *step, const olk_hardware *hardware, olk_parallel_config request,
                          olk_planned_layout *first, olk_error *error) {
    olk_plan_options options = step->options;
    options.hardware = hardware;
    olk_parallel_to_plan_options(request, &options);
    olk_plan *plan = olk_plan_create(&options, error);
    *first = workload_ranked_layout(step, plan, 0);
    return plan;
}

static olk_status find_first(const workload *step, const olk_hardware *hardware, olk_parallel_config request,
                             olk_planned_layout *first, olk_error *error) {
    olk_plan *plan = plan_for(step, hardware, request, first, error);
    if (!plan)
        return error->kind;
    olk_plan_destroy(plan);
    return OLK_OK;
}

/* A micro-batch that was given and does not fit is tried even so, and halved when memory runs out. */
static olk_status fit(const workload *step, olk_parallel_config request, layout_choice *choice,
                      olk_error *error) {
    int64_t asked = request.micro_batch;
    olk_status status = find_first(step, &step->hardware, request, &choice->layout, error);
    if (status != OLK_OK || fits(&choice->layout) || asked == UNSET)
        return status;
    request.micro_batch = UNSET;
    status = find_first(step, &step->hardware, request, &choice->layout, error);
    if (fits(&choice->layout))
        message_append(&choice->remark, "{micro_batch} %" PRId64 " will not fit, and %" PRId64 " would",
                       asked, choice->layout.micro_rows);
    return status;
}

/* The config's layout, with the micro-batch as it was given. */
static olk_parallel_config configured_layout(const train_run *run) {
    olk_parallel_config request = run->config.parallel;
    request.micro_batch = run->given.parallel.micro_batch;
    return request;
}

/* A memory limit that is no lower, and short to type. */
static short_text limit_for(int64_t bytes) {
    bool is_small = bytes < (64 << 20);
    short_text limit;
    snprintf(limit.text, sizeof limit.text, "%" PRId64 "%s",
             olk_divide_up(bytes, is_small ? 1 << 10 : 1 << 20), is_small ? "KiB" : "MiB");
    return limit;
}

static olk_status say_what_would_fit(const workload *step, long_text *remark, olk_error *error) {
    olk_hardware boundless = step->hardware;
    boundless.memory = INT64_MAX;
    olk_parallel_config smallest = configured_layout(step->run);
    smallest.micro_batch = 1;
    olk_planned_layout least, other;
    if (find_first(step, &boundless, smallest, &least, error) != OLK_OK)
        return error->kind;
    message_append(remark, "This layout would fit {memory_limit} %s; ", limit_for(least.peak_bytes).text);

    olk_plan *plan = plan_for(step, &step->hardware, OLK_PARALLEL_ANY, &other, error);
    if (!plan)
        return error->kind;
    olk_status status = OLK_OK;
    int ranks;
    if (fits(&other))
        text_append(remark, "as it is, %s would fit",
                    layout_as_options(olk_parallel_from_layout(&other)).text);
    else
        status = workload_say_ranks_needed(plan, &ranks, remark, error);
    olk_plan_destroy(plan);
    return status;
}

static olk_status explain_if_none_fits(const workload *step, layout_choice *choice, olk_error *error) {
    return fits(&choice->layout) ? OLK_OK : say_what_would_fit(step, &choice->remark, error);
}

/* Chooses only the micro-batch. */
static olk_status keep_layout(const workload *step, layout_choice *choice, olk_error *error) {
    if (fit(step, configured_layout(step->run), choice, error) != OLK_OK)
        return error->kind;
    return explain_if_none_fits(step, choice, error);
}

/* Chooses the layout too, if the user has asked for that, or has given none and the default does not fit. */
static olk_status choose_layout(const workload *step, layout_choice *choice, olk_error *error) {
    const train_run *run = step->run;
    olk_parallel_config given = run->given.parallel;
    bool is_automatic = run->config.layout == LAYOUT_AUTO;
    if (fit(step, is_automatic ? given : configured_layout(run), choice, error) != OLK_OK)
        return error->kind;
    choice->replaces_default = !is_automatic && olk_parallel_is_open(given) && !fits(&choice->layout);
    if (choice->replaces_default && fit(step, given, choice, error) != OLK_OK)
        return error->kind;
    if (is_automatic || choice->replaces_default || given.micro_batch == UNSET)
        workload_note_unknown_gpu(&step->hardware);
    return explain_if_none_fits(step, choice, error);
}

/* The memory stays what the job has found. */
static void take_given_rates(olk_hardware *hardware, const olk_hardware *given) {
    hardware->f32_rate = given->f32_rate;
    hardware->bf16_rate = given->bf16_rate;
    hardware->memory_rate = given->memory_rate;
    hardware->link_rate = given->link_rate;
    hardware->network_rate = given->network_rate / given->ranks_per_host * hardware->ranks_per_host;
    hardware->from_data_sheet = true;
}

/* Describes a rank with the least memory of any, and the most threads, each of which has scratch memory. */
static olk_status agree_on_hardware(const train_run *run, olk_job *job, olk_hardware *hardware) {
    olk_job_hardware(job, hardware);
    int64_t least[] = {hardware->memory, -hardware->threads};
    olk_status status = olk_all_reduce_host(job, least, OLK_I64, COUNT_OF(least), OLK_AXIS_WORLD, OLK_MIN);
    hardware->memory = least[0];
    hardware->threads = (int)-least[1];
    if (run->config.gpu)
        take_given_rates(hardware, &run->gpu);
    if (hardware->ranks_per_host == olk_job_ranks(job, OLK_AXIS_WORLD))
        workload_leave_room_on_host(hardware);
    return status;
}

static olk_status agree_on_choice(const train_run *run, olk_job *job, layout_chooser *choose,
                                  layout_choice *choice) {
    olk_hardware hardware = OLK_HARDWARE_INIT;
    *choice = (layout_choice){.layout = OLK_PLANNED_LAYOUT_INIT};
    if (agree_on_hardware(run, job, &hardware) == OLK_OK && run_is_rank_0(run)) {
        workload step;
        workload_describe(&step, run, &hardware, olk_job_ranks(job, OLK_AXIS_WORLD));
        step.options.progress = olk_job_progress(job);
        olk_error error;
        if (choose(&step, choice, &error) != OLK_OK) {
            if (error.kind == OLK_ERROR_SHAPE)
                error_add_advice(&error,
                                 "This arose in the planner's dry run, whose micro-batch may be smaller "
                                 "than the run's");
            olk_raise(job, &error);
        }
    }
    olk_broadcast_host(job, choice, sizeof *choice, OLK_AXIS_WORLD, 0);
    return olk_barrier(job, OLK_AXIS_WORLD);
}

static bool has_mesh(const olk_job *job, olk_parallel_config parallel) {
    return parallel.tp == olk_job_ranks(job, OLK_AXIS_TENSOR) &&
           parallel.pp == olk_job_ranks(job, OLK_AXIS_PIPELINE);
}

static void adopt(train_run *run, const olk_job *job, const layout_choice *choice) {
    olk_parallel_config *parallel = &run->config.parallel;
    int64_t given_micro_batch = run->given.parallel.micro_batch;
    run->fits = fits(&choice->layout);
    if (run->fits)
        *parallel = olk_parallel_from_layout(&choice->layout);
    else
        parallel->micro_batch = 1;
    if (given_micro_batch != UNSET)
        parallel->micro_batch = given_micro_batch;
    config_resolve_for_job(run, job);

    if (!run->fits) {
        log_warning("by the plan, this run will not fit its memory");
        run->advice = layout_planned_advice(run, choice->remark.text);
        return;
    }
    if (parallel->micro_batch == choice->layout.micro_rows)
        run->estimate = choice->layout;
    if (choice->replaces_default)
        log_info("the default layout does not fit, so the run takes %s",
                 layout_as_options(olk_parallel_from_layout(&choice->layout)).text);
    /* Another mesh takes a second job, which would say it again. */
    if (choice->remark.text[0] && has_mesh(job, *parallel))
        log_warning("%s", choice->remark.text);
}

static olk_job *start_job(train_run *run, const olk_job_options *options, layout_chooser *choose,
                          olk_run_outcome *outcome) {
    olk_error error;
    olk_job *job = startup_create_job(run, options, &error);
    if (!job) {
        *outcome = fail_to_start(run, &error);
        return NULL;
    }
    config_resolve_for_job(run, job);
    layout_choice choice;
    if (agree_on_choice(run, job, choose, &choice) != OLK_OK) {
        *outcome = startup_end_job(run, job, fail_to_start(run, olk_job_error(job)));
        return NULL;
    }
    adopt(run, job, &choice);
    return job;
}

/* Only a job can tell the device and its memory, and a job's mesh is fixed. If the planner chooses another
 * mesh, that therefore takes a second job. */
olk_job *layout_start_job(train_run *run, olk_run_outcome *outcome) {
    olk_job_options options = config_job_options(&run->config);
    olk_job *job = start_job(run, &options, choose_layout, outcome);
    if (!job || has_mesh(job, run->config.parallel))
        return job;
    *outcome = startup_end_job(run, job, OLK_RUN_FINISHED);
    if (*outcome != OLK_RUN_FINISHED)
        return NULL;
    olk_parallel_to_job_options(run->config.parallel, &options);
    return start_job(run, &options, keep_layout, outcome);
}
