/* Rank 0 plans for all, from figures that are not measured, so that the same command makes the same choice.
 */
#include "tools/cli/train/fitting.h"

#include <inttypes.h>

#include "tools/cli/common/console.h"
#include "tools/cli/train/session.h"
#include "tools/cli/train/workload.h"
#include "util/gpu.h"

typedef struct fitting {
    olk_planned_layout layout; /* its peak is 0 if none fits */
    bool replaces_default;     /* the user gave no layout, and the default one does not fit */
    long_text remark;          /* why the micro-batch is not what was asked for, or what would fit */
} fitting;

/* Leaves `first` as it is if no layout fits. Returns the plan, which the caller destroys, or NULL. */
static olk_plan *plan_first(const olk_plan_options *options, olk_planned_layout *first, olk_error *error) {
    olk_plan *plan = olk_plan_create(options, error);
    const workload *step = options->context;
    if (olk_plan_count(plan) > 0)
        *first = workload_ranked_layout(step, plan, 0);
    return plan;
}

static bool find_first(olk_plan_options options, olk_planned_layout *first, olk_error *error) {
    olk_plan *plan = plan_first(&options, first, error);
    olk_plan_destroy(plan);
    return plan != NULL;
}

static olk_plan_options with_micro_rows(olk_plan_options options, int64_t rows) {
    options.micro_rows = rows;
    return options;
}

/* A value for --memory-limit that is no lower. */
static short_text limit_for(int64_t bytes) {
    int shift = bytes < (64 << 20) ? 10 : 20;
    short_text limit;
    snprintf(limit.text, sizeof limit.text, "%" PRId64 "%s", ((bytes - 1) >> shift) + 1,
             shift == 10 ? "KiB" : "MiB");
    return limit;
}

static bool say_what_fits(const workload *step, olk_plan_options asked, long_text *remark, olk_error *error) {
    olk_hardware boundless = step->hardware;
    boundless.memory = INT64_MAX;
    asked.hardware = &boundless;
    olk_planned_layout least = OLK_PLANNED_LAYOUT_INIT, other = OLK_PLANNED_LAYOUT_INIT;
    if (!find_first(with_micro_rows(asked, 1), &least, error))
        return false;
    text_append(remark, "This layout would fit --memory-limit %s; ", limit_for(least.peak_bytes).text);

    olk_plan_options any = with_micro_rows(step->options, OLK_PLAN_ANY);
    any.tensor_ranks = any.pipeline_ranks = any.zero = any.recompute = OLK_PLAN_ANY;
    olk_plan *plan = plan_first(&any, &other, error);
    int ranks = 0;
    bool said =
        plan && (other.peak_bytes || workload_say_ranks_needed(plan, &ranks, remark, error) == OLK_OK);
    if (other.peak_bytes)
        text_append(remark, "as it is, %s would fit", workload_layout_flags(&other).text);
    olk_plan_destroy(plan);
    return said;
}

/* A micro-batch that was given is tried even so, and halved when memory runs out. */
static bool fit_given_layout(olk_plan_options asked, fitting *found, olk_error *error) {
    if (!find_first(asked, &found->layout, error))
        return false;
    if (found->layout.peak_bytes || asked.micro_rows == OLK_PLAN_ANY)
        return true;
    if (!find_first(with_micro_rows(asked, OLK_PLAN_ANY), &found->layout, error))
        return false;
    if (found->layout.peak_bytes)
        text_append(&found->remark, "warning: --micro-batch %" PRId64 " will not fit, and %" PRId64 " would",
                    asked.micro_rows, found->layout.micro_rows);
    return true;
}

static bool choose(const workload *step, bool may_choose, fitting *found, olk_error *error) {
    const train_options *options = &step->plan->options;
    olk_plan_options asked = step->options;
    asked.tensor_ranks = (int)options->tp;
    asked.pipeline_ranks = (int)options->pp;
    asked.zero = (int)options->zero;
    asked.recompute = options->recompute;
    bool automatic = may_choose && options->layout == LAYOUT_AUTO;
    bool none_given = options->given.zero == UNSET && options->given.tp == UNSET &&
                      options->given.pp == UNSET && !options->recompute;
    if (!automatic && !fit_given_layout(asked, found, error))
        return false;
    if (!found->layout.peak_bytes && (automatic || (may_choose && none_given))) {
        if (!fit_given_layout(step->options, found, error))
            return false;
        found->replaces_default = !automatic;
    }
    return found->layout.peak_bytes || say_what_fits(step, asked, &found->remark, error);
}

/* Memory is still what the job has found. */
static void take_given_rates(olk_hardware *hardware, const olk_hardware *given) {
    hardware->f32_rate = given->f32_rate;
    hardware->bf16_rate = given->bf16_rate;
    hardware->memory_rate = given->memory_rate;
    hardware->link_rate = given->link_rate;
    hardware->network_rate = given->network_rate / given->ranks_per_host * hardware->ranks_per_host;
    hardware->from_data_sheet = true;
}

/* For the rank with the least memory, and the most threads, each of which has scratch memory. */
static olk_status agree_on_fitting(const train_plan *plan, olk_job *job, bool may_choose, fitting *found) {
    olk_hardware hardware = OLK_HARDWARE_INIT;
    olk_job_hardware(job, &hardware);
    int64_t least[] = {hardware.memory, -hardware.threads};
    *found = (fitting){.layout = OLK_PLANNED_LAYOUT_INIT};
    if (olk_all_reduce_host(job, least, OLK_I64, COUNT_OF(least), OLK_AXIS_WORLD, OLK_MIN) == OLK_OK &&
        olk_job_rank(job, OLK_AXIS_WORLD) == 0) {
        hardware.memory = least[0];
        hardware.threads = (int)-least[1];
        if (plan->options.gpu)
            take_given_rates(&hardware, &plan->gpu);
        if (hardware.ranks_per_host == olk_job_ranks(job, OLK_AXIS_WORLD))
            workload_leave_room_on_host(&hardware);
        workload step;
        workload_describe(&step, plan, &hardware, olk_job_ranks(job, OLK_AXIS_WORLD));
        step.options.progress = olk_job_progress(job);
        olk_error error;
        if (!choose(&step, may_choose, found, &error))
            olk_raise(job, &error);
        bool has_chosen = plan->options.given.micro_batch == UNSET || plan->options.layout == LAYOUT_AUTO ||
                          found->replaces_default;
        if (may_choose && has_chosen)
            gpu_warn_if_unknown(&hardware);
    }
    olk_broadcast_host(job, found, sizeof *found, OLK_AXIS_WORLD, 0);
    return olk_barrier(job, OLK_AXIS_WORLD);
}

static bool has_chosen_mesh(const train_options *chosen, const olk_job *job) {
    return chosen->tp == olk_job_ranks(job, OLK_AXIS_TENSOR) &&
           chosen->pp == olk_job_ranks(job, OLK_AXIS_PIPELINE);
}

static void adopt(train_plan *plan, const olk_job *job, const fitting *found) {
    train_options *options = &plan->options;
    const olk_planned_layout *layout = &found->layout;
    if (layout->peak_bytes) {
        options->tp = layout->tensor_ranks;
        options->pp = layout->pipeline_ranks;
        options->zero = layout->zero;
        options->recompute = layout->recompute;
    }
    if (options->given.micro_batch == UNSET)
        options->micro_batch = layout->peak_bytes ? layout->micro_rows : 1;
    plan_fit_to_job(plan, job);
    plan->fits = layout->peak_bytes > 0;
    if (plan->fits) {
        if (options->micro_batch == layout->micro_rows)
            plan->estimate = *layout;
        if (found->replaces_default)
            console_note("the default layout does not fit, so the run takes %s",
                         workload_layout_flags(layout).text);
        /* Another mesh takes a second job, which would say it again. */
        if (found->remark.text[0] && has_chosen_mesh(options, job))
            console_note("%s", found->remark.text);
        return;
    }
    console_note("warning: by the plan, this run will not fit its memory");
    plan->advice = layout_planned_advice(found->remark.text);
}

static olk_job *start_once(train_plan *plan, olk_job_options options, bool may_choose,
                           failure_reporter *reporter, exit_status *status) {
    olk_error error;
    olk_job *job = olk_job_create(&options, &error);
    if (!job) {
        *status = session_report_start(reporter, &error, false);
        return NULL;
    }
    plan_fit_to_job(plan, job);
    fitting found;
    if (agree_on_fitting(plan, job, may_choose, &found) != OLK_OK) {
        *status =
            session_end_job(job, plan, session_report_start(reporter, olk_job_error(job), false), reporter);
        return NULL;
    }
    adopt(plan, job, &found);
    return job;
}

/* A job's mesh is fixed, and only a job tells the device and its memory: so another mesh takes a second job.
 */
olk_job *fitting_start_job(train_plan *plan, failure_reporter *reporter, exit_status *status) {
    train_options *chosen = &plan->options;
    olk_job_options options = session_job_options(chosen);
    olk_job *job = start_once(plan, options, true, reporter, status);
    if (!job || has_chosen_mesh(chosen, job))
        return job;
    *status = session_end_job(job, plan, STATUS_DONE, reporter);
    options.tensor_ranks = (int)chosen->tp;
    options.pipeline_ranks = (int)chosen->pp;
    chosen->micro_batch = chosen->given.micro_batch;
    return *status == STATUS_DONE ? start_once(plan, options, false, reporter, status) : NULL;
}
