/* `oarlock train`: check everything, start the job, resume, train, save. */
#include "tools/command.h"
#include "tools/console.h"
#include "tools/data/preview.h"
#include "tools/generate/hint.h"
#include "tools/train/fitting.h"
#include "tools/train/loop.h"
#include "tools/train/observer.h"
#include "tools/train/resume.h"
#include "tools/train/shelf.h"
#include "tools/train/summary.h"
#include "tools/values.h"

static void print_model(const train_plan *plan, const run_position *position) {
    console_result("loss %.4f", position->loss);
    if (plan->val_data && position->validated_step == position->step)
        console_result("val_loss %.4f", position->val_loss);
    console_result("model %s/model", plan->options.out);
    print_generate_command(plan);
}

static exit_status print_result(const train_plan *plan, const run_position *start,
                                const train_result *result) {
    const run_position *end = &result->position;
    if (end->step > start->step)
        console_result("trained %s in %s, with at most %s a rank",
                       format_counted(end->updates - start->updates, "step").text,
                       format_duration(result->seconds).text, format_size(result->peak_bytes).text);
    if (!result->stopped) {
        print_model(plan, end);
        return STATUS_DONE;
    }
    console_result("stopped %s, after step %s of %s; the same command%s continues",
                   stop_reason_text(result->stopped), format_count(end->step).text,
                   format_count(plan->options.steps).text, plan->options.restart ? " without --restart" : "");
    console_result("checkpoint %s", shelf_path(plan->options.out, end->step).text);
    return STATUS_STOPPED_EARLY;
}

/* For the job's error from what is in --out: a refusal, or a failure. */
static exit_status report_out(olk_job *job, failure_reporter *reporter) {
    const olk_error *error = olk_job_error(job);
    if (error->fatal || (error->kind != OLK_ERROR_ARGUMENT && error->kind != OLK_ERROR_UNSUPPORTED))
        return failure_report(reporter, error);
    console_note("oarlock: %s", error->message);
    return STATUS_BAD_INPUT;
}

static exit_status train_model(const train_session *session, resumption *resume, failure_reporter *reporter) {
    const train_plan *plan = resume->plan;
    const run_position *start = &resume->position;
    if (resume_load(resume, session) != OLK_OK || observer_start_trace(session->job, plan) != OLK_OK)
        return report_out(session->job, reporter);
    summary_print_plan(plan);
    summary_print_session(plan, session);
    if (output_start(reporter->output, session->job, start) != OLK_OK)
        return report_out(session->job, reporter);
    if (plan->resumes)
        console_note("resuming from %s", shelf_path(plan->options.out, start->step).text);
    train_result result;
    if (!loop_run(session, plan, start, reporter->output, &result))
        return failure_report(reporter, &result.error);
    observer_stop_trace(session->job, plan);
    return print_result(plan, start, &result);
}

/* Finds out what there is left to do, and that there is room for it, before any weight is allocated. */
static olk_status survey_out(olk_job *job, resumption *resume, train_output *output, bool *complete) {
    train_plan *plan = resume->plan;
    olk_error error;
    if (output_claim(output, job) != OLK_OK || resume_find(resume, job) != OLK_OK)
        return olk_job_status(job);
    plan->resumes = resume->checkpoint;
    if (resume->position.step == plan->options.steps && output_is_complete(output, job, complete) != OLK_OK)
        return olk_job_status(job);
    if (!*complete && output->writes && shelf_check_room(plan, resume->position.step, &error) != OLK_OK)
        olk_raise(job, &error);
    return olk_barrier(job, OLK_AXIS_WORLD);
}

static exit_status continue_run(olk_job *job, resumption *resume, failure_reporter *reporter) {
    const train_plan *plan = resume->plan;
    bool complete = false;
    if (survey_out(job, resume, reporter->output, &complete) != OLK_OK)
        return report_out(job, reporter);
    if (complete) {
        console_result("the run is complete, with %s; raise --steps to go on, or give --restart",
                       format_counted(plan->options.steps, "step").text);
        print_model(plan, &resume->position);
        return STATUS_DONE;
    }
    olk_error error;
    train_session session;
    /* Nothing is written until every rank has its model. */
    exit_status status = session_open(&session, job, plan, &error)
                             ? train_model(&session, resume, reporter)
                             : session_report_start(reporter, &error, true);
    session_close(&session);
    return status;
}

static exit_status run_job(train_plan *plan, const train_options *given, failure_reporter *reporter) {
    exit_status status;
    olk_job *job = fitting_start_job(plan, reporter, &status);
    if (!job)
        return status;
    resumption resume = {plan, .given = *given, .position = {.dtype_was_given = given->dtype != UNSET}};
    status = given->dry_run ? preview_run(job, plan, reporter) : continue_run(job, &resume, reporter);
    olk_checkpoint_close(resume.checkpoint);
    return session_end_job(job, plan, status, reporter);
}

exit_status train_command(world place, int count, const char **words) {
    train_plan plan = {0};
    olk_error error;
    bool helped = false;
    bool parsed = train_options_parse(&plan.options, NULL, 0, count, words, &helped, &error) == OLK_OK;
    const train_options given = plan.options;
    if (given.save_every != 0)
        stop_catch_signals(false);
    train_output output = output_for(parsed && !given.dry_run ? &plan : NULL, place);
    failure_reporter reporter = {.output = &output, .place = place};
    exit_status status = helped ? STATUS_DONE : session_check_input(&plan, parsed ? NULL : &error, &reporter);
    if (status == STATUS_DONE && !helped)
        status = run_job(&plan, &given, &reporter);
    output_close(&output);
    plan_close(&plan);
    return status;
}
