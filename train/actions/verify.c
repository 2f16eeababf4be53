/* `oarlock verify`: a few steps on rank 0 alone, then the same steps in the layout. The reference goes first,
 * as it is the one that may not fit, and its model is gone before the layout's is built. */
#include <math.h>
#include <string.h>

#include "tools/cli/common/console.h"
#include "tools/cli/common/startup.h"
#include "tools/cli/data/preview.h"
#include "tools/cli/train/fitting.h"
#include "tools/cli/train/summary.h"
#include "tools/cli/verify/verdict.h"

#define DEFAULT_STEPS 5
#define BF16_ADVICE "verify runs in f32; --dtype bf16 takes as little memory as train"

typedef struct verification {
    train_plan plan;
    bool as_json;
    int reference_device;     /* olk_device_kind; auto for the layout's */
    int64_t reference_memory; /* 0 if not given */
    failure_reporter reporter;
    kept_weights kept; /* these two are filled on rank 0 */
    comparison found;
} verification;

static olk_status read_options(verification *to, int count, const char **words, bool *helped,
                               olk_error *error) {
    const option table[] = {
        {"verify-steps", "N", "the most steps to compare (default: 5)", .integer = &to->plan.trial_steps,
         .least = 1, .most = MOST_TRIAL_STEPS},
        {"reference-device", "NAME", "cpu or cuda, for the run on one rank (default: as --device)",
         .choice = &to->reference_device, .choices = device_names},
        {"reference-memory", "SIZE", "its tensor memory (default: --memory-limit on the same device)",
         .bytes = &to->reference_memory},
        {"json", NULL, "print the result as one JSON object", .flag = &to->as_json},
    };
    _Static_assert(COUNT_OF(table) <= MOST_EXTRA_OPTIONS, "the parser has no room for these");
    to->plan.trial_steps = DEFAULT_STEPS;
    return train_options_parse(&to->plan.options, table, COUNT_OF(table), count, words, helped, error);
}

/* The layout's plan for one rank. It borrows the inputs. `given` has the options before the job chose any. */
static train_plan plan_reference(const verification *run, const train_options *given) {
    train_plan plan = run->plan;
    train_options *options = &plan.options;
    options->zero = 0;
    options->tp = options->pp = 1;
    options->recompute = false;
    options->micro_batch = UNSET;
    options->threads = given->threads;
    options->memory_limit = given->memory_limit;
    if (run->reference_device != OLK_DEVICE_AUTO && run->reference_device != options->device) {
        options->device = run->reference_device;
        options->memory_limit = 0;
    }
    if (run->reference_memory)
        options->memory_limit = run->reference_memory;
    return plan;
}

/* Call before the job has chosen a memory limit. */
static memory_advice advise_on_reference(const train_options *options) {
    long_text text = {""};
    text_append(&text,
                "The reference does not fit one rank: try %s%sa lower --seq-len, "
                "or a copy of config.json with fewer layers",
                options->device == OLK_DEVICE_CUDA ? "--reference-device cpu, " : "",
                options->memory_limit ? "a larger --reference-memory, " : "");
    return (memory_advice){text, text};
}

static bool succeeded(olk_job *job, olk_status vote, olk_error *error) {
    if (vote != OLK_OK)
        *error = *olk_job_error(job);
    return vote == OLK_OK;
}

static bool try_reference(verification *run, const train_session *session, const train_plan *plan,
                          olk_error *error) {
    if (!succeeded(session->job, weights_keep(&run->kept, session), error))
        return false;
    if (loop_try(session, plan, &run->found.reference))
        return succeeded(session->job, weights_keep(&run->kept, session), error);
    *error = run->found.reference.result.error;
    return false;
}

/* Local. */
static bool run_reference(verification *run, train_plan *plan, olk_error *error) {
    olk_job_options options = session_job_options(&plan->options);
    options.alone = true;
    olk_job *job = olk_job_create(&options, error);
    if (!job)
        return false;
    memory_advice advice = advise_on_reference(&plan->options);
    plan_fit_to_job(plan, job);
    plan->advice = advice;
    summary_print_reference(plan);
    train_session session;
    bool done = session_open(&session, job, plan, error) && try_reference(run, &session, plan, error);
    session_close(&session);
    return olk_job_destroy(job, done ? error : NULL) == OLK_OK && done;
}

/* The others wait in a job of their own, which has no timeout and still notices a rank that is lost. */
static exit_status await_reference(verification *run, train_plan *plan) {
    olk_error error;
    olk_job *meeting = startup_begin(INFINITY, &error);
    if (!meeting)
        return session_report_start(&run->reporter, &error, false);
    if (run->reporter.place.rank == 0 && !run_reference(run, plan, &error))
        olk_raise(meeting, &error);
    olk_barrier(meeting, OLK_AXIS_WORLD);
    return olk_job_destroy(meeting, &error) == OLK_OK ? STATUS_DONE
                                                      : session_report_start(&run->reporter, &error, true);
}

static exit_status try_layout(verification *run, const train_session *session) {
    comparison *found = &run->found;
    summary_print_session(&run->plan, session);
    if (!loop_try(session, &run->plan, &found->layout)) {
        const olk_error *error = &found->layout.result.error;
        found->replicas_differ = error->kind == OLK_ERROR_MISMATCH && !error->fatal &&
                                 strcmp(error->op, "olk_model_check_replicas") == 0;
        if (!found->replicas_differ)
            return failure_report(&run->reporter, error);
    } else if (weights_compare(&run->kept, session, &found->weights) != OLK_OK) {
        return failure_report(&run->reporter, olk_job_error(session->job));
    }

    uint8_t holds = run->reporter.place.rank != 0 || verdict_print(found, &run->plan, run->as_json);
    if (found->replicas_differ)
        return STATUS_JOB_FAILED;
    if (olk_all_reduce_host(session->job, &holds, OLK_U8, 1, OLK_AXIS_WORLD, OLK_MIN) != OLK_OK)
        return failure_report(&run->reporter, olk_job_error(session->job));
    return holds ? STATUS_DONE : STATUS_JOB_FAILED;
}

static exit_status run_layout(verification *run, olk_job *job) {
    olk_error error;
    train_session session;
    exit_status status = session_open(&session, job, &run->plan, &error)
                             ? try_layout(run, &session)
                             : session_report_start(&run->reporter, &error, true);
    session_close(&session);
    return status;
}

/* bf16's rounding would hide faults. The layout stays the one that `train` takes in the hardware's dtype. */
static void prefer_f32(train_plan *plan, const train_options *given) {
    if (given->dtype != UNSET || plan->options.dtype == OLK_F32)
        return;
    plan->options.dtype = OLK_F32;
    plan->estimate.peak_bytes = 0;
    text_append(&plan->advice.for_model, ". " BF16_ADVICE);
    text_append(&plan->advice.for_step, ". " BF16_ADVICE);
}

/* The layout's job starts first, since it chooses the device for both. */
static exit_status run_both(verification *run) {
    const train_options given = run->plan.options;
    exit_status status;
    olk_job *job = fitting_start_job(&run->plan, &run->reporter, &status);
    if (!job)
        return status;
    prefer_f32(&run->plan, &given);
    if (given.dry_run)
        return session_end_job(job, &run->plan, preview_run(job, &run->plan, &run->reporter), &run->reporter);
    summary_print_plan(&run->plan);
    train_plan reference = plan_reference(run, &given);
    status = await_reference(run, &reference);
    if (status == STATUS_DONE)
        status = run_layout(run, job);
    return session_end_job(job, &run->plan, status, &run->reporter);
}

exit_status verify_command(world place, int count, const char **words) {
    train_output nowhere = output_for(NULL, place);
    verification run = {.reporter = {.output = &nowhere, .place = place}};
    olk_error error;
    bool helped = false;
    bool parsed = read_options(&run, count, words, &helped, &error) == OLK_OK;
    exit_status status =
        helped ? STATUS_DONE : session_check_input(&run.plan, parsed ? NULL : &error, &run.reporter);
    if (status == STATUS_DONE && !helped)
        status = run_both(&run);
    weights_free(&run.kept);
    plan_close(&run.plan);
    return status;
}
